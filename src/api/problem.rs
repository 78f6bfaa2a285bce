//! Errors as RFC 9457 problem documents.

use std::fmt::Display;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::Refusal;

/// The stable codes, apart from those of a [`Refusal`], which are all 403.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    MalformedRequest,
    Unauthenticated,
    /// A form in the console that another site may have sent.
    ForgedForm,
    NotFound,
    MethodNotAllowed,
    Conflict,
    IdempotencyConflict,
    /// What the reviewer wrote to Vault is not what the approval needs.
    VaultObjectsDiffer,
    RunEnded,
    /// It is not what was proposed, approved or reported.
    OperationChanged,
    OperationSpent,
    BodyTooLarge,
    InvalidRequest,
    InvalidManifest,
    InvalidSignature,
    Overloaded,
    RateLimited,
    TooManyCredentials,
    Internal,
    VaultUnreachable,
    VaultTimeout,
    VaultSealed,
    /// Vault refused the call.
    VaultDenied,
    /// Vault answered with an error, or with something other than what was asked.
    VaultFailed,
    DatabaseUnavailable,
    /// The keys with which to check a JWT cannot be fetched.
    IssuerUnavailable,
    /// Made by the client; the broker never sends it.
    BrokerUnreachable,
}

impl Code {
    fn status(self) -> u16 {
        match self {
            Self::MalformedRequest => 400,
            Self::Unauthenticated => 401,
            Self::ForgedForm => 403,
            Self::NotFound => 404,
            Self::MethodNotAllowed => 405,
            Self::Conflict
            | Self::IdempotencyConflict
            | Self::VaultObjectsDiffer
            | Self::OperationChanged
            | Self::OperationSpent
            | Self::RunEnded => 409,
            Self::BodyTooLarge => 413,
            Self::InvalidRequest | Self::InvalidManifest | Self::InvalidSignature => 422,
            Self::Overloaded | Self::RateLimited | Self::TooManyCredentials => 429,
            Self::Internal => 500,
            Self::VaultUnreachable
            | Self::VaultTimeout
            | Self::VaultSealed
            | Self::VaultDenied
            | Self::VaultFailed
            | Self::DatabaseUnavailable
            | Self::IssuerUnavailable
            | Self::BrokerUnreachable => 503,
        }
    }

    pub fn because(self, detail: impl Display) -> Problem {
        Problem::new(self.status(), self.into(), detail)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    pub r#type: String,
    pub title: String,
    pub status: u16,
    /// Text, so that a client still reads the codes of a newer broker.
    pub code: String,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_seconds: Option<u64>,
}

impl Problem {
    fn new(status: u16, code: &str, detail: impl Display) -> Self {
        Self {
            r#type: format!("urn:skillkey:problem:{code}"),
            title: code.replace('_', " "),
            status,
            code: code.into(),
            detail: detail.to_string(),
            retry_after_seconds: None,
        }
    }

    pub fn retry_after(self, wait: std::time::Duration) -> Self {
        Self { retry_after_seconds: Some(wait.as_secs() + 1), ..self }
    }

    pub fn is(&self, code: Code) -> bool {
        self.code == <&str>::from(code)
    }

    /// The same call may well succeed later.
    pub fn is_transient(&self) -> bool {
        self.status == 429 || self.status >= 500
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        Self::new(403, refusal.code(), &refusal)
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantNames;

    use super::*;

    #[test]
    fn every_code_is_documented() {
        let pages = concat!(
            include_str!("../../docs/api.md"),
            include_str!("../../docs/provisioner.md"),
            include_str!("../../docs/rules.md"),
        );
        for code in Code::VARIANTS.iter().chain(Refusal::VARIANTS) {
            assert!(pages.contains(&format!("`{code}`")), "{code}");
        }
    }
}
