//! Taking, reading and releasing credentials.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ledger::{Accessor, CredentialId, CredentialState, Label, RunId};
use crate::manifest::{ManifestHash, SkillId, VaultPath};
use crate::policy::KeyName;
use crate::secret::Secret;
use crate::time::Timestamp;

/// An unknown field is refused: a misspelt narrowing would otherwise get the full allowance.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CredentialRequest {
    pub skill_id: SkillId,
    pub manifest_hash: ManifestHash,
    pub instance_id: Option<Label>,
    pub ttl_seconds: Option<NonZeroU32>,
    pub uses: Option<NonZeroU32>,
    pub approved_scope: Option<Scope>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Scope {
    pub paths: BTreeSet<VaultPath>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct IssuedCredential {
    pub credential_id: CredentialId,
    #[serde(serialize_with = "Secret::send")]
    pub client_token: Secret,
    pub accessor: Accessor,
    pub lease_duration: u32,
    pub num_uses: u32,
    pub expires_at: Timestamp,
    pub policy_revision: String,
    pub policy_names: BTreeSet<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CredentialView {
    pub credential_id: CredentialId,
    pub skill_id: SkillId,
    pub manifest_hash: ManifestHash,
    pub policy_revision: String,
    pub state: CredentialState,
    /// It has ended, but Vault has yet to confirm that its token is gone.
    pub cleanup_pending: bool,
    pub accessor: Option<Accessor>,
    pub caller: KeyName,
    pub instance_id: Option<Label>,
    pub run_id: Option<RunId>,
    pub scope: BTreeSet<VaultPath>,
    pub num_uses: u32,
    /// As far as Vault's audit log has been read.
    pub uses_seen: u32,
    pub requested_at: Timestamp,
    pub expires_at: Timestamp,
    pub ended_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CredentialFilter {
    pub skill_id: Option<SkillId>,
    pub state: Option<CredentialState>,
    /// The `next` of the page before.
    pub before: Option<CredentialId>,
    #[schemars(range(max = super::MAX_PAGE))]
    pub limit: Option<NonZeroU32>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CredentialList {
    /// Newest first.
    pub credentials: Vec<CredentialView>,
    pub next: Option<CredentialId>,
}
