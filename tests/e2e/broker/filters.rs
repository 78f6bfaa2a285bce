//! However a listing finds its rows, they are those of the whole list that match.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{Api, World, eventually, report, text};

fn matching(all: &[Value], filter: &[(&str, &str)]) -> Vec<Value> {
    let matches = |row: &&Value| filter.iter().all(|(name, value)| row[name] == *value);
    all.iter().filter(matches).cloned().collect()
}

fn query(filter: &[(&str, &str)]) -> String {
    filter.iter().map(|(name, value)| format!("&{name}={value}")).collect()
}

/// Each way to take one value, or none, from each list.
fn combinations<'a>(choices: &[(&'a str, &[&'a str])]) -> Vec<Vec<(&'a str, &'a str)>> {
    let Some(((name, values), rest)) = choices.split_first() else { return vec![Vec::new()] };
    let with_each = |others: Vec<_>| {
        let longer = values.iter().map(|value| [&others[..], &[(*name, *value)]].concat());
        longer.chain([others.clone()]).collect::<Vec<_>>()
    };
    combinations(rest).into_iter().flat_map(with_each).collect()
}

/// Through pages of two.
fn credentials(api: &Api, filter: &[(&str, &str)]) -> Vec<Value> {
    let (mut all, mut before) = (Vec::new(), String::new());
    loop {
        let page = api.get(&format!("credentials?limit=2{before}{}", query(filter))).ok();
        all.extend(page["credentials"].as_array().unwrap().iter().cloned());
        let Some(next) = page["next"].as_str() else { return all };
        before = format!("&before={next}");
    }
}

#[test]
fn credentials_by_skill_state_and_caller() {
    let world = World::start();
    let (kept, cut) = (world.reader("kept"), world.reader("cut"));
    let own = world.key("own", &["provisioner"]);
    for (api, skill) in [(&own, &kept), (&world.api, &kept), (&own, &cut)].repeat(3) {
        let released = api.post("credentials", skill.request()).ok();
        api.delete(&format!("credentials/{}", text(&released["credential_id"]))).ok();
        api.post("credentials", skill.request()).ok();
    }
    let expiring = world.issue_with(&kept, json!({"ttl_seconds": 1})).ok();
    world.final_receipt(&world.revoke(&cut).ok());
    eventually("it has expired", || !world.view(&expiring)["ended_at"].is_null());

    let all = credentials(&world.api, &[]);
    assert_eq!(all.len(), 19);
    let states = ["active", "released", "revoked", "expired", "failed", "pending"];
    for filter in combinations(&[("skill_id", &["kept", "cut"]), ("state", &states)]) {
        let expected = matching(&all, &filter);
        assert_eq!(credentials(&world.api, &filter), expected, "{filter:?}");
        let its_own = matching(&expected, &[("caller", "own")]);
        assert_eq!(credentials(&own, &filter), its_own, "{filter:?}");
    }
}

#[test]
fn entries_by_skill_credential_actor_and_kind() {
    let world = World::start();
    let (git, github) = (world.reader("git"), world.reader("github"));
    let ci = world.key("ci", &["provisioner"]);
    let first = text(&ci.post("credentials", git.request()).ok()["credential_id"]);
    for skill in [&git, &github, &github] {
        world.issue(skill);
    }
    let all = world.ledger("");
    let choices: [(_, &[_]); 4] = [
        ("skill_id", &["git", "github"]),
        ("credential_id", &[&first]),
        ("actor", &["ci", "admin", "nobody"]),
        ("kind", &["credential_issued", "approval_granted"]),
    ];
    for filter in combinations(&choices) {
        let listed = world.ledger(&format!("before={}{}", all.len(), query(&filter)));
        assert_eq!(listed, matching(&all, &filter), "{filter:?}");
    }
}

