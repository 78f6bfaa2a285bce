//! What the ledger knows of runs, by their supervisors' word.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CredentialId, Label};
use crate::manifest::VaultPath;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, JsonSchema, strum::Display)]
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
