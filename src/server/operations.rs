//! The handlers of the routes about operations.

use axum::Json;

use super::extract::{Body, Path, Query};
use super::handlers::{App, Done, Reply, Who};
use super::reply::NoContent;
use crate::api::*;
use crate::ledger::{OperationId, OperationOutcome};
use crate::manifest::SkillId;

type Id = Path<OperationId>;

pub async fn mandate(
    app: App,
    who: Who,
    Path(id): Path<SkillId>,
    Query(query): Query<MandateQuery>,
) -> Reply<MandateReply> {
    app.mandate(&who, &id, query).await.map(Json)
}

pub async fn record_block(
    app: App,
    who: Who,
    Path(id): Path<SkillId>,
    Body(call): Body<BlockedCall>,
) -> Done {
    app.record_block(&who, &id, call).await.map(|()| NoContent)
}

pub async fn operations(
    app: App,
    who: Who,
    Query(filter): Query<OperationFilter>,
) -> Reply<OperationList> {
    app.operations(&who, &filter).await.map(Json)
}

pub async fn operation(app: App, who: Who, Path(id): Id) -> Reply<Operation> {
    app.operation(&who, &id).await.map(Json)
}

pub async fn propose_operation(
    app: App,
    who: Who,
    Body(request): Body<OperationRequest>,
) -> Reply<Operation> {
    app.propose_operation(&who, request).await.map(Json)
}

/// Each takes a body, and moves one operation on.
macro_rules! steps {
    ($($step:ident($body:ty)),+) => {$(
        pub async fn $step(app: App, who: Who, id: Id, body: Body<$body>) -> Reply<Operation> {
            app.$step(&who, &id.0, body.0).await.map(Json)
        }
    )+};
}

steps!(
    approve_operation(OperationApproval),
    reject_operation(OperationRejection),
    consume_operation(Consumption),
    finish_operation(OperationOutcome),
    verify_operation(Verification)
);
