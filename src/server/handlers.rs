//! Each handler passes a request to the broker. Its signature is what `/openapi.json` says of it.

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::Serialize;

use super::extract::{Body, IdempotencyKey, Path, Query, Raw};
use super::reply::{self, Cut, JsonLines, NoContent, OpenMetrics};
use crate::api::*;
use crate::broker::Broker;
use crate::ledger::{CredentialId, FindingId, RevocationId, RunId};
use crate::manifest::{ManifestHash, SkillId};
use crate::policy::{ApprovalName, Caller, KeyName};

pub type App = State<Arc<Broker>>;
pub type Who = Extension<Caller>;
pub type Reply<T> = Result<Json<T>, Problem>;
type Created<T> = Result<reply::Created<T>, Problem>;
pub type Done = Result<NoContent, Problem>;

#[derive(Serialize, JsonSchema)]
pub struct Health {
    status: &'static str,
}

pub async fn alive() -> Json<Health> {
    Json(Health { status: "alive" })
}

pub async fn ready(app: App) -> Reply<Health> {
    // Anyone may ask, so it names what is down and not where that is.
    let vague = |problem: Problem| Problem { detail: problem.title.clone(), ..problem };
    app.ready().await.map(|()| Json(Health { status: "ready" })).map_err(vague)
}

pub async fn metrics(app: App, who: Who) -> Result<OpenMetrics, Problem> {
    who.require_skill(None)?;
    Ok(OpenMetrics(app.metrics().await))
}

pub async fn whoami(Extension(caller): Who) -> Json<Caller> {
    Json(caller)
}

pub async fn keys(app: App, who: Who) -> Reply<KeyList> {
    app.keys(&who).await.map(Json)
}

pub async fn add_key(app: App, who: Who, Body(key): Body<Caller>) -> Created<NewKey> {
    app.add_key(&who, key).await.map(reply::Created)
}

pub async fn rotate_key(
    app: App,
    who: Who,
    Path(name): Path<KeyName>,
    Body(rotation): Body<Rotation>,
) -> Reply<NewKey> {
    app.rotate_key(&who, name, rotation).await.map(Json)
}

pub async fn remove_key(app: App, who: Who, Path(name): Path<KeyName>) -> Reply<Caller> {
    app.remove_key(&who, name).await.map(Json)
}

pub async fn rules(app: App) -> Reply<RulesInForce> {
    Ok(Json(app.rules_in_force()))
}

pub async fn skills(app: App, who: Who) -> Reply<SkillList> {
    app.skills(&who).await.map(Json)
}

pub async fn skill(app: App, who: Who, Path(id): Path<SkillId>) -> Reply<SkillDetail> {
    app.skill(&who, id).await.map(Json)
}

pub async fn submit(
    app: App,
    who: Who,
    Path(id): Path<SkillId>,
    Body(submission): Body<Submission, MAX_BULK_BODY_BYTES>,
) -> Reply<Version> {
    app.submit(&who, id, submission).await.map(Json)
}

pub async fn review(
    app: App,
    who: Who,
    Path((id, hash)): Path<(SkillId, ManifestHash)>,
) -> Reply<VersionReview> {
    app.review(&who, &id, &hash).await.map(Json)
}

pub async fn reject(
    app: App,
    who: Who,
    Path((id, hash)): Path<(SkillId, ManifestHash)>,
    Body(request): Body<RejectionRequest>,
) -> Reply<Version> {
    app.reject(&who, &id, &hash, request).await.map(Json)
}

pub async fn propose(
    app: App,
    who: Who,
    Path((id, hash)): Path<(SkillId, ManifestHash)>,
    Body(request): Body<ApprovalRequest>,
) -> Created<Proposal> {
    app.propose(&who, &id, &hash, request).await.map(reply::Created)
}

pub async fn activate(app: App, who: Who, Path(name): Path<ApprovalName>) -> Reply<Activated> {
    app.activate(&who, &name).await.map(Json)
}

pub async fn abandon(app: App, who: Who, Path(name): Path<ApprovalName>) -> Done {
    app.abandon(&who, &name).await.map(|()| NoContent)
}

pub async fn issue(
    app: App,
    who: Who,
    IdempotencyKey(key): IdempotencyKey,
    Body(request): Body<CredentialRequest>,
) -> Created<IssuedCredential> {
    app.issue(&who, request, key).await.map(reply::Created)
}

