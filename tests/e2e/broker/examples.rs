//! The examples in `docs/provisioner.md`, run as they stand.

use std::process::Command;

use crate::support::{Run, World};

fn example(heading: &str) -> &'static str {
    let (_, section) = include_str!("../../../docs/provisioner.md").split_once(heading).unwrap();
    section.split("```").nth(1).unwrap().split_once('\n').unwrap().1
}

#[test]
fn the_provisioners_examples_work() {
    let world = World::shared();
    let (skill, key) = (world.reader("documented"), world.key("documented", &["provisioner"]));
    let run = |program: &str, heading: &str| {
        let mut command = Command::new(program);
        command
            .args(["-c", example(heading)])
            .env("NO_PROXY", "*")
            .env("VAULT_ADDR", &world.vault.address);
        command.env("SKILLKEY_ADDR", &key.address).env("SKILLKEY_TOKEN", &key.token);
        command.env("SKILL_ID", &skill.id).env("MANIFEST_HASH", &skill.hash).run().exits(0)
    };
    assert_eq!(run("sh", "## With curl").json()["num_uses"], 10);
    assert_eq!(run("python3", "## With Python").stdout, "fields: key\n");
    assert_eq!(key.get("credentials").ok()["credentials"][0]["state"], "released");
}
