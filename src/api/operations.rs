//! Operations: proposed, approved where a rule asks, consumed once, reported on and verified.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

pub use crate::ledger::Decision;
use crate::ledger::{FileHashes, OperationId, OperationOutcome, Reason, RunId};
use crate::manifest::{Digest, ManifestHash, SkillId};
use crate::policy::{KeyName, Mandate, Object, Tool};
use crate::secret::Secret;
use crate::time::Timestamp;

/// What a runtime needs in order to decide by itself.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct MandateReply {
    #[serde(flatten)]
    pub mandate: Mandate,
    /// The ceiling on `--for`.
    pub max_run_seconds: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MandateQuery {
    /// If absent, the version that is approved now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest_hash: Option<ManifestHash>,
}

/// A call that a runtime denied by itself, for the ledger.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BlockedCall {
    pub manifest_hash: ManifestHash,
    pub tool: Tool,
    pub reason: Reason,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OperationRequest {
    /// If absent, the caller's open operation with the same content, or else a new one.
    pub operation_id: Option<OperationId>,
    pub skill_id: SkillId,
    pub manifest_hash: ManifestHash,
    pub tool: Tool,
    #[serde(default)]
    pub arguments: Object,
    pub project_root: PathBuf,
    #[serde(default)]
    pub state: Object,
    /// Texts in the arguments that the caller knows to be secrets. Where a reviewer is to read
    /// them, each must be a whole plain word.
    #[serde(default, serialize_with = "send_all")]
    pub conceal: Vec<Secret>,
}

fn send_all<S: Serializer>(secrets: &[Secret], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(secrets.iter().map(Secret::expose))
}

/// The operation as it is about to be carried out.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Consumption {
    pub tool: Tool,
    #[serde(default)]
    pub arguments: Object,
    pub project_root: PathBuf,
    #[serde(default)]
    pub state: Object,
    pub run_id: Option<RunId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OperationApproval {
    pub fingerprint: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OperationRejection {
    pub reason: Reason,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Verification {
    /// As the verifier measured them.
    #[serde(default)]
    pub artifacts: FileHashes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum OperationStatus {
    /// It needs no approval.
    Allowed,
    Denied,
    Pending,
    Approved,
    Rejected,
    Expired,
    /// Consumed, and not reported on: it is under way, or its runtime has crashed.
    OutcomeUnknown,
    Finished,
    Verified,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Operation {
    pub operation_id: OperationId,
    pub decision: Decision,
    pub status: OperationStatus,
    /// The rule that decided.
    pub rule: String,
    /// Why it was denied or rejected.
    pub reason: Option<String>,
    /// Covers the ID and the fields from `skill_id` to `nonce`, with no secret left out.
    pub fingerprint: Digest,
    pub skill_id: SkillId,
    pub manifest_hash: ManifestHash,
    pub caller: KeyName,
    pub tool: Tool,
    /// With secrets left out. Kept only if it needs an approval.
    pub arguments: Object,
    pub project_root: PathBuf,
    pub state: Object,
    pub expires_at: Timestamp,
    pub nonce: String,
    pub proposed_at: Timestamp,
    pub reviewed_by: Option<KeyName>,
    pub outcome: Option<OperationOutcome>,
    pub verified_by: Option<KeyName>,
}

impl Operation {
    /// Sets the decision that goes with the status.
    pub fn move_to(&mut self, status: OperationStatus) {
        self.status = status;
        self.decision = match status {
            OperationStatus::Allowed | OperationStatus::Approved => Decision::Allowed,
            OperationStatus::Pending => Decision::Pending,
            _ => Decision::Denied,
        };
    }

    pub fn is_spent(&self) -> bool {
        self.status == OperationStatus::OutcomeUnknown || self.outcome.is_some()
    }

    /// Where it stands, as a sentence for whoever wants to carry it out.
    pub fn standing(&self) -> String {
        use OperationStatus::*;
        let Self { operation_id: id, rule, expires_at, .. } = self;
        let reason = self.reason.as_deref().unwrap_or_default();
        match (self.status, &self.outcome) {
            (_, Some(outcome)) => format!("operation {id} has been carried out already: {outcome}"),
            (Allowed | Approved, _) => format!("operation {id} can be carried out once"),
            (Denied, _) => format!("denied by `{rule}`: {reason}"),
            (Pending, _) => format!(
                "this needs an approval, by the rule `{rule}`. Ask a reviewer to run `skillkey \
                 operations approve {id}`, then repeat the very same call before {expires_at}"
            ),
            (Rejected, _) => format!("operation {id} was rejected: {reason}"),
            (Expired, _) => format!("operation {id} expired at {expires_at}; propose a new one"),
            (OutcomeUnknown | Finished | Verified, _) => {
                format!("operation {id} was started and will not be started again: outcome unknown")
            }
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OperationFilter {
    /// Not only those that wait for a reviewer.
    pub all: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skill_id: Option<SkillId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OperationList {
    /// Newest first.
    pub operations: Vec<Operation>,
    /// There are older ones too.
    pub truncated: bool,
}
