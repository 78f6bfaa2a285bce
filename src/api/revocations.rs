//! Ordering a revocation, and its receipt.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ledger::{Accessor, CredentialId, Item, Proof, Reason, Receipt, Revocation, Target};
use crate::manifest::{ManifestHash, SkillId};

/// What to revoke, as a responder names it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Aim {
    All,
    Skill { skill_id: SkillId, manifest_hash: Option<ManifestHash> },
    Credential(CredentialId),
    Accessor(Accessor),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RevocationRequest {
    pub target: Aim,
    pub reason: Reason,
}

/// The body of `POST /v1/skills/{id}/revoke`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SkillRevocationRequest {
    pub reason: Reason,
    pub manifest_hash: Option<ManifestHash>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ProvenReceipt {
    #[serde(flatten)]
    pub receipt: Receipt,
    pub proof: Proof,
}

/// What a revocation would stop.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Preview {
    pub target: Target,
    pub live_credentials: u64,
    pub items: Vec<Item>,
    pub rotate: Vec<crate::manifest::VaultPath>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RevocationList {
    /// Newest first.
    pub revocations: Vec<Receipt>,
}

/// Revocations from a verified export, for a database that was restored from before them.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Recovery {
    pub revocations: Vec<Revocation>,
}
