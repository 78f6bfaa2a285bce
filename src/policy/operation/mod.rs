//! The one decision on a tool call, which the API, `run`, `mcp`, the hook and the library share.

mod call;
mod matching;
mod names;
mod places;
mod targets;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use call::{Object, Tool};
pub use places::{Access, MAX_PATH_BYTES, may_cover, without_dots};

use super::{Action, Caller, Denied, Role};
use crate::manifest::{
    Binding, Effect, Manifest, ManifestHash, OperatingRole, RiskTier, Rules, SkillId,
};

/// All that is known before a call is: who calls, as which approved version, under which rules.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Mandate {
    pub caller: Caller,
    pub skill_id: SkillId,
    pub manifest_hash: ManifestHash,
    pub manifest: Manifest,
    #[schemars(with = "Object")]
    pub rules: Rules,
    /// They hold credentials, so no grant reveals them.
    pub private_paths: Vec<PathBuf>,
}

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub tool: &'a Tool,
    pub arguments: &'a Object,
    pub project_root: &'a Path,
}

impl Call<'_> {
    /// Whether it reads all that is beneath its `path`.
    fn is_search(&self) -> bool {
        *self.tool == Tool::Read && self.arguments.get("recursive").is_some_and(|it| *it != false)
    }
}

/// The machine that would carry out a call. Paths are absolute, and an error follows its path in a
/// sentence.
pub trait Machine {
    /// Where the path leads.
    fn follow(&mut self, path: &Path, access: Access) -> Result<PathBuf, String>;

    /// Where the path leads, and where the symlinks below it do, as far as that can be seen.
    fn names_behind(&mut self, path: &Path) -> Result<Vec<PathBuf>, String> {
        self.follow(path, Access::Unknown).map(|real| vec![real])
    }
}

#[derive(Debug, PartialEq)]
#[must_use]
pub enum Ruling {
    Allowed { rule: String },
    NeedsApproval { rule: String, bind: Binding },
    Denied(Denial),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct Denial {
    /// One of the operator's, or the name of a step of the decision.
    pub rule: String,
    pub denied: Denied,
}

impl Denial {
    pub fn new(rule: &str, reason: impl fmt::Display) -> Self {
        Denied::new(reason.to_string()).by(rule)
    }
}

impl Denied {
    pub fn by(self, rule: &str) -> Denial {
        Denial { rule: rule.into(), denied: self }
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "denied by `{}`: {}", self.rule, self.denied)
    }
}

impl Mandate {
    /// Whatever cannot be decided is denied.
    pub fn decide(&self, call: Call, machine: &mut dyn Machine) -> Ruling {
        self.try_decide(call, machine).unwrap_or_else(Ruling::Denied)
    }

    fn try_decide(&self, call: Call, machine: &mut dyn Machine) -> Result<Ruling, Denial> {
        self.judge_tool(call.tool)?;
        self.judge_root(call)?;
        let spellings = targets::judge(self, call, machine)?;

        let mut applying = Vec::new();
        for rule in matching::rules_for(self, call.tool) {
            let applies = matching::applies(rule, call, &spellings);
            if applies.map_err(|why| Denial::new(&rule.name, why))? {
                applying.push(rule);
            }
        }
        let Some(strictest) = applying.iter().rev().max_by_key(|rule| rule.effect) else {
            return Ok(self.by_default(call.tool));
        };
        let rule = strictest.name.clone();
        match strictest.effect {
            Effect::Allow => Ok(Ruling::Allowed { rule }),
            Effect::Deny => Err(Denial::new(&rule, "the operator's rules forbid this call")),
            Effect::RequireApproval => {
                let binds = || applying.iter().map(|rule| &rule.bind);
                let bind = Binding {
                    git_commit: binds().any(|bind| bind.git_commit),
                    files: binds().flat_map(|bind| bind.files.clone()).collect(),
                    artifacts: binds().flat_map(|bind| bind.artifacts.clone()).collect(),
                };
                Ok(Ruling::NeedsApproval { rule, bind })
            }
        }
    }

    /// Whether some call of the tool could go ahead, so that it is worth showing to a model.
    pub fn offers(&self, tool: &Tool) -> bool {
        let mut rules = matching::rules_for(self, tool);
        self.judge_tool(tool).is_ok()
            && !rules.any(|it| it.effect == Effect::Deny && it.when.len() + it.unless.len() == 0)
    }

    fn judge_tool(&self, tool: &Tool) -> Result<(), Denial> {
        let Self { caller, manifest, .. } = self;
        let may_operate = caller.require(Action::Operate);
        may_operate
            .and(caller.require_skill(Some(&self.skill_id)))
            .map_err(|refusal| Denial::new("caller", refusal))?;

        let mut roles = caller.roles.iter().filter_map(|role| match role {
            Role::Provisioner => Some(OperatingRole::Provisioner),
            Role::Supervisor => Some(OperatingRole::Supervisor),
            Role::Admin => Some(OperatingRole::Admin),
            _ => None,
        });
        let tools_of = |role| self.rules.operations.role_tools.get(&role);
        if !roles.any(|role| tools_of(role).is_none_or(|all| all.iter().any(|it| tool.is(it)))) {
            let reason = format_args!("no role of key `{}` has `{tool}`", caller.name);
            return Err(Denial::new("role_tools", reason));
        }

        let is_declared = |name: &str| name.parse().is_ok_and(|it| manifest.tools.contains(&it));
        match tool {
            Tool::Shell if !manifest.shell => Err(Denied::new("the manifest allows no shell")
                .unless("shell: true")
                .by("manifest")),
            Tool::Named(_) if !tool.names().any(is_declared) => Err(undeclared(tool)),
            _ => Ok(()),
        }
    }

    fn judge_root(&self, Call { tool, project_root: root, .. }: Call) -> Result<(), Denial> {
        let deny = |reason: &dyn fmt::Display| Denial::new("project_root", reason);
        let text = root.to_string_lossy();
        // Under `/`, no target could leave the root. A run has the sandbox to hold it.
        if root.parent().is_none() && *tool != Tool::Run {
            return Err(deny(&format_args!("`{text}` is not a project's folder")));
        }
        self.rules.check_workspace(&self.manifest, &text).map_err(|why| deny(&why))
    }

    fn by_default(&self, tool: &Tool) -> Ruling {
        match (tool, self.manifest.risk_tier) {
            (Tool::Named(_), RiskTier::L3) => {
                Ruling::NeedsApproval { rule: "risk_tier".into(), bind: Binding::default() }
            }
            _ => Ruling::Allowed { rule: "manifest".into() },
        }
    }
}

pub fn undeclared(tool: &Tool) -> Denial {
    let denied = Denied::new("the manifest does not declare this tool");
    denied.unless(format!("tools: [{tool}]")).by("manifest")
}
