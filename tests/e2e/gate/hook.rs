//! `skillkey hook`, given what Claude Code writes to it.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::Project;
use crate::support::{Outcome, Run};

const MANIFEST: &str = "files: {read: ['${WORKSPACE}/docs'], write: ['${WORKSPACE}/out']}
network: {allow: [api.test]}
tools: [create_ticket, mcp__db__query]";

impl Project {
    fn hook(&self, input: &str) -> Command {
        fs::write(self.world.path("event"), input).unwrap();
        let mut command = self.command(&["hook", "--skill", "tool", "--deadline", "60s"]);
        command.stdin(File::open(self.world.path("event")).unwrap());
        command
    }

    fn event(&self, tool: &str, input: Value) -> String {
        json!({"hook_event_name": "PreToolUse", "cwd": self.root, "tool_name": tool, "tool_input": input}).to_string()
    }

    fn ask(&self, tool: &str, input: Value) -> Outcome {
        let outcome = self.hook(&self.event(tool, input)).run();
        assert_eq!((&*outcome.stdout, outcome.stderr.is_empty()), ("", outcome.status == 0));
        outcome
    }
}

#[test]
fn each_kind_of_tool_is_held_to_the_manifest() {
    let project = Project::new(MANIFEST, "");
    for file in ["docs/a", "out/a", "private"] {
        project.write(file, "");
    }
    symlink("../private", project.root.join("docs/link")).unwrap();
    symlink("../../new", project.root.join("out/dangling")).unwrap();
    symlink("loop", project.root.join("docs/loop")).unwrap();
    fs::hard_link(project.root.join("private"), project.root.join("out/hard")).unwrap();
    let file = |path: &str| json!({"file_path": project.root.join(path)});
    for (tool, input, status) in [
        ("Read", file("docs/a"), 0),
        ("Read", json!({"file_path": "out/a"}), 0),
        ("Read", file("private"), 2),
        ("Read", file("docs/link"), 2),
        ("Read", file("docs/loop"), 2),
        ("Read", file("docs/../../x"), 2),
        ("Read", json!({"file_path": "~/docs"}), 2),
        ("Read", json!({}), 2),
        ("Write", file("out/new/deep"), 0),
        ("Write", file("out/dangling"), 2),
        ("Write", file("out/missing/../dangling"), 2),
        ("Edit", file("out/hard"), 2),
        ("Edit", file("docs/a"), 2),
        ("NotebookEdit", json!({"notebook_path": "docs/a"}), 2),
        ("Grep", json!({"pattern": "x", "path": "docs"}), 0),
        ("Grep", json!({"pattern": "x"}), 2),
        ("Glob", json!({"pattern": "docs/**/*.{md,txt}"}), 0),
        ("Glob", json!({"pattern": "*/../../*", "path": "docs"}), 2),
        ("Glob", json!({"pattern": "/etc/*", "path": "docs"}), 2),
        ("WebFetch", json!({"url": "https://api.test/x", "prompt": "?"}), 0),
        ("WebFetch", json!({"url": "https://other.test/?key=abc"}), 2),
        ("WebSearch", json!({"query": "x"}), 2),
        ("Bash", json!({"command": "ls"}), 2),
        ("mcp__tracker__create_ticket", json!({"title": "x"}), 0),
        ("mcp__tracker__create_ticket", json!({"attachment_path": "private"}), 2),
        ("mcp__tracker__delete_ticket", json!({}), 2),
        ("mcp__db__query", json!({}), 0),
        ("mcp__other__query", json!({}), 2),
        ("TodoWrite", json!({}), 0),
        ("SomethingNew", json!({}), 2),
    ] {
        let outcome = project.ask(tool, input.clone());
        assert_eq!(outcome.status, status, "{tool} {input}: {}", outcome.stderr);
    }
    let blocks = project.world.ledger("kind=access_blocked");
    assert!(blocks.iter().any(|it| it["access"] == "tool" && it["target"] == "@shell"));
}

#[test]
fn a_write_keeps_off_what_a_guarded_folder_links_to() {
    let manifest = "files: {write: ['${WORKSPACE}'], deny_write: ['${WORKSPACE}/keep']}";
    let project = Project::new(manifest, "");
    for file in [".git/HEAD", ".claude/skills/a", "keep/a", "githooks/pre-push", "free/a"] {
        project.write(file, "");
    }
    fs::create_dir_all(project.root.join(".claude/worktrees/w")).unwrap();
    for (link, target) in [
        (".git/hooks", "../githooks"),
        (".claude/start.sh", "../start.sh"),
        (".claude/skills/b", "../../shared"),
        ("keep/b", "../kept"),
        (".claude/skills/c", "../worktrees/w"),
        (".claude/worktrees/w/run.sh", "../../../run.sh"),
        (".claude/worktrees/free", "../../free"),
    ] {
        symlink(target, project.root.join(link)).unwrap();
    }
    let write = |path: &str| project.ask("Write", json!({"file_path": path}));
    for path in [".git/hooks/pre-commit", "githooks/pre-commit", "githooks/pre-push"] {
        write(path).exits(2).says("git.repository");
    }
    for path in [".claude/start.sh", "start.sh", "shared/SKILL.md", "run.sh"] {
        write(path).exits(2).says("claude.settings");
    }
    write("kept").exits(2).says("deny_write");
    write("free/a").exits(0);

    // Its links can be listed, and only root can read them.
    let set_mode =
        |mode| fs::set_permissions(project.root.join("keep"), Permissions::from_mode(mode));
    set_mode(0o644).unwrap();
    write("kept").exits(2);
    set_mode(0o755).unwrap();
}