pub async fn credentials(
    app: App,
    who: Who,
    Query(filter): Query<CredentialFilter>,
) -> Reply<CredentialList> {
    app.credentials(&who, &filter).await.map(Json)
}

pub async fn credential(app: App, who: Who, Path(id): Path<CredentialId>) -> Reply<CredentialView> {
    app.credential(&who, &id).await.map(Json)
}

pub async fn release(app: App, who: Who, Path(id): Path<CredentialId>) -> Reply<CredentialView> {
    app.release(&who, &id).await.map(Json)
}

pub async fn start_run(app: App, who: Who, Body(request): Body<RunRequest>) -> Created<RunStarted> {
    app.start_run(&who, request).await.map(reply::Created)
}

pub async fn watch_run(app: App, who: Who, Path(id): Path<RunId>) -> Reply<RunOrder> {
    app.watch_run(&who, &id).await.map(Json)
}

pub async fn refresh_run(app: App, who: Who, Path(id): Path<RunId>) -> Created<RunCredentials> {
    app.refresh_run(&who, &id).await.map(reply::Created)
}

pub async fn report_run(
    app: App,
    who: Who,
    Path(id): Path<RunId>,
    Body(report): Body<RunReport>,
) -> Done {
    app.report_run(&who, &id, report).await.map(|()| NoContent)
}

pub async fn revoke_skill(
    app: App,
    who: Who,
    Path(skill_id): Path<SkillId>,
    Body(SkillRevocationRequest { reason, manifest_hash }): Body<SkillRevocationRequest>,
) -> Result<Cut, Problem> {
    revoke(
        app,
        who,
        Body(RevocationRequest { target: Aim::Skill { skill_id, manifest_hash }, reason }),
    )
    .await
}

pub async fn revoke(
    app: App,
    who: Who,
    Body(request): Body<RevocationRequest>,
) -> Result<Cut, Problem> {
    app.revoke(&who, request).await.map(Cut)
}

pub async fn preview(app: App, who: Who, Body(aim): Body<Aim>) -> Reply<Preview> {
    app.preview_revocation(&who, aim).await.map(Json)
}

pub async fn recover(app: App, who: Who, Body(recovery): Body<Recovery>) -> Reply<Recovery> {
    app.recover(&who, recovery).await.map(Json)
}

pub async fn revocations(app: App, who: Who) -> Reply<RevocationList> {
    app.revocations(&who).await.map(Json)
}

pub async fn receipt(app: App, who: Who, Path(id): Path<RevocationId>) -> Reply<ProvenReceipt> {
    app.receipt(&who, &id).await.map(Json)
}

pub async fn reconcile(app: App, who: Who) -> Reply<Reconciliation> {
    app.reconcile(&who).await.map(Json)
}

pub async fn findings(app: App, who: Who) -> Reply<FindingList> {
    app.findings(&who).await.map(Json)
}

pub async fn acknowledge(
    app: App,
    who: Who,
    Path(id): Path<FindingId>,
    Body(acknowledgement): Body<Acknowledgement>,
) -> Reply<Acknowledged> {
    app.acknowledge(&who, id, acknowledgement).await.map(Json)
}

pub async fn activity(app: App, who: Who, Query(query): Query<ActivityQuery>) -> Reply<Activity> {
    app.activity(&who, query).await.map(Json)
}

pub async fn search(app: App, who: Who, Query(query): Query<SearchQuery>) -> Reply<SearchResult> {
    app.search(&who, &query).await.map(Json)
}

pub async fn ledger(app: App, who: Who, Query(filter): Query<LedgerFilter>) -> Reply<LedgerPage> {
    app.ledger_page(&who, &filter).await.map(Json)
}

pub async fn ledger_head(app: App) -> Reply<LedgerHead> {
    app.ledger_head().await.map(Json)
}

pub async fn export(
    State(broker): App,
    who: Who,
    Query(filter): Query<LedgerFilter>,
) -> Result<JsonLines, Problem> {
    Ok(JsonLines(axum::body::Body::from_stream(broker.export(&who, filter).await?)))
}

pub async fn ingest(
    app: App,
    who: Who,
    Query(IngestQuery { node }): Query<IngestQuery>,
    Raw(lines): Raw<MAX_BULK_BODY_BYTES>,
) -> Reply<Ingested> {
    app.ingest(&who, &node, &lines).await.map(Json)
}
