//! A failure at every step of approve, issue and revoke.
//!
//! Each flow is a series of Vault calls and database writes. Every such step is failed in turn, in
//! each way that it can fail, and then [`settled`] must hold.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::MINT;
use crate::support::{Fault, Options, Skill, World, eventually, text, wait_for};

#[derive(Clone, Copy, Debug)]
enum Step {
    /// The first Vault call that starts so, and whose path holds the skill's ID if it says `SKILL`.
    Call(&'static str, Failure),
    /// Each commit that holds a ledger entry of this kind, as on a full disk.
    Write(&'static str),
}

#[derive(Clone, Copy, Debug)]
enum Failure {
    Refused,
    ReplyLost,
    /// `kill -9`, after Vault has acted and before the answer.
    BrokerKilled,
}

fn steps(calls: &[&'static str], writes: &[&'static str]) -> Vec<Step> {
    let failures = [Failure::Refused, Failure::ReplyLost, Failure::BrokerKilled];
    let calls = calls.iter().flat_map(|call| failures.map(|failure| Step::Call(call, failure)));
    calls.chain(writes.iter().copied().map(Step::Write)).collect()
}

/// Does `work` while the step fails, and mends the fault once it has struck.
fn failing<T>(world: &World, step: Step, skill_id: &str, work: impl FnOnce() -> T) -> T {
    let (call, failure) = match step {
        Step::Call(call, failure) => {
            (call.replace("SKILL", &format!("skill_{skill_id}_")), failure)
        }
        Step::Write(kind) => {
            refuse_writes(world, kind);
            let outcome = work();
            allow_writes(world);
            return outcome;
        }
    };
    let (has_struck, broker) = (Arc::new(AtomicBool::new(false)), world.broker.clone());
    let struck = has_struck.clone();
    let mut fault = Some(match failure {
        Failure::Refused => Fault::Refuse,
        Failure::ReplyLost => Fault::LoseReply,
        Failure::BrokerKilled => Fault::Then(Arc::new(move || {
            broker.kill();
            struck.store(true, Ordering::SeqCst);
        })),
    });
    let struck = has_struck.clone();
    world.proxy().set(move |seen| {
        let fault = fault.take_if(|_| seen.starts_with(&call))?;
        struck.fetch_or(!matches!(fault, Fault::Then(_)), Ordering::SeqCst);
        Some(fault)
    });
    let outcome = work();
    eventually(&format!("{step:?} has struck"), || has_struck.load(Ordering::SeqCst));
    world.proxy().heal();
    if matches!(failure, Failure::BrokerKilled) {
        world.broker.restart();
    }
    outcome
}

/// `kind` is a pattern for `LIKE`.
pub fn refuse_writes(world: &World, kind: &str) {
    let sql = match world.postgres {
        Some(_) => format!(
            "CREATE OR REPLACE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql
             AS $$ BEGIN RAISE EXCEPTION 'No space left on device' USING ERRCODE = 'disk_full'; END $$;
             CREATE TRIGGER no_space BEFORE INSERT ON ledger FOR EACH ROW WHEN (NEW.kind LIKE '{kind}') EXECUTE FUNCTION no_space()"
        ),
        None => format!(
            "CREATE TRIGGER no_space BEFORE INSERT ON ledger WHEN NEW.kind LIKE '{kind}'
             BEGIN SELECT RAISE(ROLLBACK, 'database or disk is full'); END"
        ),
    };
    world.sql(&sql).exits(0);
}

pub fn allow_writes(world: &World) {
    world
        .sql(if world.postgres.is_some() {
            "DROP TRIGGER no_space ON ledger"
        } else {
            "DROP TRIGGER no_space"
        })
        .exits(0);
}

/// Once the broker has recovered, Vault's live tokens are exactly the ledger's active credentials,
/// there is no finding, and the ledger verifies.
pub fn settled(world: &World) -> Value {
    let accessors =
        |values: &[Value]| BTreeSet::from_iter(values.iter().map(|value| text(&value["accessor"])));
    let report = wait_for("no live token is unaccounted for", || {
        let report = world.api.post("reconciliations", json!({})).body;
        let active =
            world.api.get("credentials?state=active&limit=1000").body["credentials"].take();
        let is_quiet = report["totals"]["pending"] == 0
            && accessors(active.as_array()?) == accessors(&world.vault.skill_tokens());
        is_quiet.then_some(report)
    });
    assert_eq!(report["findings"], json!([]));
    let key = world.export("export");
    world.run(["ledger", "verify", "export", "--key", &key]).exits(0);
    report
}

fn world() -> World {
    World::with(Options { proxy: true, ..Options::default() })
}

#[test]
fn approval_is_whole_or_grants_nothing() {
    let world = world();
    let calls = [
        "POST sys/policies/acl/SKILL",
        "POST auth/token/roles/SKILL",
        "GET sys/policies/acl/SKILL",
        "GET auth/token/roles/SKILL",
    ];
    for (n, step) in
        steps(&calls, &["approval_proposed", "approval_granted"]).into_iter().enumerate()
    {
        let id = format!("approved-{n}");
        let manifest = format!(
            "credentials: {{vault: [{{path: secret/data/skills/{id}/api, capabilities: [read]}}]}}"
        );
        let skill = world.submit(&world.write_skill(&id, &manifest, &[]));
        let approve = || world.run(["approve", &skill.id, &skill.hash]);
        failing(&world, step, &id, approve).exits(3);
        world.api.post("credentials", skill.request()).fails(403, "version_pending");
        approve().exits(0);
        assert_eq!(world.read(&world.issue(&skill), &skill.secret()).status, 404, "{step:?}");
    }
    settled(&world);
}

#[test]
fn no_token_leaves_without_its_entry_and_none_is_left_behind() {
    let world = world();
    let skill = world.reader("issued");
    let steps = steps(&[MINT], &["credential_requested", "credential_issued"]);
    for &step in &steps {
        let reply =
            failing(&world, step, &skill.id, || world.api.post("credentials", skill.request()));
        assert!([0, 503].contains(&reply.status), "{step:?}: {reply:?}");
    }
    // Neither the outcome can be recorded nor the token revoked.
    let revoke_fails = Step::Call("POST auth/token/revoke-accessor", Failure::Refused);
    eventually("earlier leftovers are gone", || world.vault.skill_tokens().is_empty());
    let issue = || {
        failing(&world, Step::Write("credential_issued"), "", || {
            world.api.post("credentials", skill.request())
        })
    };
    failing(&world, revoke_fails, "", issue).fails(503, "database_unavailable");

    let totals = settled(&world)["totals"].take();
    assert_eq!([&totals["requests"], &totals["failed"]], [steps.len(); 2], "one left no intent");
    assert_eq!(world.vault.skill_tokens().len(), 0);
}

#[test]
fn a_release_that_was_recorded_is_finished() {
    let world = world();
    let skill = world.reader("released");
    for step in steps(&["POST auth/token/revoke-accessor"], &["token_gone"]) {
        let credential = world.issue(&skill);
        let path = format!("credentials/{}", text(&credential["credential_id"]));
        assert_ne!(failing(&world, step, "", || world.api.delete(&path)).status, 200);
        eventually("its token is gone", || world.view(&credential)["cleanup_pending"] == false);
        assert_eq!(
            (world.is_live(&credential), text(&world.view(&credential)["state"])),
            (false, "released".into())
        );
    }
    settled(&world);
}

#[test]
fn a_release_succeeds_while_another_revocation_is_taking_its_token() {
    let world = world();
    let credential = world.issue(&world.reader("raced"));
    world.proxy().once("POST auth/token/revoke-accessor", Fault::Complain("token not found"));
    let path = format!("credentials/{}", text(&credential["credential_id"]));
    assert_eq!(world.api.delete(&path).ok()["cleanup_pending"], false);
}

#[test]
fn the_worker_does_not_repeat_a_slow_cut_that_is_under_way() {
    let world = world();
    let skill = world.reader("slow");
    let (sender, deletions) = mpsc::channel();
    let (delay, began) = (Duration::from_millis(2500), Instant::now());
    world.proxy().set(move |call| {
        // Later deletions may be the sweep's.
        (call.starts_with("DELETE sys/policies") && began.elapsed() < delay).then(|| {
            let _ = sender.send(call.to_owned());
            Fault::LateCall(delay)
        })
    });
    assert_eq!(world.revoke(&skill).ok()["state"], "cut");
    let deletions: Vec<_> = deletions.try_iter().collect();
    assert!(!deletions.is_empty(), "no deletion was held up");
    assert_eq!(deletions.len(), BTreeSet::from_iter(&deletions).len(), "{deletions:?}");
}

#[test]
fn a_revocation_that_was_locked_is_finished_and_never_claims_too_much() {
    let world = world();
    let sibling = world.reader("sibling");
    let siblings = world.issue(&sibling);
    let calls = [
        "POST skillkey-skill-revocations/",
        "DELETE sys/policies/acl/SKILL",
        "GET sys/policies/acl/SKILL",
        "GET sys/mounts",
        "DELETE auth/token/roles/SKILL",
        "POST sys/leases/revoke-prefix/auth/token/create/SKILL",
        "LIST sys/leases/lookup/auth/token/create/SKILL",
        "GET auth/token/roles/SKILL",
    ];
    let revoke = |skill: &Skill, step| {
        let reply = world.revoke(skill);
        // The sweep's writes come after the answer.
        if let (Step::Write(_), 200) = (step, reply.status) {
            let path = format!("revocations/{}", text(&reply.body["revocation_id"]));
            eventually("the write has failed", || {
                world.api.get(&path).body["obstacle"].is_string()
            });
        }
        reply
    };
    for (n, step) in steps(&calls, &["revocation_locked", "credential_revoked", "approval_cleared"])
        .into_iter()
        .enumerate()
    {
        let skill = world.reader(&format!("revoked-{n}"));
        let credential = world.issue(&skill);
        let reply = failing(&world, step, &skill.id, || revoke(&skill, step));
        if matches!(step, Step::Write("revocation_locked")) {
            reply.fails(503, "database_unavailable");
            assert!(world.is_live(&credential));
            continue;
        }
        world.api.post("credentials", skill.request()).fails(403, "skill_revoked");
        if reply.status == 200 {
            assert_eq!(world.read(&credential, &skill.secret()).status, 403, "{step:?}");
        }
        world.final_receipt(&world.api.get("revocations").ok()["revocations"][0]);
        assert_eq!(
            (world.is_live(&credential), world.objects(&skill)),
            (false, vec![]),
            "{step:?}"
        );
    }
    assert_eq!(world.read(&siblings, &sibling.secret()).status, 200);
    settled(&world);
}

#[test]
fn while_the_database_is_gone_nothing_is_issued_and_afterwards_all_goes_on() {
    let world =
        Arc::new(World::with(Options { proxy: true, postgres: true, ..Options::default() }));
    let skill = world.reader("stranded");
    let during_mint = Arc::downgrade(&world);
    let cut_off =
        move || during_mint.upgrade().unwrap().postgres.as_ref().unwrap().set_reachable(false);
    world.proxy().once(MINT, Fault::Then(Arc::new(cut_off)));
    for _ in 0..2 {
        world.api.post("credentials", skill.request()).fails(503, "database_unavailable");
    }
    assert_eq!(world.vault.skill_tokens().len(), 0);
    world.run(["doctor"]).exits(3).says("start the database");

    world.postgres.as_ref().unwrap().set_reachable(true);
    eventually("it issues again", || world.api.post("credentials", skill.request()).status == 201);
    assert_eq!(settled(&world)["totals"]["active"], 1);
}
