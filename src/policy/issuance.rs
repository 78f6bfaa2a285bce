//! Whether a credential may be issued, and on what terms.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::grant::{secret_paths, supervisor_uses};
use super::{Action, ApprovalName, Caller, Grant, KeyName, Refusal};
use crate::manifest::{Manifest, ManifestHash, Rules, Signer, SkillId, VaultPath};
use crate::time::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[derive(Serialize, Deserialize, JsonSchema, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ApprovalState {
    /// Named, while the reviewer writes its objects to Vault.
    Proposed,
    Active,
    /// Proposed and never activated.
    Abandoned,
    Superseded,
    Expired,
    Revoked,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    pub skill_id: SkillId,
    pub manifest_hash: ManifestHash,
    pub state: ApprovalState,
    pub reviewer: KeyName,
    /// Who had signed the version when it was approved.
    pub signer: Option<Signer>,
    /// Whether it may lift a revocation or a rejection.
    pub reinstate: bool,
    /// Whether the reviewer's team applies its objects to Vault, and keeps them in its own code.
    pub as_code: bool,
    /// How long it leaves the previous version valid.
    pub keep_previous_seconds: Option<u32>,
    /// Whether a newer version has been approved, which supersedes it at `expires_at`.
    pub replaced: bool,
    pub proposed_at: Timestamp,
    pub approved_at: Option<Timestamp>,
    pub expires_at: Timestamp,
    /// When we set out to remove its objects from Vault.
    pub retired_at: Option<Timestamp>,
    /// When Vault confirmed that its objects and tokens were gone.
    pub cleared_at: Option<Timestamp>,
    #[serde(flatten)]
    pub grant: Grant,
}

impl Approval {
    pub fn name(&self) -> &ApprovalName {
        &self.grant.name
    }

    /// What an active approval becomes at `expires_at`.
    pub fn lapsed_state(&self) -> ApprovalState {
        if self.replaced { ApprovalState::Superseded } else { ApprovalState::Expired }
    }
}

/// Where one version of a skill stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Standing {
    Pending,
    Rejected,
    Approved,
    Superseded,
    Expired,
    Revoked,
}

impl Standing {
    /// `latest` is the version's most recently activated approval.
    pub fn of(locked: bool, rejected: bool, latest: Option<&Approval>, now: Timestamp) -> Self {
        let state = latest.map(|approval| match approval.state {
            ApprovalState::Active if approval.expires_at <= now => approval.lapsed_state(),
            state => state,
        });
        match state {
            _ if locked => Self::Revoked,
            Some(ApprovalState::Revoked) => Self::Revoked,
            _ if rejected => Self::Rejected,
            None | Some(ApprovalState::Proposed | ApprovalState::Abandoned) => Self::Pending,
            Some(ApprovalState::Active) => Self::Approved,
            Some(ApprovalState::Expired) => Self::Expired,
            Some(ApprovalState::Superseded) => Self::Superseded,
        }
    }
}

/// What a request asks for in place of the manifest's full allowance.
#[derive(Clone, Debug, Default)]
pub struct Narrowing {
    pub ttl_seconds: Option<NonZeroU32>,
    pub uses: Option<NonZeroU32>,
    pub paths: Option<BTreeSet<VaultPath>>,
}

/// What a token may do. Only a passed check makes one, and minting needs one.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Terms {
    pub ttl_seconds: u32,
    pub uses: u32,
    pub scope: BTreeSet<VaultPath>,
}

impl Terms {
    /// The intersection of the operator's ceilings, the manifest, the caller's role and the request.
    pub fn decide(
        caller: &Caller,
        manifest: &Manifest,
        rules: &Rules,
        asked: Narrowing,
    ) -> Result<Self, Refusal> {
        let credentials = &manifest.credentials;
        let own: BTreeSet<_> = credentials.vault.iter().map(|grant| grant.path.clone()).collect();
        let secrets = secret_paths(manifest);
        for path in asked.paths.iter().flat_map(|paths| paths.difference(&own)) {
            if !secrets.contains(path) {
                return Err(Refusal::ScopeExceeded(format!(
                    "`{path}` is not one of the manifest's paths, spelled as it is there"
                )));
            }
            caller.require(Action::Supervise)?;
        }
        let limits = manifest.limits(rules);
        Ok(Self {
            ttl_seconds: narrow("ttl_seconds", asked.ttl_seconds, limits.ttl_seconds)?,
            uses: narrow("uses", asked.uses, limits.uses)?,
            scope: asked.paths.unwrap_or(own),
        })
    }

    /// The skill's own token, then the supervisor's for `secrets`, each only if it has a path.
    pub fn for_run(
        caller: &Caller,
        manifest: &Manifest,
        rules: &Rules,
    ) -> Result<[Option<Self>; 2], Refusal> {
        caller.require(Action::Supervise)?;
        let skill = Self::decide(caller, manifest, rules, Narrowing::default())?;
        let supervisor = Self {
            ttl_seconds: skill.ttl_seconds,
            uses: supervisor_uses(manifest),
            scope: secret_paths(manifest).into_iter().cloned().collect(),
        };
        Ok([skill, supervisor].map(|terms| Some(terms).filter(|terms| !terms.scope.is_empty())))
    }
}

fn narrow(what: &str, asked: Option<NonZeroU32>, allowed: u32) -> Result<u32, Refusal> {
    match asked.map_or(allowed, NonZeroU32::get) {
        asked if asked <= allowed => Ok(asked),
        asked => Err(Refusal::ScopeExceeded(format!(
            "`{what}` is {asked}, but this version allows at most {allowed}; options only narrow"
        ))),
    }
}
