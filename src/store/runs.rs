//! Runs, from their start until their supervisor reports the end or falls silent.

use std::collections::HashMap;

use super::sql::Conditions;
use super::value::{Json, named_row, params};
use super::{Db, Result, Tx};
use crate::ledger::{Actor, Event, RunId, RunOutcome, Subject, Target};
use crate::manifest::{ManifestHash, SkillId};
use crate::policy::KeyName;
use crate::time::Timestamp;

pub struct Run {
    pub run_id: RunId,
    pub skill_id: SkillId,
    pub manifest_hash: ManifestHash,
    pub caller: KeyName,
    pub workspace: String,
    pub refresh_until: Timestamp,
    pub last_report: u32,
    /// Set once it has been ordered to stop.
    pub stop_cause: Option<String>,
    pub outcome: Option<RunOutcome>,
}

named_row!(Run {
    run_id, skill_id, manifest_hash, caller, workspace, refresh_until, last_report, stop_cause
} json { outcome });

impl Run {
    pub fn subject(&self) -> Subject {
        let version = Subject::version(&self.skill_id, &self.manifest_hash);
        Subject { run_id: Some(self.run_id.clone()), ..version }
    }
}

impl Db {
    pub async fn run(&mut self, id: &RunId) -> Result<Option<Run>> {
        self.first("SELECT * FROM runs WHERE run_id = $1", params![id]).await
    }

    /// The runs that a revocation of the target stops.
    pub async fn runs_of(&mut self, target: &Target) -> Result<Vec<RunId>> {
        if let Some(id) = target.credential_id() {
            let sql = "SELECT r.run_id FROM runs r JOIN credentials c ON c.run_id = r.run_id
                       WHERE outcome IS NULL AND credential_id = $1";
            return self.column(sql, params![id]).await;
        }
        let only = Conditions::default()
            .and("skill_id =", target.skill_id())
            .and("manifest_hash =", target.manifest_hash());
        let sql = format!("SELECT run_id FROM runs WHERE outcome IS NULL AND {}", only.sql());
        self.column(&sql, only.params).await
    }

    /// Why each run that is still going must stop.
    pub async fn stop_orders(&mut self) -> Result<HashMap<RunId, String>> {
        let sql =
            "SELECT run_id, stop_cause FROM runs WHERE outcome IS NULL AND stop_cause IS NOT NULL";
        Ok(self.all(sql, params![]).await?.into_iter().collect())
    }

    pub async fn runs_silent_since(&mut self, since: Timestamp) -> Result<Vec<Run>> {
        self.all("SELECT * FROM runs WHERE outcome IS NULL AND heard_at < $1", params![since]).await
    }
}

impl Tx {
    pub async fn add_run(&mut self, run: &Run) -> Result<()> {
        let Run { run_id, skill_id, manifest_hash, caller, workspace, refresh_until, .. } = run;
        let sql =
            "INSERT INTO runs (run_id, skill_id, manifest_hash, caller, workspace, refresh_until, heard_at)
                   VALUES ($1, $2, $3, $4, $5, $6, $7)";
        let values = params![
            run_id,
            skill_id,
            manifest_hash,
            caller,
            workspace,
            refresh_until,
            Timestamp::now()
        ];
        self.write(sql, values).await.map(drop)
    }

    pub async fn hear_from(&mut self, id: &RunId, last_report: u32) -> Result<()> {
        let sql = "UPDATE runs SET heard_at = $2, last_report = $3 WHERE run_id = $1";
        self.write(sql, params![id, Timestamp::now(), last_report]).await.map(drop)
    }

    pub async fn order_stop(&mut self, id: &RunId, cause: &str) -> Result<()> {
        let sql = "UPDATE runs SET stop_cause = $2 WHERE run_id = $1 AND stop_cause IS NULL";
        self.write(sql, params![id, cause]).await.map(drop)
    }

    pub async fn end_run(&mut self, actor: Actor, run: &Run, outcome: RunOutcome) -> Result<()> {
        let sql = "UPDATE runs SET outcome = $2 WHERE run_id = $1";
        self.write(sql, params![run.run_id, Json(&outcome)]).await?;
        self.record(actor, run.subject(), Event::RunEnded(outcome));
        Ok(())
    }
}
