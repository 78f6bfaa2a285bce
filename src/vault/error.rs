//! How a call to Vault fails.

use std::time::Duration;

use crate::api::{Code, Problem};
use crate::text::Invalid;

#[derive(Clone, Debug, thiserror::Error)]
pub enum VaultError {
    /// The request was never sent.
    #[error("cannot reach Vault at {address}: {cause}")]
    Unreachable { address: String, cause: String },
    #[error("Vault's answer to {call} was lost: {cause}")]
    Lost { call: String, cause: String },
    #[error("Vault did not answer {call} within {}", humantime::format_duration(*.limit))]
    Timeout { call: String, limit: Duration },
    #[error("Vault is sealed")]
    Sealed,
    #[error("Vault answered {call} with {status}: {message}")]
    Rejected { call: String, status: u16, message: String },
    /// Holds nothing of the reply, which could hold a token.
    #[error("the answer to {call} is not one that Vault gives")]
    Garbled { call: String },
    #[error("cannot log in to Vault: {0}")]
    Login(Box<Self>),
    /// The file with which to log in cannot be read.
    #[error("{0}")]
    NoCredential(Invalid),
}

impl VaultError {
    /// Whether the call may have taken effect all the same.
    pub fn is_ambiguous(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::Sealed | Self::Login(_) | Self::NoCredential(_) => {
                false
            }
            Self::Rejected { status, .. } => *status >= 500,
            Self::Lost { .. } | Self::Timeout { .. } | Self::Garbled { .. } => true,
        }
    }

    /// Vault tells many outcomes apart only by their wording.
    pub(super) fn says(&self, wording: &str) -> bool {
        matches!(self, Self::Rejected { message, .. } if message.contains(wording))
    }

    pub(super) fn has_status(&self, wanted: u16) -> bool {
        matches!(self, Self::Rejected { status, .. } if *status == wanted)
    }

    fn code(&self) -> Code {
        match self {
            Self::Unreachable { .. } | Self::Lost { .. } => Code::VaultUnreachable,
            Self::Timeout { .. } => Code::VaultTimeout,
            Self::Sealed => Code::VaultSealed,
            Self::Rejected { status: 403, .. } | Self::NoCredential(_) => Code::VaultDenied,
            Self::Rejected { .. } | Self::Garbled { .. } => Code::VaultFailed,
            Self::Login(cause) => cause.code(),
        }
    }
}

impl From<VaultError> for Problem {
    fn from(error: VaultError) -> Self {
        error.code().because(error)
    }
}
