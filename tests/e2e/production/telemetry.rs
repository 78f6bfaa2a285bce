//! Probes, logs, metrics and the alerts on them.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use regex::Regex;
use serde_json::{Value, json};

use crate::support::{Api, Options, Run, World, eventually, text, wait_for};

pub fn sample(page: &str, series: &str) -> Option<f64> {
    page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

#[test]
fn readiness_follows_vault_and_the_database_and_liveness_follows_neither() {
    let world = World::with(Options { postgres: true, ..Options::default() });
    let probe = |path| crate::support::Reply::to(world.api.with("").outside("GET", path));
    assert_eq!(probe("readyz").ok()["status"], "ready");
    world.vault.seal();
    assert_eq!(probe("readyz").fails(503, "vault_sealed"), "vault sealed");
    probe("healthz").ok();
    world.vault.unseal();
    eventually("it is ready", || probe("readyz").status == 200);

    world.sql("ALTER TABLE ledger RENAME TO away").exits(0);
    assert_eq!(probe("readyz").fails(503, "database_unavailable"), "database unavailable");
    probe("healthz").ok();
    assert!(world.metrics().contains("skillkey_requests_total"));
    world.sql("ALTER TABLE away RENAME TO ledger").exits(0);
    eventually("it is ready", || probe("readyz").status == 200);
}

#[test]
fn a_request_has_one_id_in_its_reply_the_log_and_vaults_audit_log() {
    let world = World::start();
    let skill = world.reader("traced");
    let mut secrets = vec![world.api.token.clone()];
    for (path, body, route, in_vault) in [
        ("credentials", skill.request(), "/v1/credentials", "auth/token/create/skill_traced"),
        (
            "skills/traced/revoke",
            json!({"reason": "x"}),
            "/v1/skills/{id}/revoke",
            "sys/policies/acl/skill_traced",
        ),
    ] {
        let request = world.api.request("POST", path).header("x-request-id", "skillkey-mark-1");
        let reply = request.json(&body).send().unwrap();
        let id = reply.headers()["x-request-id"].to_str().unwrap().to_owned();
        assert!(id.starts_with("req_"), "{id}");
        secrets.extend(reply.json::<Value>().unwrap()["client_token"].as_str().map(String::from));
        let line = wait_for("it is logged", || {
            world.broker.log().lines().find(|it| it.contains(&id)).map(String::from)
        });
        let line: Value = serde_json::from_str(&line).unwrap();
        assert_eq!(
            [&line["request_id"], &line["route"], &line["caller"]].map(text),
            [&id, route, "admin"]
        );
        let audit = fs::read_to_string(world.path("audit.log")).unwrap();
        assert!(audit.lines().any(|line| line.contains(&id) && line.contains(in_vault)), "{path}");
    }
    world.api.get(&format!("credentials/{0}?token={0}", secrets[1])).fails(404, "not_found");
    eventually("that is logged", || world.broker.log().contains("not_found"));
    let log = world.broker.log();
    assert!(
        log.lines().all(|line| serde_json::from_str::<Value>(line).unwrap()["level"].is_string())
    );
    assert!(!secrets.iter().any(|secret| log.contains(secret)), "{log}");
}

#[test]
fn a_log_that_nobody_reads_holds_up_no_call() {
    let world = World::shared();
    let mut serve =
        world.command(["serve", "--config", "broker/skillkey.toml", "--listen", "127.0.0.1:0"]);
    let mut serve = serve.stderr(Stdio::piped()).start();
    let mut lines = BufReader::new(serve.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    let address =
        lines.find_map(|line| Some(line.split_once("listening on ")?.1.split_once('"')?.0.into()));
    let api = Api { address: address.unwrap(), ..world.api.clone() };
    // A pipe holds 64 kB, which is some 300 lines.
    for _ in 0..600 {
        api.get("whoami").ok();
    }
    serve.signal(rustix::process::Signal::TERM);
    eventually("it has stopped", || serve.has_exited());
}

#[test]
fn metrics_count_what_happened_and_hold_every_series_that_the_alerts_and_docs_name() {
    let world = World::start();
    let (skill, monitor) = (world.reader("counted"), world.key("prometheus", &["monitor"]));
    let status = |api: &Api| api.outside("GET", "metrics").send().unwrap().status().as_u16();
    let provisioner = world.key("provisioner", &["provisioner"]);
    assert_eq!([&monitor, &provisioner, &monitor.with("")].map(status), [200, 403, 401]);
    monitor.get("skills").fails(403, "role_not_allowed");
    for n in 0..3 {
        world.issue(&skill);
        world.api.request(&format!("ODD{n}"), "credentials").send().unwrap();
        let forged = world.api.outside(&format!("ODD{n}"), "console");
        forged.header("origin", "https://elsewhere.test").send().unwrap();
        world.api.get(&format!("odd-{n}")).fails(404, "not_found");
    }
    let page = world.metrics();
    let issued =
        r#"skillkey_requests_total{status="201",code="",method="POST",route="/v1/credentials"}"#;
    assert_eq!(
        [issued, "skillkey_live_credentials"].map(|it| sample(&page, it)),
        [Some(3.0); 2],
        "{page}"
    );
    assert!(!page.to_lowercase().contains("odd"), "{page}");
    eventually("the audit log is read", || world.metrics().contains("skillkey_audit_lag_seconds"));

    world.vault.seal();
    assert_eq!(world.api.post("skills/counted/revoke", json!({"reason": "x"})).status, 202);
    let page = wait_for("the trouble shows", || {
        let page = world.metrics();
        page.contains("skillkey_task_failing{task=\"patrol\"} 1").then_some(page)
    });
    assert!(sample(&page, "skillkey_revocation_uncut_seconds") > Some(0.0));
    assert!(sample(&page, r#"skillkey_vault_calls_total{outcome="failed"}"#) > Some(0.0));
    let named =
        [include_str!("../../../deploy/alerts.yml"), include_str!("../../../docs/operations.md")];
    for name in Regex::new(r"skillkey_[a-z_]+").unwrap().find_iter(&named.concat()) {
        assert!(
            page.contains(&format!("\n{}", name.as_str())),
            "{} is not a metric",
            name.as_str()
        );
    }
    world.vault.unseal();
    eventually("it is cut", || {
        sample(&world.metrics(), "skillkey_revocation_uncut_seconds") == Some(0.0)
    });
}
