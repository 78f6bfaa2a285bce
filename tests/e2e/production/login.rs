//! The broker's ways into Vault.

use std::fs;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use jsonwebtoken::get_current_timestamp as now;
use serde_json::{Value, json};

use super::fixtures::{Signer, Stub, make_certificates, write_private};
use crate::support::{Fault, Options, Run, Skill, World, eventually, text};

fn issues(world: &World, skill: &Skill) -> bool {
    world.api.post("credentials", skill.request()).status == 201
}

fn revoke_logins(world: &World, mount: &str) {
    world.vault.post(&format!("sys/leases/revoke-prefix/auth/{mount}"), json!({})).ok();
}

#[test]
fn a_new_secret_id_needs_no_restart_and_wrong_guesses_lock_nobody_out() {
    let world = World::start();
    let (skill, file) = (world.reader("approle"), world.path("broker/vault-secret-id"));
    let (role, old) = ("auth/skillkey-skill-login/role/broker", fs::read_to_string(&file).unwrap());
    world.vault.post(&format!("{role}/secret-id/destroy"), json!({"secret_id": old})).ok();
    revoke_logins(&world, "skillkey-skill-login");
    for _ in 0..8 {
        let reply = world.api.post("credentials", skill.request());
        assert!(reply.status == 503 && text(&reply.body["detail"]).contains("log in"), "{reply:?}");
    }
    world.run(["setup", "--dir", "broker"]).exits(0);
    assert_ne!(fs::read_to_string(&file).unwrap(), old);
    eventually("it has logged in", || issues(&world, &skill));
}

#[test]
fn it_logs_in_again_before_its_token_ends_and_keeps_the_old_one_if_that_fails() {
    let world = World::with(Options { proxy: true, ..Options::default() });
    let skill = world.reader("renewing");
    let logins = Arc::new(Mutex::new(0));
    let counted = logins.clone();
    // The first token seems to last two seconds, and no later login works.
    world.proxy().set(move |call| {
        let mut logins = counted.lock().unwrap();
        *logins += usize::from(call.ends_with("/login"));
        call.ends_with("/login").then(|| match *logins {
            1 => Fault::Alter(|reply| reply["auth"]["lease_duration"] = 2.into()),
            _ => Fault::Refuse,
        })
    });
    world.broker.restart();
    eventually("it has tried again", || *logins.lock().unwrap() >= 2);
    world.issue(&skill);
    eventually("it says so", || world.metrics().contains("{task=\"Vault login\"} 1"));
    world.proxy().heal();
    eventually("it has a new token", || world.metrics().contains("{task=\"Vault login\"} 0"));
}

#[test]
fn it_logs_in_as_its_service_account_with_whatever_token_the_file_now_holds() {
    let (world, signer) = (World::start(), Signer::ecdsa("cluster"));
    let (skill, valid) = (world.reader("kubernetes"), Arc::new(Mutex::new((String::new(), ""))));
    let reviewed = valid.clone();
    let cluster = Stub::start(move |_, _, review: Value| {
        let (token, name) = &*reviewed.lock().unwrap();
        let user =
            json!({"username": format!("system:serviceaccount:security:{name}"), "uid": name});
        let (is_valid, audiences) =
            (review["spec"]["token"] == *token, &review["spec"]["audiences"]);
        Some(json!({"status": {"authenticated": is_valid, "user": user, "audiences": audiences}}))
    });
    let project = |name: &'static str| {
        let token = signer.sign(&json!({
            "iss": "cluster", "aud": ["vault"], "exp": now() + 3600, "iat": now(),
            "sub": format!("system:serviceaccount:security:{name}"),
            "kubernetes.io": {"namespace": "security", "serviceaccount": {"name": name, "uid": name}},
        }));
        write_private(&world.path("broker/projected"), &token);
        *valid.lock().unwrap() = (token, name);
    };
    make_certificates(&world.path("pki"), "127.0.0.1");
    let ca = fs::read_to_string(world.path("pki/ca.pem")).unwrap();
    world.vault.post("sys/auth/east", json!({"type": "kubernetes"})).ok();
    let config = json!({"kubernetes_host": cluster.address, "kubernetes_ca_cert": ca, "disable_local_ca_jwt": true});
    world.vault.post("auth/east/config", config).ok();

    world.run(["setup", "--dir", "broker", "--kubernetes", "security/*"]).exits(2);
    world
        .run([
            "setup",
            "--dir",
            "broker",
            "--kubernetes",
            "security/skillkey",
            "--auth-mount",
            "east",
        ])
        .exits(0);
    world.vault.delete("sys/auth/skillkey-skill-login").ok();
    project("skillkey");
    world.reconfigure(|text| text.replace("[vault]", "[vault]\njwt_file = 'projected'"));
    assert_eq!(world.read(&world.issue(&skill), &skill.secret()).status, 200);

    project("another");
    revoke_logins(&world, "east");
    world.api.post("credentials", skill.request()).fails(503, "vault_denied");
    project("skillkey");
    eventually("it has logged in", || issues(&world, &skill));
    world.run(["setup", "--dir", "broker"]).exits(0);
    assert_eq!(world.vault.get("sys/auth").ok()["data"]["skillkey-skill-login/"], Value::Null);
}

#[test]
fn it_waits_for_vault_agent_and_follows_the_tokens_that_it_writes() {
    let world = World::start();
    let (skill, sink) = (world.reader("agent"), world.path("agent-token"));
    world.run(["setup", "--dir", "broker", "--vault-token-file", "agent-token"]).exits(0);
    world.broker.restart();
    let detail = world.api.post("credentials", skill.request()).fails(503, "vault_denied");
    assert!(detail.contains("agent-token"), "{detail}");

    fs::write(world.path("role-id"), "skillkey-skill-broker").unwrap();
    let files = json!({
        "role_id_file_path": world.path("role-id"),
        "secret_id_file_path": world.path("broker/vault-secret-id"),
        "remove_secret_id_file_after_reading": false,
    });
    let config = json!({
        "vault": {"address": world.vault.address},
        "exit_after_auth": true,
        "auto_auth": {
            "method": [{"type": "approle", "mount_path": "auth/skillkey-skill-login", "config": files}],
            "sinks": [{"sink": {"type": "file", "config": {"path": sink}}}],
        },
    });
    fs::write(world.path("agent.json"), config.to_string()).unwrap();
    for _ in 0..2 {
        revoke_logins(&world, "skillkey-skill-login");
        assert!(!issues(&world, &skill));
        let mut agent = Command::new("vault");
        agent.args(["agent", "-config"]).arg(world.path("agent.json")).env_remove("VAULT_ADDR");
        agent.stdin(Stdio::null()).run().exits(0);
        eventually("it has the agent's token", || issues(&world, &skill));
    }
    let both = fs::read_to_string(world.path("broker/skillkey.toml"))
        .unwrap()
        .replace("[vault]", "[vault]\nsecret_id_file = 'x'");
    fs::write(world.path("both.toml"), both).unwrap();
    world.run(["serve", "--config", "both.toml"]).exits(2).says("one way to log in");
}
