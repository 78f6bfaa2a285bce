//! Receipts follow dynamic secrets into the systems that hold them.

use std::iter;
use std::sync::mpsc;
use std::time::Duration;

use serde_json::{Value, json};

use super::role;
use crate::support::{Options, Postgres, Reply, Skill, World, eventually, text};

/// A skill that gets logins to a real PostgreSQL database through Vault's database engine.
fn database_skill(world: &World, backend: &Postgres) -> Skill {
    world.vault.post("sys/mounts/database", json!({"type": "database"})).ok();
    let url = format!("{}?sslmode=disable", backend.url);
    let config = json!({"plugin_name": "postgresql-database-plugin", "connection_url": url, "allowed_roles": ["reader"]});
    world.vault.post("database/config/app", config).ok();
    let create =
        r#"CREATE ROLE "{{name}}" LOGIN PASSWORD '{{password}}' VALID UNTIL '{{expiration}}'"#;
    let role = json!({"db_name": "app", "creation_statements": create, "revocation_statements": r#"DROP ROLE IF EXISTS "{{name}}""#});
    world.vault.post("database/roles/reader", role).ok();
    world.skill(
        "reports",
        "credentials: {vault: [{path: database/creds/reader, capabilities: [read]}]}",
        &[],
    )
}

fn statuses(receipt: &Value, kind: &str) -> Vec<String> {
    let items = receipt["items"].as_array().unwrap().iter();
    items.filter(|item| item["kind"] == kind).map(|item| text(&item["status"])).collect()
}

#[test]
fn a_database_login_is_confirmed_gone_only_once_it_is() {
    let (backend, elsewhere) = (Postgres::create(), Postgres::create());
    let timing = "patrol_every = \"10m\"\nreconcile_every = \"10m\"";
    let world = World::with(Options { proxy: true, timing, ..Options::default() });
    let skill = database_skill(&world, &backend);
    let credential = world.issue(&skill);
    let secret = world.read(&credential, "database/creds/reader").ok();
    let mut login = elsewhere.url.clone();
    login.set_username(&text(&secret["data"]["username"])).unwrap();
    login.set_password(Some(&text(&secret["data"]["password"]))).unwrap();
    let can_log_in = || Postgres::psql(&login, "SELECT 1").status == 0;
    assert!(can_log_in());

    // Vault cannot reach the database through which it would drop the login.
    backend.set_reachable(false);
    let revocation = world.revoke(&skill).ok();
    let receipt =
        || world.api.get(&format!("revocations/{}", text(&revocation["revocation_id"]))).ok();
    eventually("all but the lease is confirmed", || {
        statuses(&receipt(), "dynamic_path") == ["confirmed"]
    });
    assert_eq!(
        (text(&receipt()["state"]), statuses(&receipt(), "lease")),
        ("cut".into(), vec!["pending".into()])
    );
    assert!(can_log_in() && world.vault.skill_tokens().is_empty());

    // The wait lists nothing, but what comes back meanwhile is gone before the receipt is complete.
    let (sender, calls) = mpsc::channel();
    world.proxy().set(move |call| sender.send(call.to_owned()).ok().and(None));
    let policy = json!({"policy": r#"path "a" { capabilities = ["read"] }"#});
    world.vault.post(&format!("sys/policies/acl/{}", role(&credential)), policy).ok();
    let next = || calls.recv_timeout(Duration::from_secs(30)).unwrap();
    for _ in 0..2 {
        for call in iter::repeat_with(next).take_while(|call| !call.contains("revocations/")) {
            assert!(!call.starts_with("LIST sys/policies"));
        }
    }

    backend.set_reachable(true);
    // Vault would retry by itself within a minute.
    eventually("Vault has ended the lease", || {
        world
            .vault
            .post("sys/leases/revoke", json!({"lease_id": secret["lease_id"], "sync": true}))
            .status
            == 204
    });
    let receipt = world.final_receipt(&revocation);
    assert!(!can_log_in() && world.objects(&skill).is_empty());
    assert_eq!(
        (statuses(&receipt, "lease"), &receipt["rotate"]),
        (vec!["confirmed".into()], &json!([]))
    );
    assert!(
        receipt["items"].as_array().unwrap().iter().any(|item| item["name"] == secret["lease_id"])
    );
}

#[test]
fn without_the_lease_ids_the_receipt_says_unknown() {
    let backend = Postgres::create();
    let world = World::with(Options { no_audit: true, ..Options::default() });
    let skill = database_skill(&world, &backend);
    world.read(&world.issue(&skill), "database/creds/reader").ok();
    let receipt = world.json(["revoke", &skill.id, "--reason", "x"]);
    assert_eq!(
        (statuses(&receipt, "dynamic_path"), statuses(&receipt, "lease")),
        (vec!["unknown".into()], vec![])
    );
}

#[test]
fn a_certificate_is_not_revocable_until_it_expires() {
    let world = World::start();
    world.vault.post("sys/mounts/pki", json!({"type": "pki"})).ok();
    world
        .vault
        .post(
            "pki/root/generate/internal",
            json!({"common_name": "ca", "key_type": "ec", "ttl": "9h"}),
        )
        .ok();
    world
        .vault
        .post("pki/roles/web", json!({"allow_any_name": true, "key_type": "ec", "ttl": "1h"}))
        .ok();
    let skill = world.skill(
        "certs",
        "credentials: {vault: [{path: pki/issue/web, capabilities: [update]}]}",
        &[],
    );
    world
        .vault
        .with(&text(&world.issue(&skill)["client_token"]))
        .post("pki/issue/web", json!({"common_name": "a.test"}))
        .ok();
    let wrapping = world
        .vault
        .with(&text(&world.issue(&skill)["client_token"]))
        .request("POST", "pki/issue/web");
    Reply::to(wrapping.header("x-vault-wrap-ttl", "1h").json(&json!({"common_name": "b.test"})))
        .ok();
    world
        .run(["revoke", &skill.id, "--reason", "x"])
        .says("was wrapped")
        .says("pki/issue/web: unknown")
        .exits(0)
        .says("pki/issue/web")
        .says("not revocable until 2");
}

#[test]
fn nothing_is_confirmed_of_an_engine_whose_secrets_can_outlive_their_lease() {
    let world = World::start();
    let post = |path, body| world.vault.post(path, body).ok();
    post("sys/mounts/ssh", json!({"type": "ssh"}));
    post("ssh/config/ca", json!({"key_type": "ed25519"}));
    post(
        "ssh/roles/signed",
        json!({"key_type": "ca", "allow_user_certificates": true, "default_user": "a", "allowed_users": "a"}),
    );
    post(
        "ssh/roles/leased",
        json!({"key_type": "otp", "default_user": "a", "cidr_list": "127.0.0.0/8"}),
    );
    let paths = "[{path: ssh/issue/signed, capabilities: [update]}, {path: ssh/creds/leased, capabilities: [update]}]";
    let skill = world.skill("hops", &format!("credentials: {{vault: {paths}}}"), &[]);
    let as_skill = world.vault.with(&text(&world.issue(&skill)["client_token"]));
    as_skill.post("ssh/issue/signed", json!({"key_type": "ed25519"})).ok();
    as_skill.post("ssh/creds/leased", json!({"ip": "127.0.0.1"})).ok();

    let receipt = world.final_receipt(&world.revoke(&skill).ok());
    for kind in ["dynamic_path", "lease"] {
        assert_eq!(statuses(&receipt, kind), ["unknown"; 2], "{receipt}");
    }
    assert_eq!(receipt.to_string().matches("end them at their source").count(), 4);
}