#[test]
fn an_approved_command_passes_once_and_the_hook_cannot_be_written_away() {
    let rules =
        "[[operations.rules]]\nname = 'pushes'\ntool = '@shell'\neffect = 'require_approval'
        when = { command = '*git push*' }";
    let project = Project::new("shell: true\nfiles: {write: ['${WORKSPACE}']}", rules);
    project.ask("Bash", json!({"command": "git status"})).exits(0);
    let push = |description| {
        project.ask("Bash", json!({"command": "git push", "description": description}))
    };
    push("Push").exits(2).says("skillkey operations approve");
    project.approve();
    push("Push again").exits(0);
    push("Push").exits(2);
    for path in ["SOUL.md", ".claude/settings.local.json"] {
        project.ask("Write", json!({"file_path": path, "content": ""})).exits(2);
    }

    let elsewhere = project.event("Write", json!({"file_path": "x"})).replace("/project", "");
    project.hook(&elsewhere).env("CLAUDE_PROJECT_DIR", &project.root).run().exits(2).says("leaves");
}

#[test]
fn credentials_in_the_accounts_home_are_refused_when_the_variable_points_elsewhere() {
    let project = Project::new("files: {read: ['${WORKSPACE}']}", "");
    let (passwd, uid) = (project.world.path("passwd"), rustix::process::getuid().as_raw());
    fs::write(&passwd, format!("me:x:{uid}:0::{}:/bin/sh\n", project.root.display())).unwrap();
    let read = |path: &str| {
        let hook = project.hook(&project.event("Read", json!({"file_path": path})));
        let mut command = Command::new("bwrap");
        command.args(["--dev-bind", "/", "/", "--ro-bind"]).arg(&passwd).arg("/etc/passwd");
        command.arg(hook.get_program()).args(hook.get_args()).current_dir(&project.root);
        command.env_clear().envs(hook.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", "/nonexistent");
        command.stdin(File::open(project.world.path("event")).unwrap()).run()
    };
    read("notes").exits(0);
    read(".vault-token").exits(2).says("holds credentials");
}

#[test]
fn a_search_does_not_go_round_a_rule_on_reading() {
    let rules = "[[operations.rules]]\nname = 'no-keys'\ntool = '@read'\neffect = 'deny'
        when = { path = '*.pem' }";
    let project = Project::new(MANIFEST, rules);
    project.write("docs/a", "");
    project.ask("Grep", json!({"pattern": "x", "path": "docs"})).exits(2).says("no-keys");
    project.ask("Grep", json!({"pattern": "x", "path": "docs/a"})).exits(0);
}

#[test]
fn every_failure_blocks() {
    let project = Project::new(MANIFEST, "");
    let allowed = project.event("Read", json!({"file_path": "docs/a"}));
    project.hook(&format!("\u{feff}{allowed}\r\n")).run().exits(0);
    let other_event = allowed.replace("PreToolUse", "Stop");
    for input in ["", "{", "[]", "{}", &other_event, &"[".repeat(100_000), &" ".repeat(33 << 20)] {
        project.hook(input).run().exits(2);
    }
    project.hook(&allowed).env_remove("SKILLKEY_ADDR").run().exits(2).says("SKILLKEY_ADDR");
    project.hook(&allowed).env("SKILLKEY_TOKEN", "wrong").run().exits(2);
    project.hook(&allowed).args(["--hash", &"0".repeat(64)]).run().exits(2);
    project.command(&["hook"]).run().exits(2);
    project.command(&["hook", "--skill", "Not an ID"]).run().exits(2);

    let hasty = || project.command(&["hook", "--skill", "tool", "--deadline", "300ms"]);
    let (never_ending, _writer) = std::io::pipe().unwrap();
    hasty().stdin(never_ending).run().exits(2).says("no decision within");
    let event = || Stdio::from(File::open(project.world.path("event")).unwrap());
    project.world.broker.signal(Signal::STOP);
    hasty().stdin(event()).run().exits(2).says("no decision within");
    project.world.broker.signal(Signal::CONT);

    project.revoke();
    project.hook(&allowed).run().exits(2).says("revoked");
    project.world.broker.kill();
    project.hook(&allowed).run().exits(2).says("cannot reach");
}
