//! One version giving way to the next, and approvals that run out.

use std::thread;

use serde_json::json;

use crate::support::{Skill, World, eventually, text};

/// Another version of an approved skill.
fn next_version(world: &World, skill: &Skill, number: &str, options: &[&str]) -> Skill {
    std::fs::write(skill.dir.join("version"), number).unwrap();
    let added = world.json([&["add", skill.dir.to_str().unwrap()], options].concat());
    Skill { hash: text(&added["manifest_hash"]), ..skill.clone() }
}

#[test]
fn the_previous_version_stays_valid_for_the_stated_time() {
    let world = World::shared();
    let first = world.reader("rollout");
    let second = next_version(&world, &first, "2", &["--keep-previous", "1h"]);
    world.read(&world.issue(&first), &first.secret()).ok();

    // Neither renewing the second version nor a longer overlap moves the first's end.
    let end = || world.json(["review", "rollout", &first.hash])["approval"]["expires_at"].take();
    let stated = end();
    world.run(["approve", "rollout", &second.hash]).exits(0);
    let third = next_version(&world, &first, "3", &["--keep-previous", "2h"]);
    assert_eq!((end(), world.answer(&first)), (stated, "issued".into()));

    let fourth = next_version(&world, &first, "4", &["--keep-previous", "1s"]);
    for old in [&first, &second, &third] {
        eventually("the overlap is over", || world.answer(old) == "version_superseded");
    }
    assert_eq!(world.answer(&fourth), "issued");
    let ended = || world.ledger("skill_id=rollout&kind=approval_ended");
    eventually("the ledger says so", || ended().len() == 4);
    assert!(ended().iter().all(|entry| entry["state"] == "superseded"));
    assert_eq!(world.findings_on(&first), [""; 0]);
}

#[test]
fn after_a_rollback_the_version_approved_last_stands_for_the_skill() {
    let world = World::shared();
    let first = world.reader("rollback");
    next_version(&world, &first, "2", &[]);
    world.run(["approve", "rollback", &first.hash, "--keep-previous", "1h"]).exits(0);
    for route in ["skills/rollback", "skills/rollback/mandate"] {
        assert_eq!(world.api.get(route).ok()["manifest_hash"], first.hash.as_str(), "{route}");
    }
}

#[test]
fn an_overlap_ends_with_a_plain_approval_or_a_revocation() {
    let world = World::shared();
    let first = world.reader("overlap");
    let second = next_version(&world, &first, "2", &["--keep-previous", "1h"]);
    let third = next_version(&world, &first, "3", &[]);
    assert_eq!([&first, &second].map(|old| world.answer(old)), ["version_superseded"; 2]);

    next_version(&world, &first, "4", &["--keep-previous", "1h"]);
    let token = world.issue(&third);
    world.run(["revoke", "overlap", "--reason", "test"]).exits(0);
    assert_eq!(world.read(&token, &third.secret()).status, 403);
    assert_eq!(world.answer(&third), "skill_revoked");
}

#[test]
fn an_expiring_approval_shows_and_is_renewed_without_an_outage() {
    let world = World::shared();
    let skill = world.reader("fresh");
    let row = || {
        let skills = world.json(["skills"])["skills"].take();
        skills.as_array().unwrap().iter().find(|row| row["skill_id"] == "fresh").unwrap().clone()
    };
    assert_eq!(row()["expires_soon"], false);
    world.run(["approve", "fresh", &skill.hash, "--for", "3d"]).exits(0);
    assert_eq!((&row()["expires_soon"], &row()["status"]), (&json!(true), &json!("approved")));
    let renew = format!("skillkey approve fresh {}", skill.hash);
    world.run(["skills"]).says("expiring").says(&renew);

    let earlier = world.issue(&skill);
    thread::scope(|scope| {
        let renewals = scope.spawn(|| {
            for _ in 0..3 {
                world.run(renew.split(' ').skip(1)).exits(0);
            }
        });
        while !renewals.is_finished() {
            world.read(&world.issue(&skill), &skill.secret()).ok();
        }
    });
    world.read(&earlier, &skill.secret()).ok();
    assert_eq!(row()["expires_soon"], false);
}

#[test]
fn going_back_has_no_outage_and_the_skill_shows_as_working() {
    let world = World::shared();
    let first = world.reader("back");
    let second = next_version(&world, &first, "2", &["--keep-previous", "1h"]);
    world.run(["approve", "back", &first.hash]).exits(0);
    assert_eq!([&first, &second].map(|version| world.answer(version)), ["issued"; 2]);
    world.run(["approve", "back", &second.hash]).exits(0);
    world.run(["revoke", "back", "--hash", &second.hash, "--reason", "test"]).exits(0);
    let shown = world.json(["show", "back"]);
    assert_eq!([&shown["status"], &shown["manifest_hash"]], ["approved", &first.hash]);
}
