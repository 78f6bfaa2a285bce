//! Operations. Transactions take turns, also across replicas, so one that reads an operation and
//! writes it back is the only one to see it in that status.

use std::convert::identity;

use super::rarity::{equals, unindexed};
use super::sql::Conditions;
use super::value::{Json, named_row, params};
use super::{Db, Result, Tx};
use crate::api::{Decision, Operation, OperationFilter, OperationStatus};
use crate::ledger::OperationId;
use crate::manifest::Digest;
use crate::policy::{ApprovalName, Caller, KeyName};
use crate::time::Timestamp;

const TABLE: &str = "operations";
const AGE: &str = "proposed_at";
const PENDING: &str = "status = 'pending' AND expires_at >";

pub struct StoredOperation {
    pub content: Digest,
    pub call: Digest,
    pub approval: Option<ApprovalName>,
    pub operation: Operation,
}

named_row!(StoredOperation { content, call, approval } json { operation });

impl StoredOperation {
    fn aged(mut self) -> Self {
        let Operation { decision, expires_at, .. } = self.operation;
        if decision != Decision::Denied && expires_at <= Timestamp::now() {
            self.operation.move_to(OperationStatus::Expired);
        }
        self
    }
}

impl Db {
    pub async fn operation(&mut self, id: &OperationId) -> Result<Option<StoredOperation>> {
        let sql = "SELECT * FROM operations WHERE operation_id = $1";
        Ok(self.first(sql, params![id.as_str()]).await?.map(StoredOperation::aged))
    }

    /// One that a reviewer has before them or has answered. An approved one comes first.
    pub async fn open_operation(
        &mut self,
        content: &Digest,
        approval: Option<&ApprovalName>,
    ) -> Result<Option<StoredOperation>> {
        let sql =
            "SELECT * FROM operations WHERE content = $1 AND approval = $2 AND expires_at > $3
                   AND status IN ('approved', 'pending', 'rejected') ORDER BY status LIMIT 1";
        self.first(sql, params![content, approval, Timestamp::now()]).await
    }

    pub async fn pending_operations_of(&mut self, caller: &KeyName) -> Result<u64> {
        let is_caller = equals("caller", false);
        let sql = format!("SELECT COUNT(*) FROM operations WHERE {PENDING} $1 AND {is_caller} $2");
        self.count(&sql, params![Timestamp::now(), caller]).await
    }

    pub async fn operations(
        &mut self,
        filter: &OperationFilter,
        reader: &Caller,
        caller: Option<&KeyName>,
        limit: u32,
    ) -> Result<Vec<Operation>> {
        let skill_id = filter.skill_id.as_ref();
        let of = |by_skill, by_caller| {
            Conditions::default()
                .and(&equals("skill_id", by_skill), skill_id)
                .and(&equals("caller", by_caller), caller)
                .open_to(reader)
        };
        let (which, params) = match (filter.all, skill_id, caller) {
            (false, ..) => of(false, false)
                .and(PENDING, Some(Timestamp::now()))
                .first(&format!("{} DESC", unindexed(AGE)), limit),
            (true, None, None) => self.newest_for(reader, (TABLE, AGE), identity, limit).await?,
            (true, ..) => {
                let by_caller =
                    self.caller_leads((TABLE, "caller ="), caller, skill_id.is_some()).await?;
                of(!by_caller, by_caller).first(&format!("{AGE} DESC"), limit)
            }
        };
        let sql = format!("SELECT * FROM operations WHERE {which}");
        let stored: Vec<StoredOperation> = self.all(&sql, params).await?;
        Ok(stored.into_iter().map(|stored| stored.aged().operation).collect())
    }
}

impl Tx {
    pub async fn save_operation(&mut self, stored: &StoredOperation) -> Result<()> {
        let StoredOperation { content, call, approval, operation: it } = stored;
        let sql = "INSERT INTO operations VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
                   ON CONFLICT (operation_id) DO UPDATE SET status = $7, operation = $10";
        let (id, status) = (it.operation_id.as_str(), it.status.to_string());
        let values = params![
            id,
            it.skill_id,
            it.caller,
            content,
            call,
            approval,
            status,
            it.proposed_at,
            it.expires_at,
            Json(it)
        ];
        self.write(sql, values).await.map(drop)
    }
}
