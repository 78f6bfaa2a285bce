//! The `credentials` section.

use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Endpoint, EnvName, FieldName, FileName, StandInPrefix, VaultPath, is_default, refuse};
use crate::text::{Invalid, serde_as_text};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Credentials {
    /// How long a token lives: 30 minutes unless given.
    #[serde(skip_serializing_if = "is_default")]
    pub ttl: Ttl,
    /// How many calls a token may make: 500 unless given.
    #[serde(skip_serializing_if = "is_default")]
    pub uses: Uses,
    /// What the skill's own token may do.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "sorted")]
    pub vault: Vec<VaultGrant>,
    /// What the supervisor reads and delivers.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "sorted")]
    pub secrets: Vec<SecretBinding>,
}

impl Credentials {
    /// The default passes any ceiling, so whoever issues takes the lower of the two.
    pub fn ttl_seconds(&self) -> u32 {
        self.ttl.0
    }

    /// The default passes any ceiling, so whoever issues takes the lower of the two.
    pub fn uses(&self) -> u32 {
        self.uses.0
    }
}

fn sorted<'de, D: Deserializer<'de>, T: Deserialize<'de> + Ord>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    Ok(Vec::from_iter(BTreeSet::deserialize(from)?))
}

/// A token's lifetime in whole seconds. Never zero, which to Vault is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ttl(u32);

serde_as_text!(Ttl);

impl Default for Ttl {
    fn default() -> Self {
        Self(30 * 60)
    }
}

impl Ttl {
    /// For an option that takes a duration such as `10m`, or a bare number of seconds.
    pub fn parse_seconds(text: &str) -> Result<NonZeroU32, Invalid> {
        text.parse().ok().and_then(|Self(seconds)| NonZeroU32::new(seconds)).ok_or_else(|| {
            Invalid("give whole seconds above zero, or a duration such as 10m or 30d".into())
        })
    }
}

impl FromStr for Ttl {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // As in Vault, a bare number counts seconds.
        let seconds = text.parse().ok().or_else(|| {
            let whole =
                humantime::parse_duration(text).ok().filter(|ttl| ttl.subsec_nanos() == 0)?;
            u32::try_from(whole.as_secs()).ok()
        });
        match seconds {
            Some(0) => refuse!("to Vault, a `ttl` of zero is no limit; give one such as `10m`"),
            Some(seconds) => Ok(Self(seconds)),
            None => refuse!(
                "`{text}` is not a lifetime in whole seconds; give one such as `90s` or `10m`"
            ),
        }
    }
}

impl fmt::Display for Ttl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}s", self.0)
    }
}

/// How many calls a token may make. Never zero, which to Vault is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "NonZeroU32")]
pub struct Uses(u32);

impl Default for Uses {
    fn default() -> Self {
        Self(500)
    }
}

impl From<NonZeroU32> for Uses {
    fn from(count: NonZeroU32) -> Self {
        Self(count.get())
    }
}

impl FromStr for Uses {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.parse() {
            Ok(0) => refuse!("to Vault, `uses` of zero is no limit; give a count such as `50`"),
            Ok(count) => Ok(Self(count)),
            Err(_) => refuse!("`{text}` is not a count of uses; give a whole number such as `50`"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VaultGrant {
    pub path: VaultPath,
    pub capabilities: BTreeSet<Capability>,
}

// In alphabetical order, which is the order in the hashed form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, JsonSchema, strum::Display, strum::VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Capability {
    Create,
    Delete,
    List,
    Patch,
    Read,
    Update,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretBinding {
    pub path: VaultPath,
    pub field: FieldName,
    /// The variable that gets it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: Option<EnvName>,
    /// The file in `$SKILLKEY_SECRETS_DIR` that gets it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub file: Option<FileName>,
    /// Where a stand-in is swapped for the value. If absent, the skill gets the value itself.
    #[schemars(length(min = 1))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub hosts: BTreeSet<Endpoint>,
    /// How the stand-in begins, for clients that check the shape of their key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prefix: Option<StandInPrefix>,
}

impl SecretBinding {
    /// Otherwise the skill gets the value itself.
    pub fn has_stand_in(&self) -> bool {
        !self.hosts.is_empty()
    }

    /// Which value in Vault this delivers.
    pub(super) fn value(&self) -> (&VaultPath, &FieldName) {
        (&self.path, &self.field)
    }
}
