//! The names of our objects in Vault: `<prefix>_<skill>_<12 hex of hash>_<revision>[_<n>]`.
//!
//! No part holds a `_`, so whose object a name is can be parsed exactly. A substring test would
//! take skill `github` for skill `git`.

use std::fmt;
use std::str::FromStr;

use crate::manifest::{ManifestHash, SkillId};
use crate::secret::random_hex;
use crate::text::{Invalid, parsed_string, serde_as_text};

const HASH_DIGITS: usize = 12;
const REVISION_BYTES: usize = 6;

parsed_string! {
    /// Sets one broker's names apart from another's on the same Vault.
    Prefix
}

impl Prefix {
    /// The name of one of the service's own objects, which no approval's name can equal.
    pub fn service(&self, what: &str) -> String {
        format!("skillkey-{self}-{what}")
    }

    /// The approval that a token role is named for, if it is one of this broker's.
    pub fn role(&self, role: &str) -> Option<ApprovalName> {
        role.parse().ok().filter(|name: &ApprovalName| name.prefix == *self)
    }

    /// The approval that a policy belongs to, if it is one of this broker's.
    pub fn owner_of(&self, policy: &str) -> Option<ApprovalName> {
        self.role(policy).or_else(|| {
            let (name, number) = policy.rsplit_once('_')?;
            number.parse::<u32>().ok().and(self.role(name))
        })
    }
}

impl Default for Prefix {
    fn default() -> Self {
        Self("skill".into())
    }
}

impl FromStr for Prefix {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let plain = text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
        if !plain || !(1..=32).contains(&text.len()) {
            return Err(Invalid(format!("prefix `{text}` is not 1 to 32 of a-z and 0-9")));
        }
        Ok(Self(text.into()))
    }
}

/// The name of an approval, of its token role and of its base policy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ApprovalName {
    prefix: Prefix,
    skill_id: SkillId,
    short_hash: String,
    revision: String,
}

serde_as_text!(ApprovalName);

impl ApprovalName {
    /// The revision is random because writing a deleted policy's name again revives its tokens.
    pub fn fresh(prefix: &Prefix, skill_id: &SkillId, hash: &ManifestHash) -> Self {
        Self {
            prefix: prefix.clone(),
            skill_id: skill_id.clone(),
            short_hash: hash.as_str().chars().take(HASH_DIGITS).collect(),
            revision: random_hex::<REVISION_BYTES>(),
        }
    }

    pub fn skill_id(&self) -> &SkillId {
        &self.skill_id
    }

    pub fn revision(&self) -> &str {
        &self.revision
    }

    pub fn is_for(&self, skill_id: &SkillId, hash: &ManifestHash) -> bool {
        self.skill_id == *skill_id && hash.as_str().starts_with(&self.short_hash)
    }
}

impl fmt::Display for ApprovalName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}_{}_{}", self.prefix, self.skill_id, self.short_hash, self.revision)
    }
}

impl FromStr for ApprovalName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_hex = |part: &str, digits| {
            part.len() == digits
                && part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
        };
        match text.split('_').collect::<Vec<_>>()[..] {
            [prefix, skill_id, hash, revision]
                if is_hex(hash, HASH_DIGITS) && is_hex(revision, 2 * REVISION_BYTES) =>
            {
                Ok(Self {
                    prefix: prefix.parse()?,
                    skill_id: skill_id.parse()?,
                    short_hash: hash.into(),
                    revision: revision.into(),
                })
            }
            _ => Err(Invalid(format!("`{text}` is not the name of an approval"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_object_belongs_to_exactly_its_approval(
            id in "[a-z0-9]{1,12}([.-][a-z0-9]{1,12}){0,3}",
            hash in "[0-9a-f]{64}",
            other_prefix in "skil|skills|skill2",
            number in 1..500_u32,
        ) {
            let prefix = Prefix::default();
            let name = ApprovalName::fresh(&prefix, &id.parse().unwrap(), &hash.parse().unwrap());
            for object in [name.to_string(), format!("{name}_{number}")] {
                prop_assert_eq!(prefix.owner_of(&object), Some(name.clone()));
                prop_assert_eq!(other_prefix.parse::<Prefix>().unwrap().owner_of(&object), None);
            }
            prop_assert_eq!(prefix.owner_of(&format!("{name}x")), None);
            prop_assert_eq!(prefix.owner_of(&format!("{name}_1_2")), None);
            prop_assert_eq!(prefix.owner_of(&prefix.service("broker")), None);
        }
    }
}
