//! A revocation, and the receipt that says how far it has got.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tlog_tiles::{Hash, check_record, record_hash};

use super::{
    Actor, Checkpoint, CredentialId, Entry, Event, PublicKey, Reason, RevocationId, Subject,
    Tampering,
};
use crate::manifest::{Digest, ManifestHash, SkillId, VaultPath};
use crate::policy::{ApprovalName, KeyName};
use crate::time::Timestamp;

/// The order to revoke, which stands until a reviewer reinstates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Revocation {
    pub revocation_id: RevocationId,
    pub target: Target,
    pub reason: Reason,
    pub ordered_by: Actor,
    pub ordered_at: Timestamp,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "scope", rename_all = "snake_case")]
pub enum Target {
    All,
    Skill { skill_id: SkillId },
    Version { skill_id: SkillId, manifest_hash: ManifestHash },
    Credential { skill_id: SkillId, credential_id: CredentialId },
}

/// How the broker learnt of a revocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Broker,
    /// A responder cut it in Vault, without the broker.
    Direct,
    /// The database had lost it, and Vault or an export still had it.
    Recovered,
}

impl Revocation {
    pub fn new(target: Target, reason: Reason, ordered_by: Actor, origin: Origin) -> Self {
        let (revocation_id, ordered_at) = (RevocationId::fresh(), Timestamp::now());
        Self { revocation_id, target, reason, ordered_by, ordered_at, origin }
    }
}

impl Target {
    pub fn skill_id(&self) -> Option<&SkillId> {
        match self {
            Self::All => None,
            Self::Skill { skill_id }
            | Self::Version { skill_id, .. }
            | Self::Credential { skill_id, .. } => Some(skill_id),
        }
    }

    pub fn manifest_hash(&self) -> Option<&ManifestHash> {
        match self {
            Self::Version { manifest_hash, .. } => Some(manifest_hash),
            _ => None,
        }
    }

    pub fn credential_id(&self) -> Option<&CredentialId> {
        match self {
            Self::Credential { credential_id, .. } => Some(credential_id),
            _ => None,
        }
    }

    pub fn subject(&self) -> Subject {
        Subject {
            skill_id: self.skill_id().cloned(),
            manifest_hash: self.manifest_hash().cloned(),
            run_id: None,
            credential_id: self.credential_id().cloned(),
        }
    }

