//! Uses, as Vault's audit log shows them.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::role;
use crate::support::{Options, Reply, Run, World, eventually, text};

fn shipping(timing: &'static str) -> World {
    let world = World::with(Options { no_audit: true, timing, ..Options::default() });
    world
        .vault
        .post(
            "sys/audit/file",
            json!({"type": "file", "options": {"file_path": world.path("audit.log")}}),
        )
        .ok();
    world
}

#[test]
fn a_timeline_shows_each_use_renewal_and_attempt_after_the_end() {
    let world = World::start();
    let skill = world.reader("followed");
    let (used, unused) = (world.issue_with(&skill, json!({"uses": 4})).ok(), world.issue(&skill));
    let token = world.vault.with(&text(&used["client_token"]));
    token.get(&format!("sys/internal/ui/mounts/{}", skill.secret())).ok();
    token.get(&skill.secret()).ok();
    token.get("secret/data/skills/other/api");
    token.post("auth/token/renew-self", json!({}));
    token.get(&skill.secret()).ok();
    assert_eq!(token.get(&skill.secret()).status, 403);
    assert_eq!(world.reconcile()["status"], "clean");

    let entries = world.ledger(&format!("credential_id={}", text(&used["credential_id"])));
    let brief = |entry: &Value| {
        json!([
            entry["kind"],
            entry["path"],
            entry["operation"],
            entry["allowed"],
            entry["inferred"]
        ])
    };
    let expected = json!([
        ["credential_requested", null, null, null, null],
        ["credential_issued", null, null, null, null],
        ["credential_used", skill.secret(), "read", true, null],
        ["credential_used", "secret/data/skills/other/api", "read", false, null],
        ["renewal_attempted", "auth/token/renew-self", "update", false, null],
        ["credential_used", skill.secret(), "read", true, null],
        ["credential_exhausted", null, null, null, true],
        ["attempt_after_end", skill.secret(), "read", false, null],
    ]);
    assert_eq!(Value::from_iter(entries.iter().map(brief)), expected);
    assert!(
        entries[2..].iter().all(|entry| entry["source"]["node"].is_string()
            && entry["source"]["request_id"].is_string())
    );

    // A token whose first call comes after its end.
    world.json(["release", &text(&unused["credential_id"])]);
    world.read(&unused, &skill.secret());
    assert_eq!(world.findings(), [""; 0]);
    assert_eq!(world.timeline(&unused).last().unwrap(), "attempt_after_end");
}

#[test]
fn the_log_explains_ends_that_the_broker_did_not_cause() {
    let world = World::start();
    let skill = world.reader("ended");
    let [own, by_accessor, by_token, by_role] = [(); 4].map(|()| world.issue(&skill));
    world.vault.with(&text(&own["client_token"])).post("auth/token/revoke-self", json!({})).ok();
    world
        .vault
        .post("auth/token/revoke-accessor", json!({"accessor": by_accessor["accessor"]}))
        .ok();
    world.vault.post("auth/token/revoke", json!({"token": by_token["client_token"]})).ok();
    world
        .vault
        .post(&format!("sys/leases/revoke-prefix/auth/token/create/{}", role(&by_role)), json!({}))
        .ok();
    let later = world.issue(&skill);
    assert_eq!(world.findings(), [""; 0]);
    let states = [own, by_accessor, by_token, by_role, later]
        .map(|credential| text(&world.view(&credential)["state"]));
    assert_eq!(states, ["released", "revoked", "revoked", "revoked", "active"]);
}

#[test]
fn a_token_that_forges_a_credentials_metadata_is_not_counted_as_that_credential() {
    let world = World::start();
    let skill = world.reader("forged");
    let credential = world.issue(&skill);
    let forged = json!({"meta": {"credential_id": credential["credential_id"]}, "num_uses": 1, "policies": ["default"]});
    let forged = world.vault.post("auth/token/create", forged).ok();
    world.read(&forged["auth"], "auth/token/lookup-self").ok();
    assert_eq!(world.findings(), [""; 0]);
    assert_eq!(world.timeline(&credential), ["credential_requested", "credential_issued"]);
}

#[test]
fn each_use_counts_once_across_rotations_restarts_and_shipping() {
    let world = World::start();
    let skill = world.reader("rotated");
    let credential = world.issue(&skill);
    let read = || drop(world.read(&credential, &skill.secret()).ok());
    let rotate = |to: &str| {
        fs::rename(world.path("audit.log"), world.path(to)).unwrap();
        read();
        world.vault.process.signal(Signal::HUP);
        eventually("Vault has a new file", || world.path("audit.log").exists());
        read();
    };
    rotate("audit.log.3");
    eventually("both are seen", || world.view(&credential)["uses_seen"] == 2);
    world.broker.kill();
    rotate("audit.log.2");
    rotate("audit.log.1");
    world.broker.restart();
    assert_eq!(world.reconcile()["status"], "clean");
    assert_eq!(world.view(&credential)["uses_seen"], 6);

    let shipped =
        world.json(["ledger", "ingest", "audit.log.3", "audit.log.2", "audit.log.1", "audit.log"]);
    assert_eq!([&shipped["recorded"], &shipped["duplicates"]], [0, 6]);
    assert_eq!(world.view(&credential)["uses_seen"], 6);

    world.broker.kill();
    rotate("audit.log.0");
    fs::remove_file(world.path("audit.log.0")).unwrap();
    world.broker.restart();
    assert_eq!(world.findings(), ["audit_gap"]);
}

