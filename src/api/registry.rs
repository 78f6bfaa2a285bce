//! Versions, approvals and keys.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::manifest::{Digest, FileDigests, Manifest, ManifestHash, SkillId, Source};
use crate::policy::{Approval, ApprovalName, Caller, KeyName, Standing};
use crate::secret::Secret;
use crate::time::Timestamp;

/// The broker parses the manifest and computes the hash itself.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    pub manifest: Source,
    pub files: FileDigests,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Version {
    pub skill_id: SkillId,
    pub manifest_hash: ManifestHash,
    pub status: Standing,
    pub submitted_by: KeyName,
    pub submitted_at: Timestamp,
    pub needs_review: bool,
    pub review_reasons: Vec<String>,
    pub package_digest: Digest,
    pub manifest: Manifest,
    /// Its most recently activated approval.
    pub approval: Option<Approval>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApprovalRequest {
    pub for_seconds: Option<NonZeroU32>,
    pub reinstate: bool,
}

/// The reviewer derives the policies and role from this, and does not take the broker's word for
/// them: the reviewer's Vault token could write anything.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Proposal {
    pub approval: ApprovalName,
    pub package_digest: Digest,
    pub manifest: Manifest,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Activated {
    #[serde(flatten)]
    pub version: Version,
    pub policy_revision: String,
    pub self_reviewed: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SkillList {
    pub skills: Vec<SkillSummary>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct SkillSummary {
    pub skill_id: SkillId,
    /// Of the version approved last, or else submitted last.
    pub status: Standing,
    pub manifest_hash: Option<ManifestHash>,
    pub expires_at: Option<Timestamp>,
    pub pending_versions: u64,
    pub live_credentials: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SkillDetail {
    #[serde(flatten)]
    pub summary: SkillSummary,
    /// Newest first.
    pub versions: Vec<Version>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NewKey {
    #[serde(flatten)]
    pub key: Caller,
    /// Shown this once: the broker keeps only its hash.
    #[serde(serialize_with = "Secret::send")]
    pub token: Secret,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct KeyList {
    pub keys: Vec<Caller>,
}
