//! Which paths each version's tokens reached, and in whose hands. It has a row for each different
//! scope and not for each token, so a receipt costs the same however many there were.

use std::collections::BTreeSet;

use super::sql::Conditions;
use super::value::{Json, named_row, params, to_json};
use super::{Credential, Db, Result, Tx};
use crate::ledger::Target;
use crate::manifest::{Digest, ManifestHash, SkillId, VaultPath};
use crate::policy::KeyName;
use crate::time::Timestamp;

pub struct Holding {
    pub skill_id: SkillId,
    pub manifest_hash: ManifestHash,
    pub caller: KeyName,
    pub for_supervisor: bool,
    pub scope: BTreeSet<VaultPath>,
    pub since: Timestamp,
    /// Vault counted uses that the audit log does not show.
    pub has_unseen_uses: bool,
}

named_row!(Holding {
    skill_id, manifest_hash, caller, for_supervisor, since, has_unseen_uses
} json { scope });

impl Db {
    pub async fn holdings(&mut self, target: &Target, until: Timestamp) -> Result<Vec<Holding>> {
        if let Some(id) = target.credential_id() {
            let sql = "SELECT *, requested_at AS since,
                              CAST(CASE WHEN uses_counted > uses_seen THEN 1 ELSE 0 END AS BIGINT) AS has_unseen_uses
                       FROM credentials WHERE credential_id = $1 AND accessor IS NOT NULL AND state <> 'failed'";
            return self.all(sql, params![id]).await;
        }
        let only = Conditions::default()
            .and("skill_id =", target.skill_id())
            .and("manifest_hash =", target.manifest_hash())
            .and("since <=", Some(until));
        let sql = format!(
            "WITH miscounted AS MATERIALIZED (
                 SELECT manifest_hash, scope FROM credentials WHERE uses_counted > uses_seen)
             SELECT *, (SELECT count(*) FROM miscounted m
                        WHERE m.manifest_hash = h.manifest_hash AND m.scope = h.scope) AS has_unseen_uses
             FROM holdings h WHERE {}",
            only.sql()
        );
        self.all(&sql, only.params).await
    }
}

impl Tx {
    pub(super) async fn add_holding(&mut self, issued: &Credential) -> Result<()> {
        let Credential { manifest_hash, caller, for_supervisor, scope, requested_at, .. } = issued;
        let skill_id = issued.approval.skill_id();
        let digest = Digest::of(
            to_json(&(skill_id, manifest_hash, caller, for_supervisor, scope)).as_bytes(),
        );
        if self.memory.as_mut().is_none_or(|memory| memory.is_new_holding(&digest)) {
            let sql =
                "INSERT INTO holdings VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING";
            self.write(
                sql,
                params![
                    skill_id,
                    digest,
                    manifest_hash,
                    caller,
                    for_supervisor,
                    Json(scope),
                    requested_at
                ],
            )
            .await?;
        }
        Ok(())
    }
}