#[test]
fn without_a_log_nothing_is_called_clean_and_an_early_end_is_unknown_until_one_comes() {
    let world = shipping("");
    let skill = world.reader("unlogged");
    let credential = world.issue_with(&skill, json!({"uses": 1})).ok();
    world.read(&credential, &skill.secret()).ok();
    eventually("it has ended", || world.reconcile()["totals"]["ended_unknown"] == 1);
    let report = world.run(["reconcile"]).exits(0).says("no audit log is configured");
    assert!(!report.stdout.to_lowercase().contains("clean"));
    // The alert for a missing log fires on the first of these without the second.
    let metrics = world.metrics();
    assert!(metrics.contains("skillkey_ledger_entries") && !metrics.contains("skillkey_audit_lag"));

    assert_eq!(world.json(["ledger", "ingest", "audit.log", "--node", "vault-1"])["recorded"], 1);
    assert_eq!(world.view(&credential)["state"], "exhausted");
    let report = world.reconcile();
    assert_eq!([&report["status"], &report["audit_logs"][0]["node"]], ["partial", "vault-1"]);

    // The report dates its evidence, which ends where the shipped lines do.
    let (log, checked_at) = (&report["audit_logs"][0], text(&report["checked_at"]));
    let [first, complete, last] =
        ["first_entry_at", "complete_until", "last_entry_at"].map(|name| text(&log[name]));
    assert!(first < complete && complete <= last && last < checked_at, "{report}");
    let dates = format!("vault-1: from {first}, last line {last}, complete until {complete}");
    world.run(["reconcile"]).says(&dates).says("checked at");
}

#[test]
fn nodes_logs_arrive_in_any_order_and_one_that_never_does_is_a_gap() {
    let world = shipping("audit_lag = \"1s\"");
    let skill = world.reader("shipped");
    let mut taken = 0;
    // One file cut into stretches is what a cluster writes as its leader changes.
    let mut stretch = |name: &str| {
        let log = fs::read(world.path("audit.log")).unwrap();
        let end = log.iter().rposition(|&byte| byte == b'\n').unwrap() + 1;
        fs::write(world.path(name), &log[std::mem::replace(&mut taken, end)..end]).unwrap();
    };
    let ingest =
        |node: &str| world.json(["ledger", "ingest", node, "--node", node])["recorded"].clone();
    let credential = world.issue(&skill);
    stretch("a");
    world.read(&credential, &skill.secret()).ok();
    stretch("b");
    assert_eq!([ingest("b"), ingest("a"), ingest("b")], [1, 0, 0]);
    assert_eq!(world.ledger("kind=credential_used")[0]["source"]["node"], "b");

    let nodes = world.reconcile()["audit_logs"].as_array().unwrap().len();
    assert_eq!(nodes, 2);
    eventually("the silence is a finding", || world.findings() == ["audit_gap"]);
    assert!(text(&world.reconcile()["unchecked"][0]).contains("no audit log shows that time"));
}

#[test]
fn uses_that_vault_counted_and_did_not_log_are_a_gap() {
    let world = World::start();
    let skill = world.reader("uncounted");
    let credential = world.issue(&skill);
    world.vault.delete("sys/audit/skillkey-skill-audit-1").ok();
    world.read(&credential, &skill.secret()).ok();
    // With a new salt, so the token's hashes are new too.
    world.run(["setup", "--dir", "broker"]).exits(0);
    world.read(&credential, &skill.secret()).ok();
    world.run(["reconcile"]).exits(1).says("Vault counted 2 uses, and the audit log shows 1");
}

#[test]
fn a_log_that_keeps_tearing_makes_a_report_of_bounded_size() {
    let world = shipping("");
    world.json(["ledger", "ingest", "audit.log", "--node", "vault-1"]);
    let log = fs::read_to_string(world.path("audit.log")).unwrap();
    let body = format!("{}\n{{torn\n", log.lines().next().unwrap());
    for node in 0..110 {
        let torn = world
            .api
            .request("POST", &format!("ledger/ingest?node=torn-{node}"))
            .body(body.clone());
        assert_eq!(Reply::to(torn).ok()["unreadable"], 1);
    }
    let unchecked = world.reconcile()["unchecked"].take();
    let lines = || unchecked.as_array().unwrap().iter().map(text);
    assert_eq!(lines().filter(|line| line.starts_with("uses from")).count(), 100);
    assert!(lines().any(|line| line.contains("earlier stretches")), "{unchecked}");
}

