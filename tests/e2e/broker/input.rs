//! Bad input and absent dependencies get a specific error, and leave nothing half done.

use std::time::Duration;

use serde_json::json;

use super::MINT;
use crate::support::{Fault, Options, Reply, Run, World, eventually};

#[test]
fn a_bad_request_is_a_problem_document_that_names_the_cause() {
    let world = World::shared();
    let skill = world.reader("asked-badly");
    let send = |body: String| Reply::to(world.api.request("POST", "credentials").body(body));
    let with = |name: &str, value| world.issue_with(&skill, json!({name: value}));

    send("{\"skill_id\": ".into()).fails(400, "malformed_request");
    send("[".repeat(100_000)).fails(422, "invalid_request");
    assert!(send(String::new()).fails(422, "invalid_request").contains("skill_id"));
    assert!(send(" ".repeat((1 << 20) + 1)).fails(413, "body_too_large").contains("1 MB"));
    assert!(
        with("manifest_hash", json!(skill.hash[..12])).fails(422, "invalid_request").contains("64")
    );
    assert!(with("skill_id", json!("../sys")).fails(422, "invalid_request").contains("skill_id"));
    assert!(with("uses", json!(-1)).fails(422, "invalid_request").contains("uses"));
    assert!(
        with("instance_id", json!("a\0b")).fails(422, "invalid_request").contains("instance_id")
    );
    assert!(
        with("skill_id", json!("X".repeat(500_000))).fails(422, "invalid_request").len() < 1000
    );
    world
        .api
        .post("skills/asked-badly/revoke", json!({"reason": " "}))
        .fails(422, "invalid_request");
    world.api.get("credentials/nothing").fails(404, "not_found");
    world.api.get("nothing").fails(404, "not_found");
    world.api.get("ledger?limit=1001").fails(422, "invalid_request");
    assert!(
        world.api.get("ledger?kind=used").fails(422, "invalid_request").contains("credential_used")
    );
    world.api.delete("ledger").fails(405, "method_not_allowed");
    let manifest = json!({"name": "permissions.yaml", "text": "shel: true"});
    let detail = world
        .api
        .post("skills/asked-badly/versions", json!({"manifest": manifest, "files": {}}))
        .fails(422, "invalid_manifest");
    assert!(detail.contains("shell"), "{detail}");

    let reply = world.api.request("GET", "nothing").send().unwrap();
    assert_eq!(reply.headers()["content-type"], "application/problem+json");
    assert_eq!(world.ledger("skill_id=asked-badly&kind=credential_requested").len(), 0);
    send(format!("\u{feff}{}\r\n", skill.request())).ok();
}

#[test]
fn a_sealed_slow_or_absent_vault_is_named_and_leaves_no_token() {
    let mut world = World::with(Options { proxy: true, ..Options::default() });
    let skill = world.reader("waiting");
    world.vault.seal();
    world.api.post("credentials", skill.request()).fails(503, "vault_sealed");
    world.run(["issue", &skill.id, &skill.hash]).exits(3).says("sealed");
    world.run(["doctor"]).exits(3).says("unseal");
    world.vault.unseal();

    for slow in [Fault::LateReply, Fault::LateCall] {
        world.proxy().once(MINT, slow(Duration::from_secs(6)));
        world.api.post("credentials", skill.request()).fails(503, "vault_timeout");
    }
    let found =
        || world.ledger("kind=token_gone").iter().filter(|entry| entry["was_live"] == true).count();
    eventually("both late tokens are found and revoked", || found() == 2);
    assert_eq!(world.vault.skill_tokens().len(), 0);
    let report = world.reconcile();
    assert_eq!(
        [&report["totals"]["requests"], &report["totals"]["failed"], &report["open_findings"]],
        [4, 4, 0]
    );

    world.vault.process.kill();
    world.api.post("credentials", skill.request()).fails(503, "vault_unreachable");
}

#[test]
fn commands_tell_usage_from_refusal_from_outage() {
    let world = World::start();
    world
        .command(["skills"])
        .env_remove("SKILLKEY_TOKEN")
        .run()
        .exits(2)
        .says("SKILLKEY_TOKEN is not set");
    world
        .command(["skills"])
        .env("SKILLKEY_TOKEN", "skk_wrong")
        .run()
        .exits(1)
        .says("unauthenticated");
    world.run(["revoke", "typo", "--reason", "x"]).exits(1).says("no skill `typo`");
    world.run(["revoke", "typo"]).exits(2).says("--reason");
    world.broker.kill();
    assert_eq!(world.run(["skills", "--json"]).exits(3).json()["code"], "broker_unreachable");
}
