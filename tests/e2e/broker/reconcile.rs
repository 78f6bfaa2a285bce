//! Each kind of finding, its repair, and the absence of findings where all is well.

use std::collections::BTreeSet;
use std::iter;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::{Value, json};

use super::{kinds, role};
use crate::support::{Fault, Options, Reply, Run, World, eventually, text};

const WIDE: &str = r#"path "secret/*" { capabilities = ["read"] }"#;

fn unlogged() -> World {
    World::with(Options { no_audit: true, ..Options::default() })
}

#[test]
fn a_stray_is_revoked_and_reported_until_acknowledged_and_no_other_token_is_touched() {
    let world = World::with(Options {
        no_audit: true,
        timing: "reconcile_every = \"1s\"",
        ..Options::default()
    });
    let skill = world.reader("strayed");
    let credential = world.issue(&skill);
    let meta =
        json!({"meta": {"credential_id": credential["credential_id"], "skill_id": skill.id}});
    let mint = |path: &str| world.vault.post(path, meta.clone()).ok()["auth"].take();
    world.vault.post("auth/token/roles/skill_team", json!({"allowed_policies": ["default"]})).ok();
    let others =
        [mint("auth/token/create"), mint("auth/token/create/skill_team"), credential.clone()];
    let stray = mint(&format!("auth/token/create/{}", role(&credential)));

    eventually("the timer's run has revoked it", || !world.is_live(&stray));
    assert!(others.iter().all(|other| world.is_live(other)));
    for _ in 0..2 {
        let report = world.run(["reconcile", "--json"]).exits(1).json();
        assert_eq!(kinds(report["findings"].as_array().unwrap()), ["unknown_token"]);
    }
    let id = text(&world.api.get("findings").ok()["findings"][0]["finding_id"]);
    world.json(["findings", "acknowledge", &id, "--reason", "our own test"]);
    world.run(["reconcile"]).exits(0);
    assert_eq!(world.ledger("kind=finding_raised")[0]["repair"], "the token is revoked");
    assert_eq!(world.ledger("kind=finding_acknowledged")[0]["reason"], "our own test");
}

#[test]
fn a_stray_that_is_already_gone_is_still_found_in_the_log() {
    let world = World::start();
    let skill = world.reader("brief");
    let stray = world
        .vault
        .post(&format!("auth/token/create/{}", role(&world.issue(&skill))), json!({"num_uses": 1}))
        .ok();
    world.read(&stray["auth"], &skill.secret()).ok();
    world.run(["reconcile"]).exits(1).says("unknown_token: root minted a token");
}

#[test]
fn a_token_that_went_with_no_cause_in_a_whole_log_is_missing() {
    let world = World::start();
    let skill = world.reader("missing");
    let credential = world.issue(&skill);
    let folder = format!("auth/token/create/{}", role(&credential));
    let lease = format!("{folder}/{}", world.vault.list(&format!("sys/leases/lookup/{folder}"))[0]);
    world.vault.post("sys/leases/revoke", json!({"lease_id": lease, "sync": true})).ok();
    assert_eq!(world.findings(), ["missing_token"]);
    assert_eq!(world.view(&credential)["state"], "ended_unknown");
}

