use serde_json::json;

use crate::support::{Run, World, text};

const MANIFEST: &str =
    "credentials: {vault: [{path: secret/data/skills/ID/*, capabilities: [read]}]}";

/// The approval that printed code is for.
fn name_in(code: &str) -> String {
    code.lines().next().unwrap().rsplit(' ').next().unwrap().to_owned()
}

#[test]
fn a_team_applies_the_policies_itself_and_is_told_what_to_remove() {
    let world = World::shared();
    let skill = world.submit(&world.write_skill("coded", &MANIFEST.replace("ID", "coded"), &[]));
    world.vault.put(&skill.secret(), json!({"key": "value"}));
    let without_vault = |arguments: &[&str]| {
        world.command(arguments).env_remove("VAULT_TOKEN").env_remove("VAULT_ADDR").run()
    };
    let print = || {
        let script =
            without_vault(&["approve", "coded", &skill.hash, "--print", "shell"]).exits(0).stdout;
        (name_in(&script), script)
    };
    let (name, script) = print();
    let activate = |name| without_vault(&["activate", name]);
    activate(&name).exits(1).says("is not in Vault");
    world.shell(&script.replace(r#"["read"]"#, r#"["read","list"]"#)).run().exits(0);
    activate(&name).exits(1).says("differs from what was approved");
    assert_eq!(world.answer(&skill), "version_pending");

    world.shell(&script).run().exits(0);
    activate(&name).exits(0);
    let token = world.issue(&skill);
    world.read(&token, &skill.secret()).ok();

    let (renewed, script) = print();
    world.shell(&script).run().exits(0);
    activate(&renewed).exits(0).says(&format!("{name}* from your code"));
    world
        .run(["revoke", "coded", "--reason", "test"])
        .exits(0)
        .says(&format!("{renewed}* from your"));
    let revoked = world.ledger("skill_id=coded&kind=revocation_locked");
    let mut names = [name, renewed];
    names.sort();
    assert_eq!(world.final_receipt(&revoked[0])["remove_from_code"], json!(names));
}

#[test]
fn a_late_activation_undoes_no_newer_approval() {
    let world = World::shared();
    let version =
        |number: u8| world.submit(&world.write_skill("late", &format!("tools: [t{number}]"), &[]));
    let print = |hash: &str| {
        world.run(["approve", "late", hash, "--for", "3d", "--print", "shell"]).exits(0).stdout
    };
    let stale = name_in(&print(&version(1).hash));
    let second = version(2);
    world.run(["approve", "late", &second.hash]).exits(0).says("abandoned").says(&stale);
    world.run(["activate", &stale]).exits(1).says("another version was approved since");
    assert_eq!(world.json(["show", "late"])["manifest_hash"], second.hash);

    // A renewal changes nothing that the waiting version was compared with.
    let third = version(3);
    let script = print(&third.hash);
    world.run(["approve", "late", &second.hash]).exits(0);
    world.shell(&script).run().exits(0);
    world.run(["activate", &name_in(&script)]).exits(0);
    world.run(["show", "late"]).says(&format!("approve late {} --print terraform", third.hash));
}

#[test]
fn a_proposal_waits_a_week_for_code_and_an_hour_otherwise() {
    let world = World::start();
    let skill = world.submit(&world.write_skill("slow", "{}", &[]));
    let propose = |as_code| {
        let route = format!("skills/slow/versions/{}/approvals", skill.hash);
        text(&world.api.post(&route, json!({"as_code": as_code})).ok()["approval"])
    };
    let (by_hand, as_code) = (propose(false), propose(true));
    let abandoned_after = |days: u64| {
        let age = format!("UPDATE approvals SET proposed_at = proposed_at - {}", days * 86_400_000);
        world.sql(&age).exits(0);
        world.run(["reconcile"]);
        Vec::from_iter(world.ledger("kind=approval_ended").iter().map(|it| text(&it["approval"])))
    };
    assert_eq!(abandoned_after(6), std::slice::from_ref(&by_hand));
    assert_eq!(abandoned_after(2), [by_hand, as_code]);
}

#[test]
fn terraform_gets_every_policy_and_the_role() {
    let world = World::shared();
    let skill = world.submit(&world.write_skill("a.tf", &MANIFEST.replace("ID", "a.tf"), &[]));
    let code = world.run(["approve", "a.tf", &skill.hash, "--print", "terraform"]).exits(0).stdout;
    let name = &name_in(&code);
    let code = code.replace(name, "NAME").replace(&name.replace('.', "-"), "NAME");
    let manual = include_str!("../../../docs/review.md");
    let (shown, _) = manual.split_once("```hcl\n").unwrap().1.split_once("```").unwrap();
    assert_eq!(code, shown.replace("tracker", "a.tf"));
}
