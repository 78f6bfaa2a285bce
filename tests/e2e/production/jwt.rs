//! Callers who present a JWT.

use std::fs;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use base64::prelude::*;
use jsonwebtoken::{Algorithm, EncodingKey, get_current_timestamp as now};
use serde_json::{Value, json};

use super::fixtures::{Signer, Stub, write_private};
use crate::support::{BINARY, Run, World, eventually, text};

const RULES: &str = r#"
[[oidc.callers]]
claims = { sub = "system:serviceaccount:agents:*", "kubernetes.io".namespace = "agents" }
roles = ["supervisor"]
skills = ["tracker-*"]

[[oidc.callers]]
claims = { repository_owner_id = 42, ref = "refs/heads/main" }
roles = ["submitter"]

[[oidc.callers]]
claims = { groups = "platform", email = "*@acme.example" }
roles = ["admin"]
"#;

#[derive(Default)]
struct Published {
    /// `None` while the issuer is down.
    keys: Option<Vec<Value>>,
    fetches: u64,
    bearer: Option<String>,
}

struct Issuer {
    stub: Stub,
    published: Arc<Mutex<Published>>,
}

impl Issuer {
    fn trusted_by(world: &World, signers: &[&Signer], settings: &str) -> Self {
        let published = Arc::<Mutex<Published>>::default();
        let shared = published.clone();
        let stub = Stub::start(move |path, headers, _| {
            let address = format!("http://{}", headers["host"].to_str().unwrap());
            if path == "/.well-known/openid-configuration" {
                return Some(json!({"issuer": address, "jwks_uri": format!("{address}/keys")}));
            }
            let mut published = shared.lock().unwrap();
            published.fetches += 1;
            published.bearer = headers.get("authorization").map(|it| it.to_str().unwrap().into());
            Some(json!({"keys": published.keys.as_ref()?}))
        });
        let issuer = Self { stub, published };
        issuer.publish(signers);
        let head =
            format!("name = 'idp'\nissuer = '{}'\naudience = 'skillkey'", issuer.stub.address);
        world.reconfigure(|text| format!("{text}\n[[oidc]]\n{head}\n{settings}\n{RULES}"));
        issuer
    }

    fn publish(&self, signers: &[&Signer]) {
        let keys = signers.iter().map(|signer| signer.jwk());
        self.published.lock().unwrap().keys = Some(keys.chain([json!({"kty": "new"})]).collect());
    }

    /// A null removes a claim.
    fn claims(&self, more: Value) -> Value {
        let mut claims = json!({
            "iss": self.stub.address, "aud": ["other", "skillkey"], "exp": now() + 3600,
            "sub": "system:serviceaccount:agents:one", "kubernetes.io": {"namespace": "agents"},
        });
        claims.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        claims
    }
}

#[test]
fn claims_give_roles_and_skills_and_each_subject_has_only_its_own_credentials() {
    let (world, rsa, ecdsa) = (World::start(), Signer::rsa("a"), Signer::ecdsa("b"));
    let issuer = Issuer::trusted_by(&world, &[&rsa, &ecdsa], "");
    let (allowed, other) = (world.reader("tracker-eu"), world.reader("payroll"));
    let holder = |claims| world.api.with(&rsa.sign(&issuer.claims(claims)));

    let pod = holder(json!({}));
    let credential = pod.post("credentials", allowed.request()).ok();
    assert_eq!(world.read(&credential, &allowed.secret()).status, 200);
    let issued = world.ledger("kind=credential_issued&actor=idp:system:serviceaccount:agents:one");
    assert_eq!(issued[0]["credential_id"], credential["credential_id"]);
    pod.post("credentials", other.request()).fails(403, "skill_not_allowed");
    pod.get("ledger").fails(403, "role_not_allowed");

    let sibling = holder(json!({"sub": "system:serviceaccount:agents:two"}));
    let path = format!("credentials/{}", text(&credential["credential_id"]));
    sibling.get(&path).fails(404, "not_found");
    sibling.delete(&path).fails(404, "not_found");
    assert_eq!(sibling.get("credentials").ok()["credentials"], json!([]));
    let same_pod_later = world.api.with(&ecdsa.sign(&issuer.claims(json!({"jti": "2"}))));
    assert_eq!(same_pod_later.delete(&path).ok()["state"], "released");
    let namesake = json!({"name": "idp:system:serviceaccount:agents:one", "roles": ["auditor"]});
    world.api.post("keys", namesake).fails(422, "invalid_request");

    let job =
        |owner, branch| json!({"sub": "repo:acme/x", "repository_owner_id": owner, "ref": branch});
    assert_eq!(
        holder(job("42", "refs/heads/main")).get("whoami").ok()["roles"],
        json!(["submitter"])
    );
    let person = |verified| json!({"sub": "7", "groups": ["a", "platform"], "email": "a@acme.example", "email_verified": verified});
    for stranger in [job("43", "refs/heads/main"), job("42", "refs/pull/1/merge"), person(false)] {
        holder(stranger).get("whoami").fails(403, "identity_not_mapped");
    }

    let admin = holder(person(true));
    for key in admin.get("keys").ok()["keys"].as_array().unwrap() {
        admin.delete(&format!("keys/{}", text(&key["name"]))).ok();
    }
    world.api.get("whoami").fails(401, "unauthenticated");
    admin.post("credentials", other.request()).ok();
}

