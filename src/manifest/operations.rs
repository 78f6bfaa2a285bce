//! The `[operations]` section of the operator's rules.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{FilePath, PackagePath, RiskTier, is_default, refuse};
use crate::text::{Invalid, glob_matches, parsed_string};

/// What a manifest grants through its other sections. No tool's name can hold an `@`.
const BUILT_IN_TOOLS: [&str; 5] = ["@run", "@shell", "@read", "@write", "@fetch"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OperationRules {
    /// From the proposal to the last moment at which the operation can be carried out.
    #[serde(serialize_with = "humantime_serde::serialize")]
    #[serde(deserialize_with = "super::rules::lifetime")]
    pub lifetime: Duration,
    /// A role that is not here may use every tool.
    pub role_tools: BTreeMap<OperatingRole, Vec<ToolGlob>>,
    pub targets: BTreeMap<ToolGlob, TargetRule>,
    /// Their order does not matter: of those that match, the strictest decides.
    pub rules: Vec<OperationRule>,
}

impl Default for OperationRules {
    fn default() -> Self {
        Self {
            lifetime: Duration::from_hours(1),
            role_tools: BTreeMap::new(),
            targets: BTreeMap::new(),
            rules: Vec::new(),
        }
    }
}

impl OperationRules {
    /// Entries that would not do what their author must have meant.
    pub(super) fn contradictions(&self) -> impl Iterator<Item = String> {
        let mut names = BTreeSet::new();
        let faults = self.rules.iter().filter_map(move |rule| {
            let fault = if !names.insert(&rule.name) {
                "has the name of an earlier one; the ledger must be able to tell them apart"
            } else if rule.effect != Effect::RequireApproval && !is_default(&rule.bind) {
                "has `bind`, which only `effect = \"require_approval\"` uses"
            } else if rule.when.values().any(|pattern| *pattern == Pattern::AnyOf(Vec::new())) {
                "has an empty list in `when`, and so would never apply"
            } else {
                return None;
            };
            Some(format!("the operation rule `{}` {fault}", rule.name))
        });
        let places = self.targets.values().flat_map(|rule| rule.within.iter().flatten());
        let homes = places.filter(|place| matches!(place, FilePath::Home(_)));
        faults.chain(homes.map(|place| format!("`{place}` in `within` names no place on the host")))
    }
}

/// The roles that can propose operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OperatingRole {
    Provisioner,
    Supervisor,
    Admin,
}

/// Which of a tool's arguments say what it acts on, and where that may be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TargetRule {
    /// The arguments that are paths, in place of the usual names.
    pub paths: Option<BTreeSet<String>>,
    /// The arguments that are URLs, in place of the usual names.
    pub urls: Option<BTreeSet<String>>,
    pub within: Option<BTreeSet<FilePath>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OperationRule {
    pub name: String,
    pub tool: ToolGlob,
    pub effect: Effect,
    /// Skill IDs, with `*` for any text. If empty, all.
    #[serde(default)]
    pub skills: Vec<String>,
    /// If empty, all.
    #[serde(default)]
    pub tiers: BTreeSet<RiskTier>,
    /// It applies if all of these arguments match, …
    #[serde(default)]
    pub when: BTreeMap<String, Pattern>,
    /// … unless all of these do.
    #[serde(default)]
    pub unless: BTreeMap<String, Pattern>,
    #[serde(default)]
    pub bind: Binding,
}

/// From the mildest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Allow,
    RequireApproval,
    Deny,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "text with `*` for any, true, false, a whole number, or a list")]
pub enum Pattern {
    Flag(bool),
    Number(i64),
    Text(String),
    AnyOf(Vec<Pattern>),
}

/// What is measured around an approved operation. Paths are below the project root.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Binding {
    /// The commit, and whatever in the work tree differs from it.
    pub git_commit: bool,
    pub files: BTreeSet<PackagePath>,
    /// Hashed once the operation is over.
    pub artifacts: BTreeSet<PackagePath>,
}

parsed_string! {
    /// A tool's name in which `*` stands for any text.
    ToolGlob
}

impl ToolGlob {
    pub fn matches(&self, name: &str) -> bool {
        glob_matches(&self.0, name)
    }
}

impl FromStr for ToolGlob {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_built_in = BUILT_IN_TOOLS.iter().any(|tool| glob_matches(text, tool));
        if !is_built_in && text.replace('*', "x").parse::<super::ToolName>().is_err() {
            refuse!(
                "`{text}` is neither a tool's name, with `*` for any text, nor one of {}",
                BUILT_IN_TOOLS.join(", ")
            );
        }
        Ok(Self(text.to_owned()))
    }
}
