//! Every route, with what a caller's roles must allow for it.

use std::sync::Arc;

use axum::extract::State;
use axum::handler::Handler;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{MethodFilter, get, on};
use axum::{Extension, Json, Router, middleware};
use serde_json::json;

use super::extract::{Body, IdempotencyKey, Path, Query, Raw};
use super::guard::guard;
use crate::api::*;
use crate::broker::Broker;
use crate::ledger::{CredentialId, FindingId, RevocationId, RevocationState, RunId};
use crate::manifest::{ManifestHash, SkillId};
use crate::policy::{Action, ApprovalName, Caller, KeyName};

type App = State<Arc<Broker>>;
type Who = Extension<Caller>;
type Reply<T> = Result<Json<T>, Problem>;
type Created<T> = Result<(StatusCode, Json<T>), Problem>;
type Done = Result<StatusCode, Problem>;

struct Routes {
    router: Router<Arc<Broker>>,
    broker: Arc<Broker>,
}

impl Routes {
    /// The only way to add a route under `/v1`, so none can lack its guard.
    fn add<H: Handler<T, Arc<Broker>>, T: 'static>(
        self,
        method: MethodFilter,
        path: &str,
        needs: impl Into<Option<Action>>,
        handler: H,
    ) -> Self {
        let guard = middleware::from_fn_with_state((self.broker.clone(), needs.into()), guard);
        let router = self.router.route(&format!("/v1/{path}"), on(method, handler.layer(guard)));
        Self { router, ..self }
    }
}

pub fn all(broker: Arc<Broker>) -> Router {
    use Action::*;
    const GET: MethodFilter = MethodFilter::GET;
    const POST: MethodFilter = MethodFilter::POST;
    const DELETE: MethodFilter = MethodFilter::DELETE;
    let Routes { router, broker } = Routes { router: Router::new(), broker }
        .add(GET, "whoami", None, async |Extension(caller): Who| Json(caller))
        .add(GET, "keys", ManageKeys, keys)
        .add(POST, "keys", ManageKeys, add_key)
        .add(DELETE, "keys/{name}", ManageKeys, remove_key)
        .add(GET, "skills", ReadRegistry, skills)
        .add(GET, "skills/{id}", ReadRegistry, skill)
        .add(POST, "skills/{id}/versions", Submit, submit)
        .add(POST, "skills/{id}/versions/{hash}/approvals", Review, propose)
        .add(POST, "approvals/{name}/activate", Review, activate)
        .add(DELETE, "approvals/{name}", Review, abandon)
        .add(POST, "credentials", Take, issue)
        .add(GET, "credentials", ReadCredentials, credentials)
        .add(GET, "credentials/{id}", ReadCredentials, credential)
        .add(DELETE, "credentials/{id}", Take, release)
        .add(POST, "runs", Supervise, start_run)
        .add(POST, "runs/{id}/watch", Supervise, watch_run)
        .add(POST, "runs/{id}/credentials", Supervise, refresh_run)
        .add(POST, "runs/{id}/reports", Supervise, report_run)
        .add(POST, "skills/{id}/revoke", Revoke, revoke_skill)
        .add(POST, "revocations", Revoke, revoke)
        .add(POST, "revocations/preview", Revoke, preview)
        .add(POST, "revocations/recover", Revoke, recover)
        .add(GET, "revocations", ReadEverything, revocations)
        .add(GET, "revocations/{id}", ReadEverything, receipt)
        .add(POST, "reconciliations", Reconcile, reconcile)
        .add(GET, "findings", ReadEverything, findings)
        .add(POST, "findings/{id}/acknowledge", Acknowledge, acknowledge)
        .add(GET, "ledger", ReadEverything, ledger)
        .add(GET, "ledger/head", ReadEverything, ledger_head)
        .add(GET, "ledger/export", ReadEverything, export)
        .add(POST, "ledger/ingest", Ingest, ingest);
    router
        .route("/healthz", get(async || Json(json!({"status": "alive"}))))
        .route("/readyz", get(ready))
        .fallback(async || Code::NotFound.because("there is no such route"))
        .method_not_allowed_fallback(async || {
            Code::MethodNotAllowed.because("this route takes another method")
        })
        .with_state(broker)
}

fn created<T>(value: T) -> (StatusCode, Json<T>) {
    (StatusCode::CREATED, Json(value))
}

async fn ready(app: App) -> Reply<serde_json::Value> {
    // Anyone may ask, so it names what is down and not where that is.
    let vague = |problem: Problem| Problem { detail: problem.title.clone(), ..problem };
    app.ready().await.map(|()| Json(json!({"status": "ready"}))).map_err(vague)
}

async fn keys(app: App, who: Who) -> Reply<KeyList> {
    app.keys(&who).await.map(Json)
}

async fn add_key(app: App, who: Who, Body(key): Body<Caller>) -> Created<NewKey> {
    app.add_key(&who, key).await.map(created)
}

async fn remove_key(app: App, who: Who, Path(name): Path<KeyName>) -> Reply<Caller> {
    app.remove_key(&who, name).await.map(Json)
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

async fn propose(
    app: App,
    who: Who,
    Path((id, hash)): Path<(SkillId, ManifestHash)>,
    Body(request): Body<ApprovalRequest>,
) -> Created<Proposal> {
    app.propose(&who, &id, &hash, request).await.map(created)
}

async fn activate(app: App, who: Who, Path(name): Path<ApprovalName>) -> Reply<Activated> {
    app.activate(&who, &name).await.map(Json)
}

async fn abandon(app: App, who: Who, Path(name): Path<ApprovalName>) -> Done {
    app.abandon(&who, &name).await.map(|()| StatusCode::NO_CONTENT)
}

async fn issue(
    app: App,
    who: Who,
    IdempotencyKey(key): IdempotencyKey,
    Body(request): Body<CredentialRequest>,
) -> Created<IssuedCredential> {
    app.issue(&who, request, key).await.map(created)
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
    app.start_run(&who, request).await.map(created)
}

async fn watch_run(app: App, who: Who, Path(id): Path<RunId>) -> Reply<RunOrder> {
    app.watch_run(&who, &id).await.map(Json)
}

async fn refresh_run(app: App, who: Who, Path(id): Path<RunId>) -> Created<RunCredentials> {
    app.refresh_run(&who, &id).await.map(created)
}

async fn report_run(
    app: App,
    who: Who,
    Path(id): Path<RunId>,
    Body(report): Body<RunReport>,
) -> Done {
    app.report_run(&who, &id, report).await.map(|()| StatusCode::NO_CONTENT)
}

async fn revoke_skill(
    app: App,
    who: Who,
    Path(skill_id): Path<SkillId>,
    Body(SkillRevocationRequest { reason, manifest_hash }): Body<SkillRevocationRequest>,
) -> Created<ProvenReceipt> {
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
) -> Created<ProvenReceipt> {
    let proven = app.revoke(&who, request).await?;
    let is_cut = proven.receipt.state >= RevocationState::Cut;
    Ok((if is_cut { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(proven)))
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
) -> Result<impl IntoResponse + use<>, Problem> {
    let lines = axum::body::Body::from_stream(broker.export(&who, filter).await?);
    Ok(([(header::CONTENT_TYPE, "application/jsonl")], lines))
}

async fn ingest(
    app: App,
    who: Who,
    Query(IngestQuery { node }): Query<IngestQuery>,
    Raw(lines): Raw<MAX_BULK_BODY_BYTES>,
) -> Reply<Ingested> {
    app.ingest(&who, &node, &lines).await.map(Json)
}