#[test]
fn a_key_for_some_skills_sees_their_rows_however_many_the_others_have() {
    let world = World::start();
    let (quiet, loud) = (world.reader("team-quiet"), world.reader("loud-team-x"));
    let key = json!({"name": "team", "roles": ["auditor"], "skills": ["none", "team-*"]});
    let team = world.api.with(&text(&world.api.post("keys", key).ok()["token"]));
    for skill in [&quiet].into_iter().chain([&loud; 501]) {
        let mut operation = skill.request();
        (operation["tool"], operation["project_root"]) = (json!("look"), json!("/work"));
        world.api.post("operations", operation).ok();
    }
    let sent = |n| json!({"event": "secret_used", "path": format!("kv/shared/{n}"), "field": "key", "host": "a.example", "count": 1});
    report(&world, &quiet, json!([sent(0)]));
    for batch in 0..3 {
        report(&world, &loud, (0..400).map(|n| sent(batch * 400 + n)).collect());
    }
    report(&world, &loud, (0..60).map(|_| sent(0)).collect());
    world.revoke(&quiet).ok();
    world.revoke(&loud).ok();
    world.run(["revoke", "--all", "--yes", "--reason", "a test"]).exits(0);

    for (route, rows) in [
        ("operations?all=true", "operations"),
        ("search?q=kv/shared", "did"),
        ("search?q=kv/shared/0", "calls"),
        ("revocations", "revocations"),
    ] {
        let listed = team.get(route).ok()[rows].take();
        assert_eq!(listed.as_array().unwrap().len(), 1, "{listed}");
        assert!(listed.to_string().contains("team-quiet"), "{listed}");
    }
}

#[test]
fn operations_by_skill_caller_and_key() {
    let world = World::start();
    let skills = ["a-b", "a-b-c", "a.b", "ab", "b-a"].map(|id| world.reader(id));
    let own = world.key("own", &["provisioner"]);
    for skill in &skills {
        for api in [&own, &world.api] {
            let mut operation = skill.request();
            (operation["tool"], operation["project_root"]) = (json!("look"), json!("/work"));
            api.post("operations", operation).ok();
        }
    }
    let list = |api: &Api, filter: &[(&str, &str)]| {
        let page = api.get(&format!("operations?all=true{}", query(filter))).ok();
        page["operations"].as_array().unwrap().clone()
    };
    // Two of the same millisecond come in either order.
    let ids =
        |rows: Vec<Value>| BTreeSet::from_iter(rows.iter().map(|it| text(&it["operation_id"])));
    let all = list(&world.api, &[]);
    assert_eq!(all.len(), 10);
    for filter in combinations(&[("skill_id", &["a-b", "none"])]) {
        let expected = matching(&all, &filter);
        assert_eq!(ids(list(&own, &filter)), ids(matching(&expected, &[("caller", "own")])));
        assert_eq!(ids(list(&world.api, &filter)), ids(expected));
    }
    let reaches: [(&[_], &[_]); 5] = [
        (&["a-b"], &["a-b"]),
        (&["a-*"], &["a-b", "a-b-c"]),
        (&["a*b"], &["a-b", "a.b", "ab"]),
        (&["*-a", "a.*"], &["a.b", "b-a"]),
        (&["c*"], &[]),
    ];
    for (number, (globs, reached)) in reaches.into_iter().enumerate() {
        let key = json!({"name": format!("key-{number}"), "roles": ["auditor"], "skills": globs});
        let team = world.api.with(&text(&world.api.post("keys", key).ok()["token"]));
        let expected = reached.iter().flat_map(|id| matching(&all, &[("skill_id", id)]));
        assert_eq!(ids(list(&team, &[])), ids(expected.collect()), "{globs:?}");
        assert_eq!(team.get("operations?skill_id=other").status, 403);
    }
}

#[test]
fn a_search_finds_a_path_and_all_below_it_and_none_beside_it() {
    let world = World::start();
    let skill = world.reader("sender");
    let within = ["kv/a", "kv/a/b", "kv/a/-/z", "kv/a/Z"];
    let paths = within.into_iter().chain(["kv/a-b", "kv/a.b", "kv/a0", "kv/ab", "kv/A/b"]);
    let sent = |path| json!({"event": "secret_used", "path": path, "field": "key", "host": "a.example", "count": 1});
    report(&world, &skill, paths.map(sent).collect());
    let found = world.api.get("search?q=kv/a").ok();
    let found = found["did"].as_array().unwrap().iter().map(|it| it["path"].as_str().unwrap());
    assert_eq!(BTreeSet::from_iter(found), BTreeSet::from(within));
}
