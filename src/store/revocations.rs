//! Receipts, each with the ledger entry that holds its digest.

use std::collections::HashSet;
use std::convert::identity;

use super::sql::corrupt;
use super::value::{Json, Value, params};
use super::{Db, Result, Tx};
use crate::api::MAX_PAGE;
use crate::ledger::{Actor, Event, Proof, Receipt, RevocationId};
use crate::policy::Caller;

impl Db {
    /// With the `seq` of its entry.
    pub async fn receipt(&mut self, id: &RevocationId) -> Result<Option<(Receipt, u64)>> {
        let sql = "SELECT receipt, entry_seq FROM revocations WHERE revocation_id = $1";
        Ok(self.first(sql, params![id]).await?.map(|(Json(receipt), seq)| (receipt, seq)))
    }

    /// Newest first.
    pub async fn latest_receipts(&mut self, reader: &Caller) -> Result<Vec<Receipt>> {
        let by_age = ("revocations", "revocation_id");
        let (which, params) = self.newest_for(reader, by_age, identity, MAX_PAGE).await?;
        self.receipts(&which, params).await
    }

    pub async fn unfinished_receipts(&mut self) -> Result<Vec<Receipt>> {
        self.receipts("is_final = 0 ORDER BY revocation_id", params![]).await
    }

    async fn receipts(&mut self, which: &str, params: Vec<Value>) -> Result<Vec<Receipt>> {
        let sql = format!("SELECT receipt FROM revocations WHERE {which}");
        let receipts = self.column(&sql, params).await?;
        Ok(receipts.into_iter().map(|Json(receipt)| receipt).collect())
    }

    pub async fn revocation_ids(&mut self) -> Result<HashSet<RevocationId>> {
        let ids = self.column("SELECT revocation_id FROM revocations", params![]).await?;
        Ok(ids.into_iter().collect())
    }
}

impl Tx {
    pub async fn save_receipt(&mut self, receipt: &Receipt) -> Result<()> {
        let revocation = &receipt.revocation;
        let event = Event::RevocationAdvanced {
            revocation_id: revocation.revocation_id.clone(),
            state: receipt.state,
            receipt_sha256: Proof::digest(receipt).map_err(|_| corrupt("receipt"))?,
        };
        let seq = self.record(Actor::broker(), revocation.target.subject(), event);
        let sql = "INSERT INTO revocations VALUES ($1, $2, $3, $4, $5) ON CONFLICT (revocation_id)
                   DO UPDATE SET is_final = $3, entry_seq = $4, receipt = $5";
        let (id, skill_id) = (&revocation.revocation_id, revocation.target.skill_id());
        let values = params![id, skill_id, receipt.is_final(), seq, Json(receipt)];
        self.write(sql, values).await.map(drop)
    }
}
