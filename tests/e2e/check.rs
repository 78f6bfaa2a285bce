//! `skillkey check` on real folders.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::thread;

use serde_json::{Value, json};
use skillkey::manifest::{Digest, Location};
use tempfile::TempDir;

/// A folder that holds the valid skill `tracker`.
pub struct Skills(TempDir);

impl Skills {
    pub fn new() -> Self {
        let skills = Self(TempDir::new().unwrap());
        skills.write("tracker/SKILL.md", "---\nname: tracker\n---\n");
        skills.write("tracker/permissions.yaml", "tools: [a]\n");
        skills
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(relative)
    }

    pub fn write(&self, relative: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    pub fn skillkey(&self, arguments: &[&str]) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_skillkey"));
        command.args(arguments).current_dir(&self.0).output().unwrap()
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str], status: i32) -> Value {
        let output = self.skillkey(&[arguments, &["--json"]].concat());
        assert_eq!(output.status.code(), Some(status), "{output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    }

    #[track_caller]
    pub fn report(&self, arguments: &[&str], status: i32) -> Value {
        self.json(&[&["check"], arguments].concat(), status)
    }

    #[track_caller]
    pub fn hash(&self) -> Value {
        self.report(&["tracker"], 0)["manifest_hash"].take()
    }

    #[track_caller]
    pub fn errors(&self) -> String {
        let output = self.skillkey(&["check", "tracker"]);
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}

/// The manual's first code block in a language.
fn from_manual(language: &str) -> &'static str {
    let manual = include_str!("../../docs/manifest.md");
    let (_, rest) = manual.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0
}

#[test]
fn the_manuals_test_vector_holds() {
    let skills = Skills::new();
    let by_hand = Command::new("sh")
        .args(["-ec", from_manual("sh")])
        .current_dir(&skills.0)
        .output()
        .unwrap();
    assert_eq!(String::from_utf8(by_hand.stdout).unwrap(), from_manual("console"));
    let report = skills.report(&["tracker"], 0);
    let digests = ["package_digest", "manifest_hash"].map(|field| report[field].as_str().unwrap());
    assert!(from_manual("console").lines().eq(digests));
}

#[test]
fn the_manuals_examples_are_true() {
    let skills = Skills::new();
    skills.write("tracker/permissions.yaml", from_manual("yaml"));
    let report = skills.report(&["tracker"], 0);
    assert_eq!((&report["skill_id"], &report["needs_review"]), (&json!("tracker"), &json!(true)));
    assert_eq!((&report["errors"], &report["warnings"]), (&json!([]), &json!([])));

    skills.write("tracker/permissions.yaml", "\u{feff}# é\r\n\r\nnetwrok: {}\r\n");
    assert_eq!(skills.errors().trim_end(), from_manual("text").trim_end());
}

#[test]
fn every_error_of_every_folder_is_reported() {
    let skills = Skills::new();
    skills.write("bad/permissions.yml", "risk_tier: L0\nshell: true\ntool: []\nenv: {PATH: /a}\n");
    symlink("permissions.yml", skills.path("bad/link")).unwrap();
    let reports = skills.report(&["bad", "absent", "tracker"], 1);
    let errors = reports[0]["errors"].as_array().unwrap();
    let places: Value = errors.iter().map(|error| json!([error["file"], error["line"]])).collect();
    let file = "bad/permissions.yml";
    assert_eq!(places, json!([[file, 2], [file, 3], [file, 4], ["bad/link", null]]));
    assert_eq!(reports[0]["manifest_hash"], Value::Null);
    assert_eq!(reports[1]["errors"][0]["file"], "absent");
    assert_eq!(reports[2]["manifest_hash"], skills.hash());
}

#[test]
fn the_hash_follows_paths_and_bytes_alone() {
    let skills = Skills::new();
    skills.write("tracker/lib/a", "1");
    let original = skills.hash();

    skills.write("tracker/.git/HEAD", "ref");
    fs::create_dir(skills.path("tracker/empty")).unwrap();
    fs::set_permissions(skills.path("tracker/lib/a"), Permissions::from_mode(0o755)).unwrap();
    fs::remove_file(skills.path("tracker/permissions.yaml")).unwrap();
    skills.write("tracker/permissions.json", r#"{"tools": ["a"]}"#);
    assert_eq!(skills.hash(), original);

    let mut seen = vec![original];
    for (path, bytes) in
        [("lib/a", "2"), (".hidden", ""), ("lib/permissions.yaml", ""), ("lib/.git/a", "")]
    {
        skills.write(format!("tracker/{path}"), bytes);
        let hash = skills.hash();
        assert!(!seen.contains(&hash), "{path}");
        seen.push(hash);
    }
}

#[test]
fn the_snapshot_is_what_was_hashed() {
    let skills = Skills::new();
    skills.write("tracker/a/run", "#!/bin/sh\n");
    skills.write("tracker/a.bin", vec![7; 200_000]);
    skills.write("tracker/.git/HEAD", "ref");
    fs::set_permissions(skills.path("tracker/a.bin"), Permissions::from_mode(0o755)).unwrap();
    let location = Location { folder: &skills.path("tracker"), id: None, manifest: None };
    let (skill, snapshot) = location.load_with_snapshot().unwrap();

    assert_eq!(json!(skill.hash), skills.hash());
    let kept: Vec<_> =
        snapshot.files.iter().map(|file| (file.path.as_str(), file.is_executable())).collect();
    assert_eq!(kept, [("SKILL.md", false), ("a.bin", false), ("a/run", true)]);
    let digests = snapshot.files.iter().map(|file| Digest::of(&file.bytes));
    assert!(digests.eq(skill.files.iter().map(|(_, digest)| digest.clone())));
}

#[test]
fn files_that_change_while_they_are_read_lead_nowhere_else() {
    let skills = Skills::new();
    skills.write("outside", "private");
    let (file, next) = (skills.path("tracker/data"), skills.path("next"));
    let location = Location { folder: &skills.path("tracker"), id: None, manifest: None };
    let read = || {
        let (skill, snapshot) = location.load_with_snapshot().ok()?;
        let digests = snapshot.files.iter().map(|file| Digest::of(&file.bytes));
        assert!(digests.eq(skill.files.iter().map(|(_, digest)| digest.clone())));
        assert!(snapshot.files.iter().all(|file| file.bytes != "private"));
        Some(())
    };
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for round in 0..=255 {
                symlink("../outside", &next).unwrap();
                fs::rename(&next, &file).unwrap();
                fs::write(&next, [round]).unwrap();
                fs::rename(&next, &file).unwrap();
                fs::write(&file, vec![round; 200_000]).unwrap();
            }
        });
        while !writer.is_finished() {
            read();
        }
    });
    assert!(read().is_some());
}

