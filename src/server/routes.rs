//! Every route, with what a caller's roles must allow for it.

use std::sync::Arc;

use axum::extract::State;
use axum::http::Method;
use axum::{Extension, Json, Router};
use schemars::JsonSchema;
use serde::Serialize;

use super::extract::{Body, IdempotencyKey, Path, Query, Raw};
use super::operations::*;
use super::reply::{self, Cut, JsonLines, NoContent, OpenMetrics};
use super::table::Table;
use crate::api::*;
use crate::broker::Broker;
use crate::ledger::{CredentialId, FindingId, RevocationId, RunId};
use crate::manifest::{ManifestHash, SkillId};
use crate::policy::{Action, ApprovalName, Caller, KeyName};
use crate::telemetry::METRICS;

pub(super) type App = State<Arc<Broker>>;
pub(super) type Who = Extension<Caller>;
pub(super) type Reply<T> = Result<Json<T>, Problem>;
type Created<T> = Result<reply::Created<T>, Problem>;
pub(super) type Done = Result<NoContent, Problem>;

pub fn all(broker: Arc<Broker>) -> Router {
    use Action::*;
    const GET: Method = Method::GET;
    const POST: Method = Method::POST;
    const DELETE: Method = Method::DELETE;
    Table::new(broker.clone())
        .add(GET, "whoami", None, whoami, "Show the caller")
        .add(GET, "keys", ManageKeys, keys, "List API keys")
        .add(POST, "keys", ManageKeys, add_key, "Add an API key")
        .add(POST, "keys/{name}/rotate", ManageKeys, rotate_key, "Give a key a new token")
        .add(DELETE, "keys/{name}", ManageKeys, remove_key, "Remove an API key")
        .add(GET, "rules", ReadRegistry, rules, "Show the operator's rules")
        .add(GET, "skills", ReadRegistry, skills, "List skills")
        .add(GET, "skills/{id}", ReadRegistry, skill, "Show a skill's versions")
        .add(POST, "skills/{id}/versions", Submit, submit, "Submit a version")
        .add(GET, "skills/{id}/versions/{hash}", ReadRegistry, review, "Review a version")
        .add(POST, "skills/{id}/versions/{hash}/reject", Review, reject, "Reject a version")
        .add(POST, "skills/{id}/versions/{hash}/approvals", Review, propose, "Begin an approval")
        .add(POST, "approvals/{name}/activate", Review, activate, "Activate an approval")
        .add(DELETE, "approvals/{name}", Review, abandon, "Abandon an approval")
        .add(POST, "credentials", Take, issue, "Issue a Vault token")
        .add(GET, "credentials", ReadCredentials, credentials, "List credentials")
        .add(GET, "credentials/{id}", ReadCredentials, credential, "Show a credential")
        .add(DELETE, "credentials/{id}", Take, release, "Release a credential")
        .add(POST, "runs", Supervise, start_run, "Start a run")
        .add(POST, "runs/{id}/watch", Supervise, watch_run, "Wait for an order to stop")
        .add(POST, "runs/{id}/credentials", Supervise, refresh_run, "Issue anew for a run")
        .add(POST, "runs/{id}/reports", Supervise, report_run, "Report a run's events")
        .add(GET, "skills/{id}/mandate", Operate, mandate, "Show what a tool gate decides by")
        .add(POST, "skills/{id}/blocks", Operate, record_block, "Record a call that a gate denied")
        .add(POST, "operations", Operate, propose_operation, "Decide on an operation")
        .add(GET, "operations", ReadOperations, operations, "List operations")
        .add(GET, "operations/{id}", ReadOperations, operation, "Show an operation")
        .add(POST, "operations/{id}/approve", Review, approve_operation, "Approve an operation")
        .add(POST, "operations/{id}/reject", Review, reject_operation, "Reject an operation")
        .add(POST, "operations/{id}/consume", Operate, consume_operation, "Use it, once")
        .add(POST, "operations/{id}/outcome", Operate, finish_operation, "Report its outcome")
        .add(POST, "operations/{id}/verify", Verify, verify_operation, "Confirm its artifacts")
        .add(POST, "skills/{id}/revoke", Revoke, revoke_skill, "Revoke a skill")
        .add(POST, "revocations", Revoke, revoke, "Revoke any target")
        .add(POST, "revocations/preview", Revoke, preview, "Show what a revocation would stop")
        .add(POST, "revocations/recover", Revoke, recover, "Restore lost revocations")
        .add(GET, "revocations", ReadEverything, revocations, "List revocations")
        .add(GET, "revocations/{id}", ReadEverything, receipt, "Show a receipt")
        .add(POST, "reconciliations", Reconcile, reconcile, "Compare the ledger with Vault")
        .add(GET, "findings", ReadEverything, findings, "List open findings")
        .add(POST, "findings/{id}/acknowledge", Acknowledge, acknowledge, "Acknowledge a finding")
        .add(GET, "activity", ReadEverything, activity, "Count issuances, uses and blocks")
        .add(GET, "search", ReadEverything, search, "Look up an accessor or a Vault path")
        .add(GET, "ledger", ReadEverything, ledger, "List ledger entries")
        .add(GET, "ledger/head", ReadEverything, ledger_head, "Show a signed checkpoint")
        .add(GET, "ledger/export", ReadEverything, export, "Export the ledger")
        .add(POST, "ledger/ingest", Ingest, ingest, "Send lines of Vault's audit log")
        .add(GET, "/metrics", ReadMetrics, metrics, "Read the metrics")
        .add_public("/healthz", alive, "Whether the broker runs")
        .add_public("/readyz", ready, "Whether it reaches Vault and its database")
        .finish()
        .merge(super::console::routes(broker))
}

