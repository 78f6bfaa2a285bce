//! Versions, their approvals, and the locks that revocations put on them.

use std::collections::BTreeSet;

use super::sql::{Conditions, FromRow, Json, Row, params};
use super::{Db, Result, Tx};
use crate::ledger::{Actor, Event, Subject, Target};
use crate::manifest::{Digest, FileDigests, Manifest, ManifestHash, SkillId};
use crate::policy::{Approval, ApprovalName, ApprovalState, KeyName, Standing};
use crate::time::Timestamp;

pub struct StoredVersion {
    pub skill_id: SkillId,
    pub manifest_hash: ManifestHash,
    pub package_digest: Digest,
    pub submitted_by: KeyName,
    pub submitted_at: Timestamp,
    pub manifest: Manifest,
    pub skill_locked: bool,
    pub version_locked: bool,
    /// The one activated last.
    pub approval: Option<Approval>,
}

impl StoredVersion {
    pub fn standing(&self) -> Standing {
        let locked = self.skill_locked || self.version_locked;
        Standing::of(locked, self.approval.as_ref(), Timestamp::now())
    }

    pub fn subject(&self) -> Subject {
        Subject::version(&self.skill_id, &self.manifest_hash)
    }
}

const VERSIONS: &str = "
    SELECT v.skill_id, v.manifest_hash, package_digest, submitted_by, submitted_at, manifest,
           state, reviewer, proposed_at, approved_at, expires_at, retired_at, cleared_at, vault_objects,
           (SELECT count(*) FROM locks l
            WHERE l.skill_id = v.skill_id AND l.manifest_hash = '') AS skill_locked,
           (SELECT count(*) FROM locks l
            WHERE l.skill_id = v.skill_id AND l.manifest_hash = v.manifest_hash) AS version_locked
    FROM versions v LEFT JOIN approvals a ON a.name = v.approval";

impl FromRow for StoredVersion {
    fn from_row(row: &Row) -> Result<Self> {
        let state: Option<ApprovalState> = row.get("state")?;
        Ok(Self {
            skill_id: row.get("skill_id")?,
            manifest_hash: row.get("manifest_hash")?,
            package_digest: row.get("package_digest")?,
            submitted_by: row.get("submitted_by")?,
            submitted_at: row.get("submitted_at")?,
            manifest: row.get::<Json<_>, _>("manifest")?.0,
            skill_locked: row.get("skill_locked")?,
            version_locked: row.get("version_locked")?,
            approval: state.map(|_| Approval::from_row(row)).transpose()?,
        })
    }
}

impl FromRow for Approval {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            skill_id: row.get("skill_id")?,
            manifest_hash: row.get("manifest_hash")?,
            state: row.get("state")?,
            reviewer: row.get("reviewer")?,
            proposed_at: row.get("proposed_at")?,
            approved_at: row.get("approved_at")?,
            expires_at: row.get("expires_at")?,
            retired_at: row.get("retired_at")?,
            cleared_at: row.get("cleared_at")?,
            grant: row.get::<Json<_>, _>("vault_objects")?.0,
        })
    }
}

impl Db {
    pub async fn version(
        &mut self,
        skill_id: &SkillId,
        hash: &ManifestHash,
    ) -> Result<Option<StoredVersion>> {
        let sql = format!("{VERSIONS} WHERE v.skill_id = $1 AND v.manifest_hash = $2");
        self.first(&sql, params![skill_id, hash]).await
    }

    /// Of one skill or of all, by skill and then newest first.
    pub async fn versions(&mut self, skill_id: Option<&SkillId>) -> Result<Vec<StoredVersion>> {
        let only = Conditions::default().and("v.skill_id =", skill_id);
        let sql = format!("{VERSIONS} WHERE {} ORDER BY v.skill_id, submitted_at DESC", only.sql());
        self.all(&sql, only.params).await
    }

    pub async fn has_skill(&mut self, skill_id: &SkillId) -> Result<bool> {
        let sql = "SELECT count(*) FROM versions WHERE skill_id = $1";
        Ok(self.count(sql, params![skill_id]).await? > 0)
    }

    pub async fn approval(&mut self, name: &ApprovalName) -> Result<Option<Approval>> {
        self.first("SELECT * FROM approvals WHERE name = $1", params![name]).await
    }

    /// Whether the approval was proposed with leave to lift a lock.
    pub async fn may_reinstate(&mut self, name: &ApprovalName) -> Result<bool> {
        let sql = "SELECT reinstate FROM approvals WHERE name = $1";
        Ok(self.value(sql, params![name]).await?.unwrap_or(false))
    }

    /// Those that may have objects in Vault, of one skill or of all.
    pub async fn uncleared_approvals(
        &mut self,
        skill_id: Option<&SkillId>,
    ) -> Result<Vec<Approval>> {
        let only = Conditions::default().and("skill_id =", skill_id);
        let sql = format!("SELECT * FROM approvals WHERE cleared_at IS NULL AND {}", only.sql());
        self.all(&sql, only.params).await
    }

    pub async fn uncleared_names(&mut self) -> Result<BTreeSet<ApprovalName>> {
        let names = self.column("SELECT name FROM approvals WHERE cleared_at IS NULL", params![]);
        Ok(names.await?.into_iter().collect())
    }

