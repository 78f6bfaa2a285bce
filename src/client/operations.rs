//! The calls about operations.

use reqwest::Method;
use serde::Serialize;

use super::Client;
use crate::api::*;
use crate::ledger::{OperationId, OperationOutcome};
use crate::manifest::SkillId;

type Reply<T = Operation> = Result<T, Problem>;

impl Client {
    pub(crate) async fn mandate(
        &self,
        skill_id: &SkillId,
        query: &MandateQuery,
    ) -> Reply<MandateReply> {
        self.get(&format!("skills/{skill_id}/mandate"), query).await
    }

    pub(crate) async fn record_block(&self, skill_id: &SkillId, call: &BlockedCall) -> Reply<()> {
        let request = self.request(Method::POST, &format!("skills/{skill_id}/blocks"));
        self.send(request.json(call)).await.map(drop)
    }

    pub(crate) async fn operations(&self, filter: &OperationFilter) -> Reply<OperationList> {
        self.get("operations", filter).await
    }

    pub(crate) async fn operation(&self, id: &OperationId) -> Reply {
        self.get(&format!("operations/{id}"), &()).await
    }

    pub(crate) async fn propose_operation(&self, request: &OperationRequest) -> Reply {
        self.post("operations", request).await
    }

    pub(crate) async fn approve_operation(
        &self,
        id: &OperationId,
        body: &OperationApproval,
    ) -> Reply {
        self.advance(id, "approve", body).await
    }

    pub(crate) async fn reject_operation(
        &self,
        id: &OperationId,
        body: &OperationRejection,
    ) -> Reply {
        self.advance(id, "reject", body).await
    }

    pub(crate) async fn consume_operation(&self, id: &OperationId, body: &Consumption) -> Reply {
        self.advance(id, "consume", body).await
    }

    pub(crate) async fn finish_operation(
        &self,
        id: &OperationId,
        body: &OperationOutcome,
    ) -> Reply {
        self.advance(id, "outcome", body).await
    }

    pub(crate) async fn verify_operation(&self, id: &OperationId, body: &Verification) -> Reply {
        self.advance(id, "verify", body).await
    }

    async fn advance(&self, id: &OperationId, step: &str, body: &impl Serialize) -> Reply {
        self.post(&format!("operations/{id}/{step}"), body).await
    }
}
