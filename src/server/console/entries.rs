//! Ledger entries as a timeline in plain words.

use askama::Template;
use serde_json::Value;

use super::page::{clock, spaced};
use crate::api::{Code, LedgerPage, Problem};
use crate::ledger::{Decision, Entry, Event, RevocationId, RunOutcome, VaultCall};
use crate::time::Timestamp;

#[derive(Template)]
#[template(path = "timeline.html")]
pub struct Timeline {
    pub entries: Vec<Entry>,
    pub of: Whose,
}

/// What the entries have in common. Each names the rest itself.
#[derive(PartialEq)]
pub enum Whose {
    Credential,
    Skill,
    Path,
}

/// Oldest first, as the page has them.
pub fn parse(page: &LedgerPage) -> Result<Vec<Entry>, Problem> {
    let entries = page.entries.iter().map(|entry| serde_json::from_str(entry.get()));
    entries.collect::<Result<_, _>>().map_err(|error| Code::Internal.because(error))
}

/// A call happened when Vault logged it, however late that log was read.
fn time(entry: &Entry) -> &Timestamp {
    use Event::*;
    match &entry.event {
        CredentialUsed(call) | RenewalAttempted(call) | AttemptAfterEnd(call) => &call.source.time,
        _ => &entry.at,
    }
}

fn tone(event: &Event) -> &'static str {
    use Event::*;
    match event {
        CredentialUsed(call) if call.allowed => "used",
        SecretUsed { .. } | LeaseGranted { .. } => "used",
        CredentialIssued { .. } | ApprovalGranted { .. } => "issued",
        CredentialUsed(_) | RenewalAttempted(_) | AttemptAfterEnd(_) | AccessBlocked(_) => {
            "blocked"
        }
        CredentialRefused { .. } | ApprovalRefused { .. } | FindingRaised { .. } => "blocked",
        CredentialRevoked(_) | RevocationLocked(_) | OperationRefused { .. } => "blocked",
        OperationProposed { decision: Decision::Denied, .. } => "blocked",
        _ => "",
    }
}

fn receipt(event: &Event) -> Option<&RevocationId> {
    match event {
        Event::RevocationLocked(revocation) => Some(&revocation.revocation_id),
        Event::RevocationAdvanced { revocation_id, .. } => Some(revocation_id),
        _ => None,
    }
}

fn detail(entry: &Entry) -> String {
    use Event::*;
    let version = entry.subject.manifest_hash.as_ref().map(|hash| format!("version {hash:.12}"));
    let version = version.unwrap_or_default();
    match &entry.event {
        VersionSubmitted { .. } | ApprovalProposed { .. } => version,
        ApprovalGranted { expires_at, self_reviewed, .. } => {
            let by = if *self_reviewed { ", by its own submitter" } else { "" };
            format!("{version} until {}{by}", clock(expires_at))
        }
        ApprovalEnded { state, .. } => format!("{version} is {state}"),
        ApprovalCleared { .. } => format!("Vault holds nothing more of {version}"),
        ApprovalRefused { detail, .. } | CredentialRefused { detail, .. } => detail.clone(),
        CredentialRequested { ttl_seconds, uses, .. } => {
            format!("for {ttl_seconds} s and {uses} uses")
        }
        CredentialIssued { accessor, .. } => format!("accessor {accessor}"),
        CredentialUsed(call) | RenewalAttempted(call) | AttemptAfterEnd(call) => {
            let VaultCall { operation, path, allowed, .. } = call;
            format!("{}{operation} {path}", if *allowed { "" } else { "denied: " })
        }
        CredentialReleased(end)
        | CredentialExpired(end)
        | CredentialExhausted(end)
        | CredentialRevoked(end)
        | CredentialFailed(end)
        | CredentialEndedUnknown(end) => {
            format!("{}{}", end.cause, if end.inferred { " (inferred)" } else { "" })
        }
        TokenGone { .. } => "Vault confirmed it".into(),
        RunStarted { command, workspace, .. } => format!("{command:?} in {workspace}"),
        RunEnded(RunOutcome::Exited { status }) => format!("with status {status}"),
        AccessBlocked(block) => {
            format!("{} {}{}: {}", block.access, block.target, times(block.count), block.reason)
        }
        SecretUsed { path, field, host, count } => {
            format!("{field} of {path} sent to {host}{}", times(*count))
        }
        OperationProposed { operation_id, tool, decision, rule, .. } => {
            format!("{operation_id}: {tool} is {decision} by {rule}")
        }
        RevocationLocked(revocation) => format!("{}: {}", revocation.target, revocation.reason),
        RevocationAdvanced { state, .. } => state.to_string(),
        FindingRaised { finding, detail, .. } => format!("{}: {detail}", spaced(finding)),
        FindingAcknowledged { reason, .. } => reason.to_string(),
        event => fields(event),
    }
}

fn times(count: u64) -> String {
    if count == 1 { String::new() } else { format!(", {count} times") }
}

fn fields(event: &Event) -> String {
    let Value::Object(fields) = serde_json::json!(event) else { return String::new() };
    let shown = fields.iter().filter(|(name, value)| *name != "kind" && !value.is_null());
    let shown = shown.map(|(name, value)| match value {
        Value::String(text) => format!("{}: {text}", spaced(name)),
        value => format!("{}: {value}", spaced(name)),
    });
    shown.collect::<Vec<_>>().join("; ")
}
