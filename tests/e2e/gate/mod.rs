//! The tool gate, through each of its interfaces.

mod approvals;
mod hook;
#[cfg(target_os = "linux")]
mod library;
#[cfg(target_os = "linux")]
mod mcp;
#[cfg(target_os = "linux")]
mod run;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Api, Options, Skill, World, eventually, text};

/// One skill and its workspace, with an agent that proposes and a reviewer who approves.
struct Project {
    world: World,
    skill: Skill,
    root: PathBuf,
    agent: Api,
    reviewer: Api,
}

impl Project {
    fn new(manifest: &str, rules: &str) -> Self {
        Self::with(Options::default(), manifest, rules, &[])
    }

    fn with(options: Options, manifest: &str, rules: &str, files: &[(&str, &str)]) -> Self {
        let world = World::with(options);
        let (skill, root) = (world.skill("tool", manifest, files), world.path("project"));
        fs::create_dir(&root).unwrap();
        let (agent, reviewer) =
            (world.key("agent", &["supervisor"]), world.key("rita", &["reviewer"]));
        let project = Self { root: root.canonicalize().unwrap(), world, skill, agent, reviewer };
        if !rules.is_empty() {
            project.set_rules(rules);
        }
        project
    }

    fn set_rules(&self, rules: &str) {
        let in_force = || self.agent.get("skills/tool/mandate").ok()["rules"].take();
        let before = in_force();
        fs::write(self.world.path("broker/rules.toml"), rules).unwrap();
        eventually("the rules are in force", || in_force() != before);
    }

    /// The binary, with the agent's key, in the project.
    fn command(&self, args: &[&str]) -> Command {
        let mut command = self.world.command(args);
        command.env("SKILLKEY_TOKEN", &self.agent.token).env_remove("CLAUDE_PROJECT_DIR");
        command.current_dir(&self.root);
        command
    }

    fn write(&self, path: &str, content: &str) {
        fs::create_dir_all(self.root.join(path).parent().unwrap()).unwrap();
        fs::write(self.root.join(path), content).unwrap();
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root.join(path)).unwrap_or_default()
    }

    /// Approves the newest operation that waits, and returns it.
    #[track_caller]
    fn approve(&self) -> Value {
        let operation = self.reviewer.get("operations").ok()["operations"][0].take();
        let path = format!("operations/{}/approve", text(&operation["operation_id"]));
        self.reviewer.post(&path, json!({"fingerprint": operation["fingerprint"]})).ok()
    }

    fn view(&self, operation: &Value) -> Value {
        self.reviewer.get(&format!("operations/{}", text(&operation["operation_id"]))).ok()
    }

    fn revoke(&self) {
        self.world.api.post("skills/tool/revoke", json!({"reason": "a test"})).ok();
    }

    fn whole_ledger(&self) -> String {
        self.world.run(["ledger", "export"]).exits(0).stdout
    }
}