    /// Whether the approval's policies and role fall with it.
    pub fn takes(&self, name: &ApprovalName) -> bool {
        match self {
            Self::All => true,
            Self::Skill { skill_id } => name.skill_id() == skill_id,
            Self::Version { skill_id, manifest_hash } => name.is_for(skill_id, manifest_hash),
            Self::Credential { .. } => false,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all skills"),
            Self::Skill { skill_id } => write!(f, "skill {skill_id}"),
            Self::Version { skill_id, manifest_hash } => {
                write!(f, "version {manifest_hash} of {skill_id}")
            }
            Self::Credential { skill_id, credential_id } => {
                write!(f, "credential {credential_id} of {skill_id}")
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, JsonSchema, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RevocationState {
    /// Nothing more is issued and runs are told to stop, but tokens still work.
    Locked,
    /// Vault denies every token.
    Cut,
    /// Vault has confirmed that the tokens and their known leases are gone.
    Complete,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    #[serde(flatten)]
    pub revocation: Revocation,
    pub state: RevocationState,
    pub cut_at: Option<Timestamp>,
    pub completed_at: Option<Timestamp>,
    /// Why it has not got further, while a step is failing.
    pub obstacle: Option<String>,
    pub items: Vec<Item>,
    /// Static secrets that the skill could have read: revocation cannot take those back.
    pub rotate: BTreeSet<VaultPath>,
    /// Secrets that the skill held only as stand-ins, and the supervisors that held their values.
    pub held_by_supervisors: BTreeMap<VaultPath, BTreeSet<KeyName>>,
    /// Approvals whose role and policies a team applies itself, and would otherwise bring back.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub remove_from_code: BTreeSet<ApprovalName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Item {
    pub kind: ItemKind,
    pub name: String,
    #[serde(flatten)]
    pub evidence: Evidence,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ItemKind {
    Policy,
    /// A token role, and every token minted through it.
    Role,
    Token,
    Run,
    /// One dynamic secret or certificate.
    Lease,
    /// Whether every dynamic secret from a path is among the leases.
    DynamicPath,
    /// A skill that had tokens, or rights, of which the ledger has no full account.
    Exposure,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(tag = "status", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Evidence {
    Confirmed,
    Pending,
    Unknown,
    #[strum(to_string = "not revocable until {until}")]
    NotRevocable {
        until: Timestamp,
    },
}

impl RevocationState {
    /// Whether a pending item of the kind keeps a receipt from this state.
    pub fn needs(self, kind: ItemKind) -> bool {
        match self {
            Self::Locked => false,
            Self::Cut => matches!(kind, ItemKind::Policy | ItemKind::Token),
            Self::Complete => kind != ItemKind::Run,
        }
    }
}

impl Evidence {
    pub fn of(confirmed: bool) -> Self {
        if confirmed { Self::Confirmed } else { Self::Pending }
    }
}

impl Receipt {
    pub fn new(revocation: Revocation) -> Self {
        Self {
            revocation,
            state: RevocationState::Locked,
            cut_at: None,
            completed_at: None,
            obstacle: None,
            items: Vec::new(),
            rotate: BTreeSet::new(),
            held_by_supervisors: BTreeMap::new(),
            remove_from_code: BTreeSet::new(),
        }
    }

    /// Adds evidence, and keeps the items in order. Replicas work on one receipt at once, so
    /// `Pending` from a slower one never replaces what another has settled.
    pub fn update(&mut self, items: impl IntoIterator<Item = Item>) {
        let mut by_name = BTreeMap::new();
        for item in std::mem::take(&mut self.items).into_iter().chain(items) {
            let known =
                by_name.entry((item.kind, item.name.clone())).or_insert_with(|| item.clone());
            if item.evidence != Evidence::Pending || known.evidence == Evidence::Pending {
                *known = item;
            }
        }
        self.items = by_name.into_values().collect();
    }

    pub fn reach(&mut self, state: RevocationState) {
        self.state = self.state.max(state);
        if self.state >= RevocationState::Cut {
            self.cut_at.get_or_insert_with(Timestamp::now);
        }
        if self.state == RevocationState::Complete {
            self.completed_at.get_or_insert_with(Timestamp::now);
        }
    }

    pub fn pending_names<T: FromStr>(&self, kind: ItemKind) -> Vec<T> {
        self.pending()
            .filter(|item| item.kind == kind)
            .filter_map(|item| item.name.parse().ok())
            .collect()
    }

    pub fn pending(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| item.evidence == Evidence::Pending)
    }

    /// Nothing more will be learnt.
    pub fn is_final(&self) -> bool {
        self.state == RevocationState::Complete && self.pending().next().is_none()
    }
}

impl Item {
    pub fn new(kind: ItemKind, name: impl ToString, evidence: Evidence) -> Self {
        Self { kind, name: name.to_string(), evidence, note: None }
    }

    pub fn noting(self, note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..self }
    }
}

/// Ties a receipt to the ledger: the entry that holds its digest, and that entry's Merkle path to
/// a signed checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Proof {
    pub entry: String,
    pub path: Vec<String>,
    pub checkpoint: String,
}

impl Proof {
    /// The digest that the ledger records for a receipt, without its `proof`.
    pub fn digest(receipt: &impl Serialize) -> Result<Digest, serde_json::Error> {
        serde_json_canonicalizer::to_vec(receipt).map(|bytes| Digest::of(&bytes))
    }

    /// Takes the receipt as plain JSON, so that a field added to it cannot go unnoticed.
    pub fn verify(
        &self,
        receipt: &serde_json::Value,
        key: &PublicKey,
    ) -> Result<Checkpoint, Tampering> {
        let checkpoint = key.open(&self.checkpoint)?;
        let entry: Entry = serde_json::from_str(&self.entry).map_err(|_| Tampering::Proof)?;
        let path: Result<_, _> = self.path.iter().map(|hash| Hash::parse_hash(hash)).collect();
        let leaf = record_hash(self.entry.as_bytes());
        path.and_then(|path| {
            check_record(&path, checkpoint.size, checkpoint.root, entry.seq, leaf)
        })
        .map_err(|_| Tampering::Proof)?;
        match (entry.event, Self::digest(receipt)) {
            (Event::RevocationAdvanced { receipt_sha256, .. }, Ok(digest))
                if digest == receipt_sha256 =>
            {
                Ok(checkpoint)
            }
            _ => Err(Tampering::Receipt),
        }
    }
}
