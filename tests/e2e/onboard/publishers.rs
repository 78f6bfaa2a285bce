//! Signatures, as the broker judges them.

use std::fs;

use serde_json::json;
use skillkey::manifest::Location;

use super::{ruled, ssh_key};
use crate::support::{Run, World, eventually, text};

fn sign(world: &World, id: &str, key: &str) -> String {
    text(&world.json(["sign", &format!("skills/{id}"), "--key", key])["signer"])
}

#[test]
fn the_operator_requires_and_withdraws_signers() {
    let world = ruled("# The defaults");
    let [acme, acme2, _] =
        ["acme", "acme2", "other"].map(|key| ssh_key(&world.path(key), &["-ted25519"]));
    let skill = world.reader("signed");
    let trust =
        format!("[signatures]\nrequired = true\npublishers = {{acme = '{acme}', new = '{acme2}'}}");
    world.change_rules(&trust);
    assert_eq!(world.answer(&skill), "signature_required");
    let submit = || world.run(["submit", "skills/signed"]);
    submit().exits(1).says("signature_required");
    let foreign = sign(&world, "signed", "other");
    submit().exits(1).says("signer_not_trusted").says(&foreign);
    assert_eq!(world.ledger("kind=submission_refused")[1]["code"], "signer_not_trusted");

    // A signature counts only once a reviewer has seen it.
    let trusted = sign(&world, "signed", "acme");
    submit().exits(0).says("and the approved version by nobody");
    assert_eq!(world.answer(&skill), "signature_required");
    world.run(["review", "signed", &skill.hash]).says("trusted as acme");
    world.approve(&skill.dir);
    assert_eq!(world.answer(&skill), "issued");

    world.change_rules(&format!("{trust}\nwithdrawn = ['{trusted}']"));
    assert_eq!(world.answer(&skill), "signer_withdrawn");
    eventually("there is a finding", || world.findings_on(&skill).concat().contains(&trusted));
    submit().exits(1).says("signer_withdrawn").says(&trusted);
    sign(&world, "signed", "acme2");
    world.approve(&skill.dir);
    assert_eq!(world.answer(&skill), "issued");
}

#[test]
fn a_change_of_signer_needs_a_second_person() {
    let world = World::shared();
    for key in ["first-key", "second-key"] {
        ssh_key(&world.path(key), &["-ted25519"]);
    }
    let add = |version: &str, key: Option<&str>| {
        let dir = world.write_skill("resigned", "{}", &[("version", version)]);
        match key {
            Some(key) => drop(sign(&world, "resigned", key)),
            None => fs::remove_file(dir.join("permissions.yaml.sig")).unwrap(),
        }
        world.run(["add", "skills/resigned"])
    };
    add("1", Some("first-key")).exits(0).says("NOT a trusted publisher");
    add("2", Some("first-key")).exits(0);
    add("3", Some("second-key")).exits(1).says("elevated_review_required");
    add("4", None).exits(1).says("is signed by nobody");

    // Nor can whoever brings the new signature to another's submission approve it.
    let both = world.key("resigner", &["submitter", "reviewer"]);
    let hash = text(&world.json(["check", "skills/resigned"])["manifest_hash"]);
    let waiting =
        world.run_as(&both, &["approve", "resigned", &hash, "--print", "shell"]).exits(0).stdout;
    sign(&world, "resigned", "second-key");
    world.run_as(&both, &["add", "skills/resigned"]).exits(1).says("elevated_review_required");

    // Nor does an approval that waits for its policies carry over to it.
    sign(&world, "resigned", "first-key");
    world.run(["submit", "skills/resigned"]).exits(0);
    world.shell(&waiting).run().exits(0);
    let name = waiting.lines().next().unwrap().rsplit(' ').next().unwrap();
    world.run_as(&both, &["activate", name]).exits(1).says("signer_changed");
}

#[test]
fn the_broker_verifies_for_itself() {
    let world = World::shared();
    ssh_key(&world.path("own-key"), &["-ted25519"]);
    let dir = world.write_skill("verified", "{}", &[("run.py", "1")]);
    sign(&world, "verified", "own-key");
    let signature = fs::read_to_string(dir.join("permissions.yaml.sig")).unwrap();
    fs::write(dir.join("run.py"), "2").unwrap();
    world.run(["submit", "skills/verified"]).exits(1).says("`run.py` was changed");

    let skill = Location { folder: &dir, id: None, manifest: None }.load_unsigned().unwrap();
    for (signature, cause) in [(&*signature, "`run.py` was changed"), ("", "not an SSH signature")]
    {
        let body = json!({"manifest": skill.source, "files": skill.files, "signature": signature});
        let detail =
            world.api.post("skills/verified/versions", body).fails(422, "invalid_signature");
        assert!(detail.contains(cause), "{detail}");
    }
    world.api.get("skills/verified").fails(404, "not_found");
}

#[test]
fn a_strangers_signature_does_not_displace_a_publishers() {
    let world = ruled("# The defaults");
    let [acme, _] = ["acme", "other"].map(|key| ssh_key(&world.path(key), &["-ted25519"]));
    world.change_rules(&format!("[signatures]\npublishers = {{acme = '{acme}'}}"));
    world.write_skill("claimed", "shell: true", &[]);
    let publisher = sign(&world, "claimed", "acme");
    world.json(["submit", "skills/claimed"]);
    sign(&world, "claimed", "other");
    assert_eq!(world.json(["submit", "skills/claimed"])["signer"], publisher);
}