#[test]
fn a_token_that_is_wrong_in_any_one_way_is_refused_with_its_reason() {
    let (world, signer) = (World::start(), Signer::ecdsa("a"));
    let shared =
        Signer::new("shared", Algorithm::HS256, EncodingKey::from_secret(&[7; 32]).unwrap());
    let issuer = Issuer::trusted_by(&world, &[&signer, &shared], "");
    let (claims, began) = (issuer.claims(json!({})), Instant::now());
    let with = |more| signer.sign(&issuer.claims(more));
    let part = |value: &Value| BASE64_URL_SAFE_NO_PAD.encode(value.to_string());
    let widened = part(&issuer.claims(json!({"groups": "platform"})));
    let mut tokens = vec![
        (with(json!({"exp": now() - 60})), "has expired"),
        (with(json!({"nbf": now() + 600})), "not valid yet"),
        (with(json!({"exp": null})), "`exp`"),
        (with(json!({"sub": null})), "`sub`"),
        (with(json!({"sub": "a\nb"})), "`sub`"),
        (with(json!({"aud": "vault"})), "another audience"),
        (with(json!({"aud": null})), "another audience"),
        (with(json!({"iss": format!("{}/", issuer.stub.address)})), "does not trust"),
        (Signer::ecdsa("a").sign(&claims), "not signed"),
        (shared.sign(&claims), "not signed"),
        (signer.sign(&claims).replace(&part(&claims), &widened), "not signed"),
        (format!("{}.{}.", part(&json!({"alg": "none"})), part(&claims)), "nor a signed JWT"),
    ];
    tokens.extend((0..30).map(|n| (Signer::ecdsa(&n.to_string()).sign(&claims), "not signed")));
    for (token, reason) in &tokens {
        let detail = world.api.with(token).get("whoami").fails(401, "unauthenticated");
        assert!(detail.contains(reason), "`{detail}` lacks `{reason}`");
    }
    world.api.with(&signer.sign(&claims)).get("whoami").ok();
    assert!(issuer.published.lock().unwrap().fetches <= 2 + began.elapsed().as_secs() / 3);
    let log = world.broker.log();
    assert!(!log.contains("eyJ"), "{log}");
}

#[test]
fn a_new_key_works_without_a_restart_and_an_outage_stops_only_what_cannot_be_checked() {
    let (world, old, new) = (World::start(), Signer::ecdsa("old"), Signer::ecdsa("new"));
    write_private(&world.path("broker/own-token"), "own\n");
    let issuer = Issuer::trusted_by(&world, &[&old], "token_file = 'own-token'");
    let whoami = |by: &Signer| world.api.with(&by.sign(&issuer.claims(json!({})))).get("whoami");
    whoami(&old).ok();
    assert_eq!(issuer.published.lock().unwrap().bearer.as_deref(), Some("Bearer own"));

    issuer.published.lock().unwrap().keys = None;
    eventually("the outage shows", || whoami(&new).body["code"] == "issuer_unavailable");
    whoami(&old).ok();
    world.run(["doctor", "--config", "broker/skillkey.toml"]).exits(3).says("/keys answered 503");

    issuer.publish(&[&new]);
    eventually("the new key is known", || whoami(&new).status == 200);
    whoami(&old).fails(401, "unauthenticated");
}