#[test]
fn an_edited_or_deleted_policy_or_role_cuts_its_approval_alone() {
    let world = unlogged();
    let skills = ["widened", "deleted", "loosened", "sibling"].map(|id| world.reader(id));
    let credentials = skills.each_ref().map(|skill| world.issue(skill));
    world
        .vault
        .post(&format!("sys/policies/acl/{}_1", role(&credentials[0])), json!({"policy": WIDE}))
        .ok();
    world.vault.delete(&format!("sys/policies/acl/{}", role(&credentials[1]))).ok();
    world
        .vault
        .post(
            &format!("auth/token/roles/{}", role(&credentials[2])),
            json!({"allowed_policies_glob": ["*"]}),
        )
        .ok();

    let report = world.reconcile();
    let mut found = Vec::from_iter(
        report["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| format!("{} {}", text(&it["skill_id"]), text(&it["kind"]))),
    );
    found.sort();
    assert_eq!(found, ["deleted policy_drift", "loosened role_drift", "widened policy_drift"]);
    for (skill, credential) in skills.iter().zip(&credentials).take(3) {
        assert_eq!(world.read(credential, &skill.secret()).status, 403);
        world.api.post("credentials", skill.request()).fails(403, "version_revoked");
    }
    assert_eq!(world.read(&credentials[3], &skills[3].secret()).status, 200);
}

#[test]
fn many_edited_approvals_are_cut_with_few_lists_of_the_fleet() {
    const SKILLS: usize = 12;
    let world = World::with(Options { proxy: true, no_audit: true, ..Options::default() });
    let skills = Vec::from_iter((0..SKILLS).map(|n| world.reader(&format!("edited-{n}"))));
    let issued = Vec::from_iter(skills.iter().map(|skill| world.issue(skill)));
    world.broker.kill();
    for name in issued.iter().map(role) {
        world.vault.post(&format!("sys/policies/acl/{name}_1"), json!({"policy": WIDE})).ok();
    }
    let (sender, lists) = mpsc::channel();
    world.proxy().set(move |call| {
        // As slow as a large fleet's, so that the others come while one is under way.
        call.trim_end_matches('/').ends_with(" sys/policies/acl").then(|| {
            let _ = sender.send(());
            Fault::LateReply(Duration::from_millis(500))
        })
    });
    world.broker.restart();
    eventually("all are dead", || !issued.iter().any(|credential| world.is_live(credential)));
    let lists = lists.try_iter().count();
    assert!((1..SKILLS).contains(&lists), "{lists} lists");
}

#[test]
fn an_edit_that_was_undone_is_found_in_the_log_and_the_same_text_again_is_no_edit() {
    let world = World::start();
    let skills = ["policy", "legacy", "role", "unchanged"].map(|id| world.reader(id));
    let names = skills.each_ref().map(|skill| role(&world.issue(skill)));
    let approved =
        |index: usize| world.json(["show", &skills[index].id])["versions"][0]["approval"].take();
    let (policy, settings) = (
        json!({"policy": approved(0)["policies"][0]["text"]}),
        [approved(2)["role"].take(), approved(3)["role"].take()],
    );
    world.broker.kill();

    for path in [
        format!("sys/policies/acl/{}", names[0]),
        format!("sys/policy/{}", names[1].to_uppercase()),
    ] {
        world.vault.post(&path, json!({"policy": WIDE})).ok();
        world.vault.post(&path, policy.clone()).ok();
    }
    world
        .vault
        .post(&format!("auth/token/roles/{}", names[2]), json!({"token_num_uses": 9999}))
        .ok();
    world.vault.post(&format!("auth/token/roles/{}", names[2]), settings[0].clone()).ok();
    world.vault.post(&format!("auth/token/roles/{}", names[3]), settings[1].clone()).ok();
    world.vault.post(&format!("sys/policies/acl/{}", names[3]), policy).ok();
    world
        .vault
        .with(&world.vault.token_for("auditor"))
        .post(&format!("sys/policies/acl/{}", names[3]), json!({"policy": WIDE}));

    world.broker.restart();
    assert_eq!(world.findings(), ["policy_drift", "role_drift"]);
    let statuses = skills.map(|skill| world.api.post("credentials", skill.request()).status);
    assert_eq!(statuses, [403, 403, 403, 201]);
}

#[test]
fn names_that_come_back_are_cut_again_each_time() {
    let world = World::with(Options { timing: "patrol_every = \"1s\"", ..Options::default() });
    let skill = world.reader("reapplied");
    let name = role(&world.issue(&skill));
    world.final_receipt(&world.revoke(&skill).ok());
    for _ in 0..2 {
        world.vault.post(&format!("sys/policies/acl/{name}_1"), json!({"policy": WIDE})).ok();
        eventually("it is gone again", || world.objects(&skill).is_empty());
        let findings = world.api.get("findings").ok()["findings"].take();
        assert_eq!(findings[0]["kind"], "revoked_but_live");
        for finding in findings.as_array().unwrap() {
            world.json(["findings", "ack", &text(&finding["finding_id"]), "--reason", "x"]);
        }
    }
}

#[test]
fn names_that_come_back_together_all_lose_their_policies_before_any_sweep() {
    let world = World::with(Options { proxy: true, ..Options::default() });
    let skills = ["first", "second"].map(|id| world.reader(id));
    let names = skills.each_ref().map(|skill| role(&world.issue(skill)));
    for skill in &skills {
        world.final_receipt(&world.revoke(skill).ok());
    }
    world.broker.kill();
    for name in names {
        world.vault.post(&format!("sys/policies/acl/{name}_1"), json!({"policy": WIDE})).ok();
    }
    let (sender, calls) = mpsc::channel();
    world.proxy().set(move |call| sender.send(call.to_owned()).ok().and(None));
    world.broker.restart();

    let calls = iter::repeat_with(|| calls.recv_timeout(Duration::from_secs(30)).unwrap());
    let before_sweep = calls.take(1000).take_while(|call| !call.contains("revoke-prefix"));
    let deleted: BTreeSet<_> =
        before_sweep.filter(|it| it.starts_with("DELETE sys/policies")).collect();
    assert_eq!(deleted.len(), 2, "{deleted:?}");
}

#[test]
fn what_a_snapshot_revives_is_cut_again_and_its_use_meanwhile_is_a_finding() {
    let timing = "patrol_every = \"1s\"\nreconcile_every = \"2s\"";
    let world = World::with(Options { raft: true, timing, ..Options::default() });
    let (revoked, kept) = (world.reader("revoked"), world.reader("kept"));
    let [revokeds, released, kepts] = [&revoked, &kept, &kept].map(|skill| world.issue(skill));
    let snapshot =
        world.vault.request("GET", "sys/storage/raft/snapshot").send().unwrap().bytes().unwrap();
    world.json(["release", &text(&released["credential_id"])]);
    world.final_receipt(&world.revoke(&revoked).ok());
    let ended = skillkey::time::Timestamp::now();

    world.broker.kill();
    Reply::to(world.vault.request("POST", "sys/storage/raft/snapshot-force").body(snapshot)).ok();
    eventually("the revoked token works again", || {
        world.read(&revokeds, &revoked.secret()).status == 200
    });
    eventually("no difference of clocks could explain a use", || {
        skillkey::time::Timestamp::now().since(ended).as_secs() >= 3
    });
    world.read(&revokeds, &revoked.secret()).ok();
    assert!(world.is_live(&released));

    world.broker.restart();
    eventually("both are dead again", || {
        !world.is_live(&revokeds) && !world.is_live(&released) && world.objects(&revoked).is_empty()
    });
    assert_eq!(world.findings(), ["revoked_but_live", "use_after_revocation"]);
    world.api.post("credentials", revoked.request()).fails(403, "skill_revoked");
    assert_eq!(world.read(&kepts, &kept.secret()).status, 200);
}

#[test]
fn work_that_vault_keeps_refusing_is_unfinished() {
    let world = World::with(Options {
        proxy: true,
        timing: "unfinished_after = \"1s\"",
        ..Options::default()
    });
    let skill = world.reader("stuck");
    world.issue(&skill);
    world.proxy().set(|call| call.contains("revoke-prefix").then_some(Fault::Refuse));
    world
        .run(["revoke", &skill.id, "--reason", "x", "--timeout", "2s"])
        .exits(3)
        .says("is cut")
        .says("held up by");
    assert_eq!(world.findings(), ["unfinished"]);
    world.proxy().heal();
    eventually("it is finished", || world.vault.skill_tokens().is_empty());
}

#[test]
fn a_busy_healthy_system_has_no_finding_and_its_totals_add_up() {
    let world = World::with(Options {
        timing: "patrol_every = \"1s\"\nreconcile_every = \"1s\"",
        ..Options::default()
    });
    let (skill, is_done) = (world.reader("busy"), AtomicBool::new(false));
    let live_one = |n: usize| {
        let options = [
            json!({"uses": 1}),
            json!({"ttl_seconds": 1}),
            json!({}),
            json!({}),
            json!({"uses": 9999}),
        ];
        let Reply { status: 201, body: credential } =
            world.issue_with(&skill, options[n % 5].clone())
        else {
            return;
        };
        world.read(&credential, &skill.secret());
        match n % 5 {
            2 => drop(
                world.api.delete(&format!("credentials/{}", text(&credential["credential_id"]))),
            ),
            3 => drop(
                world
                    .vault
                    .with(&text(&credential["client_token"]))
                    .post("auth/token/revoke-self", json!({})),
            ),
            _ => {}
        }
    };
    let reports: Vec<Value> = std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                (0..300)
                    .take_while(|n| *n < 10 || !is_done.load(Ordering::Relaxed))
                    .for_each(live_one)
            });
        }
        let churn = |n| {
            let churned = world.reader(&format!("churned-{n}"));
            world.issue(&churned);
            world.json(["approve", &churned.id, &churned.hash]);
            world.revoke(&churned).ok();
            world.reconcile()
        };
        let reports = (0..5).map(churn).collect();
        is_done.store(true, Ordering::Relaxed);
        reports
    });
    for report in reports.iter().chain([&world.reconcile()]) {
        assert_eq!(report["findings"], json!([]));
        let totals = report["totals"].as_object().unwrap();
        assert_eq!(
            totals.values().map(|count| count.as_u64().unwrap()).sum::<u64>(),
            2 * totals["requests"].as_u64().unwrap()
        );
    }
    let report = world.reconcile();
    assert_eq!(
        (&report["status"], &report["totals"]["ended_unknown"]),
        (&json!("clean"), &json!(0)),
        "{report:#}"
    );
}