#[test]
fn the_operators_manifest_wins_whole() {
    let skills = Skills::new();
    let original = skills.hash();
    skills.write("tracker/permissions.yaml", "not: [valid");
    skills.write("tracker/permissions.json", "{}");
    assert!(skills.errors().contains("is a manifest too"));
    for manifest in ["ours.yaml", "tracker/ours.yaml"] {
        skills.write(manifest, "tools: [a]");
        let report = skills.report(&["tracker", "--manifest", manifest, "--id", "other"], 0);
        assert_eq!((&report["manifest_hash"], &report["skill_id"]), (&original, &json!("other")));
    }
}

#[test]
fn what_is_not_a_plain_file_is_refused_by_name() {
    let skills = Skills::new();
    skills.write("outside/permissions.yaml", "{}");
    fs::remove_file(skills.path("tracker/permissions.yaml")).unwrap();
    assert!(skills.errors().contains("has no manifest"));

    symlink("../outside/permissions.yaml", skills.path("tracker/permissions.yaml")).unwrap();
    symlink("../outside", skills.path("tracker/folder")).unwrap();
    UnixListener::bind(skills.path("tracker/socket")).unwrap();
    assert!(Command::new("mkfifo").arg(skills.path("tracker/pipe")).status().unwrap().success());
    skills.write(OsStr::from_bytes(b"tracker/caf\xe9"), "");
    skills.write("tracker/a\x1b[2J\nb", "");
    let errors = skills.errors();
    for expected in [
        "tracker/permissions.yaml: is a symbolic link",
        "tracker/folder: is a symbolic link",
        "tracker/socket: is a socket",
        "tracker/pipe: is a named pipe",
        "tracker/caf\u{fffd}: the name is not UTF-8",
        r"`a\u{1b}[2J\nb` holds a control character",
    ] {
        assert!(errors.contains(expected), "{expected} in {errors}");
    }
    assert!(!errors.contains('\x1b'));
}

