//! Operations over HTTP, and the reviewer's commands.

use std::sync::Barrier;
use std::{fs, thread};

use serde_json::{Value, json};

use super::Project;
use crate::support::{Options, Reply, Run, eventually, text};

const L3: &str = "risk_tier: L3\ntools: [deploy]";

fn call() -> Value {
    json!({"tool": "deploy", "arguments": {"env": "prod"}, "project_root": "/srv/p", "state": {"git_commit": "a1"}})
}

fn with(mut base: Value, changes: Value) -> Value {
    base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    base
}

impl Project {
    fn propose(&self, id: &str, changes: Value) -> Reply {
        let request = with(with(call(), self.skill.request()), json!({"operation_id": id}));
        self.agent.post("operations", with(request, changes))
    }

    fn consume(&self, id: &str, changes: Value) -> Reply {
        self.agent.post(&format!("operations/{id}/consume"), with(call(), changes))
    }
}

#[test]
fn an_approval_is_for_one_use_of_exactly_what_another_key_saw() {
    let project = Project::new(L3, "");
    let proposed = project.propose("one", json!({})).ok();
    assert_eq!(
        (&proposed["decision"], &proposed["rule"]),
        (&json!("pending"), &json!("risk_tier"))
    );
    assert_eq!(project.propose("one", json!({})).ok(), proposed);
    project.propose("one", json!({"arguments": {}})).fails(409, "idempotency_conflict");
    project.consume("one", json!({})).fails(403, "operation_denied");

    let covered = "operation_id skill_id manifest_hash caller tool arguments project_root state expires_at nonce";
    let covered: Value = covered.split(' ').map(|name| (name, proposed[name].clone())).collect();
    let fingerprint =
        skillkey::manifest::Digest::of(&serde_json_canonicalizer::to_vec(&covered).unwrap());
    assert_eq!(proposed["fingerprint"], fingerprint.as_str());

    let wrong = json!({"fingerprint": "0".repeat(64)});
    project.reviewer.post("operations/one/approve", wrong).fails(409, "operation_changed");
    project.approve();
    for change in [
        json!({"arguments": {"env": "prod", "force": true}}),
        json!({"state": {"git_commit": "b2"}}),
        json!({"state": {}}),
        json!({"project_root": "/srv/q"}),
        json!({"tool": "@run"}),
    ] {
        project.consume("one", change).fails(409, "operation_changed");
    }
    project.world.api.post("operations/one/consume", call()).fails(403, "not_proposer");
    assert_eq!(project.consume("one", json!({})).ok()["decision"], "allowed");

    project.world.broker.restart();
    assert!(
        project.consume("one", json!({})).fails(409, "operation_spent").contains("outcome unknown")
    );
    let retry = project.propose("one", json!({})).ok();
    assert_eq!(
        (&retry["decision"], &retry["status"]),
        (&json!("denied"), &json!("outcome_unknown"))
    );

    let outcome =
        json!({"exit_status": 3, "output": "deploy.log", "artifacts": {"app": "a".repeat(64)}});
    project.agent.post("operations/one/outcome", outcome.clone()).ok();
    project.agent.post("operations/one/outcome", outcome.clone()).ok();
    project.agent.post("operations/one/outcome", json!({"exit_status": 0})).fails(409, "conflict");
    assert_eq!(
        project.propose("one", json!({"state": {"git_commit": "c3"}})).ok()["outcome"],
        outcome
    );
    project.reviewer.post("operations/one/verify", json!({})).fails(409, "operation_changed");
    project.reviewer.post("operations/one/verify", json!({"artifacts": outcome["artifacts"]})).ok();

    let entries = project.world.ledger("skill_id=tool");
    let steps = entries
        .iter()
        .filter(|it| it["operation_id"] == "one" && it["kind"] != "operation_refused");
    let steps: Vec<_> =
        steps.map(|it| format!("{} {}", text(&it["actor"]), text(&it["kind"]))).collect();
    assert_eq!(
        steps.join(", ").replace("operation_", ""),
        "agent proposed, rita approved, agent consumed, agent finished, rita verified"
    );
    fs::write(project.world.path("export"), project.whole_ledger()).unwrap();
    let key = text(&project.world.json(["ledger", "key"])["key"]);
    project.world.run(["ledger", "verify", "export", "--key", &key]).exits(0);
}