#[test]
fn an_auditor_reconciles_an_export_with_vault_without_the_broker() {
    let world = unlogged();
    let (skill, revoked) = (world.reader("audited"), world.reader("revoked"));
    let (credential, revokeds) = (world.issue(&skill), world.issue(&revoked));
    world.final_receipt(&world.revoke(&revoked).ok());
    let (key, auditor) = (world.export("export"), world.vault.token_for("auditor"));
    world.issue(&skill);
    world.broker.kill();
    let reconcile = || {
        let mut command =
            world.command(["reconcile", "--json", "--export", "export", "--key", &key]);
        command.env("VAULT_TOKEN", &auditor).env_remove("SKILLKEY_TOKEN").run()
    };
    let report = reconcile().exits(0).says("1 tokens that are newer than the export").json();
    assert_eq!(
        [&report["totals"]["requests"], &report["totals"]["active"], &report["totals"]["revoked"]],
        [2, 1, 1]
    );
    assert_eq!(world.vault.with(&auditor).get(&skill.secret()).status, 403);

    let name = role(&credential);
    let stray = world.vault.post(&format!("auth/token/create/{name}"), json!({})).ok();
    world.vault.post(&format!("sys/policies/acl/{name}_1"), json!({"policy": WIDE})).ok();
    world.vault.post(&format!("auth/token/roles/{name}"), json!({"renewable": true})).ok();
    world
        .vault
        .post(&format!("sys/policies/acl/{}", role(&revokeds)), json!({"policy": WIDE}))
        .ok();
    let found = kinds(reconcile().exits(1).json()["findings"].as_array().unwrap());
    assert_eq!(found, ["unknown_token", "policy_drift", "role_drift", "revoked_but_live"]);
    assert!(world.is_live(&stray["auth"]), "an auditor changes nothing");
}