#[test]
fn ingest_follows_a_pipe_and_names_what_is_not_an_audit_log() {
    let world = shipping("");
    let skill = world.reader("piped");
    let credential = world.issue(&skill);
    world.read(&credential, &skill.secret()).ok();
    let log = fs::read_to_string(world.path("audit.log")).unwrap();
    let mut ingest = world
        .command(["ledger", "ingest", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .start();
    let forwarded: String =
        log.lines().map(|line| format!("Jan  4 10:00:00 vault-1 vault[7]: {line}\r\n")).collect();
    ingest.0.stdin.as_mut().unwrap().write_all(forwarded.as_bytes()).unwrap();
    eventually("the use is seen while the pipe is open", || {
        world.view(&credential)["uses_seen"] == 1
    });

    fs::write(world.path("notes"), "hello\n{\"a\": 1}\n").unwrap();
    world
        .run(["ledger", "ingest", "notes"])
        .exits(1)
        .says("no line of that is from a Vault audit log");
    fs::write(world.path("unfinished"), &log[..log.len() - 9]).unwrap();
    world.run(["ledger", "ingest", "unfinished"]).exits(0).says("ends within a line");
    assert_eq!(world.findings(), [""; 0]);
    fs::write(world.path("torn"), format!("{}\n{log}", &log[..40])).unwrap();
    world.run(["ledger", "ingest", "torn"]).exits(1).says("1 of");
    assert_eq!(world.findings(), ["audit_gap"]);
}

#[test]
fn a_call_that_spends_no_use_does_not_exhaust_a_token() {
    let world = World::start();
    let skill = world.reader("thrifty");
    let [kept, revoked] = [(); 2].map(|()| world.issue_with(&skill, json!({"uses": 1})).ok());
    world.read(&kept, "sys/internal/specs/openapi");
    world.read(&revoked, "sys/internal/specs/openapi");
    assert_eq!(world.findings(), [""; 0]);
    assert_eq!(world.view(&kept)["state"], "active");
    world.json(["revoke", "--credential", &text(&revoked["credential_id"]), "--reason", "x"]);
    assert_eq!([&kept, &revoked].map(|it| world.read(it, &skill.secret()).status), [200, 403]);
    eventually("it is exhausted", || world.view(&kept)["state"] == "exhausted");
}

#[test]
fn lines_about_a_dead_token_wait_for_the_line_that_says_whose_it_was() {
    let world = shipping("");
    let skill = world.reader("reordered");
    let credential = world.issue(&skill);
    world.read(&credential, &skill.secret()).ok();
    let older = fs::read_to_string(world.path("audit.log")).unwrap();
    let older = &older[..=older.rfind('\n').unwrap()];
    world
        .vault
        .post("auth/token/revoke-accessor", json!({"accessor": credential["accessor"]}))
        .ok();
    world.read(&credential, &skill.secret());
    fs::write(world.path("newer"), &fs::read(world.path("audit.log")).unwrap()[older.len()..])
        .unwrap();
    fs::write(world.path("older"), older).unwrap();
    world.json(["ledger", "ingest", "newer", "older"]);
    assert_eq!(
        world.timeline(&credential)[2..],
        ["credential_used", "credential_revoked", "attempt_after_end"]
    );
    assert_eq!(world.findings(), [""; 0]);
}

#[test]
fn time_without_a_device_is_never_called_clean_even_once_acknowledged() {
    let world = World::start();
    world.vault.delete("sys/audit/skillkey-skill-audit-1").ok();
    world.reader("unwatched");
    world.run(["setup", "--dir", "broker"]).exits(0);
    let finding = world.reconcile()["findings"][0].take();
    assert!(text(&finding["detail"]).contains("device was disabled"), "{finding}");
    world.json(["findings", "ack", &text(&finding["finding_id"]), "--reason", "x"]);
    assert_eq!(world.reconcile()["status"], "partial");
}

#[test]
fn an_edit_is_a_finding_even_if_the_log_comes_after_the_approval_has_gone() {
    let world = shipping("");
    let skill = world.reader("belated");
    let name = text(&world.json(["show", &skill.id])["versions"][0]["approval"]["name"]);
    world.vault.post(&format!("auth/token/roles/{name}"), json!({"renewable": true})).ok();
    world.final_receipt(&world.revoke(&skill).ok());
    world.json(["ledger", "ingest", "audit.log"]);
    assert_eq!(world.findings(), ["role_drift"]);
}

#[test]
fn a_mint_with_the_brokers_own_access_must_be_for_a_credential_and_its_only_one() {
    let world = World::start();
    let credential = world.issue(&world.reader("imitated"));
    let thief = world.vault.with(&world.vault.token_for("broker"));
    for meta in [json!({}), json!({"credential_id": credential["credential_id"]})] {
        let minted = thief
            .post(
                &format!("auth/token/create/{}", role(&credential)),
                json!({"meta": meta, "num_uses": 1}),
            )
            .ok();
        world.read(&minted["auth"], "auth/token/lookup-self").ok();
    }
    let found = super::kinds(world.reconcile()["findings"].as_array().unwrap());
    assert_eq!(found.iter().filter(|kind| *kind == "unknown_token").count(), 2, "{found:?}");
}
