//! Versions, approvals and keys.

use std::num::NonZeroU32;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ledger::Reason;
use crate::manifest::{
    Digest, FileChange, FileDigests, Manifest, ManifestHash, Rules, Signer, SkillId, Source,
};
use crate::policy::{Approval, ApprovalName, Caller, Grant, KeyName, Prefix, Rejection, Standing};
use crate::secret::Secret;
use crate::time::Timestamp;

/// The broker parses the manifest and computes the hash itself.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    pub manifest: Source,
    pub files: FileDigests,
    /// The text of the `.sig` file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Version {
    pub skill_id: SkillId,
    pub manifest_hash: ManifestHash,
    pub status: Standing,
    pub submitted_by: KeyName,
    pub submitted_at: Timestamp,
    pub signer: Option<Signer>,
    pub rejection: Option<Rejection>,
    pub needs_review: bool,
    pub review_reasons: Vec<String>,
    pub package_digest: Digest,
    pub manifest: Manifest,
    /// Its most recently activated approval.
    pub approval: Option<Approval>,
}

impl Version {
    /// The text of each Vault policy that an approval of it has, whatever that is named.
    pub fn policies(&self) -> Vec<String> {
        let name = ApprovalName::fresh(&Prefix::default(), &self.skill_id, &self.manifest_hash);
        Grant::new(name, &self.manifest).policies.into_iter().map(|policy| policy.text).collect()
    }
}

/// What a reviewer needs to judge a version.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct VersionReview {
    #[serde(flatten)]
    pub version: Version,
    /// The name under which the operator trusts its signer.
    pub publisher: Option<String>,
    /// All that it may do, in plain words.
    pub permissions: Vec<String>,
    pub policies: Vec<String>,
    /// The version that was approved last. Without one, every file counts as added.
    pub compared_with: Option<ManifestHash>,
    pub widened: Vec<String>,
    pub narrowed: Vec<String>,
    pub changed_files: Vec<FileChange>,
    pub files: FileDigests,
    /// Why the operator's rules would refuse to approve it now.
    pub misfit: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RejectionRequest {
    pub reason: Reason,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RulesInForce {
    pub file: Option<PathBuf>,
    /// Why the file as it is now was not taken.
    pub refused: Option<String>,
    #[schemars(with = "serde_json::Value")]
    pub rules: Rules,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApprovalRequest {
    pub for_seconds: Option<NonZeroU32>,
    /// Leaves the previous version valid for this long.
    pub keep_previous_seconds: Option<NonZeroU32>,
    pub reinstate: bool,
    /// The reviewer's team applies the policies and role itself, and has a week to do so.
    pub as_code: bool,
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
    /// The skill's approvals that were active until now and the proposals that this one ended, as
    /// they stand after it.
    pub replaced: Vec<Approval>,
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
    pub manifest_hash: ManifestHash,
    pub expires_at: Option<Timestamp>,
    /// Whether it is approved for less than two weeks more.
    pub expires_soon: bool,
    /// Whether its approval was applied as code, as a renewal then should be.
    pub as_code: bool,
    /// Why the operator's rules refuse it credentials, although it is approved.
    pub misfit: Option<String>,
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

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rotation {
    /// How long the old token goes on working.
    pub overlap_seconds: u32,
    /// If absent, the key's expiry stays as it is.
    pub expires_at: Option<Timestamp>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct KeyList {
    pub keys: Vec<Caller>,
}
