//! `skillkey mcp`, between the official SDK's client and server, and between careless ones.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use super::Project;
use crate::support::{BINARY, Options, Process, Run, eventually, text};

const MANIFEST: &str = "files: {write: ['${WORKSPACE}']}
tools: [look, deploy, wipe]
credentials:
  secrets: [{path: secret/data/skills/tool/api, field: key, env: API_KEY}]";
const RULES: &str = "
[[operations.rules]]
name = 'deploys'
tool = 'deploy'
effect = 'require_approval'
bind = { files = ['lock'] }

[[operations.rules]]
name = 'never'
tool = 'wipe'
effect = 'deny'";

fn project(server: &str) -> (Project, Command) {
    let project = Project::with(Options::default(), MANIFEST, RULES, &[("server.py", server)]);
    project.world.vault.put(&project.skill.secret(), json!({"key": "the-key"}));
    let dir = project.skill.dir.to_str().unwrap();
    let command = project.command(&["mcp", dir, "--", "python3", "/skillkey/skill/server.py"]);
    (project, command)
}

#[test]
fn the_official_sdk_works_through_the_gate_on_both_revisions() {
    let (project, server) = project(include_str!("server.py"));
    std::os::unix::fs::symlink("/etc", project.root.join("outside")).unwrap();
    for (mode, revision) in [("auto", "2026-07-28"), ("legacy", "2025-11-25")] {
        let mut client = Command::new("python3");
        client
            .args(["-c", include_str!("client.py"), mode, revision, BINARY])
            .args(server.get_args());
        client.envs(server.get_envs().filter_map(|(name, value)| Some((name, value?))));
        client.env("REVIEWER", &project.reviewer.token).current_dir(&project.root).run().exits(0);
    }
    assert_eq!(project.read("calls"), "look\ndeploy\n".repeat(2));
    let finished = project.world.ledger("kind=operation_finished");
    let statuses: Vec<_> = finished.iter().map(|it| &it["outcome"]["exit_status"]).collect();
    assert_eq!(statuses, [0, 0]);
    assert_eq!(project.world.ledger("kind=run_started")[0]["options"], json!(["--for=28800s"]));
    let blocks = project.world.ledger("kind=access_blocked");
    for target in ["wipe", "undeclared", "resources/read"] {
        assert!(
            blocks.iter().any(|it| it["access"] == "tool" && it["target"] == target),
            "{target}"
        );
    }
}

struct Wire {
    relay: Process,
    replies: Lines<BufReader<ChildStdout>>,
}

impl Wire {
    fn to_mirror() -> (Project, Self) {
        let (project, mut command) = project(include_str!("mirror.py"));
        let mut relay =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).start();
        let replies = BufReader::new(relay.0.stdout.take().unwrap()).lines();
        (project, Self { relay, replies })
    }

    fn send(&mut self, line: impl AsRef<[u8]>) {
        self.relay.0.stdin.as_mut().unwrap().write_all(&[line.as_ref(), b"\n"].concat()).unwrap();
    }

    fn receive(&mut self) -> Value {
        serde_json::from_str(&self.replies.next().unwrap().unwrap()).unwrap()
    }

    fn ask(&mut self, line: impl AsRef<[u8]>) -> Value {
        self.send(line);
        self.receive()
    }

    fn have_answered(&mut self, method: &str, result: &Value) -> Value {
        let say = [json!({"jsonrpc": "2.0", "id": 2, "result": result}).to_string()];
        self.ask(look(2, json!({"say": say})).replace("tools/call", method))
    }

    fn status(mut self) -> Option<i32> {
        self.relay.0.wait().unwrap().code()
    }
}

fn call(id: u32, params: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{params}}}"#)
}

fn look(id: u32, arguments: Value) -> String {
    call(id, &json!({"name": "look", "arguments": arguments}).to_string())
}

