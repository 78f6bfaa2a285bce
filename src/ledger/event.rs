//! What the ledger records. No type here can hold a `Secret`, which has no `Serialize`.
//!
//! Exports are kept for years: add kinds and optional fields, and never change what exists.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Accessor, CredentialId, FileHashes, FindingId, Label, OperationId, OperationOutcome, Reason,
    Revocation, RevocationId, RevocationState, RunId,
};
use crate::manifest::{Digest, Manifest, ManifestHash, Signer, SkillId, VaultPath};
use crate::policy::{
    Approval, ApprovalName, ApprovalState, Caller, Grant, KeyName, Object, Prefix, Tool,
};
use crate::time::Timestamp;

/// One leaf of the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Counts from 0, without gaps.
    pub seq: u64,
    pub at: Timestamp,
    pub actor: Actor,
    #[serde(flatten)]
    pub subject: Subject,
    #[serde(flatten)]
    pub event: Event,
}

/// A key's name, or one of ours in parentheses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Actor(String);

impl Actor {
    /// The broker, of its own accord.
    pub fn broker() -> Self {
        Self("(broker)".into())
    }

    /// Whoever made a call that Vault's audit log shows.
    pub fn vault_log() -> Self {
        Self("(vault-log)".into())
    }

    /// Whoever ran `setup` on the broker's files.
    pub fn setup() -> Self {
        Self("(setup)".into())
    }