#[test]
fn the_limits_hold() {
    let skills = Skills::new();
    for name in 1..20_000 {
        fs::hard_link(skills.path("tracker/SKILL.md"), skills.path(format!("tracker/{name}")))
            .unwrap();
    }
    skills.hash();
    skills.write("tracker/one-more", "");
    assert!(skills.errors().contains("over the limit of 20000 files"));

    let skills = Skills::new();
    for (name, size) in [("large", 256 << 20), ("permissions.yaml", 1 << 30)] {
        File::create(skills.path("tracker").join(name)).unwrap().set_len(size).unwrap();
    }
    skills.write(format!("tracker/{}b", "a/".repeat(64)), "");
    let errors = skills.errors();
    assert!(
        ["256 KB", "256 MB", "64 folders deep"].iter().all(|limit| errors.contains(limit)),
        "{errors}"
    );
}

#[test]
fn an_empty_manifest_grants_nothing_and_says_so() {
    let skills = Skills::new();
    skills.write("tracker/permissions.yaml", "");
    let report = skills.report(&["tracker"], 0);
    assert_eq!(report["manifest"], json!({}));
    assert_eq!(report["warnings"][0]["message"], "the manifest is empty and grants nothing");
}

#[test]
fn faults_of_the_instructions_are_warnings() {
    let skills = Skills::new();
    for (text, expected) in [
        ("# Tracker", "no front matter"),
        ("---\ndescription: Use when: asked\n---\n", "not plain YAML"),
        ("\u{feff}---\r\nname: other\r\n---\r\n", "the ID is `tracker`"),
    ] {
        skills.write("tracker/SKILL.md", text);
        let report = skills.report(&["tracker"], 0);
        assert!(report["warnings"][0]["message"].as_str().unwrap().contains(expected), "{report}");
    }
}

#[test]
fn what_the_agents_host_runs_itself_is_flagged() {
    let skills = Skills::new();
    let text = "---\nname: tracker\n\"hooks\":\n  Stop: []\n---\nStatus: !`git status`\n\
                Not these: `!`, Done!`ok`, hooks: none\n```!\ndate\n```\n";
    skills.write("tracker/SKILL.md", text);
    let warnings = skills.report(&["tracker"], 0)["warnings"].take();
    let lines: Value =
        warnings.as_array().unwrap().iter().map(|found| found["line"].clone()).collect();
    assert_eq!(lines, json!([3, 6, 8]));
    assert!(warnings[0]["message"].as_str().unwrap().contains("outside the sandbox"));
}

#[test]
fn the_operators_rules_can_be_tried_offline() {
    let skills = Skills::new();
    skills.write("tracker/permissions.yaml", "network:\n  allow: [a.example]");
    skills.write("rules.toml", "[hosts]\nbanned = ['a.example']");
    assert_eq!(skills.report(&["tracker", "--rules", "rules.toml"], 1)["errors"][0]["line"], 2);
    skills.write("rules.toml", "[hosts");
    assert_eq!(skills.report(&["tracker", "--rules", "rules.toml"], 1)["code"], "invalid_rules");
}
