//! What a token is, and what it cannot do.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::{MINT, role};
use crate::support::{Fault, Options, Reply, Run, World, eventually, text};

#[test]
fn a_token_is_a_short_orphan_that_cannot_renew_or_have_children() {
    let world = World::shared();
    let skill = world.reader("bounded");
    let credential = world.json(["issue", &skill.id, &skill.hash]);
    assert_eq!(
        (&credential["lease_duration"], &credential["num_uses"]),
        (&json!(1800), &json!(500))
    );

    let token = world.vault.with(&text(&credential["client_token"]));
    let own = &token.get("auth/token/lookup-self").ok()["data"];
    assert_eq!(own["policies"], credential["policy_names"]);
    assert_eq!(
        [&own["orphan"], &own["renewable"], &own["entity_id"]],
        [&json!(true), &json!(false), &json!("")]
    );
    let meta = json!({
        "skill_id": skill.id, "manifest_hash": skill.hash,
        "policy_revision": credential["policy_revision"], "credential_id": credential["credential_id"],
    });
    assert_eq!(own["meta"], meta);
    assert_eq!(
        role(&credential),
        format!("skill_bounded_{}_{}", &skill.hash[..12], text(&meta["policy_revision"]))
    );

    let mint = format!("auth/token/create/{}", role(&credential));
    for path in [
        "auth/token/renew-self",
        "auth/token/create",
        "auth/token/create-orphan",
        &mint,
        "cubbyhole/x",
        &skill.secret(),
    ] {
        assert_eq!(token.post(path, json!({"data": {}})).status, 403, "{path}");
    }
    assert_eq!(world.view(&credential).get("client_token"), None);
}

#[test]
fn a_token_ends_with_its_uses_or_its_time() {
    let world = World::shared();
    let skill = world.reader("ending");
    let counted = world.issue_with(&skill, json!({"uses": 3})).ok();
    let statuses: Vec<_> = (0..4).map(|_| world.read(&counted, &skill.secret()).status).collect();
    assert_eq!(statuses, [200, 200, 200, 403]);
    eventually("it is exhausted", || world.view(&counted)["state"] == "exhausted");
    assert_eq!(world.view(&counted)["uses_seen"], 3);

    let timed = world.issue_with(&skill, json!({"ttl_seconds": 1})).ok();
    eventually("it has expired", || world.view(&timed)["state"] == "expired");
    assert_eq!(world.read(&timed, &skill.secret()).status, 403);
    eventually("the ledger says so", || {
        world.timeline(&timed).contains(&"credential_expired".into())
    });
}

#[test]
fn options_only_narrow() {
    let world = World::shared();
    let [a, b, key] = ["a", "b", "key"].map(|name| format!("secret/data/skills/narrow/{name}"));
    let manifest = format!(
        "credentials:\n  ttl: 10m\n  uses: 50\n  vault: [{{path: {a}, capabilities: [read]}}, {{path: {b}, capabilities: [read]}}]\n  \
         secrets: [{{path: {key}, field: key, env: KEY}}]\n"
    );
    let skill = world.skill("narrow", &manifest, &[]);
    [&a, &b, &key].iter().for_each(|path| world.vault.put(path, json!({"key": "x"})));
    let reach = |credential: Value| [&a, &b, &key].map(|path| world.read(&credential, path).status);

    assert_eq!(reach(world.issue(&skill)), [200, 200, 403]);
    assert_eq!(
        reach(world.issue_with(&skill, json!({"approved_scope": {"paths": [b]}})).ok()),
        [403, 200, 403]
    );
    assert_eq!(
        reach(world.issue_with(&skill, json!({"approved_scope": {"paths": []}})).ok()),
        [403, 403, 403]
    );
    for wider in [
        json!({"ttl_seconds": 601}),
        json!({"uses": 51}),
        json!({"approved_scope": {"paths": ["secret/data/skills/narrow/*"]}}),
    ] {
        world.issue_with(&skill, wider).fails(403, "scope_exceeded");
    }
    for unlimited in [json!({"ttl_seconds": 0}), json!({"uses": 0}), json!({"ttl": 5})] {
        world.issue_with(&skill, unlimited).fails(422, "invalid_request");
    }

    let for_secret = json!({"skill_id": skill.id, "manifest_hash": skill.hash, "approved_scope": {"paths": [key]}});
    world
        .key("narrow-provisioner", &["provisioner"])
        .post("credentials", for_secret.clone())
        .fails(403, "role_not_allowed");
    assert_eq!(
        reach(world.key("narrow-supervisor", &["supervisor"]).post("credentials", for_secret).ok()),
        [403, 403, 200]
    );
}

