//! The kinds of entry. No type here can hold a `Secret`, which has no `Serialize`.
//!
//! Exports are kept for years: add kinds and optional fields, and never change what exists.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{
    Accessor, Block, CredentialState, Decision, Ending, FileHashes, FindingId, FindingKind, Label,
    OperationId, OperationOutcome, Reason, Revocation, RevocationId, RevocationState, RunOutcome,
    VaultCall,
};
use crate::manifest::{Digest, Manifest, Signer, VaultPath};
use crate::policy::{ApprovalName, ApprovalState, Caller, Grant, KeyName, Object, Prefix, Tool};
use crate::time::Timestamp;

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
        decision: Decision,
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

#[cfg(test)]
mod tests {
    use strum::VariantNames;

    use super::*;

    #[test]
    fn the_format_lists_exactly_the_kinds_that_exist() {
        let page = include_str!("../../docs/ledger.md");
        let (_, table) = page.split_once("| Kind |").unwrap();
        let rows = table.lines().take_while(|line| !line.is_empty());
        let first_cells = rows.filter_map(|row| row.split('|').nth(1));
        let listed = first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
        assert_eq!(BTreeSet::from_iter(listed), Event::VARIANTS.iter().copied().collect());
    }
}
