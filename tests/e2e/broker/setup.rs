//! `dev`, `setup` and `serve`.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Api, BINARY, Run, World, eventually, text, wait_for};

fn env_in(folder: &Path) -> Option<HashMap<String, String>> {
    let file = fs::read_to_string(folder.join("env")).ok()?;
    file.lines()
        .map(|line| {
            line.strip_prefix("export ")?
                .split_once('=')
                .map(|(name, value)| (name.into(), value.into()))
        })
        .collect()
}

#[test]
fn dev_starts_afresh_each_time_under_the_narrow_policy_and_takes_its_vault_with_it() {
    let home = tempfile::tempdir().unwrap();
    let (folder, skill) =
        (home.path().join(".local/state/skillkey/dev"), home.path().join("shared-reader"));
    fs::create_dir(&skill).unwrap();
    fs::write(
        skill.join("permissions.yaml"),
        "credentials: {vault: [{path: secret/data/all, capabilities: [read]}]}",
    )
    .unwrap();
    let skillkey = |args: &[&str]| {
        let mut command = Command::new(BINARY);
        command
            .args(args)
            .env("HOME", home.path())
            .env_remove("XDG_STATE_HOME")
            .current_dir(home.path());
        command
    };
    let mut earlier = None;
    for _ in 0..2 {
        let mut dev = skillkey(&["dev", "--listen", "127.0.0.1:0"])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .start();
        let env = wait_for("dev is ready", || {
            env_in(&folder).filter(|env| Some(env) != earlier.as_ref())
        });
        skillkey(&["dev", "--listen", "127.0.0.1:0"]).run().exits(2).says("already running");
        let json = |args: &[&str]| skillkey(args).arg("--json").envs(&env).run().exits(0).json();
        assert_eq!(json(&["skills"])["skills"], json!([]));

        let added = json(&["add", "shared-reader"]);
        assert_eq!(
            json(&["ledger", "list", "--kind", "approval_granted"])["entries"][0]["self_reviewed"],
            true
        );
        json(&["issue", "shared-reader", &text(&added["manifest_hash"])]);
        assert_eq!(json(&["reconcile"])["status"], "clean");
        let log = fs::read_to_string(folder.join("vault-audit.log")).unwrap();
        let mint =
            log.lines().find(|line| line.contains("\"path\":\"auth/token/create/skill_")).unwrap();
        assert!(mint.contains(r#""policies":["skillkey-skill-broker"]"#), "{mint}");

        dev.signal(Signal::TERM);
        eventually("dev has stopped", || dev.has_exited());
        assert_eq!(
            Api { address: env["VAULT_ADDR"].clone(), token: String::new() }
                .get("sys/health")
                .status,
            0
        );
        earlier = Some(env);
    }
    assert!(!home.path().join(".vault-token").exists());
}

#[test]
fn setup_is_safe_to_repeat_keeps_its_files_private_and_mends_what_is_missing() {
    let world = World::start();
    let (skill, folder) = (world.reader("kept"), world.path("broker"));
    let config =
        format!("# a comment\n{}", fs::read_to_string(folder.join("skillkey.toml")).unwrap());
    fs::write(folder.join("skillkey.toml"), config).unwrap();
    let files = || {
        ["skillkey.toml", "env", "ledger.key", "vault-secret-id"]
            .map(|name| fs::read_to_string(folder.join(name)).unwrap())
    };
    let before = files();
    world.run(["setup", "--dir", "broker", "--audit-file", "audit.log"]).exits(0);
    world.run(["setup", "--dir", "broker"]).exits(0).says(&world.vault.address);
    assert_eq!(files(), before);
    assert_eq!(world.vault.get("sys/audit").ok()["data"].as_object().unwrap().len(), 1);
    assert!(!before.concat().contains(&world.vault.token));
    for path in
        fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).chain([folder.clone()])
    {
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }

    world.vault.delete("sys/auth/skillkey-skill-login").ok();
    fs::remove_file(folder.join("env")).unwrap();
    world.run(["doctor", "--config", "broker/skillkey.toml"]).exits(3).says("skillkey setup");
    world.run(["setup", "--dir", "broker"]).exits(0);
    world.broker.restart();
    world
        .api
        .with(&env_in(&folder).unwrap()["SKILLKEY_TOKEN"])
        .post("credentials", skill.request())
        .ok();
    world.run(["dev", "--dir", "broker"]).exits(2).says("not made by `dev`");
}

#[test]
fn a_second_broker_on_one_vault_needs_its_own_prefix_and_leaves_the_first_alone() {
    let world = World::start();
    let skill = world.reader("git");
    let credential = world.issue(&skill);
    world.run(["setup", "--dir", "second"]).exits(1).says("--prefix");
    world.run(["setup", "--dir", "second", "--prefix", "skills"]).exits(0);
    let second = crate::support::Broker::start(
        &world.path("second/skillkey.toml"),
        world.path("second.log"),
    );
    let on_second = |args: &[&str]| {
        let mut command = world.command(args);
        command
            .envs(env_in(&world.path("second")).unwrap())
            .env("SKILLKEY_ADDR", &second.address)
            .run()
            .exits(0)
    };
    on_second(&["add", "skills/git"]).says("skills_git_");
    on_second(&["issue", &skill.id, &skill.hash]);
    assert_eq!(world.findings(), [""; 0]);
    on_second(&["revoke", "--all", "--yes", "--reason", "x"]);
    on_second(&["reconcile"]);
    assert_eq!(world.read(&credential, &skill.secret()).status, 200);
    assert_eq!(world.findings(), [""; 0]);
}

#[test]
fn serve_refuses_what_it_cannot_run_safely_and_touches_nothing() {
    let world = World::start();
    world.broker.kill();
    let serve =
        || world.run(["serve", "--config", "broker/skillkey.toml", "--listen", "127.0.0.1:0"]);
    let with_file = |name: &str, edit: &dyn Fn(String) -> String| {
        let before = fs::read_to_string(world.path(name)).unwrap();
        fs::write(world.path(name), edit(before.clone())).unwrap();
        let outcome = serve();
        fs::write(world.path(name), before).unwrap();
        outcome
    };
    with_file("broker/skillkey.toml", &|text| format!("lisen = 1\n{text}"))
        .exits(2)
        .says("skillkey.toml:1")
        .says("listen");
    with_file("broker/skillkey.toml", &|text| format!("{text}run_grace = \"0s\""))
        .exits(2)
        .says("[timing]");
    with_file("broker/skillkey.toml", &|text| text.replace("\"skill\"", "\"other\""))
        .exits(1)
        .says("prefix `skill`");
    let unclosed =
        with_file("broker/skillkey.toml", &|_| "database = \"postgres://u:hunter2@h/d".into())
            .exits(2);
    assert!(!unclosed.stderr.contains("hunter2"));
    with_file("broker/ledger.key", &|_| skillkey::ledger::SigningKey::generate().expose().into())
        .exits(1)
        .says("another key");

    // As a later release would leave it: with one of our migrations still to come, and one of its own.
    world
        .sql("UPDATE _sqlx_migrations SET version = 99 WHERE version = 2; DROP TABLE api_keys")
        .exits(0);
    serve().exits(1).says("newer skillkey");
    world.run(["setup", "--dir", "broker"]).exits(1).says("newer skillkey");
    assert_ne!(world.sql("SELECT * FROM api_keys").status, 0);
}