#[test]
fn a_release_revokes_the_token_and_only_its_holder_may_ask() {
    let world = World::shared();
    let skill = world.reader("released");
    let [holder, other] = ["holder", "bystander"].map(|name| world.key(name, &["provisioner"]));
    let credential = holder.post("credentials", skill.request()).ok();
    let path = format!("credentials/{}", text(&credential["credential_id"]));
    other.get(&path).fails(404, "not_found");
    other.delete(&path).fails(404, "not_found");
    assert_eq!(other.get("credentials").ok()["credentials"], json!([]));
    assert!(world.is_live(&credential));

    for _ in 0..2 {
        assert_eq!(holder.delete(&path).ok()["state"], "released");
    }
    assert!(!world.is_live(&credential));
    assert_eq!(
        world.timeline(&credential),
        ["credential_requested", "credential_issued", "credential_released", "token_gone"]
    );
    world
        .run(["credentials", "--skill", "released", "--state", "released"])
        .exits(0)
        .says(&text(&credential["accessor"]));
}

#[test]
fn retries_with_one_idempotency_key_leave_one_live_token() {
    let world = World::with(Options { proxy: true, ..Options::default() });
    let (skill, other) = (world.reader("retried"), world.reader("other"));
    let attempt = |request: Value| {
        Reply::to(
            world.api.request("POST", "credentials").header("idempotency-key", "k").json(&request),
        )
    };

    let (first, second) = (attempt(skill.request()).ok(), attempt(skill.request()).ok());
    assert_eq!((world.is_live(&first), world.is_live(&second)), (false, true));
    assert_eq!(world.view(&first)["state"], "revoked");
    attempt(other.request()).fails(409, "idempotency_conflict");

    world.proxy().once(MINT, Fault::LoseReply);
    attempt(skill.request()).fails(503, "vault_unreachable");
    let after_loss = attempt(skill.request()).ok();
    eventually("the token that nobody got is gone", || world.vault.skill_tokens().len() == 1);
    assert!(world.is_live(&after_loss));

    std::thread::scope(|scope| {
        (0..20).for_each(|_| drop(scope.spawn(|| attempt(skill.request()))))
    });
    assert_eq!(world.vault.skill_tokens().len(), 1);
    assert_eq!(world.findings(), [""; 0]);
}

#[test]
fn a_token_that_is_not_as_asked_is_revoked_and_never_handed_out() {
    let world = World::with(Options { proxy: true, ..Options::default() });
    let skill = world.reader("checked");
    let alterations: [fn(&mut Value); 11] = [
        |reply| reply["auth"]["policies"].as_array_mut().unwrap().push("default".into()),
        |reply| reply["auth"]["lease_duration"] = 1801.into(),
        |reply| reply["auth"]["lease_duration"] = 0.into(),
        |reply| reply["auth"]["num_uses"] = 0.into(),
        |reply| reply["auth"]["renewable"] = true.into(),
        |reply| reply["auth"]["orphan"] = false.into(),
        |reply| reply["auth"]["entity_id"] = "someone".into(),
        |reply| reply["auth"]["token_type"] = "batch".into(),
        |reply| reply["auth"]["metadata"]["skill_id"] = "another".into(),
        |reply| reply["warnings"] = json!(["Policy \"x\" does not exist"]),
        |reply| reply["auth"]["accessor"] = Value::Null,
    ];
    for alter in alterations {
        world.proxy().once(MINT, Fault::Alter(alter));
        let detail = world.api.post("credentials", skill.request()).fails(503, "vault_failed");
        assert!(!detail.contains("hvs."), "{detail}");
    }
    eventually("no token is left", || world.vault.skill_tokens().is_empty());
    assert_eq!(world.reconcile()["totals"]["failed"], alterations.len());
}

