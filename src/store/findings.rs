//! Findings, which stay open until someone acknowledges them.

use std::fmt::Display;

use super::sql::Conditions;
use super::value::{Json, params};
use super::{Db, Result, Tx};
use crate::api::{Finding, FindingList, MAX_PAGE};
use crate::ledger::{Actor, Event, FindingId, FindingKind};
use crate::manifest::SkillId;
use crate::policy::KeyName;

pub(super) fn cause(kind: FindingKind, object: impl Display) -> String {
    format!("{kind}:{object}")
}

impl Db {
    pub async fn open_findings(&mut self) -> Result<FindingList> {
        let sql = format!(
            "SELECT finding, count(*) OVER () FROM findings WHERE acknowledged_by IS NULL
             ORDER BY finding_id LIMIT {MAX_PAGE}"
        );
        let rows: Vec<(Json<Finding>, u64)> = self.all(&sql, params![]).await?;
        let open_findings = rows.first().map_or(0, |(_, count)| *count);
        let findings = rows.into_iter().map(|(Json(finding), _)| finding).collect();
        Ok(FindingList { findings, open_findings })
    }

    /// Acknowledged ones too.
    pub async fn findings_about(&mut self, skill_id: Option<&SkillId>) -> Result<Vec<Finding>> {
        let only = Conditions::default().and("skill_id =", skill_id);
        let sql = format!("SELECT finding FROM findings WHERE {}", only.sql());
        Ok(self.column(&sql, only.params).await?.into_iter().map(|Json(finding)| finding).collect())
    }

    pub async fn has_finding(&mut self, object: &str, kind: FindingKind) -> Result<bool> {
        let sql = "SELECT count(*) FROM findings WHERE cause = $1";
        Ok(self.count(sql, params![cause(kind, object)]).await? > 0)
    }

    /// With whoever has acknowledged it.
    pub async fn finding(&mut self, id: &FindingId) -> Result<Option<(Finding, Option<KeyName>)>> {
        let sql = "SELECT finding, acknowledged_by FROM findings WHERE finding_id = $1";
        Ok(self.first(sql, params![id]).await?.map(|(Json(finding), by)| (finding, by)))
    }
}

impl Tx {
    /// Does nothing, and returns false, if there has been a finding of its kind about `object`.
    pub async fn raise(&mut self, object: impl Display, finding: Finding) -> Result<bool> {
        let sql = "INSERT INTO findings VALUES ($1, $2, $3, NULL, $4) ON CONFLICT DO NOTHING";
        let cause = cause(finding.kind, object);
        let is_new = self
            .write(
                sql,
                params![finding.finding_id, cause, finding.subject.skill_id, Json(&finding)],
            )
            .await?;
        if is_new {
            let Finding { finding_id, kind, subject, detail, repair, .. } = finding;
            tracing::warn!(%finding_id, %kind, ?detail, ?repair, "finding");
            let event = Event::FindingRaised { finding_id, finding: kind, detail, repair };
            self.record(Actor::broker(), subject, event);
        }
        Ok(is_new)
    }

    /// Lets a fault whose finding was acknowledged be raised again.
    pub async fn forget_acknowledged(
        &mut self,
        object: impl Display,
        kind: FindingKind,
    ) -> Result<()> {
        let sql = "UPDATE findings SET cause = finding_id WHERE cause = $1 AND acknowledged_by IS NOT NULL";
        self.write(sql, params![cause(kind, object)]).await.map(drop)
    }

    pub async fn acknowledge(&mut self, id: &FindingId, by: &KeyName) -> Result<()> {
        let sql = "UPDATE findings SET acknowledged_by = $2 WHERE finding_id = $1";
        self.write(sql, params![id, by]).await.map(drop)
    }
}
