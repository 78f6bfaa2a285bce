//! The Rust API, as a host would use it.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{CWD, Mode, RenameFlags, mkfifoat, renameat_with};
use serde_json::json;
use skillkey::client::Client;
use skillkey::gate::{Gate, Stop};
use skillkey::policy::Object;
use skillkey::runtime::FileOperation::{self, Append, Read as Reading, Write as Writing};
use skillkey::runtime::{OpenError, Opened};
use tokio::runtime::Runtime;

use super::Project;

struct Host {
    gate: Gate,
    runtime: Runtime,
}

impl Host {
    fn of(project: &Project) -> Self {
        let (address, token) =
            (project.agent.address.parse().unwrap(), project.agent.token.clone());
        let client = Client::new(address, token.into()).unwrap();
        let gate = Gate::new(client, "tool".parse().unwrap(), &project.root).unwrap();
        Self { gate, runtime: Runtime::new().unwrap() }
    }

    fn open(
        &self,
        folder: &str,
        path: &str,
        operation: FileOperation,
    ) -> Result<Opened, OpenError> {
        let root = format!("${{WORKSPACE}}/{folder}").parse().unwrap();
        self.runtime.block_on(self.gate.open(&root, path, operation))
    }
}

const FILES: &str = "files: {read: ['${WORKSPACE}/docs'], write: ['${WORKSPACE}/out']}";

#[test]
fn tools_shells_and_urls_are_checked_against_the_broker_each_time() {
    let project = Project::new("risk_tier: L3\ntools: [deploy]\nnetwork: {allow: [a.test]}", "");
    let Host { gate, runtime } = Host::of(&project);
    let fetch = |hops: &[&str]| runtime.block_on(gate.check_url("GET", "https://a.test/", hops));
    assert_eq!(fetch(&["https://a.test/next"; 10]).unwrap().rule(), "manifest");
    assert!(fetch(&["https://a.test/next"; 11]).is_err());
    assert!(fetch(&["https://b.test/", "https://a.test/"]).is_err());
    assert!(matches!(runtime.block_on(gate.check_shell("ls")), Err(Stop::Denied(_))));
    assert!(runtime.block_on(gate.check_tool("@run", &Object::default())).is_err());

    let deploy = || runtime.block_on(gate.check_tool("deploy", &Object::default()));
    assert_eq!(deploy().unwrap_err().code(), "approval_required");
    let approved = project.approve();
    runtime.block_on(deploy().unwrap().finish(Some(0), "the log")).unwrap();
    assert_eq!(project.view(&approved)["outcome"]["output"], "the log");
    assert_eq!(deploy().unwrap_err().code(), "approval_required");

    project.revoke();
    assert_eq!(fetch(&[]).unwrap_err().code(), "skill_revoked");
}

#[test]
fn a_file_is_opened_beneath_its_root_through_no_link() {
    let project = Project::new(FILES, "");
    for file in ["docs/a", "out/old", "private"] {
        project.write(file, "text");
    }
    let host = Host::of(&project);
    let Opened { mut file, receipt, .. } = host.open("docs", "a", Reading).unwrap();
    let (mut text, real) = (String::new(), fs::metadata(project.root.join("docs/a")).unwrap());
    file.read_to_string(&mut text).unwrap();
    assert_eq!(text, "text");
    let expected = json!({
        "control_id": "AID-H-018.009", "root_id": "${WORKSPACE}/docs", "relative_path": "a",
        "operation": "read", "opened_object_id": format!("{}:{}", real.dev(), real.ino()),
    });
    assert_eq!(json!(receipt), expected);
    for operation in [Writing, Append] {
        host.open("out", "old", operation).unwrap().file.write_all(b"x").unwrap();
    }
    assert_eq!(project.read("out/old"), "xx");

    symlink("old", project.root.join("out/link")).unwrap();
    symlink("out", project.root.join("alias")).unwrap();
    fs::hard_link(project.root.join("private"), project.root.join("out/hard")).unwrap();
    mkfifoat(CWD, project.root.join("docs/pipe"), Mode::RWXU).unwrap();
    for (folder, path, operation) in [
        ("docs", "a", Writing),
        ("", "private", Reading),
        ("docs", "../out/old", Reading),
        ("docs", "/etc/passwd", Reading),
        ("docs", "pipe", Reading),
        ("docs", ".", Reading),
        ("out", "link", Writing),
        ("out", "hard", Writing),
        ("out", "hard", Reading),
        ("alias", "old", Reading),
    ] {
        assert!(matches!(host.open(folder, path, operation), Err(OpenError::Stopped(_))), "{path}");
    }
    assert!(matches!(host.open("docs", "missing", Reading), Err(OpenError::Io(_))));
    assert_eq!((project.read("private"), project.read("out/old")), ("text".into(), "xx".into()));
}

#[test]
fn a_folder_that_turns_into_a_link_never_gives_the_other_file() {
    let project = Project::new(FILES, "");
    project.write("docs/inner/file", "granted");
    project.write("private/file", "private");
    let [inner, link] = ["docs/inner", "docs/link"].map(|path| project.root.join(path));
    symlink("../private", &link).unwrap();
    let (host, is_done) = (Host::of(&project), AtomicBool::new(false));
    let texts: Vec<_> = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                renameat_with(CWD, &inner, CWD, &link, RenameFlags::EXCHANGE).unwrap();
            }
        });
        let opened = (0..5000).filter_map(|_| host.open("docs", "inner/file", Reading).ok());
        let texts = opened.take(30).map(|it| std::io::read_to_string(it.file).ok()).collect();
        is_done.store(true, Ordering::Relaxed);
        texts
    });
    assert_eq!(texts, vec![Some("granted".to_owned()); 30]);
}
