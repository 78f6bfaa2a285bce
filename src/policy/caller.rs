//! Who is calling, and what their roles let them do.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Refusal;
use crate::manifest::SkillId;
use crate::text::{Invalid, glob_matches, is_invisible, parsed_string};
use crate::time::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, JsonSchema)]
#[derive(strum::Display, strum::EnumString, strum::VariantNames, strum::VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    Provisioner,
    Supervisor,
    Submitter,
    Reviewer,
    Responder,
    Auditor,
    Ingester,
    Monitor,
    Admin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Action {
    #[strum(to_string = "take or release credentials")]
    Take,
    #[strum(to_string = "supervise runs or reach `secrets` paths")]
    Supervise,
    #[strum(to_string = "submit versions")]
    Submit,
    #[strum(to_string = "approve versions or operations")]
    Review,
    #[strum(to_string = "propose or carry out operations")]
    Operate,
    #[strum(to_string = "verify operations")]
    Verify,
    #[strum(to_string = "read operations")]
    ReadOperations,
    #[strum(to_string = "revoke")]
    Revoke,
    #[strum(to_string = "acknowledge findings")]
    Acknowledge,
    #[strum(to_string = "reconcile")]
    Reconcile,
    #[strum(to_string = "send Vault's audit log")]
    Ingest,
    #[strum(to_string = "manage keys")]
    ManageKeys,
    #[strum(to_string = "read metrics")]
    ReadMetrics,
    #[strum(to_string = "read the registry")]
    ReadRegistry,
    #[strum(to_string = "read credentials")]
    ReadCredentials,
    #[strum(to_string = "read the ledger, receipts or findings")]
    ReadEverything,
}

impl Role {
    pub fn allows(self, action: Action) -> bool {
        use Action::*;
        let reading = matches!(
            action,
            ReadRegistry | ReadCredentials | ReadOperations | ReadEverything | ReadMetrics
        );
        match self {
            Self::Provisioner => {
                matches!(action, Take | ReadCredentials | Operate | ReadOperations)
            }
            Self::Supervisor => Self::Provisioner.allows(action) || action == Supervise,
            Self::Submitter => action == Submit,
            Self::Reviewer => matches!(action, Review | Verify | ReadOperations | ReadRegistry),
            Self::Responder => reading || matches!(action, Revoke | Acknowledge),
            Self::Auditor => reading || matches!(action, Reconcile | Verify),
            Self::Ingester => action == Ingest,
            Self::Monitor => action == ReadMetrics,
            Self::Admin => true,
        }
    }
}

/// An authenticated caller.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Caller {
    pub name: KeyName,
    #[schemars(length(min = 1))]
    pub roles: BTreeSet<Role>,
    /// The skills that it may act on; all of them if empty.
    #[serde(default)]
    pub skills: Vec<SkillGlob>,
    /// Of its API key or JWT.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    /// In place of the broker's limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issuances_per_minute: Option<NonZeroU32>,
}

impl Caller {
    pub fn new(name: KeyName, roles: impl IntoIterator<Item = Role>) -> Self {
        let roles = roles.into_iter().collect();
        Self { name, roles, skills: Vec::new(), expires_at: None, issuances_per_minute: None }
    }

    pub fn can(&self, action: Action) -> bool {
        self.roles.iter().any(|role| role.allows(action))
    }

    pub fn require(&self, action: Action) -> Result<(), Refusal> {
        if self.can(action) { Ok(()) } else { Err(Refusal::Role(self.name.clone(), action)) }
    }

    /// `None` stands for a call that spans all skills, which a key limited to some may not make.
    pub fn require_skill(&self, skill_id: Option<&SkillId>) -> Result<(), Refusal> {
        let named = skill_id.is_some_and(|id| self.skills.iter().any(|glob| glob.matches(id)));
        if self.skills.is_empty() || named {
            return Ok(());
        }
        let wanted = skill_id.map_or("all skills at once".into(), |id| format!("skill `{id}`"));
        Err(Refusal::Skill(self.name.clone(), wanted))
    }
}

parsed_string! {
    /// A caller's identity in the ledger: an API key's name, or `issuer:subject` for a JWT. The
    /// broker's own names are in parentheses, so no caller can pass for it.
    KeyName
}

impl KeyName {
    pub fn is_from_issuer(&self) -> bool {
        self.0.contains(':')
    }
}

impl FromStr for KeyName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (name, subject) = text.split_once(':').unwrap_or((text, "-"));
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._@-".contains(c))
            && name.starts_with(|c: char| c.is_ascii_alphanumeric());
        let readable = !subject.is_empty() && !subject.contains(is_invisible);
        if !plain || !readable || name.len() > 128 || text.len() > 255 {
            return Err(Invalid(format!(
                "key name `{text}` must start with a letter or digit and hold at most 128 letters, \
                 digits and `._@-`"
            )));
        }
        Ok(Self(text.into()))
    }
}

parsed_string! {
    /// A whole skill ID in which `*` stands for any text.
    SkillGlob
}

impl SkillGlob {
    fn matches(&self, skill_id: &SkillId) -> bool {
        glob_matches(&self.0, skill_id.as_str())
    }
}

impl FromStr for SkillGlob {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.replace('*', "x").parse::<SkillId>() {
            Ok(_) => Ok(Self(text.into())),
            Err(_) => Err(Invalid(format!("`{text}` is not a skill ID with `*` for any text"))),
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
        fn a_glob_agrees_with_the_anchored_regex(glob in "[ab*]{1,6}", id in "[ab]{1,6}") {
            let regex = regex::Regex::new(&format!("^{}$", glob.replace('*', ".*"))).unwrap();
            let glob: SkillGlob = glob.parse().unwrap();
            prop_assert_eq!(glob.matches(&id.parse().unwrap()), regex.is_match(&id));
        }
    }
}
