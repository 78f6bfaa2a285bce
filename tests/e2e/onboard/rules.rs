use std::fs;

use serde_json::json;

use super::ruled;
use crate::support::{Run, eventually};

#[test]
fn tightening_a_rule_stops_what_no_longer_fits() {
    let world = ruled("[hosts]\nbanned = ['paste.example']");
    world.write_skill("paster", "network: {allow: [paste.example]}", &[]);
    world.run(["submit", "skills/paster"]).exits(1).says("`hosts.banned`");
    let caller = world.skill("caller", "network: {allow: [a.example]}", &[]);
    let waiting = world.submit(&world.write_skill("waiting", "network: {allow: [a.example]}", &[]));
    let (sibling, (_process, replica)) = (world.reader("sibling"), world.replica("replica"));

    world.change_rules("hosts.banned = ['a.example']\ntiers.L1 = {max_ttl = '5m', max_uses = 7}");
    assert_eq!(world.answer(&caller), "rules_violated");
    eventually("there is a finding", || world.findings_on(&caller).concat().contains("a.example"));
    eventually("the replica follows", || {
        replica.post("credentials", caller.request()).status == 403
    });
    world.run(["skills"]).says("caller gets no credentials");
    world.run(["approve", "waiting", &waiting.hash]).exits(1).says("rules_violated");
    let token = world.issue(&sibling);
    assert_eq!((&token["lease_duration"], &token["num_uses"]), (&json!(300), &json!(7)));
    assert_eq!(
        world.ledger("kind=rules_loaded").pop().unwrap()["rules"]["tiers"]["L1"]["max_uses"],
        7
    );

    world.change_rules("vault.banned = ['secret/data/skills/sibling']");
    assert_eq!([&caller, &sibling].map(|skill| world.answer(skill)), ["issued", "rules_violated"]);
}

#[test]
fn a_broken_file_is_refused_and_changes_nothing() {
    let world = ruled("# The defaults");
    let caller = world.skill("caller", "network: {allow: [a.example]}", &[]);
    let rules = "hosts.banned = ['a.example']\n";
    world.change_rules(rules);
    let (file, in_force) = (world.path("broker/rules.toml"), world.json(["rules"])["rules"].take());

    let broken =
        [("max_ttl = '0s'", "rules.toml:1"), ("", "is empty"), ("[hosts]\nbaned = []", "baned")];
    for (text, cause) in
        broken.map(|(text, cause)| (Some(text), cause)).into_iter().chain([(None, "No such file")])
    {
        text.map_or_else(|| fs::remove_file(&file), |text| fs::write(&file, text)).unwrap();
        eventually("the file is refused", || world.run(["rules"]).stderr.contains(cause));
        assert_eq!(world.run(["rules", "--json"]).exits(1).json()["rules"], in_force);
        assert_eq!(world.answer(&caller), "rules_violated");
        let serve = ["serve", "--config", "broker/skillkey.toml", "--listen", "127.0.0.1:0"];
        world.run(serve).exits(2).says(cause);
    }
    assert_eq!(world.ledger("kind=rules_refused").len(), 4);

    // What `rules` prints is a rules file too.
    fs::write(&file, world.run(["rules"]).stdout).unwrap();
    eventually("the file is taken again", || world.run(["rules"]).status == 0);
    world.broker.restart();
    assert_eq!(world.json(["rules"])["rules"], in_force);
    assert_eq!(world.ledger("kind=rules_loaded").len(), 1);
}

#[test]
fn approvals_last_no_longer_than_the_operator_allows() {
    let world = ruled("max_approval_lifetime = '30d'");
    let skill = world.reader("brief");
    world.run(["approve", "brief", &skill.hash, "--for", "31d"]).exits(1).says("at most 30d ");
    let ten_days_earlier = "UPDATE approvals SET approved_at = approved_at - 864000000";
    world.sql(ten_days_earlier).exits(0);
    world.broker.restart();

    world.change_rules("max_approval_lifetime = '7d'");
    assert_eq!(world.answer(&skill), "rules_violated");
    eventually("there is a finding", || world.findings_on(&skill).len() == 1);
    world.run(["approve", "brief", &skill.hash]).exits(0);
    assert_eq!(world.answer(&skill), "issued");
}

#[test]
fn a_run_works_only_where_the_operator_allows() {
    let world = ruled("# The defaults");
    let skill = world.skill("worker", "files: {read: ['${WORKSPACE}']}", &[]);
    for folder in ["agents/a", "agents/b/pay", "agents/c", "agents/d", "elsewhere"] {
        fs::create_dir_all(world.path(folder)).unwrap();
    }
    std::os::unix::fs::symlink("../elsewhere", world.path("agents/link")).unwrap();
    std::os::unix::fs::symlink("c", world.path("agents/alias")).unwrap();
    std::os::unix::fs::symlink("d/later", world.path("agents/dangling")).unwrap();
    let mut request = skill.request();
    let more = json!({"command": ["true"], "workspace": "/srv", "options": [], "for_seconds": 600});
    request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let long_run = world.api.post("runs", request).ok()["run_id"].take();

    let root = world.path("agents").canonicalize().unwrap();
    world.change_rules(&format!(
        "workspaces.allowed = ['{0}']\npaths.banned = ['{0}/b/pay', '{0}/alias/absent', '{0}/dangling']",
        root.display()
    ));
    let run = |workspace| {
        world.command(["run", "skills/worker", "--workspace", workspace, "--", "true"]).run()
    };
    run("agents/a").exits(0);
    run("elsewhere").exits(125).says("`workspaces.allowed`");
    run("agents/link").exits(125).says("`workspaces.allowed`");
    run("agents/b").exits(125).says("`paths.banned`");
    run("agents/c").exits(125).says("`paths.banned`");
    run("agents/d").exits(125).says("`paths.banned`");
    let refresh = format!("runs/{}/credentials", long_run.as_str().unwrap());
    world.api.post(&refresh, json!({})).fails(403, "workspace_not_allowed");
}