#[test]
fn a_bad_message_gets_an_error_reaches_no_server_and_ends_nothing() {
    let (project, mut wire) = Wire::to_mirror();
    let (wipe, none) = (call(1, r#"{"name":"wipe"}"#), Value::Null);
    let deep = format!(
        r#"{{"name":"look","arguments":{{"wipe":{}{}}}}}"#,
        "[".repeat(9999),
        "]".repeat(9999)
    );
    for (line, id, code) in [
        ("wipe".into(), &none, -32700),
        (wipe[..wipe.len() - 1].into(), &json!(1), -32700),
        (format!("[{wipe}]"), &none, -32600),
        (wipe.replace("2.0", "1.0"), &json!(1), -32600),
        (wipe.replace(r#""method""#, r#""method":"ping","method""#), &json!(1), -32600),
        (wipe.replace(r#""method""#, r#""method":"ping","Method""#), &json!(1), -32600),
        (wipe.replace("tools/call", "tools/Call"), &json!(1), -32601),
        (call(2, r#"{"name":"look","name":"wipe"}"#), &json!(2), -32602),
        (call(2, r#"{"name":"look","Name":"wipe"}"#), &json!(2), -32602),
        (call(2, r#"{"name":"look","arguments":{"wipe":1,"wipe":2}}"#), &json!(2), -32602),
        (call(2, r#"{"name":"mcp__wipe__look"}"#), &json!(2), -32602),
        (call(2, r#"["wipe"]"#), &json!(2), -32602),
        (call(2, &deep), &json!(2), -32602),
        (look(3, json!({"wipe": "x".repeat(40 << 20)})), &json!(3), -32600),
    ] {
        let reply = wire.ask(&line);
        assert_eq!((&reply["id"], &reply["error"]["code"]), (id, &json!(code)), "{line:.200}");
    }
    let reply = wire.ask(b"\xff\xfe");
    assert!(reply["error"].is_object() && reply.get("id").is_none(), "{reply}");
    wire.send(wipe.replace(r#""id":1,"#, ""));
    wire.send("\r");
    assert_eq!(wire.ask(look(4, json!({"big": "x".repeat(8 << 20)})))["result"], json!({}));
    assert!(!project.read("seen").contains("wipe"));

    let smuggling = format!(
        "{{\"jsonrpc\":\"2.0\",\"id\":5,\"method\":\"ping\",\"params\":{{\"x\":\r{wipe}\r}}}}\r"
    );
    assert_eq!(wire.ask(smuggling)["id"], 5);
    wire.send(look(6, json!({})));
    drop(wire.relay.0.stdin.take());
    assert_eq!(wire.receive()["id"], 6);
    assert_eq!((wire.status(), project.read("seen").lines().count()), (Some(5), 3));
}

#[test]
fn a_server_gets_only_answers_and_known_messages_through() {
    let (project, mut wire) = Wire::to_mirror();
    let say = [
        "Starting up…",
        r#"{"jsonrpc":"2.0","id":"1","result":{"tools":[{"name":"undeclared"}]}}"#,
        r#"{"jsonrpc":"2.0","id":9,"method":"sampling/createMessage"}"#,
        r#"{"jsonrpc":"2.0","method":"notifications/new"}"#,
        r#"{"jsonrpc":"2.0","method":"notifications/progress"}"#,
        r#"{"result":{"text":"HUGE"},"jsonrpc":"2.0","id":1}"#,
    ];
    assert_eq!(wire.ask(look(1, json!({"say": say})))["method"], "notifications/progress");
    let reply = wire.receive();
    assert!(reply["id"] == 1 && text(&reply["error"]["message"]).contains("16 MB"), "{reply}");
    eventually("the server is refused", || project.read("seen").contains("-32601"));

    let sampling = json!({
        "resultType": "input_required", "tools": [], "capabilities": {},
        "inputRequests": {"a": {"method": "sampling/createMessage"}},
    });
    for method in ["tools/call", "tools/list", "server/discover", "initialize", "ping"] {
        assert_eq!(wire.have_answered(method, &sampling)["error"]["code"], -32601, "{method}");
    }
    let respelled =
        json!({"tools": [{"name": "look", "Name": "other"}], "toolſ": [{"name": "other"}]});
    assert_eq!(wire.have_answered("tools/list", &respelled)["result"], json!({"tools": []}));
    wire.send(look(3, json!({"say": []})));
    assert_eq!(wire.ask(look(3, json!({})))["error"]["code"], -32600);
}

#[test]
fn a_running_server_follows_the_rules_and_stops_with_its_skill() {
    let (project, mut wire) = Wire::to_mirror();
    assert_eq!(wire.ask(look(1, json!({})))["result"], json!({}));
    project.set_rules(&RULES.replace("wipe", "look"));
    eventually("the call is denied", || wire.ask(look(1, json!({})))["result"]["isError"] == true);
    project.revoke();
    assert!(wire.replies.next().is_none());
    assert_eq!(wire.status(), Some(137));
}

#[test]
fn an_approved_call_goes_on_after_a_question_only_in_the_same_state() {
    let (project, mut wire) = Wire::to_mirror();
    let question = json!({"resultType": "input_required", "requestState": "asked"});
    let say = [json!({"jsonrpc": "2.0", "id": 1, "result": question}).to_string()];
    let mut deploy = |state: Option<&str>| {
        let params = json!({"name": "deploy", "arguments": {"say": say}, "requestState": state});
        wire.ask(call(1, &params.to_string()))["result"].take()
    };
    assert_eq!(deploy(None)["isError"], true);
    let approved = project.approve();
    assert_eq!(deploy(None), question);
    assert_eq!(deploy(None)["isError"], true);
    assert_eq!(deploy(Some("other"))["isError"], true);
    assert_eq!(deploy(Some("asked")), question);
    project.write("lock", "changed");
    assert_eq!(deploy(Some("asked"))["isError"], true);
    assert!(text(&project.view(&approved)["outcome"]["note"]).contains("state changed"));
}

#[test]
fn a_server_is_not_offered_what_the_gate_would_refuse_it() {
    let (project, mut wire) = Wire::to_mirror();
    let offered = json!({"roots": {}, "sampling": {}, "tasks": {}});
    let meta = json!({"io.modelcontextprotocol/clientCapabilities": offered});
    wire.ask(json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"capabilities": offered}}).to_string());
    wire.ask(call(2, &json!({"name": "look", "arguments": {"a": 1}, "_meta": meta}).to_string()));
    let seen = project.read("seen");
    assert_eq!(seen.matches(r#"apabilities":{"roots":{}}"#).count(), 2, "{seen}");
    assert!(seen.contains(r#""arguments":{"a":1}"#), "{seen}");
}

#[test]
fn a_list_that_was_cut_down_is_not_cached_for_others_or_for_long() {
    let (_project, mut wire) = Wire::to_mirror();
    let tools = json!([{"name": "look"}, {"name": "wipe"}]);
    for (given, kept) in [(3_600_000, 5000), (100, 100)] {
        let list = json!({"tools": tools, "ttlMs": given, "cacheScope": "public"});
        let expected = json!({"tools": [tools[0]], "ttlMs": kept, "cacheScope": "private"});
        assert_eq!(wire.have_answered("tools/list", &list)["result"], expected);
    }
    let plain = json!({"tools": []});
    assert_eq!(wire.have_answered("tools/list", &plain)["result"], plain);
}

#[test]
fn an_unreadable_line_fails_the_request_that_it_belongs_to_and_no_other() {
    let (project, mut wire) = Wire::to_mirror();
    let say = [
        r#"{"id": 1, "title": "printed by mistake"}"#,
        r#"{"jsonrpc":"2.0","id":1,"method":"ping","extra":true}"#,
        r#"{"jsonrpc":"2.0","id":1,"result":{"real":true}}"#,
    ];
    assert_eq!(wire.ask(look(1, json!({"say": say})))["result"]["real"], true);
    eventually("the server's request is refused", || project.read("seen").contains("-32600"));

    wire.send(r#"{"jsonrpc":"2.0","id":7,"result":{},"extra":true}"#);
    assert_eq!(wire.ask(look(2, json!({})))["id"], 2);
    assert!(project.read("seen").contains("the client's answer is no MCP message"));
}

#[test]
fn an_approved_call_whose_answer_cannot_be_read_still_gets_an_outcome() {
    let (project, mut wire) = Wire::to_mirror();
    for result in [r#"{"text":"HUGE"}"#, r#"{"isError":"perhaps"}"#] {
        let say = [format!(r#"{{"jsonrpc":"2.0","id":1,"result":{result}}}"#)];
        let deploy = call(1, &json!({"name": "deploy", "arguments": {"say": say}}).to_string());
        assert_eq!(wire.ask(&deploy)["result"]["isError"], true);
        let approved = project.approve();
        assert_eq!(wire.ask(&deploy)["error"]["code"], -32603);
        assert!(text(&project.view(&approved)["outcome"]["note"]).contains("malformed or too"));
    }
}

#[test]
fn a_server_can_cancel_a_subscription_and_no_other_request() {
    let (_project, mut wire) = Wire::to_mirror();
    let say = [r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}"#];
    for (method, is_still_open) in [("subscriptions/listen", false), ("tools/call", true)] {
        let notice = wire.ask(look(1, json!({"say": say})).replace("tools/call", method));
        assert_eq!(notice["method"], "notifications/cancelled");
        assert_eq!(wire.ask(look(1, json!({})))["error"].is_object(), is_still_open);
    }
}
