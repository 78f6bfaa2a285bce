//! `search` and `activity`, and the summaries that they read.

use serde_json::{Value, json};

use crate::support::{Options, World, block, eventually, report, text};

fn columns(rows: &Value, names: &[&str]) -> Vec<String> {
    let cell = |value: &Value| value.to_string().replace('"', "");
    let row = |row: &Value| Vec::from_iter(names.iter().map(|name| cell(&row[name]))).join(" ");
    let mut rows: Vec<_> = rows.as_array().unwrap().iter().map(row).collect();
    rows.sort();
    rows
}

#[test]
fn a_path_names_who_could_read_it_and_who_did() {
    const PATH: &str = "secret/data/pooled/db";
    let world = World::shared();
    world.vault.put(PATH, json!({"key": "value"}));
    let token = |id, path| {
        let manifest = format!("credentials: {{vault: [{{path: {path}, capabilities: [read]}}]}}");
        world.skill(id, &manifest, &[])
    };
    let (wide, near) =
        (token("pool-wide", "secret/data/pooled/*"), token("pool-near", "secret/data/pooled/db2"));
    token("pool-gone", PATH);
    world.json(["revoke", "pool-gone", "--reason", "old"]);
    let bound = format!(
        "network: {{allow: [db.example]}}\ncredentials: {{secrets: [{{path: {PATH}, field: key, env: KEY, hosts: [db.example]}}]}}"
    );
    let proxied = world.skill("pool-proxied", &bound, &[]);
    world.submit(&world.write_skill("pool-unapproved", &bound, &[]));
    let sent = json!({"event": "secret_used", "path": PATH, "field": "key", "host": "db.example", "count": 7});
    report(&world, &proxied, json!([sent]));
    let (wides, nears) = (world.issue(&wide), world.issue(&near));
    let statuses = [&wides, &wides, &nears].map(|credential| world.read(credential, PATH).status);
    assert_eq!(statuses, [200, 200, 403]);
    world.read(&nears, "secret/data/pooled/db2");
    eventually("the calls are in the ledger", || world.view(&nears)["uses_seen"] == 2);

    for typed in [PATH, "secret/pooled/db", " /v1/secret/data/pooled/db/ "] {
        let found = world.json(["search", typed]);
        assert_eq!(
            columns(&found["could"], &["skill_id", "status", "through"]),
            [
                "pool-gone revoked token",
                "pool-proxied approved stand_in",
                "pool-wide approved token"
            ]
        );
        assert_eq!(
            columns(&found["did"], &["skill_id", "operation", "allowed", "times"]),
            [
                "pool-near read false 1",
                "pool-proxied send to db.example true 7",
                "pool-wide read true 2"
            ]
        );
        assert_eq!(found["calls"][0]["credential_id"], nears["credential_id"]);
        assert_eq!(found["calls"].as_array().unwrap().len(), 4);
    }
    let folder = world.json(["search", "secret/pooled"]);
    assert_eq!(["could", "did"].map(|part| folder[part].as_array().unwrap().len()), [4, 4]);
    world.run(["search", PATH]).exits(0).says("read (denied)").says("audit log is known from");
    world
        .run(["search", "secret/data/poole_"])
        .exits(0)
        .says("No credential, skill, grant or call");

    let accessor = text(&wides["accessor"]);
    assert_eq!(
        world.json(["search", &accessor])["credential"]["credential_id"],
        wides["credential_id"]
    );
    let token = text(&wides["client_token"]);
    assert!(!world.run(["search", &token]).exits(2).says("is a token").stderr.contains(&token));

    let limited = json!({"name": "pool-auditor", "roles": ["auditor"], "skills": ["pool-near"]});
    let limited = world.api.with(&text(&world.api.post("keys", limited).ok()["token"]));
    for query in [format!("search?q={PATH}"), format!("search?q={accessor}"), "activity".into()] {
        assert!(!limited.get(&query).ok().to_string().contains("pool-wide"), "{query}");
    }
    limited.get("activity?skill_id=pool-wide").fails(403, "skill_not_allowed");
}

#[test]
fn without_an_audit_log_search_does_not_claim_that_nobody_read() {
    let world = World::with(Options { no_audit: true, ..Options::default() });
    let skill = world.reader("unheard");
    world.read(&world.issue(&skill), &skill.secret()).ok();
    world.run(["search", &skill.secret()]).exits(0).says("calls to Vault are not known");
}

#[test]
fn replicas_count_each_entry_once_and_rebuild_emptied_summaries() {
    let world = World::start();
    let (replica, there) = world.replica("replica");
    let skill = world.reader("busy");
    let credential = world.issue(&skill);
    world.read(&credential, &skill.secret()).ok();
    let long = format!("secret/data/{}", skillkey::secret::random_hex::<2000>());
    assert_eq!(world.read(&credential, &long).status, 403);
    eventually("the calls are in the ledger", || world.view(&credential)["uses_seen"] == 2);
    for _ in 0..5 {
        report(&world, &skill, (0..450).map(|n| block(&format!("{n}.example"), 2)).collect());
    }

    let expected = json!({"issued": 6, "used": 1, "blocked": 4501});
    let check = || {
        std::thread::scope(|scope| {
            for (api, window) in
                [(&world.api, "hour"), (&there, "day"), (&world.api, "week"), (&there, "month")]
            {
                let expected = &expected;
                scope.spawn(move || {
                    let activity = api.get(&format!("activity?window={window}")).ok();
                    assert_eq!(activity["skills"], json!({"busy": expected}), "{window}");
                    let intervals = activity["intervals"].as_array().unwrap().iter();
                    assert_eq!(
                        intervals.map(|it| it["blocked"].as_u64().unwrap()).sum::<u64>(),
                        4501
                    );
                });
            }
        })
    };
    check();
    world.broker.kill();
    replica.kill();
    let tables = ["activity", "paths", "topics", "progress"];
    world.sql(&tables.map(|table| format!("DELETE FROM summary_{table};")).concat()).exits(0);
    world.broker.restart();
    replica.restart();
    check();

    let absurd = world.reader("absurd");
    for _ in 0..2 {
        report(
            &world,
            &absurd,
            json!([block("a.example", u64::MAX), block("b.example", u64::MAX)]),
        );
        assert_eq!(world.api.get("activity").ok()["skills"]["busy"], expected);
    }
}