    /// Someone whom Vault authenticated, by their token's display name.
    pub fn vault_user(display_name: &str) -> Self {
        Self(format!("(vault:{display_name})"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&Caller> for Actor {
    fn from(caller: &Caller) -> Self {
        Self::from(&caller.name)
    }
}

impl From<&KeyName> for Actor {
    fn from(name: &KeyName) -> Self {
        Self(name.to_string())
    }
}

/// What an entry is about.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Subject {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skill_id: Option<SkillId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest_hash: Option<ManifestHash>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<RunId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential_id: Option<CredentialId>,
}

impl Subject {
    pub fn skill(skill_id: &SkillId) -> Self {
        Self { skill_id: Some(skill_id.clone()), ..Self::default() }
    }

    pub fn version(skill_id: &SkillId, hash: &ManifestHash) -> Self {
        Self { manifest_hash: Some(hash.clone()), ..Self::skill(skill_id) }
    }
}

impl Approval {
    pub fn subject(&self) -> Subject {
        Subject::version(&self.skill_id, &self.manifest_hash)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, strum::IntoStaticStr, strum::VariantNames)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Event {
    LedgerOpened {
        format: u32,
        key: String,
        prefix: Prefix,
    },
    KeyAdded {
        key: Caller,
    },
    /// The key has a new token, and its old one works until the given time.
    KeyRotated {
        key: Caller,
        old_token_until: Timestamp,
    },
    KeyRemoved {
        name: KeyName,
    },
    RulesLoaded {
        rules: serde_json::Value,
    },
    RulesRefused {
        detail: String,
    },

    VersionSubmitted {
        manifest: Box<Manifest>,
        package_digest: Digest,
    },
    /// `signature` is over the manifest hash, as `ssh-keygen -Y verify` reads it.
    VersionSigned {
        signer: Signer,
        signature: String,
    },
    VersionRejected {
        reason: Reason,
    },
    ApprovalProposed {
        grant: Box<Grant>,
    },
    ApprovalGranted {
        approval: ApprovalName,
        expires_at: Timestamp,
        submitted_by: KeyName,
        review_reasons: Vec<String>,
        self_reviewed: bool,
        reinstated: bool,
    },
    SubmissionRefused {
        code: String,
        detail: String,
    },
    ApprovalRefused {
        code: String,
        detail: String,
    },
    /// A newer version was approved, and left this one valid for a while.
    ApprovalPhasedOut {
        approval: ApprovalName,
        expires_at: Timestamp,
    },
    ApprovalEnded {
        approval: ApprovalName,
        state: ApprovalState,
    },
    /// Vault confirmed that its policies, role and tokens are gone.
    ApprovalCleared {
        approval: ApprovalName,
    },

    CredentialRefused {
        code: String,
        detail: String,
    },
    CredentialRequested {
        approval: ApprovalName,
        scope: BTreeSet<VaultPath>,
        ttl_seconds: u32,
        uses: u32,
        #[serde(skip_serializing_if = "Option::is_none")]
        instance_id: Option<Label>,
    },
    CredentialIssued {
        accessor: Accessor,
        policy_revision: String,
        expires_at: Timestamp,
    },
    CredentialUsed(VaultCall),
    RenewalAttempted(VaultCall),
    AttemptAfterEnd(VaultCall),
    /// The credential obtained a dynamic secret or a certificate.
    LeaseGranted {
        path: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        lease_id: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        valid_until: Option<Timestamp>,
    },
    CredentialReleased(Ending),
    CredentialExpired(Ending),
    CredentialExhausted(Ending),
    CredentialRevoked(Ending),
    CredentialFailed(Ending),
    CredentialEndedUnknown(Ending),
    /// Vault confirmed that an ended credential has no token.
    TokenGone {
        was_live: bool,
    },

    RunStarted {
        command: Vec<String>,
        workspace: String,
        options: Vec<String>,
    },
    AccessBlocked(Block),
    SecretUsed {
        path: VaultPath,
        field: String,
        host: String,
        count: u64,
    },
    RunEnded(RunOutcome),

    OperationProposed {
        operation_id: OperationId,
        decision: String,
        rule: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
        fingerprint: Digest,
        tool: Tool,
        argument_names: Vec<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        command: Option<String>,
        project_root: String,
        state: Object,
        expires_at: Timestamp,
    },
    OperationApproved {
        operation_id: OperationId,
        fingerprint: Digest,
    },
    OperationRejected {
        operation_id: OperationId,
        reason: Reason,
    },
    /// An attempt to approve, consume or verify it failed.
    OperationRefused {
        operation_id: OperationId,
        code: String,
        detail: String,
    },
    OperationConsumed {
        operation_id: OperationId,
        fingerprint: Digest,
    },
    OperationFinished {
        operation_id: OperationId,
        outcome: OperationOutcome,
    },
    OperationVerified {
        operation_id: OperationId,
        artifacts: FileHashes,
    },

    RevocationLocked(Revocation),
    /// The receipt changed: `receipt_sha256` is of its RFC 8785 form.
    RevocationAdvanced {
        revocation_id: RevocationId,
        state: RevocationState,
        receipt_sha256: Digest,
    },

    AuditGap {
        node: Label,
        from: Timestamp,
        to: Timestamp,
        cause: String,
    },
    FindingRaised {
        finding_id: FindingId,
        finding: FindingKind,
        detail: String,
        repair: Option<String>,
    },
    FindingAcknowledged {
        finding_id: FindingId,
        reason: Reason,
    },
    Reconciled {
        open_findings: u64,
        live_tokens: u64,
        unchecked: Vec<String>,
    },
}

impl Event {
    pub fn kind(&self) -> &'static str {
        self.into()
    }

    /// The state in which it leaves its credential, if it is an end.
    pub fn ending(&self) -> Option<CredentialState> {
        let state = self.kind().strip_prefix("credential_")?.parse::<CredentialState>().ok()?;
        state.is_end().then_some(state)
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CredentialState {
    Pending,
    Active,
    Released,
    Expired,
    Exhausted,
    Revoked,
    Failed,
    EndedUnknown,
}

impl CredentialState {
    pub fn is_end(self) -> bool {
        !matches!(self, Self::Pending | Self::Active)
    }

    /// The entry for reaching this state, unless it is not an end.
    pub fn reached(self, ending: Ending) -> Option<Event> {
        match self {
            Self::Pending | Self::Active => None,
            Self::Released => Some(Event::CredentialReleased(ending)),
            Self::Expired => Some(Event::CredentialExpired(ending)),
            Self::Exhausted => Some(Event::CredentialExhausted(ending)),
            Self::Revoked => Some(Event::CredentialRevoked(ending)),
            Self::Failed => Some(Event::CredentialFailed(ending)),
            Self::EndedUnknown => Some(Event::CredentialEndedUnknown(ending)),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ending {
    pub cause: String,
    /// Worked out from a clock or a count; Vault logs neither expiry nor exhaustion.
    pub inferred: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
}

impl Ending {
    pub fn because(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), inferred: false, source: None }
    }

    pub fn inferred(cause: impl Into<String>) -> Self {
        Self { inferred: true, ..Self::because(cause) }
    }
}

/// A request that Vault's audit log shows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VaultCall {
    pub path: String,
    pub operation: String,
    pub allowed: bool,
    pub source: Source,
}

/// Where in Vault's audit logs an entry comes from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    pub node: Label,
    pub request_id: Label,
    /// By Vault's clock.
    pub time: Timestamp,
}

/// What a supervisor reports while its run goes on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case", deny_unknown_fields)]
pub enum RunEvent {
    Blocked(Block),
    /// A stand-in was swapped for the secret, `count` times since the last report.
    SecretUsed {
        path: VaultPath,
        field: String,
        host: String,
        count: u64,
    },
    /// Vault answered one of the run's credentials with a dynamic secret.
    Lease {
        credential_id: CredentialId,
        path: Label,
        lease_id: Label,
    },
}

/// Something that the sandbox refused, `count` times since the last report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Block {
    pub access: BlockKind,
    pub target: String,
    pub reason: String,
    pub count: u64,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum BlockKind {
    Host,
    Request,
    Secret,
    Vault,
    Program,
    File,
    Tool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum RunOutcome {
    /// 128 plus the signal, if one ended it.
    Exited {
        status: u8,
    },
    /// The supervisor killed it, and saw its whole process tree end.
    Stopped {
        cause: String,
    },
    NotStarted {
        cause: String,
    },
    /// The supervisor fell silent, so the broker cannot say what became of the processes.
    Lost,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FindingKind {
    UnknownToken,
    MissingToken,
    RevokedButLive,
    PolicyDrift,
    RoleDrift,
    StaleApproval,
    UseAfterRevocation,
    AuditGap,
    Unfinished,
}
