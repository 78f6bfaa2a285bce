//! Input up to a limit is handled, and input past it is refused by name, in bounded memory and time.

use std::assert_matches;
use std::fs::{self, File};
use std::process::Command;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::json;
use tempfile::TempDir;

use crate::support::{BINARY, Outcome, Reply, Run, World};

const KB: usize = 1 << 10;
const MB: usize = 1 << 20;
const MEMORY_BYTES: u64 = 512 << 20;
/// Of the processor, so that a loaded machine fails no test.
const SECONDS: u64 = 60;

/// A folder that holds the skill `a`, and `input`, which is also each command's standard input.
struct Capped(TempDir);

impl Capped {
    fn new() -> Self {
        let capped = Self(tempfile::tempdir().unwrap());
        fs::create_dir(capped.0.path().join("a")).unwrap();
        capped.write("input", "{}").write("a/SKILL.md", "---\nname: a\n---\n");
        capped
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) -> &Self {
        fs::write(self.0.path().join(name), text).unwrap();
        self
    }

    fn run(&self, arguments: &str) -> Outcome {
        Command::new("prlimit")
            .args([format!("--data={MEMORY_BYTES}"), format!("--cpu={SECONDS}"), BINARY.into()])
            .args(arguments.split(' '))
            // Each worker's stack counts as data.
            .env("TOKIO_WORKER_THREADS", "2")
            .current_dir(self.0.path())
            .stdin(File::open(self.0.path().join("input")).unwrap())
            .run()
    }
}

/// `around` with `…` replaced by as many of `item` as make it `size` bytes at most.
fn filled(size: usize, around: &str, item: &str) -> String {
    around.replace('…', &item.repeat((size + '…'.len_utf8() - around.len()) / item.len()))
}

fn public_key() -> String {
    let file = skillkey::ledger::SigningKey::generate();
    file.expose().lines().nth(1).unwrap().to_owned()
}

#[test]
fn a_manifest_is_bounded_in_size_depth_and_errors() {
    let capped = Capped::new();
    let check = |text: &str| capped.write("input", text).run("check a --manifest input");
    check(&filled(256 * KB, "tools: […]", "a,")).exits(0);
    check(&filled(256 * KB + 1, "#…", "a")).exits(1).says("limit of 256 KB");
    check(&filled(256 * KB, "…", "- ")).exits(1).says("nested over 16 deep");
    check(&filled(256 * KB, "tools: […]", "[],")).exits(1).says("more errors are not shown");
    check(&filled(256 * KB, "env: {A: …}", "a")).exits(1).says("over 32 KB");
    let doubling = (1..64).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    check(&format!("a0: &a0 a\n{}", String::from_iter(doubling))).exits(1).says("aliases are not");
}

#[test]
fn no_file_of_settings_is_read_without_end() {
    let capped = Capped::new();
    for (arguments, status, limit) in [
        ("check a --manifest /dev/zero", 1, "256 KB"),
        ("check a --manifest input --rules /dev/zero", 1, "256 KB"),
        ("serve --config /dev/zero", 2, "4 MB"),
        ("ledger verify input --key /dev/zero", 2, "4 MB"),
    ] {
        capped.run(arguments).exits(status).says(&format!("over the limit of {limit}"));
    }
    capped.run("run a --upstream-ca /dev/zero -- true").says("over the limit of 4 MB");
    capped.write("rules", filled(256 * KB, "a = …", "["));
    capped.run("check a --manifest input --rules rules").exits(1).says("recurs");
}

#[test]
fn a_draft_passes_over_instructions_that_are_too_long() {
    let capped = Capped::new();
    let init = |size, draft: &str| {
        capped.write("a/SKILL.md", filled(size, "`git log`\n…", "a"));
        let outcome = capped.run(&format!("init a --manifest {draft}")).exits(0);
        (outcome, fs::read_to_string(capped.0.path().join(draft)).unwrap().contains("- git"))
    };
    assert!(init(MB, "under").1);
    let (outcome, was_read) = init(MB + 1, "over");
    outcome.says("SKILL.md is over 1 MB and was not read");
    assert!(!was_read);
}

#[test]
fn an_export_and_a_receipt_are_bounded() {
    let capped = Capped::new();
    capped.write("key", public_key());
    let verify =
        |text: String| capped.write("input", text).run("ledger verify - --key key").exits(1);
    verify(filled(16 * MB, "…\n", "a")).says("neither an entry nor a checkpoint");
    verify(filled(64 * MB + 1, "{\n…}", " ")).says("over the limit of 64 MB");
    verify(filled(8 * MB, "{\n\"a\": […0]}", "0,")).says("over the limit of 2000000 values");
    verify("{\n\"state\": \"complete\", \"state\": \"cut\"}".into()).says("comes twice");
    for files in ["/dev/zero", "input --since /dev/zero"] {
        capped.run(&format!("ledger verify {files} --key key")).exits(1).says("limit of 16 MB");
    }
}

/// The host lets a call through if its hook dies.
#[test]
fn the_hook_blocks_input_that_would_exhaust_its_memory() {
    let capped = Capped::new();
    let hook = |size, item| {
        let event = filled(size, r#"{"tool_name": "Task", "tool_input": {"a": [… 0]}}"#, item);
        capped.write("input", event).run("hook --skill a --deadline 10m")
    };
    hook(32 * MB, " ").exits(0);
    hook(32 * MB + 1, " ").exits(2).says("over the limit of 32 MB");
    hook(31 * MB, r#"{"a":0},"#).exits(2).says("over the limit of 200000 values");
    hook(31 * MB, "[").exits(2).says("recursion limit");
}

#[test]
fn the_broker_bounds_headers_bodies_and_audit_lines() {
    let world = World::start();
    let skill = world.skill("a", "shell: true", &[]);
    let broker = Pid::from_raw(world.broker.pid().try_into().unwrap());
    let seconds = Rlimit { current: Some(SECONDS), maximum: None };
    prlimit(broker, Resource::Cpu, seconds).unwrap();

    let with_header =
        |size| Reply::to(world.api.request("GET", "skills").header("a", "a".repeat(size)));
    with_header(60 * KB).ok();
    assert_eq!(with_header(65 * KB).status, 431);

    let post = |path, body: String| Reply::to(world.api.request("POST", path).body(body));
    for path in ["skills/a/versions", "ledger/ingest?node=a"] {
        assert_matches!(post(path, filled(8 * MB, "…", "a")).status, 400 | 422);
        assert!(
            post(path, filled(8 * MB + 1, "…", "a")).fails(413, "body_too_large").contains("8 MB")
        );
    }

    // In each, one of redaction's patterns looks to the end in vain, past the matches of another.
    for piece in ["mysql redis-cli -a b ", "-u=key=a;"] {
        let mut call = skill.request();
        (call["tool"], call["project_root"]) = ("@shell".into(), "/".into());
        call["arguments"] = json!({"command": filled(MB - KB, "…", piece)});
        world.api.post("operations", call).ok();
    }

    let line = |size| {
        let line = r#"{"type":"request","time":"2027-01-31T09:30:00Z","request":{"data":"…"}}"#;
        fs::write(world.path("lines"), filled(size, &format!("{line}\n"), "a")).unwrap();
        world.run(["ledger", "ingest", "lines"]).exits(0)
    };
    line(4 * MB).says("Read 1 lines");
    line(40 * MB).says("passing over a line of more than 4 MB");

    let status = fs::read_to_string(format!("/proc/{}/status", world.broker.pid())).unwrap();
    let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    assert!(peak.parse::<u64>().unwrap() << 10 < MEMORY_BYTES / 2, "{peak} kB");
}
