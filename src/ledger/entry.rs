//! What every entry has, whatever its kind: when, by whom and about what.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CredentialId, Event, RunId};
use crate::manifest::{ManifestHash, SkillId};
use crate::policy::{Approval, Caller, KeyName};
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
