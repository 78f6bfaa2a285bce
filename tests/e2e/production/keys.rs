//! API keys that expire and rotate.

use serde_json::json;

use crate::support::{World, eventually, text};

#[test]
fn a_key_expires_and_only_a_later_expiry_brings_it_back() {
    let world = World::shared();
    let key = world.json(["keys", "add", "brief", "--role", "auditor", "--for", "1s"]);
    let brief = world.api.with(&text(&key["token"]));
    eventually("it has expired", || brief.get("whoami").status == 401);
    assert!(brief.get("whoami").fails(401, "unauthenticated").contains("expired at"));
    world.run(["keys", "list"]).exits(0).says(&text(&key["expires_at"]));
    world.run(["keys", "rotate", "brief"]).exits(1).says("has passed");

    let renewed = world.json(["keys", "rotate", "brief", "--for", "1h", "--overlap", "1h"]);
    assert_eq!(
        world.api.with(&text(&renewed["token"])).get("whoami").ok()["expires_at"],
        renewed["expires_at"]
    );
    brief.get("whoami").fails(401, "unauthenticated");
    let stale = json!({"name": "stale", "roles": ["auditor"], "expires_at": "2020-01-01"});
    world.api.post("keys", stale).fails(422, "invalid_request");
}

#[test]
fn a_rotated_key_keeps_its_credentials_and_its_old_token_lasts_only_for_the_overlap() {
    let world = World::shared();
    let (skill, first) = (world.reader("rotating"), world.key("rotating", &["provisioner"]));
    let rotate = |options: &[&str]| {
        world
            .api
            .with(&text(&world.json(["keys", "rotate", "rotating"].iter().chain(options))["token"]))
    };
    let second = rotate(&["--overlap", "1h"]);
    let credential = first.post("credentials", skill.request()).ok();
    second.delete(&format!("credentials/{}", text(&credential["credential_id"]))).ok();

    let third = rotate(&[]);
    first.get("whoami").fails(401, "unauthenticated");
    second.get("whoami").fails(401, "unauthenticated");
    let fourth = rotate(&["--overlap", "1s"]);
    eventually("the overlap is over", || third.get("whoami").status == 401);
    fourth.post("keys/rotating/rotate", json!({})).fails(403, "role_not_allowed");
    assert_eq!(
        world
            .ledger("kind=key_rotated")
            .iter()
            .filter(|it| it["key"]["name"] == "rotating")
            .count(),
        3
    );

    let fifth = rotate(&["--overlap", "1h"]);
    world.run(["keys", "remove", "rotating"]).exits(0);
    assert_eq!([fourth, fifth].map(|key| key.get("whoami").status), [401, 401]);
}
