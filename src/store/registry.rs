//! Versions, their approvals, and the locks that revocations put on them.

use std::collections::BTreeSet;
use std::time::Duration;

use super::memory::Memory;
use super::sql::Conditions;
use super::value::{FromRow, Json, Row, Value, params};
use super::{Db, Result, Tx};
use crate::ledger::{Actor, Event, Subject, Target};
use crate::manifest::{Digest, FileDigests, Manifest, ManifestHash, Signer, SkillId};
use crate::policy::{Approval, ApprovalName, ApprovalState, KeyName, Rejection, Signed, Standing};
use crate::time::Timestamp;

/// How long a reviewer has to write a proposal's objects to Vault.
const PROPOSAL_LIFETIME: Duration = Duration::from_hours(1);
/// How long a team has to apply them through its own code.
const AS_CODE_LIFETIME: Duration = Duration::from_hours(7 * 24);

#[derive(Clone)]
pub struct StoredVersion {
    pub skill_id: SkillId,
    pub manifest_hash: ManifestHash,
    pub package_digest: Digest,
    pub submitted_by: KeyName,
    pub submitted_at: Timestamp,
    pub manifest: Manifest,
    pub signed: Option<Signed>,
    pub rejection: Option<Rejection>,
    pub skill_locked: bool,
    pub version_locked: bool,
    /// The one activated last.
    pub approval: Option<Approval>,
}

impl StoredVersion {
    pub fn standing(&self) -> Standing {
        let locked = self.skill_locked || self.version_locked;
        Standing::of(locked, self.rejection.is_some(), self.approval.as_ref(), Timestamp::now())
    }

    pub fn signer(&self) -> Option<&Signer> {
        self.signed.as_ref().map(|signed| &signed.signer)
    }

    pub fn subject(&self) -> Subject {
        Subject::version(&self.skill_id, &self.manifest_hash)
    }
}

const VERSIONS: &str = "
    SELECT v.skill_id, v.manifest_hash, package_digest, submitted_by, submitted_at, manifest,
           signed, rejection, state, reviewer, signer, reinstate, as_code, keep_previous, replaced,
           proposed_at, approved_at, expires_at, retired_at, cleared_at, vault_objects,
           (SELECT count(*) FROM locks l
            WHERE l.skill_id = v.skill_id AND l.manifest_hash = '') AS skill_locked,
           (SELECT count(*) FROM locks l
            WHERE l.skill_id = v.skill_id AND l.manifest_hash = v.manifest_hash) AS version_locked
    FROM versions v LEFT JOIN approvals a ON a.name = v.approval";