#[test]
fn of_100_consumers_on_two_replicas_one_wins() {
    let project = Project::with(Options { postgres: true, ..Default::default() }, L3, "", &[]);
    let (_replica, other) = project.world.replica("second");
    let replicas = [project.agent.clone(), other.with(&project.agent.token)];
    for id in ["a", "b", "c"] {
        project.propose(id, json!({})).ok();
        project.approve();
        let (start, path) = (Barrier::new(100), format!("operations/{id}/consume"));
        let mut statuses: Vec<_> = thread::scope(|scope| {
            let consumers = replicas.iter().cycle().take(100).map(|api| {
                scope.spawn(|| {
                    start.wait();
                    api.post(&path, call()).status
                })
            });
            consumers.collect::<Vec<_>>().into_iter().map(|it| it.join().unwrap()).collect()
        });
        statuses.sort();
        assert_eq!((statuses[0], &statuses[1..]), (200, &[409; 99][..]));
    }
    assert_eq!(project.world.ledger("kind=operation_consumed").len(), 3);
}

#[test]
fn an_approval_ends_with_its_time_its_rule_and_its_skill() {
    let project = Project::new(L3, "");
    for id in ["revoked", "ruled-out"] {
        project.propose(id, json!({})).ok();
        project.approve();
    }
    project.set_rules("[[operations.rules]]\nname = 'freeze'\ntool = '*'\neffect = 'deny'");
    assert!(
        project.consume("ruled-out", json!({})).fails(403, "operation_denied").contains("freeze")
    );

    project.set_rules(
        "[[operations.rules]]\nname = 'tied'\ntool = '*'\neffect = 'require_approval'
        bind = { files = ['lock'] }",
    );
    let refusal = project.consume("ruled-out", json!({})).fails(403, "operation_denied");
    assert!(refusal.contains("binds `lock`"), "{refusal}");

    project.set_rules("[operations]\nlifetime = '8s'");
    project.propose("late", json!({})).ok();
    let late = project.approve();
    eventually("it has expired", || project.view(&late)["status"] == "expired");
    project.consume("late", json!({})).fails(403, "operation_expired");

    project.revoke();
    project.consume("revoked", json!({})).fails(403, "skill_revoked");
    for id in ["revoked", "new"] {
        let reply = project.propose(id, json!({})).ok();
        assert_eq!(
            (&reply["decision"], &reply["rule"]),
            (&json!("denied"), &json!("skill_revoked"))
        );
    }
    let mut reinstate =
        project.world.command(["approve", "tool", &project.skill.hash, "--reinstate"]);
    reinstate.env("SKILLKEY_TOKEN", &project.reviewer.token).run().exits(0);
    project.consume("revoked", json!({})).fails(409, "operation_changed");
}

#[test]
fn what_no_approval_could_be_tied_to_is_denied() {
    let rules = "[[operations.rules]]\nname = 'tied'\ntool = 'deploy'\neffect = 'require_approval'
        bind = { git_commit = true, files = ['lock'] }";
    let project = Project::new("tools: [deploy, look]", rules);
    let state = json!({"git_commit": "a1", "files": {"lock": null}});
    for (index, (change, decision, words)) in [
        (json!({"state": state}), "pending", ""),
        (json!({"tool": "look"}), "allowed", ""),
        (json!({"tool": "drop"}), "denied", "tools: [drop]"),
        (json!({"state": {}}), "denied", "git_commit"),
        (json!({}), "denied", "`lock`"),
        (json!({"state": state, "arguments": {"n": 1u64 << 53}}), "denied", "2^53"),
        (json!({"state": state, "arguments": {"n": "x".repeat(300_000)}}), "denied", "256 KB"),
        (json!({"tool": "look", "arguments": {"path": "a/../../b"}}), "denied", "leaves"),
        (
            json!({"tool": "look", "arguments": {"path": "a"}, "state": {"links": {"/srv/p/a": "/etc"}}}),
            "denied",
            "leaves",
        ),
    ]
    .into_iter()
    .enumerate()
    {
        let reply = project.propose(&format!("n{index}"), change).ok();
        assert_eq!(reply["decision"], decision, "{reply}");
        assert!(reply["reason"].as_str().unwrap_or_default().contains(words), "{reply}");
    }
    project.consume("n1", json!({"tool": "look"})).ok();
    project.consume("n1", json!({"tool": "look"})).fails(409, "operation_spent");
    project.consume("n2", json!({"tool": "drop"})).fails(403, "operation_denied");
    project.propose("a/b", json!({})).fails(422, "invalid_request");

    let flood = |n: u32| project.propose(&format!("flood-{n}"), json!({"state": state}));
    (1..100).for_each(|n| drop(flood(n).ok()));
    flood(100).fails(429, "overloaded");
}