    /// Active ones past their time, and proposals that nobody activated by `proposed_before`.
    pub async fn lapsed_approvals(&mut self, proposed_before: Timestamp) -> Result<Vec<Approval>> {
        let sql = "SELECT * FROM approvals
                   WHERE cleared_at IS NULL AND state = 'active' AND expires_at <= $1
                   UNION ALL SELECT * FROM approvals
                   WHERE cleared_at IS NULL AND state = 'proposed' AND proposed_at < $2";
        self.all(sql, params![Timestamp::now(), proposed_before]).await
    }

    /// Those that ended without a revocation, and whose objects can now go from Vault.
    pub async fn spent_approvals(&mut self) -> Result<Vec<Approval>> {
        let sql = "SELECT * FROM approvals a
                   WHERE cleared_at IS NULL AND state IN ('abandoned', 'superseded', 'expired')
                     AND (retired_at IS NOT NULL OR NOT EXISTS (
                          SELECT 1 FROM credentials WHERE approval = a.name AND dead_at IS NULL))";
        self.all(sql, params![]).await
    }
}

impl Tx {
    pub async fn add_version(
        &mut self,
        version: &StoredVersion,
        files: &FileDigests,
    ) -> Result<bool> {
        let StoredVersion { skill_id, manifest_hash, package_digest, .. } = version;
        let StoredVersion { submitted_by, submitted_at, manifest, .. } = version;
        let sql = "INSERT INTO versions
                   (skill_id, manifest_hash, package_digest, submitted_by, submitted_at, manifest, files)
                   VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING";
        let (manifest, files) = (Json(manifest), Json(files));
        let values = params![
            skill_id,
            manifest_hash,
            package_digest,
            submitted_by,
            submitted_at,
            manifest,
            files
        ];
        self.write(sql, values).await
    }

    pub async fn propose(&mut self, approval: &Approval, reinstate: bool) -> Result<()> {
        let Approval { skill_id, manifest_hash, reviewer, proposed_at, expires_at, grant, .. } =
            approval;
        let sql =
            "INSERT INTO approvals (name, skill_id, manifest_hash, state, reviewer, reinstate,
                                          proposed_at, expires_at, vault_objects)
                   VALUES ($1, $2, $3, 'proposed', $4, $5, $6, $7, $8)";
        let values = params![
            grant.name,
            skill_id,
            manifest_hash,
            reviewer,
            reinstate,
            proposed_at,
            expires_at,
            Json(grant)
        ];
        self.write(sql, values).await.map(drop)
    }

    /// Makes it its version's approval, and lifts the locks on that version and on its skill.
    pub async fn activate(&mut self, approval: &Approval) -> Result<()> {
        let (name, Approval { skill_id, manifest_hash, .. }) = (approval.name(), approval);
        let sql = "UPDATE approvals SET state = 'active', approved_at = $2 WHERE name = $1";
        self.write(sql, params![name, Timestamp::now()]).await?;
        let sql = "UPDATE versions SET approval = $3 WHERE skill_id = $1 AND manifest_hash = $2";
        self.write(sql, params![skill_id, manifest_hash, name]).await?;
        let sql = "DELETE FROM locks WHERE skill_id = $1 AND manifest_hash IN ('', $2)";
        self.write(sql, params![skill_id, manifest_hash]).await.map(drop)
    }

    pub async fn end_approval(
        &mut self,
        actor: impl Into<Actor>,
        approval: &Approval,
        state: ApprovalState,
    ) -> Result<()> {
        let name = approval.name();
        self.write("UPDATE approvals SET state = $2 WHERE name = $1", params![name, state]).await?;
        self.record(
            actor,
            approval.subject(),
            Event::ApprovalEnded { approval: name.clone(), state },
        );
        Ok(())
    }

    /// From now on its tokens count as revoked, and its objects are to go from Vault.
    pub async fn retire(&mut self, name: &ApprovalName) -> Result<()> {
        let sql = "UPDATE approvals SET retired_at = $2 WHERE name = $1 AND retired_at IS NULL";
        self.write(sql, params![name, Timestamp::now()]).await.map(drop)
    }

    pub async fn clear(&mut self, name: &ApprovalName) -> Result<()> {
        let sql = "UPDATE approvals SET cleared_at = $2 WHERE name = $1 AND cleared_at IS NULL
                   RETURNING manifest_hash";
        if let Some(hash) = self.writing().value(sql, params![name, Timestamp::now()]).await? {
            let subject = Subject::version(name.skill_id(), &hash);
            self.record(
                Actor::broker(),
                subject,
                Event::ApprovalCleared { approval: name.clone() },
            );
        }
        Ok(())
    }

    pub async fn lock(&mut self, target: &Target) -> Result<()> {
        let one = "INSERT INTO locks VALUES ($1, $2) ON CONFLICT DO NOTHING";
        let all = "INSERT INTO locks SELECT DISTINCT skill_id, '' FROM versions WHERE TRUE
                   ON CONFLICT DO NOTHING";
        let (sql, values) = match target {
            Target::All => (all, params![]),
            Target::Skill { skill_id } => (one, params![skill_id, ""]),
            Target::Version { skill_id, manifest_hash } => (one, params![skill_id, manifest_hash]),
            Target::Credential { .. } => return Ok(()),
        };
        self.write(sql, values).await.map(drop)
    }
}
