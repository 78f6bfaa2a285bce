//! What a revocation reaches, what it spares, and what its receipt says.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::{kinds, role};
use crate::support::{Options, Reply, Run, Skill, World, eventually, text};

fn start_run(world: &World, skill: &Skill) -> Value {
    let request = json!({"skill_id": skill.id, "manifest_hash": skill.hash, "command": ["x"], "workspace": "/w", "options": []});
    world.api.post("runs", request).ok()
}

fn item<'a>(receipt: &'a Value, kind: &str) -> &'a Value {
    receipt["items"].as_array().unwrap().iter().find(|item| item["kind"] == kind).unwrap()
}

#[test]
fn two_hundred_issuances_that_race_a_revocation_leave_no_live_token() {
    let world = World::start();
    let (skill, answered) = (world.reader("raced"), AtomicUsize::new(0));
    let issue_five = || {
        let issue = |_| {
            let reply = world.api.post("credentials", skill.request());
            answered.fetch_add(1, Ordering::Relaxed);
            reply
        };
        (0..5).map(issue).collect::<Vec<_>>()
    };
    let (revocation, replies) = std::thread::scope(|scope| {
        let callers: Vec<_> = (0..40).map(|_| scope.spawn(issue_five)).collect();
        while answered.load(Ordering::Relaxed) < 20 {
            std::thread::yield_now();
        }
        let revocation = world.revoke(&skill).ok();
        (
            revocation,
            callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect::<Vec<Reply>>(),
        )
    });
    for reply in &replies {
        match reply.status {
            201 => assert_eq!(world.read(&reply.body, &skill.secret()).status, 403),
            _ => assert!(
                ["skill_revoked", "credential_withdrawn"].contains(&&*text(&reply.body["code"])),
                "{reply:?}"
            ),
        }
    }
    world.final_receipt(&revocation);
    assert_eq!(world.vault.skill_tokens().len(), 0);
    let report = world.reconcile();
    let totals = &report["totals"];
    assert_eq!(
        [&totals["requests"], &totals["active"], &totals["pending"], &report["open_findings"]],
        [200, 0, 0, 0]
    );
    let ended: u64 =
        ["revoked", "failed", "refused"].iter().map(|state| totals[state].as_u64().unwrap()).sum();
    assert_eq!(ended, 200);
}

#[test]
fn coming_back_takes_reinstate_and_old_tokens_stay_dead() {
    let world = World::shared();
    let skill = world.reader("reinstated");
    let old = world.issue(&skill);
    // Without waiting for the sweep, which must spare the new approval.
    let revocation = world.json(["revoke", &skill.id, "--reason", "x", "--no-wait"]);
    world.run(["approve", &skill.id, &skill.hash]).exits(1).says("skill_revoked");
    world.run(["add".as_ref(), skill.dir.as_os_str()]).exits(1).says("--reinstate");
    world.json(["approve", &skill.id, &skill.hash, "--reinstate"]);
    let new = world.issue(&skill);
    world.final_receipt(&revocation);

    assert_ne!(role(&old), role(&new));
    assert_eq!(world.read(&old, &skill.secret()).status, 403);
    assert_eq!(world.read(&new, &skill.secret()).status, 200);
    assert_eq!(world.ledger("skill_id=reinstated&kind=approval_granted")[1]["reinstated"], true);
}

#[test]
fn a_version_or_a_credential_is_revoked_alone() {
    let world = World::shared();
    let old = world.reader("partial");
    let olds = world.issue(&old);
    std::fs::write(old.dir.join("new.txt"), "x").unwrap();
    let new = world.approve(&old.dir);
    let [first, second, third] = [(); 3].map(|()| world.issue(&new));
    let works = || {
        [&olds, &first, &second, &third]
            .map(|credential| world.read(credential, &new.secret()).status == 200)
    };

    let preview = world.json(["revoke", "partial", "--dry-run"]);
    assert_eq!(
        (&preview["live_credentials"], &preview["rotate"]),
        (&json!(4), &json!([new.secret()]))
    );
    assert_eq!(works(), [true; 4]);
    world.json(["revoke", "partial", "--hash", &old.hash, "--reason", "x"]);
    assert_eq!(works(), [false, true, true, true]);
    let receipt =
        world.json(["revoke", "--credential", &text(&first["credential_id"]), "--reason", "x"]);
    assert_eq!([&receipt["state"], &item(&receipt, "token")["status"]], ["complete", "confirmed"]);
    world.json(["revoke", "--accessor", &text(&second["accessor"]), "--reason", "x"]);
    assert_eq!(works(), [false, false, false, true]);
    assert_eq!(world.view(&second)["state"], "revoked");
    world.issue(&new);

    let root = world.vault.get("auth/token/lookup-self").ok();
    world.run(["revoke", "--accessor", &text(&root["data"]["accessor"]), "--reason", "x"]).exits(1);
    world.vault.get("auth/token/lookup-self").ok();
}

#[test]
fn all_asks_first_and_takes_tokens_that_the_ledger_missed() {
    let world = World::start();
    let skills = ["one", "two"].map(|id| world.reader(id));
    let credentials = skills.each_ref().map(|skill| world.issue(skill));
    world.run(["revoke", "--all", "--reason", "x"]).exits(1).says("nothing was revoked");
    assert!(credentials.iter().all(|credential| world.is_live(credential)));

    world.vault.post(&format!("auth/token/create/{}", role(&credentials[0])), json!({})).ok();
    let receipt = world.json(["revoke", "--all", "--yes", "--reason", "\u{1b}[2Jeverything"]);
    assert_eq!(receipt["state"], "complete");
    assert_eq!(world.vault.skill_tokens().len(), 0);
    for skill in &skills {
        assert_eq!(world.objects(skill), [""; 0]);
        world.api.post("credentials", skill.request()).fails(403, "skill_revoked");
    }
    world.run(["revocations"]).exits(0).says(r"\u{1b}[2Jeverything");
}