const IN_ORDER: &str = "ORDER BY v.skill_id, submitted_at DESC";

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
            signed: row.get::<Json<_>, _>("signed")?.0,
            rejection: row.get::<Json<_>, _>("rejection")?.0,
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
            signer: row.get("signer")?,
            reinstate: row.get("reinstate")?,
            as_code: row.get("as_code")?,
            keep_previous_seconds: row.get("keep_previous")?,
            replaced: row.get("replaced")?,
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
        if let Some(version) = self.memory.as_ref().and_then(|it| it.version(skill_id, hash)) {
            return Ok(Some(version.clone()));
        }
        let sql = format!("{VERSIONS} WHERE v.skill_id = $1 AND v.manifest_hash = $2");
        let version = self.first(&sql, params![skill_id, hash]).await?;
        if let Some((memory, version)) = self.memory.as_mut().zip(version.as_ref()) {
            memory.keep(version);
        }
        Ok(version)
    }

    /// Newest first.
    pub async fn versions(&mut self, skill_id: &SkillId) -> Result<Vec<StoredVersion>> {
        let mut versions = Vec::new();
        self.each_version(Some(skill_id), |version| versions.push(version)).await?;
        Ok(versions)
    }

    /// Those whose approval is active, newest first.
    pub async fn active_versions(&mut self, skill_id: &SkillId) -> Result<Vec<StoredVersion>> {
        let sql = format!(
            "{VERSIONS} WHERE v.skill_id = $1 AND state = 'active' AND v.manifest_hash IN (
                 SELECT manifest_hash FROM approvals WHERE skill_id = $1 AND state = 'active')
             {IN_ORDER}"
        );
        self.all(&sql, params![skill_id]).await
    }

    /// Those of all skills, but for the superseded ones, of which a fleet gathers ever more.
    pub async fn current_versions(&mut self) -> Result<Vec<StoredVersion>> {
        let sql = format!("{VERSIONS} WHERE coalesce(state, '') <> 'superseded' {IN_ORDER}");
        self.all(&sql, params![]).await
    }

    /// Of one skill or of all.
    pub async fn each_version(
        &mut self,
        skill_id: Option<&SkillId>,
        take: impl FnMut(StoredVersion) + Send,
    ) -> Result<()> {
        let only = Conditions::default().and("v.skill_id =", skill_id);
        self.each(&format!("{VERSIONS} WHERE {} {IN_ORDER}", only.sql()), only.params, take).await
    }

    pub async fn has_skill(&mut self, skill_id: &SkillId) -> Result<bool> {
        let sql = "SELECT count(*) FROM versions WHERE skill_id = $1";
        Ok(self.count(sql, params![skill_id]).await? > 0)
    }

    pub async fn approval(&mut self, name: &ApprovalName) -> Result<Option<Approval>> {
        self.first("SELECT * FROM approvals WHERE name = $1", params![name]).await
    }

    pub async fn files(&mut self, version: &StoredVersion) -> Result<FileDigests> {
        let sql = "SELECT files FROM versions WHERE skill_id = $1 AND manifest_hash = $2";
        let files = self.value(sql, params![version.skill_id, version.manifest_hash]).await?;
        Ok(files.map_or_default(|Json(files)| files))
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

    /// Those whose objects should be in Vault as they were approved, by name.
    pub async fn granted_approvals(
        &mut self,
        after: Option<&ApprovalName>,
        limit: u32,
    ) -> Result<Vec<Approval>> {
        let only = Conditions::default().and("name >", after);
        let sql = format!(
            "SELECT * FROM approvals WHERE approved_at IS NOT NULL AND retired_at IS NULL
                 AND cleared_at IS NULL AND {} ORDER BY name LIMIT {limit}",
            only.sql()
        );
        self.all(&sql, only.params).await
    }

    pub async fn uncleared_names(&mut self) -> Result<BTreeSet<ApprovalName>> {
        let names = self.column("SELECT name FROM approvals WHERE cleared_at IS NULL", params![]);
        Ok(names.await?.into_iter().collect())
    }

    /// Active ones past their time, and proposals that nobody activated in theirs.
    pub async fn lapsed_approvals(&mut self) -> Result<Vec<Approval>> {
        let sql = "SELECT * FROM approvals
                   WHERE cleared_at IS NULL AND state = 'active' AND expires_at <= $1
                   UNION ALL SELECT * FROM approvals
                   WHERE cleared_at IS NULL AND state = 'proposed'
                     AND (proposed_at < $3 OR (proposed_at < $2 AND as_code = 0))";
        let now = Timestamp::now();
        self.all(sql, params![now, now - PROPOSAL_LIFETIME, now - AS_CODE_LIFETIME]).await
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
    /// Every write to these tables goes through here, since it outdates what the writer remembers.
    fn amending(&mut self) -> &mut Db {
        self.memory = Some(Memory::default());
        self.writing()
    }

    async fn amend(&mut self, sql: &str, params: Vec<Value>) -> Result<bool> {
        self.amending().execute(sql, params).await
    }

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
        self.amend(sql, values).await
    }

    pub async fn sign_version(&mut self, version: &StoredVersion, signed: &Signed) -> Result<()> {
        let sql = "UPDATE versions SET signed = $3 WHERE skill_id = $1 AND manifest_hash = $2";
        self.amend(sql, params![version.skill_id, version.manifest_hash, Json(signed)])
            .await
            .map(drop)
    }

    pub async fn reject(&mut self, version: &StoredVersion, why: &Rejection) -> Result<()> {
        let sql = "UPDATE versions SET rejection = $3 WHERE skill_id = $1 AND manifest_hash = $2";
        self.amend(sql, params![version.skill_id, version.manifest_hash, Json(why)]).await.map(drop)
    }

    pub async fn propose(&mut self, approval: &Approval) -> Result<()> {
        let Approval { skill_id, manifest_hash, reviewer, signer, reinstate, as_code, .. } =
            approval;
        let Approval { keep_previous_seconds, proposed_at, expires_at, grant, .. } = approval;
        let sql = "INSERT INTO approvals
                   (state, name, skill_id, manifest_hash, reviewer, signer, reinstate, as_code,
                    keep_previous, proposed_at, expires_at, vault_objects)
                   VALUES ('proposed', $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)";
        let mut values =
            params![grant.name, skill_id, manifest_hash, reviewer, signer, reinstate, as_code];
        values.extend(params![keep_previous_seconds, proposed_at, expires_at, Json(grant)]);
        self.amend(sql, values).await.map(drop)
    }

    /// Leaves it active until its new `expires_at`, when it is superseded.
    pub async fn phase_out(&mut self, actor: impl Into<Actor>, approval: &Approval) -> Result<()> {
        let (name, expires_at) = (approval.name().clone(), approval.expires_at);
        let sql = "UPDATE approvals SET replaced = 1, expires_at = $2 WHERE name = $1";
        self.amend(sql, params![name, expires_at]).await?;
        self.record(
            actor,
            approval.subject(),
            Event::ApprovalPhasedOut { approval: name, expires_at },
        );
        Ok(())
    }

    /// Makes it its version's approval, and lifts a rejection and the locks on version and skill.
    pub async fn activate(&mut self, approval: &Approval) -> Result<()> {
        let (name, Approval { skill_id, manifest_hash, .. }) = (approval.name(), approval);
        let sql = "UPDATE approvals SET state = 'active', approved_at = $2, expires_at = $3 WHERE name = $1";
        self.amend(sql, params![name, approval.approved_at, approval.expires_at]).await?;
        let sql = "UPDATE versions SET approval = $3, rejection = NULL
                   WHERE skill_id = $1 AND manifest_hash = $2";
        self.amend(sql, params![skill_id, manifest_hash, name]).await?;
        let sql = "DELETE FROM locks WHERE skill_id = $1 AND manifest_hash IN ('', $2)";
        self.amend(sql, params![skill_id, manifest_hash]).await.map(drop)
    }

    pub async fn end_approval(
        &mut self,
        actor: impl Into<Actor>,
        approval: &Approval,
        state: ApprovalState,
    ) -> Result<()> {
        let name = approval.name();
        self.amend("UPDATE approvals SET state = $2 WHERE name = $1", params![name, state]).await?;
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
        self.amend(sql, params![name, Timestamp::now()]).await.map(drop)
    }

    pub async fn clear(&mut self, name: &ApprovalName) -> Result<()> {
        let sql = "UPDATE approvals SET cleared_at = $2 WHERE name = $1 AND cleared_at IS NULL
                   RETURNING manifest_hash";
        if let Some(hash) = self.amending().value(sql, params![name, Timestamp::now()]).await? {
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
        self.amend(sql, values).await.map(drop)
    }
}