#[test]
fn a_reviewer_sees_the_call_and_the_ledger_none_of_its_secrets() {
    let project = Project::new(L3, "");
    let arguments = json!({
        "issue_key": "OPS-1\u{1b}[2J", "note": "plain-words", "login": {"password": "hidden-1"},
        "command": "push --token hidden-2 --password 'hidden-3' --key $(evil)", "x": "hidden-4",
    });
    let request = with(
        with(call(), project.skill.request()),
        json!({"arguments": arguments, "conceal": ["hidden-4"]}),
    );
    let proposed = project.world.api.post("operations", request).ok();
    let (id, fingerprint) = (text(&proposed["operation_id"]), text(&proposed["fingerprint"]));
    let review = |args: &[&str]| {
        let mut command = project.world.command(["operations"]);
        command.args(args).env("SKILLKEY_TOKEN", &project.reviewer.token).run()
    };
    review(&[]).exits(0).says(&id);
    let shown = review(&["approve", &id]).exits(2).says(&format!("--fingerprint {fingerprint}"));
    let shown = shown.says("OPS-1").says("plain-words").says("$(evil)").says("a1").stdout;
    assert!(!shown.contains("hidden-") && !shown.contains('\u{1b}'), "{shown}");
    let ledger = project.whole_ledger();
    assert!(shown.contains("[hidden by the proposer]") && shown.contains("warning"), "{shown}");
    assert!(!ledger.contains("push --token"));
    assert!(!ledger.contains("hidden-") && !ledger.contains("plain-words"), "{ledger}");

    let approve = ["operations", "approve", &id, "--fingerprint", &fingerprint];
    project.world.run(approve).exits(1).says("own_operation");
    project.agent.get(&format!("operations/{id}")).fails(403, "not_proposer");
    assert_eq!(project.agent.get("operations?all=true").ok()["operations"], json!([]));
    review(&approve[1..]).exits(0);
    review(&["reject", &id, "--reason", "not today"]).exits(0);
    review(&approve[1..]).exits(1);
    let refused = project
        .world
        .api
        .post(&format!("operations/{id}/consume"), with(call(), json!({"arguments": arguments})));
    assert!(refused.fails(403, "operation_denied").contains("not today"));
}

#[test]
fn a_proposer_cannot_pass_a_command_off_as_a_secret() {
    let project = Project::new(L3, "");
    let (command, tail) = ("make release; rm -rf data", "; rm -rf data");
    let told = json!({"arguments": {"command": command}, "conceal": [tail]});
    let told = project.propose("told", told).ok();
    assert_eq!(told["decision"], "denied");
    assert!(text(&told["reason"]).contains("whole plain word"), "{told}");
    let named = json!({"arguments": {"command": command, "password": tail}});
    assert_eq!(project.propose("named", named).ok()["arguments"]["command"], command);
}

#[test]
fn a_recorded_command_holds_no_secret() {
    let project = Project::new("shell: true", "");
    let command = "enter Hunter3Hunter3; mysql -pHunter2Hunter2";
    let arguments = json!({"command": command, "password": "Hunter3Hunter3"});
    project.propose("one", json!({"tool": "@shell", "arguments": arguments})).ok();
    let ledger = project.whole_ledger();
    assert!(ledger.contains("enter [redacted]; mysql -p[redacted]"), "{ledger}");
    assert!(!ledger.contains("Hunter"), "{ledger}");
}