#[test]
fn what_was_read_through_a_widened_policy_is_to_be_rotated() {
    let world = World::start();
    let (skill, sibling) = (world.reader("widened"), world.reader("sibling"));
    let credential = world.issue(&skill);
    world.broker.kill();
    world
        .vault
        .post(&format!("sys/policies/acl/{}", role(&credential)), json!({"policy": WIDE}))
        .ok();
    world.read(&credential, &sibling.secret()).ok();
    world.broker.restart();
    assert_eq!(world.findings(), ["policy_drift"]);
    let receipt = world.final_receipt(&world.api.get("revocations").ok()["revocations"][0]);
    assert_eq!(receipt["rotate"], json!([sibling.secret(), skill.secret()]));
    assert!(
        receipt["items"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["kind"] == "exposure" && it["status"] == "unknown")
    );
}

#[test]
fn an_accessor_with_no_token_is_passed_over_for_now_and_a_true_refusal_fails() {
    const LOOK_UP: &str = "POST auth/token/lookup-accessor";
    let world = World::with(Options { proxy: true, no_audit: true, ..Options::default() });
    let credential = world.issue(&world.reader("raced"));
    world.reconcile();
    world.vault.post(&format!("auth/token/create/{}", role(&credential)), json!({})).ok();

    world.proxy().set(|call| (call == LOOK_UP).then_some(Fault::Deny));
    world.api.post("reconciliations", json!({})).fails(503, "vault_denied");
    // Vault refuses the stray's accessor, and not the one that tests the broker's right.
    let mut denies = [true, false].into_iter().cycle();
    world.proxy().set(move |call| (call == LOOK_UP && denies.next()?).then_some(Fault::Deny));
    assert_eq!(world.reconcile()["findings"], json!([]));
    world.proxy().heal();
    assert_eq!(world.findings(), ["unknown_token"]);
}

#[test]
fn tokens_that_others_mint_during_a_reconciliation_survive_it() {
    // On Raft, each mint leaves a token without its lease for some milliseconds.
    let world = World::with(Options { raft: true, no_audit: true, ..Options::default() });
    let (key, is_done) = (world.export("export"), AtomicBool::new(false));
    let mint_and_use = || {
        let minted = world.vault.post("auth/token/create-orphan", json!({"policies": ["default"]}));
        let token = world.vault.with(&text(&minted.ok()["auth"]["client_token"]));
        token.post("auth/token/revoke-self", json!({})).ok();
    };
    std::thread::scope(|scope| {
        for _ in 0..12 {
            scope.spawn(|| {
                (0..2000)
                    .take_while(|_| !is_done.load(Ordering::Relaxed))
                    .for_each(|_| mint_and_use())
            });
        }
        let auditor = scope.spawn(|| world.run(["reconcile", "--export", "export", "--key", &key]));
        let statuses = [(); 4].map(|()| world.api.post("reconciliations", json!({})).status);
        let audited = auditor.join();
        is_done.store(true, Ordering::Relaxed);
        assert_eq!(statuses, [200; 4]);
        audited.unwrap().exits(0);
    });
}
