//! What the ledger knows of credentials: their states, their uses and their ends.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Event, Label};
use crate::time::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, JsonSchema)]
#[derive(strum::Display, strum::EnumString, strum::VariantNames, strum::VariantArray)]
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
