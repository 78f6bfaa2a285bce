//! What the ledger knows of operations.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::manifest::Digest;
use crate::secret::random_hex;
use crate::text::{Invalid, parsed_string};

parsed_string! {
    /// Names one attempt at an operation, so that a retry is known for one.
    OperationId
}

impl OperationId {
    pub fn fresh() -> Self {
        Self(format!("op_{}", random_hex::<10>()))
    }
}

impl FromStr for OperationId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_plain = text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._:-".contains(&b));
        if !is_plain || text.len() > 128 || !text.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Err(Invalid(
                "an operation ID starts with a letter or digit, and holds at most 128 letters, \
                 digits and `._:-`"
                    .into(),
            ));
        }
        Ok(Self(text.into()))
    }
}

/// By path from the project root; `null` if no file is there.
pub type FileHashes = BTreeMap<String, Option<Digest>>;

/// What came of an operation, by the word of whoever carried it out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OperationOutcome {
    /// For a tool, 0, or 1 if it reported an error. None if it did not come to an end of its own.
    pub exit_status: Option<u8>,
    /// Where the output went.
    pub output: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_sha256: Option<Digest>,
    pub artifacts: FileHashes,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl fmt::Display for OperationOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.exit_status {
            Some(status) => write!(f, "exit status {status}, output to {}", self.output)?,
            None => f.write_str("no exit status")?,
        }
        self.note.iter().try_for_each(|note| write!(f, " ({note})"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Decision {
    /// It can be consumed now, or this very request has consumed it.
    Allowed,
    Denied,
    Pending,
}
