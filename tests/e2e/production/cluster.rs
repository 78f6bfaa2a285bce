//! Vault as it is in production: behind a private CA, and as a cluster.

use std::fs;

use serde_json::{Value, json};

use super::fixtures::make_certificates;
use crate::support::{Options, Run, Vault, World, eventually, wait_for};

#[test]
fn the_broker_and_its_runs_reach_vault_under_a_private_ca_and_name_the_namespace() {
    let pki = tempfile::tempdir().unwrap();
    let [ours, foreign] = ["ours", "foreign"].map(|name| pki.path().join(name));
    make_certificates(&ours, "127.0.0.1");
    make_certificates(&foreign, "127.0.0.1");
    let vault = Vault::start_with(false, Some(&ours));
    let (address, world) = (vault.tls_address.clone(), World::on(vault, Options::default()));
    world.vault.post("sys/config/auditing/request-headers/x-vault-namespace", json!({})).ok();
    let skill = world.reader("private");
    let setup = |ca: &std::path::Path| {
        let mut setup = world.command(["setup", "--dir", "broker"]);
        setup.env("VAULT_ADDR", &address).env("VAULT_CACERT", ca.join("ca.pem"));
        setup.env("VAULT_NAMESPACE", "team/agents").env("VAULT_SKIP_VERIFY", "1").run()
    };
    setup(&foreign).exits(3).says("certificate");
    setup(&ours).exits(0);
    world.broker.restart();

    let read =
        format!("curl -sf -H \"X-Vault-Token: $VAULT_TOKEN\" $VAULT_ADDR/v1/{}", skill.secret());
    fs::create_dir(world.path("work")).unwrap();
    world
        .run(["run", "skills/private", "--workspace", "work", "--", "sh", "-c", &read])
        .exits(0)
        .says("private-value");
    // Vault's community edition ignores the header, so this shows only that it is sent.
    let log = fs::read_to_string(world.path("audit.log")).unwrap();
    for path in ["auth/skillkey-skill-login/login", "auth/token/create/skill_", &skill.secret()] {
        let line = log.lines().rfind(|line| line.contains(&format!("\"path\":\"{path}"))).unwrap();
        let line: Value = serde_json::from_str(line).unwrap();
        assert_eq!(
            line["request"]["headers"]["x-vault-namespace"],
            json!(["team/agents"]),
            "{path}"
        );
    }

    world.reconfigure(|text| text.replace("ours/ca.pem", "foreign/ca.pem"));
    let detail = world.api.post("credentials", skill.request()).fails(503, "vault_unreachable");
    assert!(detail.contains("certificate"), "{detail}");
}

#[test]
fn issuance_and_revocation_go_on_through_the_death_of_the_raft_leader() {
    let mut leader = Vault::start(true);
    leader
        .post(
            "sys/storage/raft/autopilot/configuration",
            json!({"server_stabilization_time": "1s"}),
        )
        .ok();
    let (standby, _third) = (leader.follower(), leader.follower());
    eventually("all three vote", || {
        let servers =
            leader.get("sys/storage/raft/configuration").body["data"]["config"]["servers"].take();
        servers.as_array().into_iter().flatten().filter(|it| it["voter"] == true).count() == 3
    });
    let world = World::on(standby, Options { no_audit: true, ..Options::default() });
    let (good, bad) = (world.reader("good"), world.reader("bad"));
    let (kept, doomed) = (world.issue(&good), world.issue(&bad));

    leader.process.kill();
    let revocation = world.api.post("skills/bad/revoke", json!({"reason": "in an election"})).ok();
    world.api.post("credentials", bad.request()).fails(403, "skill_revoked");
    let fresh = wait_for("a new leader mints", || {
        let reply = world.api.post("credentials", good.request());
        assert!([201, 503].contains(&reply.status), "{reply:?}");
        (reply.status == 201).then_some(reply.body)
    });
    world.final_receipt(&revocation);
    assert_eq!(world.read(&doomed, &bad.secret()).status, 403);
    assert_eq!([&kept, &fresh].map(|it| world.read(it, &good.secret()).status), [200, 200]);
    assert_eq!(world.vault.skill_tokens().len(), 2);
    assert_eq!(world.findings(), [""; 0]);
}
