//! Every route, with what a caller's roles must allow for it.

use std::sync::Arc;

use axum::Router;
use axum::http::Method;

use super::handlers::*;
use super::operations::*;
use super::table::Table;
use crate::broker::Broker;
use crate::policy::Action;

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