#[test]
fn a_withdrawn_key_stops_by_itself_and_so_do_keys_that_cannot_be_refreshed() {
    let (world, old, new) = (World::start(), Signer::ecdsa("old"), Signer::ecdsa("new"));
    let publish =
        |keys| write_private(&world.path("broker/jwks"), &json!({"keys": keys}).to_string());
    publish(vec![old.jwk(), new.jwk()]);
    let issuer = Issuer::trusted_by(&world, &[], "jwks_file = 'jwks'\nrefresh_every = '1s'");
    let whoami = |by: &Signer| world.api.with(&by.sign(&issuer.claims(json!({})))).get("whoami");
    whoami(&old).ok();
    publish(vec![new.jwk()]);
    eventually("the old key is gone", || whoami(&old).status == 401);
    whoami(&new).ok();
    fs::remove_file(world.path("broker/jwks")).unwrap();
    eventually("the keys are too old", || whoami(&new).status == 503);
}

#[test]
fn a_run_follows_its_token_file_and_its_skill_cannot_read_that() {
    let (world, old, new) = (World::start(), Signer::ecdsa("old"), Signer::ecdsa("new"));
    let issuer = Issuer::trusted_by(&world, &[&old, &new], "refresh_every = '1s'");
    let manifest = "shell: true\nfiles: {write: ['${WORKSPACE}']}";
    let (skill, work) = (world.skill("tracker-run", manifest, &[]), world.path("work"));
    fs::create_dir_all(work.join("identity")).unwrap();
    let (file, claims) = (work.join("identity/token"), issuer.claims(json!({})));
    write_private(&file, &old.sign(&claims));
    world.command(["skills"]).env("SKILLKEY_TOKEN_FILE", &file).run().exits(2).says("not both");

    let script = "cat identity/token >seen; touch began; until [ -e done ]; do sleep 0.1; done";
    let mut run = world.command(["run", "skills/tracker-run", "--workspace", "work", "--"]);
    run.args(["sh", "-c", script]).env_remove("SKILLKEY_TOKEN").env("SKILLKEY_TOKEN_FILE", &file);
    let mut run = run.stdin(Stdio::null()).stderr(Stdio::null()).start();
    eventually("the skill has begun", || work.join("began").exists() || run.has_exited());
    assert_eq!(fs::read_to_string(work.join("seen")).unwrap(), "");

    write_private(&file, &new.sign(&claims));
    issuer.publish(&[&new]);
    eventually("the old token is dead", || {
        world.api.with(&old.sign(&claims)).get("whoami").status == 401
    });
    fs::write(work.join("done"), "").unwrap();
    assert!(run.0.wait().unwrap().success());
    let ended = world.ledger(&format!("skill_id={}&kind=run_ended", skill.id));
    assert_eq!(ended[0]["actor"], "idp:system:serviceaccount:agents:one");
}

#[test]
fn serve_refuses_an_issuer_that_would_admit_too_much() {
    let folder = tempfile::tempdir().unwrap();
    let good = "name = 'a'\nissuer = 'a'\naudience = 'b'\njwks_file = 'keys'";
    let rule = "callers = [{claims = {sub = 'x'}, roles = ['auditor']}]";
    for (issuer, complaint) in [
        (
            format!("{good}\n{}", rule.replace("'x'", "'*'")),
            "rule 1: its `claims` would admit anyone",
        ),
        (format!("{good}\n{}", rule.replace("}]", ", skills = []}]")), "`skills` is empty"),
        (format!("{good}\n{rule}\n```"), "toml:10: this is a Markdown fence"),
        (format!("{good}\n{rule}\n[[oidc]]\n{good}\n{rule}"), "another has its name"),
        (format!("{good}\n{rule}").replace("audience = 'b'", ""), "missing field `audience`"),
        (
            format!("{good}\n{rule}").replace("_file = 'keys", "_url = 'http://0.0.0.0:0"),
            "use https://",
        ),
    ] {
        let start = "database = 'd'\nsigning_key = 'k'\nvault = {address = 'http://127.0.0.1:0', token_file = 't'}";
        let file = folder.path().join("skillkey.toml");
        fs::write(&file, format!("{start}\n[[oidc]]\n{issuer}")).unwrap();
        let mut serve = Command::new(BINARY);
        serve
            .args(["serve", "--listen", "127.0.0.1:0", "--config"])
            .arg(file)
            .run()
            .exits(2)
            .says(complaint);
    }
}
