//! `run` under the operation rules.

use std::process::Command;

use serde_json::json;
use skillkey::manifest::Digest;

use super::Project;
use crate::support::{Outcome, Run, eventually, text};

const MANIFEST: &str = "shell: true\nfiles: {write: ['${WORKSPACE}']}";
const RULES: &str = "
[[operations.rules]]
name = 'releases'
tool = '@run'
when = { command = '*release*' }
effect = 'require_approval'
bind = { git_commit = true, files = ['dist/input'], artifacts = ['dist/app'] }

[[operations.rules]]
name = 'no-wipes'
tool = '@run'
when = { command = '*wipe*' }
effect = 'deny'";
const RELEASE: &str = "echo release >> dist/app; exit 7";

impl Project {
    fn shell(&self, options: &[&str], script: &str) -> Command {
        let mut command = self.command(&["run", self.skill.dir.to_str().unwrap()]);
        command.args(options).args(["--", "sh", "-c", script]);
        command
    }

    fn git(&self, line: &str) -> Outcome {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=Test", "-c", "user.email=test@example.com"]);
        git.args(line.split(' ')).current_dir(&self.root).run().exits(0)
    }

    fn repository() -> Self {
        let project = Self::new(MANIFEST, RULES);
        project.write(".gitignore", "dist\n");
        project.write("dist/input", "1");
        project.write("code", "1");
        for line in ["init", "add .", "commit -m first"] {
            project.git(line);
        }
        project
    }
}

#[test]
fn a_release_runs_once_and_only_at_the_state_that_was_approved() {
    let project = Project::repository();
    let release = || project.shell(&[], RELEASE).run();
    project.shell(&[], "true").run().exits(0);
    assert!(project.world.ledger("kind=operation_proposed").is_empty());
    project.shell(&[], "echo wipe > code").run().exits(125).says("no-wipes");
    release().exits(125).says("skillkey operations approve op_").says("approval_required");
    release().exits(125);
    let approved = project.approve();
    assert_eq!(project.reviewer.get("operations").ok()["operations"], json!([]));
    assert_eq!(approved["state"]["git_commit"], project.git("rev-parse HEAD").stdout.trim());
    assert_eq!(approved["state"]["uncommitted"], json!({}));

    for file in ["code", "dist/input"] {
        project.write(file, "2");
        release().exits(125);
        project.write(file, "1");
    }
    project.git("commit --allow-empty -m second");
    release().exits(125);
    project.git("reset --hard HEAD~");
    project.shell(&[], &format!("{RELEASE} ")).run().exits(125);
    assert_eq!(project.read("dist/app"), "");

    release().exits(7);
    release().exits(125);
    assert_eq!(project.read("dist/app"), "release\n");
    let outcome = project.view(&approved)["outcome"].take();
    assert_eq!(outcome["exit_status"], 7);
    assert_eq!(outcome["artifacts"]["dist/app"], Digest::of(b"release\n").as_str());
    assert!(text(&outcome["output"]).starts_with("stdout pipe:"));
    assert!(project.world.ledger("kind=operation_consumed")[0]["run_id"].is_string());

    let verify = || project.world.run(["operations", "verify", &text(&approved["operation_id"])]);
    project.write("dist/app", "swapped");
    verify().exits(1).says("dist/app");
    project.write("dist/app", "release\n");
    verify().exits(0);
}

#[test]
fn a_repository_can_neither_start_a_program_nor_hide_a_change() {
    let project = Project::repository();
    project.git("update-index --assume-unchanged code");
    project.write(".git/info/attributes", "* filter=x\n");
    project.write(".git/info/exclude", "added\n");
    let settings = "[core]\nfsmonitor = touch dist/ran\n[filter \"x\"]\nclean = touch dist/ran\n";
    project.write(".git/config", &(project.read(".git/config") + settings));
    project.write("code", "2");
    project.write("added", "2");
    project.shell(&[], RELEASE).run().exits(125).says("approval_required");
    let hash = Digest::of(b"2");
    assert_eq!(project.approve()["state"]["uncommitted"], json!({"added": hash, "code": hash}));
    assert!(!project.root.join("dist/ran").exists());

    std::fs::remove_dir_all(project.root.join(".git")).unwrap();
    project.shell(&[], RELEASE).run().exits(125).says("cannot measure the state");
}

#[test]
fn a_retry_gets_the_stored_outcome_or_learns_that_there_is_none() {
    let project = Project::new(MANIFEST, "");
    let once = || {
        let mut command =
            project.shell(&["--operation", "job-1"], "echo ran >> log; exit 4 # from-the-env");
        command.env("DEPLOY_TOKEN", "from-the-env").run()
    };
    once().exits(4);
    once().exits(4).says("carried out already");
    project.shell(&["--operation", "job-1"], "true").run().exits(125).says("idempotency_conflict");
    assert!(!project.whole_ledger().contains("from-the-env"));

    let stuck = || project.shell(&["--operation", "job-2"], "echo stuck >> log; sleep 600");
    let mut first = stuck().start();
    eventually("it has started", || project.read("log").contains("stuck"));
    first.kill();
    stuck().run().exits(125).says("outcome unknown");
    assert_eq!(project.read("log"), "ran\nstuck\n");
}

#[test]
fn a_host_that_ignores_its_children_can_start_a_run_that_is_tied_to_a_commit() {
    let project = Project::repository();
    let run = project.shell(&[], RELEASE);
    let mut host = Command::new("env");
    host.arg("--ignore-signal=CHLD").arg(run.get_program()).args(run.get_args());
    host.envs(run.get_envs().filter_map(|(name, value)| Some((name, value?))));
    host.current_dir(&project.root).run().exits(125).says("approval_required");
    project.approve();
    host.run().exits(7);
}
