//! From a stranger's folder to an approved skill: drafts, signatures, review and the operator's rules.

mod as_code;
mod examples;
mod init;
mod publishers;
mod review;
mod rollout;
mod rules;
mod signing;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::{Api, BINARY, Outcome, Run, Skill, World, eventually, text};

/// Makes an SSH key with `ssh-keygen`, and returns the line of its public half.
fn ssh_key(path: &Path, kind: &[&str]) -> String {
    Command::new("ssh-keygen").args(["-q", "-N", "", "-f"]).arg(path).args(kind).run().exits(0);
    fs::read_to_string(path.with_extension("pub")).unwrap().trim().to_owned()
}

/// A world whose broker follows a rules file.
fn ruled(rules: &str) -> World {
    let world = World::start();
    let config = world.path("broker/skillkey.toml");
    let mut table: toml::Table = fs::read_to_string(&config).unwrap().parse().unwrap();
    table.insert("rules".into(), "rules.toml".into());
    fs::write(config, table.to_string()).unwrap();
    fs::write(world.path("broker/rules.toml"), rules).unwrap();
    world.broker.restart();
    world
}

impl World {
    /// Writes rules that differ from those in force, and waits until the broker has taken them.
    fn change_rules(&self, rules: &str) {
        let in_force = || self.api.get("rules").ok()["rules"].take();
        let before = in_force();
        fs::write(self.path("broker/rules.toml"), rules).unwrap();
        eventually("the rules have changed", || in_force() != before);
    }

    /// Runs a command with another key.
    fn run_as(&self, key: &Api, arguments: &[&str]) -> Outcome {
        self.command(arguments).env("SKILLKEY_TOKEN", &key.token).run()
    }

    /// Runs shell text as a person would, with `skillkey` on PATH and an admin's variables.
    fn shell(&self, script: &str) -> Command {
        let (mut shell, model) = (Command::new("sh"), self.command([""]));
        let folder = Path::new(BINARY).parent().unwrap().display();
        shell.envs(model.get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
        shell.args(["-ec", script]).current_dir(self.path(""));
        shell
    }

    /// The code with which a credential is refused, or `issued`.
    fn answer(&self, skill: &Skill) -> String {
        let reply = self.api.post("credentials", skill.request());
        if reply.status == 201 { "issued".into() } else { text(&reply.body["code"]) }
    }

    /// The details of the open findings about a skill.
    fn findings_on(&self, skill: &Skill) -> Vec<String> {
        let findings = self.api.get("findings").ok()["findings"].take();
        let about = |finding: &&Value| finding["skill_id"] == skill.id;
        findings.as_array().unwrap().iter().filter(about).map(|it| text(&it["detail"])).collect()
    }
}