#[derive(Serialize, JsonSchema)]
struct Health {
    status: &'static str,
}

async fn alive() -> Json<Health> {
    Json(Health { status: "alive" })
}

async fn ready(app: App) -> Reply<Health> {
    // Anyone may ask, so it names what is down and not where that is.
    let vague = |problem: Problem| Problem { detail: problem.title.clone(), ..problem };
    app.ready().await.map(|()| Json(Health { status: "ready" })).map_err(vague)
}

async fn metrics(app: App, who: Who) -> Result<OpenMetrics, Problem> {
    who.require_skill(None)?;
    Ok(OpenMetrics(METRICS.render(app.vitals().await.ok())))
}

async fn whoami(Extension(caller): Who) -> Json<Caller> {
    Json(caller)
}

async fn keys(app: App, who: Who) -> Reply<KeyList> {
    app.keys(&who).await.map(Json)
}

async fn add_key(app: App, who: Who, Body(key): Body<Caller>) -> Created<NewKey> {
    app.add_key(&who, key).await.map(reply::Created)
}

async fn rotate_key(
    app: App,
    who: Who,
    Path(name): Path<KeyName>,
    Body(rotation): Body<Rotation>,
) -> Reply<NewKey> {
    app.rotate_key(&who, name, rotation).await.map(Json)
}

async fn remove_key(app: App, who: Who, Path(name): Path<KeyName>) -> Reply<Caller> {
    app.remove_key(&who, name).await.map(Json)
}

async fn rules(app: App) -> Reply<RulesInForce> {
    Ok(Json(app.rules_in_force()))
}

async fn skills(app: App, who: Who) -> Reply<SkillList> {
    app.skills(&who).await.map(Json)
}

async fn skill(app: App, who: Who, Path(id): Path<SkillId>) -> Reply<SkillDetail> {
    app.skill(&who, id).await.map(Json)
}

async fn submit(
    app: App,
    who: Who,
    Path(id): Path<SkillId>,
    Body(submission): Body<Submission, MAX_BULK_BODY_BYTES>,
) -> Reply<Version> {
    app.submit(&who, id, submission).await.map(Json)
}

async fn review(
    app: App,
    who: Who,
    Path((id, hash)): Path<(SkillId, ManifestHash)>,
) -> Reply<VersionReview> {
    app.review(&who, &id, &hash).await.map(Json)
}

async fn reject(
    app: App,
    who: Who,
    Path((id, hash)): Path<(SkillId, ManifestHash)>,
    Body(request): Body<RejectionRequest>,
) -> Reply<Version> {
    app.reject(&who, &id, &hash, request).await.map(Json)
}

async fn propose(
    app: App,
    who: Who,
    Path((id, hash)): Path<(SkillId, ManifestHash)>,
    Body(request): Body<ApprovalRequest>,
) -> Created<Proposal> {
    app.propose(&who, &id, &hash, request).await.map(reply::Created)
}

async fn activate(app: App, who: Who, Path(name): Path<ApprovalName>) -> Reply<Activated> {
    app.activate(&who, &name).await.map(Json)
}