#[test]
fn the_receipt_lists_only_what_tokens_really_reached_and_keeps_stand_ins_apart() {
    let world = World::shared();
    let [read, unused, plain, swapped] = ["read", "unused", "plain", "swapped"]
        .map(|name| format!("secret/data/skills/exposed/{name}"));
    let manifest = |paths: &str| {
        format!(
            "network: {{allow: [api.example.com]}}\ncredentials:\n  vault: [{paths}]\n  secrets:\n  \
         - {{path: {plain}, field: key, env: PLAIN}}\n  - {{path: {swapped}, field: key, env: SWAPPED, hosts: [api.example.com]}}\n"
        )
    };
    let grant = |path: &str| format!("{{path: {path}, capabilities: [read]}}");
    let old =
        world.skill("exposed", &manifest(&format!("{}, {}", grant(&read), grant(&unused))), &[]);
    let olds = world.issue_with(&old, json!({"approved_scope": {"paths": [read]}})).ok();
    world.json(["release", &text(&olds["credential_id"])]);
    let new = world.skill("exposed", &manifest(""), &[]);
    let run = start_run(&world, &new);

    let revocation = world.revoke(&new).ok();
    assert_eq!(revocation["rotate"], json!([plain, read]));
    assert_eq!(revocation["held_by_supervisors"], json!({swapped: ["admin"]}));
    assert_eq!(item(&revocation, "run")["status"], "pending");

    let run = format!("runs/{}", text(&run["run_id"]));
    assert_eq!(world.api.post(&format!("{run}/watch"), json!({})).ok()["order"], "stop");
    let report =
        json!({"number": 1, "events": [], "end": {"outcome": "stopped", "cause": "ordered"}});
    world.api.post(&format!("{run}/reports"), report).ok();
    assert_eq!(item(&world.final_receipt(&revocation), "run")["status"], "confirmed");
}

#[test]
fn with_vault_down_it_locks_and_stops_runs_and_finishes_by_itself() {
    let world = World::with(Options {
        timing: "run_grace = \"4s\"\nunfinished_after = \"1s\"",
        ..Options::default()
    });
    let skill = world.reader("sealed-in");
    let (credential, run) = (world.issue(&skill), start_run(&world, &skill));
    world.vault.seal();

    world.run(["revoke", &skill.id, "--reason", "x"]).exits(3).says("NOT YET CUT").says("sealed");
    let revocation = world.revoke(&skill);
    assert_eq!((revocation.status, &revocation.body["state"]), (202, &json!("locked")));
    assert_eq!(
        (&item(&revocation.body, "policy")["status"], &revocation.body["rotate"]),
        (&json!("pending"), &json!([skill.secret()]))
    );
    world.api.post("credentials", skill.request()).fails(403, "skill_revoked");
    assert_eq!(
        world.api.post(&format!("runs/{}/watch", text(&run["run_id"])), json!({})).ok()["order"],
        "stop"
    );
    assert_eq!(
        [&world.view(&credential)["state"], &world.view(&credential)["cleanup_pending"]],
        [&json!("revoked"), &json!(true)]
    );

    world.broker.restart();
    world.vault.unseal();
    let receipt = world.final_receipt(&revocation.body);
    assert_eq!(
        (&receipt["obstacle"], &item(&receipt, "run")["status"]),
        (&Value::Null, &json!("unknown"))
    );
    assert_eq!(world.vault.skill_tokens().len(), 0);
}

#[test]
fn with_the_broker_down_a_responder_cuts_directly_and_the_broker_takes_it_up() {
    let world = World::start();
    let (git, github) = (world.reader("git"), world.reader("github"));
    let (gits, githubs) = (world.issue(&git), world.issue(&github));
    world.broker.kill();
    world.run(["revoke", "git", "--reason", "x"]).exits(3).says("--direct");

    let direct = |id: &str| {
        let mut command =
            world.command(["revoke", id, "--direct", "--json", "--reason", "the broker is down"]);
        command
            .env_remove("SKILLKEY_TOKEN")
            .env("VAULT_TOKEN", world.vault.token_for("responder"))
            .run()
    };
    direct("gi").exits(1).says("no policy, role or token");
    let cut = direct("git").exits(0).json();
    assert_eq!(cut["state"], "cut");
    assert_eq!((world.is_live(&gits), world.read(&githubs, &github.secret()).status), (false, 200));

    world.broker.restart();
    world.api.post("credentials", git.request()).fails(403, "skill_revoked");
    let receipt = world.final_receipt(&cut);
    assert_eq!(
        [&receipt["origin"], &receipt["ordered_by"], &receipt["reason"]],
        ["direct", "(vault:token-responder)", "the broker is down"]
    );
    assert_eq!(
        (&receipt["rotate"], &world.view(&gits)["state"]),
        (&json!([git.secret()]), &json!("revoked"))
    );
    assert_eq!(world.findings(), [""; 0]);

    // Also while the broker is up.
    direct("github").exits(0);
    eventually("it is locked", || {
        kinds(&world.ledger("skill_id=github")).contains(&"revocation_locked".into())
    });
    assert_eq!(world.findings(), [""; 0]);
}
