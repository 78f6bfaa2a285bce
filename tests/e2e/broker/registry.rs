//! Versions from submission to their end, and each one's own refusal.

use serde_json::json;

use super::role;
use crate::support::{Run, Skill, World, eventually, text};

const READS: &str =
    "credentials: {vault: [{path: secret/data/skills/ID/api, capabilities: [read]}]}";

fn version(world: &World, id: &str, script: &str) -> std::path::PathBuf {
    world.vault.put(&format!("secret/data/skills/{id}/api"), json!({"key": "x"}));
    world.write_skill(id, &READS.replace("ID", id), &[("run.sh", script)])
}

#[test]
fn each_version_that_is_not_current_is_refused_with_its_own_code_and_recorded() {
    let world = World::start();
    let refused = |skill: &Skill, code: &str| {
        world.api.post("credentials", skill.request()).fails(403, code);
        let entry =
            world.ledger(&format!("kind=credential_refused&skill_id={}", skill.id)).pop().unwrap();
        assert_eq!(
            [&entry["code"], &entry["manifest_hash"], &entry["actor"]],
            [code, &skill.hash, "admin"]
        );
    };
    let first = world.submit(&version(&world, "notes", "1"));
    refused(&Skill { id: "note".into(), ..first.clone() }, "unknown_skill");
    refused(&Skill { hash: "0".repeat(64), ..first.clone() }, "unknown_version");
    refused(&first, "version_pending");
    assert_eq!(world.objects(&first), [""; 0]);

    world.json(["approve", &first.id, &first.hash]);
    let second = world.approve(&version(&world, "notes", "2"));
    refused(&first, "version_superseded");
    world.json(["revoke", "notes", "--hash", &second.hash, "--reason", "x"]);
    refused(&second, "version_revoked");

    let third = world.submit(&version(&world, "notes", "3"));
    world.json(["approve", &third.id, &third.hash, "--for", "1s"]);
    eventually("it has expired", || world.json(["show", "notes"])["status"] == "expired");
    refused(&third, "approval_expired");
    assert_eq!(world.findings(), ["stale_approval"]);
    eventually("its objects are gone", || world.objects(&third).is_empty());

    world.revoke(&third).ok();
    refused(&third, "skill_revoked");
    world.run(["issue", &third.id, &third.hash]).exits(1).says("--reinstate");
}

#[test]
fn a_superseded_version_keeps_its_tokens_until_they_end_and_then_leaves_vault() {
    let world = World::shared();
    let old = world.approve(&version(&world, "rolled", "1"));
    let olds = world.issue(&old);
    let added = world.json(["add".as_ref(), version(&world, "rolled", "2").as_os_str()]);
    let new = Skill { hash: text(&added["manifest_hash"]), ..old.clone() };
    let news = world.issue(&new);
    assert_ne!(role(&olds), role(&news));
    assert_eq!(world.read(&olds, &old.secret()).status, 200);

    let shown = world.json(["show", "rolled"]);
    assert_eq!(
        [&shown["versions"][0]["status"], &shown["versions"][1]["status"]],
        ["approved", "superseded"]
    );
    assert_eq!(shown["live_credentials"], 2);
    let approval = &shown["versions"][0]["approval"];
    let [from, to] = ["proposed_at", "expires_at"]
        .map(|name| text(&approval[name]).parse::<skillkey::time::Timestamp>().unwrap());
    assert_eq!((to.since(from).as_secs_f64() / 86_400.0).round(), 90.0);
    world.run(["skills"]).exits(0).says(&new.hash[..12]);

    world.json(["release", &text(&olds["credential_id"])]);
    eventually("only the new approval is in Vault", || {
        world.objects(&old).iter().all(|name| name.starts_with(&role(&news)))
    });
    assert_eq!(world.read(&news, &new.secret()).status, 200);
}

#[test]
fn elevated_review_needs_another_key_than_the_submitters() {
    let world = World::shared();
    let dir = world.write_skill(
        "elevated",
        "credentials: {vault: [{path: shared/api, capabilities: [read]}]}",
        &[],
    );
    world.run(["add".as_ref(), dir.as_os_str()]).exits(1).says("elevated_review_required");
    let skill = world.submit(&dir);
    assert_eq!(world.objects(&skill), [""; 0]);
    assert_eq!(world.ledger("skill_id=elevated&kind=approval_refused").len(), 1);

    // With a Vault token that has the reviewer's policy and no more.
    let mut approve = world.command(["approve", &skill.id, &skill.hash]);
    approve.env("SKILLKEY_TOKEN", world.key("second-reviewer", &["reviewer"]).token);
    approve
        .env("VAULT_TOKEN", world.vault.token_for("auditor"))
        .run()
        .exits(1)
        .says("vault_denied");
    world.api.post("credentials", skill.request()).fails(403, "version_pending");
    approve.env("VAULT_TOKEN", world.vault.token_for("reviewer")).run().exits(0);
    world.issue(&skill);
}

#[test]
fn an_approval_is_not_activated_unless_vault_holds_exactly_its_objects() {
    let world = World::shared();
    let skill = world.submit(&version(&world, "unwritten", "1"));
    let proposal = world
        .api
        .post(&format!("skills/{}/versions/{}/approvals", skill.id, skill.hash), json!({}))
        .ok();
    let name = text(&proposal["approval"]);
    let activate = || world.api.post(&format!("approvals/{name}/activate"), json!({}));
    assert!(activate().fails(409, "vault_objects_differ").contains("is not in Vault"));
    world
        .vault
        .post(
            &format!("sys/policies/acl/{name}"),
            json!({"policy": "path \"*\" { capabilities = [\"read\"] }"}),
        )
        .ok();
    assert!(activate().fails(409, "vault_objects_differ").contains("differs"));

    world.api.delete(&format!("approvals/{name}")).ok();
    eventually("what was written is removed", || world.objects(&skill).is_empty());
    world.api.post("credentials", skill.request()).fails(403, "version_pending");
}
