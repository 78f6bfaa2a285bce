//! The ways in which Vault, its audit log and the ledger can disagree.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[derive(Serialize, Deserialize, JsonSchema, strum::Display, strum::EnumString)]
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
