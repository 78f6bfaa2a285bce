//! Rates, the cap on live credentials, and revocation in a flood.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{Arc, RwLock};
use std::thread;

use serde_json::json;
use url::Url;

use super::telemetry::sample;
use crate::support::{
    Fault, Options, Postgres, Process, Reply, Run, World, eventually, text, wait_for,
};

#[test]
fn a_caller_over_its_rate_is_told_when_to_return_and_holds_up_nobody_else() {
    let world = World::start();
    world.reconfigure(|text| format!("{text}\n[limits]\nissuances_per_minute = 1"));
    let (skill, calm) = (world.reader("rated"), world.key("calm", &["provisioner"]));
    let eager = world.key("eager", &["provisioner", "responder"]);
    let credential = eager.post("credentials", skill.request()).ok();

    let refused = eager.request("POST", "credentials").json(&skill.request()).send().unwrap();
    let wait: u64 = refused.headers()["retry-after"].to_str().unwrap().parse().unwrap();
    assert!(refused.status() == 429 && (2..=61).contains(&wait), "{refused:?}");
    eager.post("credentials", skill.request()).fails(429, "rate_limited");
    calm.post("credentials", skill.request()).ok();
    assert_eq!(world.vault.skill_tokens().len(), 2);

    let own = world.json(["keys", "add", "own", "--role", "provisioner", "--per-minute", "100"]);
    for _ in 0..5 {
        world.api.with(&text(&own["token"])).post("credentials", skill.request()).ok();
    }
    eager.delete(&format!("credentials/{}", text(&credential["credential_id"]))).ok();
    eager.post("skills/rated/revoke", json!({"reason": "never limited"})).ok();
}

#[test]
fn the_cap_on_a_skill_is_exact_across_replicas_and_a_release_makes_room() {
    let world = World::start();
    world.reconfigure(|text| format!("{text}\n[limits]\nlive_credentials_per_skill = 10"));
    let (skill, sibling) = (world.reader("capped"), world.reader("sibling"));
    let (_replica, other) = world.replica("other");
    let keyed = || {
        let request = world.api.request("POST", "credentials").header("idempotency-key", "k");
        Reply::to(request.json(&skill.request()))
    };
    keyed().ok();
    let replies = thread::scope(|scope| {
        let replicas = [&world.api, &other].into_iter().cycle().take(40);
        let calls = replicas.map(|api| scope.spawn(|| api.post("credentials", skill.request())));
        Vec::from_iter(Vec::from_iter(calls).into_iter().map(|call| call.join().unwrap()))
    });
    let (issued, refused): (Vec<_>, Vec<_>) = replies.into_iter().partition(|it| it.status == 201);
    assert!(refused.iter().all(|it| it.body["code"] == "too_many_credentials"), "{refused:?}");
    assert_eq!((issued.len(), world.vault.skill_tokens().len()), (9, 10));
    let run = ["run", "skills/capped", "--workspace", "skills/sibling", "--", "true"];
    world.run(run).exits(125).says("10 live credentials");
    keyed().ok();
    world.issue(&sibling);

    other.delete(&format!("credentials/{}", text(&issued[0].body["credential_id"]))).ok();
    wait_for("there is room", || {
        (world.api.post("credentials", skill.request()).status == 201).then_some(())
    });
    other.post("credentials", skill.request()).fails(429, "too_many_credentials");
}

