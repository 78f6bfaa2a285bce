//! API keys, of which only the digests are kept.

use super::value::{Json, params};
use super::{Db, Result, Tx};
use crate::manifest::Digest;
use crate::policy::{Caller, KeyName};
use crate::time::Timestamp;

impl Db {
    pub async fn key_holder(&mut self, digest: &Digest) -> Result<Option<Caller>> {
        let sql =
            "SELECT caller FROM api_keys WHERE digest = $1 OR (old_digest = $1 AND old_until > $2)";
        let caller = self.value(sql, params![digest, Timestamp::now()]);
        Ok(caller.await?.map(|Json(caller)| caller))
    }

    pub async fn keys(&mut self) -> Result<Vec<Caller>> {
        let keys = self.column("SELECT caller FROM api_keys ORDER BY name", params![]).await?;
        Ok(keys.into_iter().map(|Json(caller)| caller).collect())
    }
}

impl Tx {
    /// Returns false if the name is taken.
    pub async fn add_key(&mut self, key: &Caller, digest: &Digest) -> Result<bool> {
        let sql = "INSERT INTO api_keys (name, digest, caller) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        self.write(sql, params![key.name, digest, Json(key)]).await
    }

    pub async fn rotate_key(
        &mut self,
        key: &Caller,
        digest: &Digest,
        old_until: Option<Timestamp>,
    ) -> Result<bool> {
        let sql =
            "UPDATE api_keys SET old_digest = digest, old_until = $4, digest = $2, caller = $3
                   WHERE name = $1";
        self.write(sql, params![key.name, digest, Json(key), old_until]).await
    }

    pub async fn remove_key(&mut self, name: &KeyName) -> Result<bool> {
        self.write("DELETE FROM api_keys WHERE name = $1", params![name]).await
    }
}
