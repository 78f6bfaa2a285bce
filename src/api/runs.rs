//! What a supervisor and the broker say to each other about one run.

use std::num::NonZeroU32;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::IssuedCredential;
use crate::ledger::{RunEvent, RunId, RunOutcome};
use crate::manifest::{ManifestHash, Rules, SkillId};
use crate::policy::{ApprovalName, Caller};
use crate::time::Timestamp;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunRequest {
    pub skill_id: SkillId,
    pub manifest_hash: ManifestHash,
    pub command: Vec<String>,
    pub workspace: String,
    /// The options that widen or limit the run, as they were typed.
    pub options: Vec<String>,
    /// How long it may go on taking fresh credentials.
    pub for_seconds: Option<NonZeroU32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunStarted {
    pub run_id: RunId,
    pub approval: ApprovalName,
    /// Whom the broker takes the supervisor for.
    pub caller: Caller,
    pub credentials: RunCredentials,
    /// No fresh credentials are issued after this.
    pub refresh_until: Timestamp,
    /// A supervisor that has not reached the broker for this long must stop its run.
    pub grace_seconds: u32,
    pub vault: VaultEndpoint,
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub rules: Rules,
    /// The broker's own files, to hide if it shares the supervisor's machine.
    pub private_paths: Vec<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunCredentials {
    /// The skill's `VAULT_TOKEN`, if the manifest has `vault` paths.
    pub skill: Option<IssuedCredential>,
    /// Reads each `secrets` path once, if the manifest has any. It never enters the sandbox.
    pub supervisor: Option<IssuedCredential>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct VaultEndpoint {
    #[schemars(with = "String")]
    pub address: Url,
    /// PEM certificates to trust in place of the system's.
    pub ca_pem: Option<String>,
    pub namespace: Option<String>,
    /// The operator has stated that plain HTTP to it is safe.
    #[serde(default)]
    pub proxy_ends_tls: bool,
}

impl VaultEndpoint {
    pub fn at(address: Url) -> Self {
        Self { address, ca_pem: None, namespace: None, proxy_ends_tls: false }
    }
}

/// The answer to a watch, which also tells the broker that the supervisor is alive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "order", rename_all = "snake_case")]
pub enum RunOrder {
    /// Watch again at once.
    Continue,
    Stop {
        cause: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunReport {
    /// Counts a run's reports from 1. The broker ignores the events of a number that it has had,
    /// so a report can be sent again.
    pub number: NonZeroU32,
    pub events: Vec<RunEvent>,
    /// Ends the run and releases its credentials.
    pub end: Option<RunOutcome>,
}
