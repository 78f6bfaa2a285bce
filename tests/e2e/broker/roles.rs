//! Who may call what.

use serde_json::json;

use crate::support::{Reply, World, text};

const ROLES: [&str; 7] =
    ["provisioner", "supervisor", "submitter", "reviewer", "responder", "auditor", "ingester"];

/// Each call, and the roles beside `admin` that may make it. `X` stands for any ID.
const CALLS: [(&str, &str); 40] = [
    ("GET keys", ""),
    ("POST keys", ""),
    ("DELETE keys/X", ""),
    ("GET skills", "reviewer responder auditor"),
    ("GET skills/X", "reviewer responder auditor"),
    ("POST skills/X/versions", "submitter"),
    ("POST skills/X/versions/X/approvals", "reviewer"),
    ("POST approvals/X/activate", "reviewer"),
    ("DELETE approvals/X", "reviewer"),
    ("POST credentials", "provisioner supervisor"),
    ("DELETE credentials/X", "provisioner supervisor"),
    ("GET credentials", "provisioner supervisor responder auditor"),
    ("GET credentials/X", "provisioner supervisor responder auditor"),
    ("POST runs", "supervisor"),
    ("POST runs/X/watch", "supervisor"),
    ("POST runs/X/credentials", "supervisor"),
    ("POST runs/X/reports", "supervisor"),
    ("GET skills/X/mandate", "provisioner supervisor"),
    ("POST skills/X/blocks", "provisioner supervisor"),
    ("POST operations", "provisioner supervisor"),
    ("GET operations", "provisioner supervisor reviewer responder auditor"),
    ("GET operations/X", "provisioner supervisor reviewer responder auditor"),
    ("POST operations/X/approve", "reviewer"),
    ("POST operations/X/reject", "reviewer"),
    ("POST operations/X/consume", "provisioner supervisor"),
    ("POST operations/X/outcome", "provisioner supervisor"),
    ("POST operations/X/verify", "reviewer auditor"),
    ("POST skills/X/revoke", "responder"),
    ("POST revocations", "responder"),
    ("POST revocations/preview", "responder"),
    ("POST revocations/recover", "responder"),
    ("GET revocations", "responder auditor"),
    ("GET revocations/X", "responder auditor"),
    ("POST reconciliations", "auditor"),
    ("GET findings", "responder auditor"),
    ("POST findings/X/acknowledge", "responder"),
    ("GET ledger", "responder auditor"),
    ("GET ledger/head", "responder auditor"),
    ("GET ledger/export", "responder auditor"),
    ("POST ledger/ingest", "ingester"),
];

#[test]
fn each_role_is_refused_every_other_roles_calls_and_no_key_is_refused_all() {
    let world = World::start();
    let keys = ROLES.map(|role| (role, world.key(role, &[role])));
    for (call, allowed) in CALLS {
        let (method, path) = call.split_once(' ').unwrap();
        for (role, key) in keys.iter().chain([&("admin", world.api.clone())]) {
            let reply = Reply::to(key.request(method, path));
            if *role == "admin" || allowed.contains(role) {
                assert!(![401, 403, 405, 500].contains(&reply.status), "{role} {call}: {reply:?}");
            } else {
                assert_eq!(
                    (reply.status, text(&reply.body["code"])),
                    (403, "role_not_allowed".into()),
                    "{role} {call}"
                );
            }
        }
        for token in ["", "skk_0000", &world.vault.token] {
            Reply::to(world.api.with(token).request(method, path)).fails(401, "unauthenticated");
        }
    }
}

#[test]
fn a_key_for_some_skills_reaches_no_other_and_nothing_that_spans_all() {
    let world = World::shared();
    let (inside, outside) = (world.reader("team-a"), world.reader("other-team-a"));
    let added = world.json(["keys", "add", "team", "--role", "admin", "--skills", "team-*"]);
    let key = world.api.with(&text(&added["token"]));
    key.post("credentials", inside.request()).ok();
    key.get("ledger?skill_id=team-a").ok();
    assert_eq!(key.get("skills").ok()["skills"].as_array().unwrap().len(), 1);

    let theirs = world.issue(&outside);
    for reply in [
        key.post("credentials", outside.request()),
        key.get(&format!("credentials/{}", text(&theirs["credential_id"]))),
        key.delete(&format!("credentials/{}", text(&theirs["credential_id"]))),
        key.get("skills/other-team-a"),
        key.post("skills/other-team-a/revoke", json!({"reason": "x"})),
        key.post("revocations", json!({"target": {"accessor": theirs["accessor"]}, "reason": "x"})),
        key.post("revocations", json!({"target": "all", "reason": "x"})),
        key.post("keys", json!({"name": "wider", "roles": ["admin"]})),
        key.post("reconciliations", json!({})),
        key.get("credentials"),
        key.get("ledger"),
        key.get("ledger/export"),
    ] {
        reply.fails(403, "skill_not_allowed");
    }
    assert!(world.is_live(&theirs));
}

#[test]
fn a_removed_key_stops_at_once_and_the_last_admins_cannot_be_removed() {
    let world = World::start();
    let key = world.api.with(&text(
        &world.json(["keys", "add", "ci", "--role", "auditor", "--role", "submitter"])["token"],
    ));
    assert_eq!(key.get("whoami").ok()["roles"], json!(["submitter", "auditor"]));
    world.run(["keys", "add", "ci", "--role", "admin"]).exits(1).says("already");
    world.run(["keys", "add", "x", "--role", "root"]).exits(2).says("provisioner");
    assert!(!world.run(["keys", "list", "--json"]).exits(0).says("\"ci\"").stdout.contains("skk_"));

    world.json(["keys", "remove", "ci"]);
    key.get("whoami").fails(401, "unauthenticated");
    world.run(["keys", "remove", "admin"]).exits(1).says("last admin");
}
