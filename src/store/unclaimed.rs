//! Audit lines about dead or revoked tokens that no credential is known to have. Logs can arrive in
//! any order, so the line that says whose a hash is may still come.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::audit::fingerprint;
use super::sql::placeholders;
use super::value::{Json, params};
use super::{Db, Result, Tx};
use crate::ledger::{CredentialId, Label};
use crate::time::Timestamp;

const KEPT_FOR: Duration = Duration::from_hours(24);

impl Db {
    /// What has been waiting for these hashes, which now have owners.
    pub async fn claimed<T: DeserializeOwned + Send>(
        &mut self,
        hashes: &[&String],
    ) -> Result<Vec<(CredentialId, T)>> {
        let mut claimed = Vec::new();
        if hashes.is_empty()
            || self
                .value::<u64>("SELECT noted_at FROM audit_unclaimed LIMIT 1", params![])
                .await?
                .is_none()
        {
            return Ok(claimed);
        }
        for hashes in hashes.chunks(24) {
            let sql = format!(
                "SELECT credential_id, line FROM audit_unclaimed JOIN audit_aliases USING (alias) WHERE alias IN {}",
                placeholders(0, hashes.len())
            );
            let rows = self
                .all(&sql, hashes.iter().flat_map(|hash| params![fingerprint(hash)]).collect())
                .await?;
            claimed.extend(rows.into_iter().map(|(id, Json(line))| (id, line)));
        }
        Ok(claimed)
    }
}

impl Tx {
    pub async fn keep_unclaimed(
        &mut self,
        hash: &str,
        request_id: &Label,
        line: &impl Serialize,
    ) -> Result<()> {
        let sql = "INSERT INTO audit_unclaimed VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
        self.write(sql, params![fingerprint(hash), request_id, Timestamp::now(), Json(line)])
            .await
            .map(drop)
    }

    pub async fn forget_old_unclaimed(&mut self) -> Result<()> {
        let sql = "DELETE FROM audit_unclaimed WHERE noted_at < $1";
        self.write(sql, params![Timestamp::now() - KEPT_FOR]).await.map(drop)
    }
}