#[test]
fn the_brokers_own_token_is_narrow_and_skills_outlive_it() {
    let world = World::start();
    let skill = world.reader("lasting");
    let credential = world.issue(&skill);
    let secret_id = fs::read_to_string(world.path("broker/vault-secret-id")).unwrap();
    let login = json!({"role_id": "skillkey-skill-broker", "secret_id": secret_id});
    let login = world.vault.with("").post("auth/skillkey-skill-login/login", login).ok();
    assert_eq!(login["auth"]["policies"], json!(["skillkey-skill-broker"]));

    let broker = world.vault.with(&text(&login["auth"]["client_token"]));
    world.vault.post("auth/token/roles/other", json!({"allowed_policies": ["default"]})).ok();
    let (name, body) =
        (role(&credential), json!({"policy": "path \"*\" { capabilities = [\"read\"] }"}));
    for path in [
        &format!("sys/policies/acl/{name}"),
        "sys/policies/acl/skill_new",
        "sys/policy/skill_new",
        &format!("auth/token/roles/{name}"),
        "auth/token/roles/skill_new",
        "auth/token/create",
        "auth/token/create-orphan",
        "auth/token/create/other",
        "sys/leases/revoke-prefix/auth/token/create/other",
        "sys/audit/new",
    ] {
        assert_eq!(broker.post(path, body.clone()).status, 403, "{path}");
    }
    assert_eq!(
        broker
            .post(
                &format!("auth/token/create/{name}"),
                json!({"policies": ["skillkey-skill-reviewer"]})
            )
            .status,
        400
    );
    assert_eq!(broker.get(&skill.secret()).status, 403);
    assert_eq!(broker.delete("sys/policies/acl/skillkey-skill-auditor").status, 403);

    world.vault.post("sys/leases/revoke-prefix/auth/skillkey-skill-login", json!({})).ok();
    assert_eq!(broker.get("auth/token/lookup-self").status, 403);
    assert_eq!(world.read(&credential, &skill.secret()).status, 200);
    assert_eq!(world.read(&world.issue(&skill), &skill.secret()).status, 200, "it logs in again");
}

#[test]
fn no_token_is_in_the_database_the_log_or_an_export() {
    let world = World::with(Options { proxy: true, ..Options::default() });
    let (skill, key) = (world.reader("quiet"), world.key("provisioner", &["provisioner"]));
    let credential = key.post("credentials", skill.request()).ok();
    world.read(&credential, &skill.secret()).ok();
    world.proxy().once(MINT, Fault::Alter(|reply| reply["auth"]["orphan"] = "garbled".into()));
    key.post("credentials", skill.request()).fails(503, "vault_failed");
    world
        .run(["revoke", "--accessor", &text(&credential["client_token"]), "--reason", "x"])
        .exits(2);
    world.final_receipt(&world.revoke(&skill).ok());
    world.reconcile();

    let database = match &world.postgres {
        Some(postgres) => Command::new("pg_dump").arg(postgres.url.as_str()).run().exits(0).stdout,
        None => {
            let files = ["", "-wal"]
                .map(|suffix| fs::read(world.path(format!("broker/skillkey.db{suffix}"))).unwrap());
            String::from_utf8_lossy_owned(files.concat())
        }
    };
    let (export, log) = (world.run(["ledger", "export"]).exits(0).stdout, world.broker.log());
    assert!(
        database.contains(&text(&credential["accessor"]))
            && export.contains(&text(&credential["accessor"]))
    );
    let secret_id = fs::read_to_string(world.path("broker/vault-secret-id")).unwrap();
    for kept in [database, export, log] {
        for secret in ["hvs.", "skk_", &key.token[4..], &secret_id, "quiet-value", "PRIVATE+KEY"] {
            assert!(!kept.contains(secret), "{secret} was kept");
        }
    }
}
