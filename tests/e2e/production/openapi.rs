//! The API keeps to its own description.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::support::{Run, World, text};

/// No schema can say which well-formed requests the broker's rules will accept.
const UNCHECKED: &str = "positive_data_acceptance";

#[test]
fn schemathesis_finds_no_reply_that_the_description_does_not_allow() {
    let world = World::start();
    let (skill, gone) = (world.reader("described"), world.reader("gone"));
    let credential = world.issue(&skill);
    let revocation =
        world.api.post(&format!("skills/{}/revoke", gone.id), json!({"reason": "x"})).ok();
    // Real IDs, so that replies other than 404 are checked too.
    let mut config =
        format!("[parameters]\n'path.hash' = '{}'\n'path.name' = 'spare'\n", skill.hash);
    for (folder, id) in [
        ("skills", skill.id.clone()),
        ("credentials", text(&credential["credential_id"])),
        ("revocations", text(&revocation["revocation_id"])),
    ] {
        config += &format!(
            "[[operations]]\ninclude-path-regex = '^/v1/{folder}/'\nparameters = {{'path.id' = '{id}'}}\n"
        );
    }
    config += &format!(
        "[[operations]]\ninclude-operation-id = ['issue', 'start_run']\n\
         parameters = {{'body.skill_id' = '{}', 'body.manifest_hash' = '{}'}}\n",
        skill.id, skill.hash
    );
    fs::write(world.path("schemathesis.toml"), config).unwrap();
    world.key("spare", &["auditor"]);

    let examples = std::env::var("SKILLKEY_TEST_EXAMPLES").unwrap_or("5".into());
    Command::new("schemathesis")
        .args(["run", &format!("{}/openapi.json", world.api.address)])
        .args(["--header", &format!("Authorization: Bearer {}", world.api.token)])
        .args([
            "--checks",
            "all",
            "--exclude-checks",
            UNCHECKED,
            "--phases",
            "fuzzing",
            "--seed",
            "1",
            "--max-examples",
            &examples,
        ])
        .args(["--suppress-health-check", "all", "--generation-database", "none"])
        .args(["--request-timeout", "120"])
        .current_dir(world.path(""))
        .run()
        .exits(0);
    assert!(world.ledger("kind=credential_issued").len() > 1, "it never got as far as a token");
}
