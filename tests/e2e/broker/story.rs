//! The main job, from approval to a verified ledger.

use std::fs;

use serde_json::json;

use crate::support::{World, text};

#[test]
fn one_skill_is_revoked_with_proof_while_its_namesake_goes_on() {
    let world = World::start();
    let (git, github) = (world.reader("git"), world.reader("github"));
    let (gits, githubs) = (world.issue(&git), world.issue(&github));
    assert_eq!(world.read(&gits, &git.secret()).ok()["data"]["data"]["key"], "git-value");
    assert_eq!(world.read(&gits, &github.secret()).status, 403);
    assert_eq!(world.read(&githubs, &git.secret()).status, 403);

    let receipt = world.json(["revoke", "git", "--reason", "it misbehaves"]);
    assert_eq!(receipt["state"], "complete");
    assert_eq!(receipt["rotate"], json!([git.secret()]));
    assert!(receipt["items"].as_array().unwrap().iter().all(|item| item["status"] == "confirmed"));
    assert_eq!(world.read(&gits, &git.secret()).status, 403);
    assert_eq!(world.view(&gits)["state"], "revoked");
    world.api.post("credentials", git.request()).fails(403, "skill_revoked");

    assert_eq!(world.read(&githubs, &github.secret()).status, 200);
    assert_eq!(world.read(&world.issue(&github), &github.secret()).status, 200);
    assert!(world.vault.skill_tokens().iter().all(|token| token["meta"]["skill_id"] == "github"));

    let report = world.json(["reconcile"]);
    assert_eq!(report["status"], "clean", "{report:#}");
    assert_eq!((&report["totals"]["requests"], &report["live_tokens"]), (&json!(4), &json!(2)));

    let key = text(&world.json(["ledger", "key"])["key"]);
    fs::write(world.path("export"), world.run(["ledger", "export"]).exits(0).stdout).unwrap();
    fs::write(world.path("receipt"), receipt.to_string()).unwrap();
    world.broker.kill();
    world.run(["ledger", "verify", "export", "--key", &key]).exits(0);
    world.run(["ledger", "verify", "receipt", "--key", &key]).exits(0);
}
