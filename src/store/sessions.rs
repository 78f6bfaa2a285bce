//! The console's sessions.

use super::value::params;
use super::{Db, Result, Tx};
use crate::manifest::Digest;
use crate::time::Timestamp;

impl Db {
    pub async fn sealed_token(&mut self, session: &Digest) -> Result<Option<String>> {
        let sql = "SELECT sealed_token FROM console_sessions WHERE digest = $1 AND expires_at > $2";
        self.value(sql, params![session, Timestamp::now()]).await
    }
}

impl Tx {
    pub async fn add_session(
        &mut self,
        session: &Digest,
        sealed_token: &str,
        expires_at: Timestamp,
    ) -> Result<()> {
        let sql = "DELETE FROM console_sessions WHERE expires_at <= $1";
        self.write(sql, params![Timestamp::now()]).await?;
        let sql = "INSERT INTO console_sessions VALUES ($1, $2, $3)";
        self.write(sql, params![session, sealed_token, expires_at]).await.map(drop)
    }

    pub async fn remove_session(&mut self, session: &Digest) -> Result<()> {
        self.write("DELETE FROM console_sessions WHERE digest = $1", params![session])
            .await
            .map(drop)
    }
}