async fn abandon(app: App, who: Who, Path(name): Path<ApprovalName>) -> Done {
    app.abandon(&who, &name).await.map(|()| NoContent)
}

async fn issue(
    app: App,
    who: Who,
    IdempotencyKey(key): IdempotencyKey,
    Body(request): Body<CredentialRequest>,
) -> Created<IssuedCredential> {
    app.issue(&who, request, key).await.map(reply::Created)
}

async fn credentials(
    app: App,
    who: Who,
    Query(filter): Query<CredentialFilter>,
) -> Reply<CredentialList> {
    app.credentials(&who, &filter).await.map(Json)
}

async fn credential(app: App, who: Who, Path(id): Path<CredentialId>) -> Reply<CredentialView> {
    app.credential(&who, &id).await.map(Json)
}

async fn release(app: App, who: Who, Path(id): Path<CredentialId>) -> Reply<CredentialView> {
    app.release(&who, &id).await.map(Json)
}

async fn start_run(app: App, who: Who, Body(request): Body<RunRequest>) -> Created<RunStarted> {
    app.start_run(&who, request).await.map(reply::Created)
}

async fn watch_run(app: App, who: Who, Path(id): Path<RunId>) -> Reply<RunOrder> {
    app.watch_run(&who, &id).await.map(Json)
}

async fn refresh_run(app: App, who: Who, Path(id): Path<RunId>) -> Created<RunCredentials> {
    app.refresh_run(&who, &id).await.map(reply::Created)
}

async fn report_run(
    app: App,
    who: Who,
    Path(id): Path<RunId>,
    Body(report): Body<RunReport>,
) -> Done {
    app.report_run(&who, &id, report).await.map(|()| NoContent)
}

async fn revoke_skill(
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

async fn revoke(
    app: App,
    who: Who,
    Body(request): Body<RevocationRequest>,
) -> Result<Cut, Problem> {
    app.revoke(&who, request).await.map(Cut)
}

async fn preview(app: App, who: Who, Body(aim): Body<Aim>) -> Reply<Preview> {
    app.preview_revocation(&who, aim).await.map(Json)
}

async fn recover(app: App, who: Who, Body(recovery): Body<Recovery>) -> Reply<Recovery> {
    app.recover(&who, recovery).await.map(Json)
}

async fn revocations(app: App, who: Who) -> Reply<RevocationList> {
    app.revocations(&who).await.map(Json)
}

async fn receipt(app: App, who: Who, Path(id): Path<RevocationId>) -> Reply<ProvenReceipt> {
    app.receipt(&who, &id).await.map(Json)
}

async fn reconcile(app: App, who: Who) -> Reply<Reconciliation> {
    app.reconcile(&who).await.map(Json)
}

async fn findings(app: App, who: Who) -> Reply<FindingList> {
    app.findings(&who).await.map(Json)
}

async fn acknowledge(
    app: App,
    who: Who,
    Path(id): Path<FindingId>,
    Body(acknowledgement): Body<Acknowledgement>,
) -> Reply<Acknowledged> {
    app.acknowledge(&who, id, acknowledgement).await.map(Json)
}

async fn activity(app: App, who: Who, Query(query): Query<ActivityQuery>) -> Reply<Activity> {
    app.activity(&who, query).await.map(Json)
}

async fn search(app: App, who: Who, Query(query): Query<SearchQuery>) -> Reply<SearchResult> {
    app.search(&who, &query).await.map(Json)
}

async fn ledger(app: App, who: Who, Query(filter): Query<LedgerFilter>) -> Reply<LedgerPage> {
    app.ledger_page(&who, &filter).await.map(Json)
}

async fn ledger_head(app: App) -> Reply<LedgerHead> {
    app.ledger_head().await.map(Json)
}

async fn export(
    State(broker): App,
    who: Who,
    Query(filter): Query<LedgerFilter>,
) -> Result<JsonLines, Problem> {
    Ok(JsonLines(axum::body::Body::from_stream(broker.export(&who, filter).await?)))
}

async fn ingest(
    app: App,
    who: Who,
    Query(IngestQuery { node }): Query<IngestQuery>,
    Raw(lines): Raw<MAX_BULK_BODY_BYTES>,
) -> Reply<Ingested> {
    app.ingest(&who, &node, &lines).await.map(Json)
}
