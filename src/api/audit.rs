//! The ledger, reconciliation and findings.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use strum::VariantArray;

use crate::ledger::{
    CredentialId, CredentialState, FindingId, FindingKind, Label, PublicKey, Reason, Subject,
};
use crate::manifest::SkillId;
use crate::policy::KeyName;
use crate::time::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LedgerFilter {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skill_id: Option<SkillId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential_id: Option<CredentialId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actor: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Label>,
    /// Inclusive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// Exclusive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// Only entries with a lower `seq`: the `next` of the page before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<u64>,
    /// For listing; an export is never cut short.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = super::MAX_PAGE))]
    pub limit: Option<NonZeroU32>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LedgerPage {
    /// The newest entries that match, oldest of them first.
    #[schemars(with = "Vec<serde_json::Map<String, serde_json::Value>>")]
    pub entries: Vec<Box<RawValue>>,
    pub next: Option<u64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LedgerHead {
    pub key: PublicKey,
    pub size: u64,
    pub checkpoint: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub finding_id: FindingId,
    pub kind: FindingKind,
    #[serde(flatten)]
    pub subject: Subject,
    pub detail: String,
    /// What the broker did about it.
    pub repair: Option<String>,
    pub found_at: Timestamp,
}

impl Finding {
    pub fn new(kind: FindingKind, subject: Subject, detail: impl ToString) -> Self {
        let (finding_id, found_at) = (FindingId::fresh(), Timestamp::now());
        Self { finding_id, kind, subject, detail: detail.to_string(), repair: None, found_at }
    }

    pub fn repaired(self, repair: impl ToString) -> Self {
        Self { repair: Some(repair.to_string()), ..self }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FindingList {
    /// The oldest of those not yet acknowledged.
    pub findings: Vec<Finding>,
    pub open_findings: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Acknowledgement {
    pub reason: Reason,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Acknowledged {
    pub finding_id: FindingId,
    pub acknowledged_by: KeyName,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Conclusion {
    Clean,
    /// No findings, but something is listed under `unchecked`.
    Partial,
    Findings,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Reconciliation {
    pub status: Conclusion,
    pub findings: Vec<Finding>,
    pub open_findings: u64,
    pub unchecked: Vec<String>,
    pub totals: Totals,
    /// When Vault's tokens were listed.
    pub checked_at: Timestamp,
    pub live_tokens: u64,
    pub approvals_checked: u64,
    pub audit_logs: Vec<NodeCoverage>,
}

impl Conclusion {
    pub fn of(open_findings: u64, unchecked: &[String]) -> Self {
        match (open_findings, unchecked) {
            (0, []) => Self::Clean,
            (0, _) => Self::Partial,
            _ => Self::Findings,
        }
    }
}

/// Every request is refused or in exactly one state, so `requests` is the sum of those.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Totals {
    pub requests: u64,
    pub refused: u64,
    #[serde(flatten)]
    pub states: BTreeMap<CredentialState, u64>,
}

impl Totals {
    pub fn new(requests: u64, refused: u64, count: impl Fn(CredentialState) -> u64) -> Self {
        let states = CredentialState::VARIANTS.iter().map(|&state| (state, count(state))).collect();
        Self { requests, refused, states }
    }
}

/// How much of one Vault node's audit log the ledger holds.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NodeCoverage {
    pub node: Label,
    /// Of its first and last lines, by Vault's clock.
    pub first_entry_at: Timestamp,
    pub last_entry_at: Timestamp,
    /// When the broker sent the latest of its own marks that the log shows.
    pub complete_until: Option<Timestamp>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IngestQuery {
    pub node: Label,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ingested {
    pub lines: u64,
    /// Requests that concern our credentials or objects, and were new.
    pub recorded: u64,
    pub duplicates: u64,
    pub unreadable: u64,
}
