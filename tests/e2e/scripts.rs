//! The scripts that a newcomer runs first.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::{env, fs, thread};

use sha2::{Digest, Sha256};
use tempfile::TempDir;

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// A machine with the base tools, but with no Vault, conda or package manager.
struct BareMachine(TempDir);

impl BareMachine {
    fn new() -> Self {
        let machine = Self(TempDir::new().unwrap());
        fs::create_dir(machine.path("bin")).unwrap();
        let tools = "bash chmod curl cut dirname mkdir mktemp mv rm sed sha256sum sort uname unzip";
        for tool in tools.split(' ') {
            let path = env::var_os("PATH").unwrap();
            let found =
                env::split_paths(&path).map(|folder| folder.join(tool)).find(|p| p.exists());
            symlink(found.expect(tool), machine.path("bin").join(tool)).unwrap();
        }
        machine
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    /// Runs `commands` with the scripts' library loaded and `mirror` as HashiCorp's site.
    fn run(&self, mirror: &str, commands: &str) -> Output {
        Command::new(self.path("bin/bash"))
            .args(["-c", &format!("source scripts/lib/common.sh; {commands}")])
            .current_dir(REPOSITORY)
            .env_clear()
            .env("PATH", self.path("bin"))
            .env("XDG_CACHE_HOME", self.path("a cache"))
            .env("SKILLKEY_VAULT_MIRROR", mirror)
            .output()
            .unwrap()
    }

    #[track_caller]
    fn assert_refused(&self, output: &Output, reason: &str) {
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(reason), "{output:?}");
        let left = fs::read_dir(self.path("a cache/skillkey")).into_iter().flatten().count();
        assert_eq!(left, 0, "something was left in the cache");
    }
}

/// An archive laid out as a Vault release is, whose program only names itself.
fn release_archive() -> Vec<u8> {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("vault"), "#!/bin/sh\necho downloaded\n").unwrap();
    let mut zip = Command::new("python3");
    zip.args(["-m", "zipfile", "-c", "release.zip", "vault"]).current_dir(&folder);
    assert!(zip.status().unwrap().success());
    fs::read(folder.path().join("release.zip")).unwrap()
}

/// Answers one request, with `archive` if it asks for the release. Returns the site's URL.
fn serve_once(archive: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        if head[0].starts_with("GET /vault/2.0.1/vault_2.0.1_linux_") {
            stream.write_all(&[b"HTTP/1.0 200 OK\r\n\r\n", archive.as_slice()].concat()).unwrap();
        } else {
            stream.write_all(b"HTTP/1.0 404 Not Found\r\n\r\n").unwrap();
        }
    });
    url
}

#[test]
fn vault_is_downloaded_once_and_put_on_path() {
    let (machine, archive) = (BareMachine::new(), release_archive());
    let checksum = hex::encode(Sha256::digest(&archive));
    let commands = format!("vault_checksum() {{ echo {checksum}; }}; need_vault; vault");
    let mirror = serve_once(archive);
    for _ in 0..2 {
        let output = machine.run(&mirror, &commands);
        assert_eq!(output.stdout, b"downloaded\n", "{output:?}");
    }
    assert!(machine.path("a cache/skillkey/vault-2.0.1/bin/vault").is_file());
}

#[test]
fn a_download_that_is_not_the_pinned_release_is_discarded() {
    let machine = BareMachine::new();
    let output = machine.run(&serve_once(release_archive()), "need_vault");
    machine.assert_refused(&output, "wrong checksum");
}

#[test]
fn a_failed_download_says_what_to_do() {
    let machine = BareMachine::new();
    let output = machine.run(&format!("{}/moved", serve_once(Vec::new())), "need_vault");
    machine.assert_refused(&output, "cannot download Vault: put it on PATH");
}

#[test]
fn missing_programs_are_named_where_they_cannot_be_installed() {
    let machine = BareMachine::new();
    let output = machine.run("", "need curl bwrap git");
    machine.assert_refused(&output, "install these programs, then try again: bwrap git");
}

#[test]
fn the_demo_tells_its_story_and_leaves_nothing_behind() {
    let temporary = TempDir::new().unwrap();
    let output = Command::new(format!("{REPOSITORY}/scripts/demo"))
        .env("SKILLKEY_BINARY", env!("CARGO_BIN_EXE_skillkey"))
        .env("TMPDIR", temporary.path())
        .output()
        .unwrap();
    let story = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{story}{}", String::from_utf8_lossy(&output.stderr));

    // Each command, in order, with something that it prints before the next one.
    let mut steps = story.split("\n$ ").map(|step| step.split_once('\n').unwrap_or((step, "")));
    for (command, printed) in [
        ("examples/tracker -- vault kv get -field=key secret/skills/tracker/api", "tracker-key"),
        ("examples/tracker -- vault kv get -field=key secret/skills/payroll/api", "403"),
        ("examples/payroll -- vault kv get -field=key secret/skills/payroll/api", "payroll-key"),
        ("examples/payroll -- vault kv get -field=key secret/skills/tracker/api", "403"),
        ("skillkey run edited/payroll", "unknown_version"),
        ("skillkey revoke tracker", "secret/data/skills/tracker/api"),
        ("tail -n 1 tracker.log", "revoked"),
        ("skillkey run examples/tracker -- true", "payroll is still running"),
        ("skillkey ledger list", "credential_revoked"),
        ("skillkey ledger verify", "none was changed"),
        ("skillkey reconcile", "Clean"),
    ] {
        let step = steps.find(|(typed, _)| typed.contains(command));
        assert!(step.is_some_and(|(_, said)| said.contains(printed)), "{command}:\n{story}");
    }
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
}