#[test]
fn a_revocation_passes_a_flood_that_is_waiting_for_vault() {
    let world = World::with(Options { proxy: true, ..Options::default() });
    world.reconfigure(|text| format!("{text}\n[limits]\nissuances_at_once = 2"));
    let (flooded, bad) = (world.reader("flooded"), world.reader("bad"));
    let (credential, key) = (world.issue(&bad), world.key("flood", &["provisioner"]));
    let dam = Arc::new(RwLock::new(()));
    let held = dam.clone();
    let hold = Fault::Then(Arc::new(move || drop(held.read())));
    world
        .proxy()
        .set(move |call| call.starts_with("POST auth/token/create/").then(|| hold.clone()));
    const FLOOD: usize = 100;
    thread::scope(|scope| {
        let closed = dam.write().unwrap();
        for _ in 0..FLOOD {
            scope.spawn(|| key.post("credentials", flooded.request()));
        }
        eventually("the flood is waiting", || {
            sample(&world.metrics(), "skillkey_issuances_waiting") >= Some(FLOOD as f64 * 0.8)
        });
        let revoked = world.api.post("skills/bad/revoke", json!({"reason": "in a flood"}));
        assert_eq!(revoked.status, 200, "{revoked:?}");
        assert_eq!(world.read(&credential, &bad.secret()).status, 403);
        // A mint that times out gives its turn to another, so on a slow machine there are a few.
        let requested = world.ledger("skill_id=flooded&kind=credential_requested").len();
        assert!(requested < FLOOD / 4, "{requested} reached the database");
        drop(closed);
    });
    world.issue(&flooded);
}

/// Holds a table of the broker's locked until it is dropped.
struct Dam<'a> {
    _psql: Process,
    url: &'a Url,
    table: &'a str,
}

impl<'a> Dam<'a> {
    fn on(world: &'a World, table: &'a str) -> Self {
        let url = &world.postgres.as_ref().unwrap().url;
        let psql = Command::new("psql").args(["-Xq", url.as_str()]).stdin(Stdio::piped()).start();
        writeln!(psql.0.stdin.as_ref().unwrap(), "BEGIN; LOCK TABLE {table};").unwrap();
        let dam = Self { _psql: psql, url, table };
        eventually("the table is locked", || dam.locks("granted AND mode ~ 'Exclusive'") == 1);
        dam
    }

    fn waiting(&self) -> usize {
        self.locks("NOT granted")
    }

    fn locks(&self, which: &str) -> usize {
        let table = self.table;
        let sql = format!(
            "SELECT count(*) FROM pg_locks WHERE relation = '{table}'::regclass AND {which}"
        );
        Postgres::psql(self.url, &sql).stdout.trim().parse().unwrap()
    }
}

#[test]
fn a_revocation_passes_listings_that_are_waiting_for_the_database() {
    let world = World::with(Options { postgres: true, ..Options::default() });
    let bad = world.reader("bad");
    let (credential, dam) = (world.issue(&bad), Dam::on(&world, "operations"));
    let console = |page: &str| {
        let reply = world.api.outside("GET", &format!("console{page}")).send().unwrap();
        (reply.status().as_u16(), reply.text().unwrap())
    };
    thread::scope(|scope| {
        let flood = [(); 270].map(|()| scope.spawn(|| world.api.get("operations").status));
        eventually("the queue is full", || flood.iter().any(|call| call.is_finished()));
        let (status, page) = console("/skills/bad");
        assert!(status == 429 && page.contains(r#"<form action="/console/revoke">"#), "{page}");
        let (status, page) = console("/revoke?skill=bad");
        assert!(status == 200 && page.contains("Revoke bad</button>"), "{page}");
        assert_eq!(
            world.api.post("skills/bad/revoke", json!({"reason": "in a flood"})).status,
            200
        );
        assert_eq!(world.read(&credential, &bad.secret()).status, 403);
        assert_eq!(dam.waiting(), 2);
        drop(dam);
        assert!(flood.into_iter().all(|call| [200, 429].contains(&call.join().unwrap())));
    });
}

#[test]
fn scrapes_share_one_query_and_answer_without_it_if_the_database_hangs() {
    let world = World::with(Options { postgres: true, ..Options::default() });
    // So that no reconciliation of the broker's own comes to wait too.
    world.api.post("reconciliations", json!({})).ok();
    let dam = Dam::on(&world, "findings");
    thread::scope(|scope| {
        let scrapes = [(); 8].map(|()| scope.spawn(|| world.metrics()));
        eventually("a scrape is waiting", || dam.waiting() > 0);
        world.api.get("keys").ok();
        assert!(dam.waiting() <= 2);
        for page in scrapes.map(|scrape| scrape.join().unwrap()) {
            assert_eq!(sample(&page, "skillkey_issuances_waiting"), Some(0.0));
            assert_eq!(sample(&page, "skillkey_open_findings"), None);
        }
    });
}
