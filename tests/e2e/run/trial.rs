//! An approved skill of a test's own, in a world that tests share, and its runs.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{ChildStdout, Command, Stdio};
use std::sync::Arc;

use rustix::process::{getgid, getuid};
use serde_json::{Value, json};

use super::server::Server;
use crate::support::{BINARY, Outcome, Process, Run, World};

/// The field `key` at `$OWN/api`. Some of its characters need escaping in a URL.
pub const SECRET: &str = "the-real/value+of-the-key-0123456789";

/// A manifest with a `VAULT_TOKEN`. Lines added to it fall under `credentials`.
pub const OWN_TOKEN: &str = "shell: true
credentials:
  vault: [{path: $OWN/*, capabilities: [read]}]";

/// A manifest with a stand-in for `api.test`, and a tunnel to `other.test`.
pub const STAND_IN: &str = "shell: true
network: {allow: [api.test, other.test]}
credentials:
  secrets:
    - path: $OWN/api
      field: key
      env: API_KEY
      hosts: [api.test]";

pub struct Trial {
    pub world: Arc<World>,
    pub id: String,
    pub dir: PathBuf,
    pub workspace: PathBuf,
    /// For `skillkey run`.
    pub options: Vec<String>,
    pub env: Vec<(&'static str, String)>,
    /// All the names that the supervisor can resolve. It has no name server to ask.
    pub hosts_file: String,
}

impl Trial {
    /// In the manifest, in scripts and in Vault paths, `$ID` is the skill's ID and `$OWN` is its
    /// folder in Vault.
    pub fn new(manifest: &str) -> Self {
        Self::in_world(World::shared(), manifest)
    }

    pub fn in_world(world: Arc<World>, manifest: &str) -> Self {
        let id = format!("trial-{}", skillkey::secret::random_hex::<4>());
        let (dir, workspace) = (world.write_skill(&id, &fill(manifest, &id), &[]), world.path(&id));
        world.approve(&dir);
        fs::create_dir(&workspace).unwrap();
        let (options, env, hosts_file) = Default::default();
        let trial = Self { world, id, dir, workspace, options, env, hosts_file };
        trial.put("$OWN/api", json!({"data": {"key": SECRET}}));
        trial
    }

    pub fn against(self, server: &Server) -> Self {
        Self { options: server.options(), ..self }
    }

    pub fn fill(&self, text: &str) -> String {
        fill(text, &self.id)
    }

    /// Writes to Vault as its admin.
    pub fn put(&self, path: &str, body: Value) {
        self.world.vault.post(&self.fill(path), body).ok();
    }

    pub fn is_live(&self, token: &str) -> bool {
        self.world.vault.post("auth/token/lookup", json!({"token": token})).status == 200
    }

    /// By Vault's own list.
    pub fn live_tokens(&self) -> usize {
        let tokens = self.world.vault.skill_tokens();
        tokens.iter().filter(|token| token["meta"]["skill_id"] == self.id).count()
    }

    /// The skill's entries of one kind, oldest first.
    pub fn ledger(&self, kind: &str) -> Vec<Value> {
        let (mut entries, mut before) = (Vec::new(), String::new());
        loop {
            let page = self.world.ledger(&format!("skill_id={}&kind={kind}{before}", self.id));
            let Some(oldest) = page.first() else { return entries };
            before = format!("&before={}", oldest["seq"]);
            entries.splice(..0, page);
        }
    }

    /// How often each target was refused, by the ledger.
    pub fn blocked(&self) -> BTreeMap<String, u64> {
        let mut counts = BTreeMap::new();
        for block in self.ledger("access_blocked") {
            let target = block["target"].as_str().unwrap().to_owned();
            *counts.entry(target).or_default() += block["count"].as_u64().unwrap();
        }
        counts
    }

    /// `skillkey run`, which is the process that the returned command starts.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let [hosts, services] =
            ["hosts", "nsswitch.conf"].map(|name| self.workspace.with_extension(name));
        fs::write(&hosts, format!("127.0.0.1 localhost\n{}\n", self.hosts_file)).unwrap();
        fs::write(&services, "hosts: files\n").unwrap();
        let mut command = Command::new("unshare");
        let (user, group) = (getuid().as_raw(), getgid().as_raw());
        let own_names = format!(
            r#"mount --bind "$1" /etc/hosts && mount --bind "$2" /etc/nsswitch.conf && shift 2 &&
            exec unshare --map-user={user} --map-group={group} "$@""#
        );
        command.args(["--map-root-user", "--mount", "sh", "-c", &own_names, "sh"]);
        command.args([hosts, services]);
        command.args([BINARY, "run"]).arg(&self.dir).args(&self.options).arg("--");
        command.args(arguments.iter().map(|argument| self.fill(argument)));
        command
            .env_clear()
            .envs(std::env::vars().filter(|(name, _)| name == "PATH" || name == "HOME"));
        command.env("XDG_STATE_HOME", self.world.path("state"));
        command
            .env("SKILLKEY_ADDR", &self.world.api.address)
            .env("SKILLKEY_TOKEN", &self.world.api.token);
        command.envs(self.env.clone()).current_dir(&self.workspace);
        command
    }

    fn start(&self, arguments: &[&str]) -> Running {
        let mut command = self.command(arguments);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut supervisor = command.start();
        Running { stdout: BufReader::new(supervisor.0.stdout.take().unwrap()), supervisor }
    }

    pub fn spawn(&self, script: &str) -> Running {
        self.start(&["sh", "-c", script])
    }

    pub fn run(&self, arguments: &[&str]) -> Outcome {
        self.start(arguments).finish()
    }

    pub fn sh(&self, script: &str) -> Outcome {
        self.spawn(script).finish()
    }

    pub fn python(&self, code: &str) -> Outcome {
        self.run(&["python3", "-c", code])
    }
}

fn fill(text: &str, id: &str) -> String {
    text.replace("$OWN", "secret/data/skills/$ID").replace("$ID", id)
}

/// Dropping it kills the supervisor.
pub struct Running {
    pub supervisor: Process,
    stdout: BufReader<ChildStdout>,
}

impl Running {
    #[track_caller]
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        if self.stdout.read_line(&mut line).unwrap() == 0 {
            panic!("the run has ended: {:?}", self.finish());
        }
        line.trim_end().to_owned()
    }

    pub fn send(&mut self, line: &str) {
        writeln!(self.supervisor.0.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// The supervisor and all below it, parents first.
    pub fn processes(&self) -> Vec<u32> {
        let mut found = vec![self.supervisor.0.id()];
        let mut next = 0;
        while let Some(pid) = found.get(next) {
            for task in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
                let children = fs::read_to_string(task.path().join("children")).unwrap_or_default();
                found.extend(children.split_whitespace().map(|pid| pid.parse::<u32>().unwrap()));
            }
            next += 1;
        }
        found
    }

    /// Leaves standard input open, so that a command that reads it ends only if it is made to.
    pub fn finish(&mut self) -> Outcome {
        let _input = self.supervisor.0.stdin.take();
        let mut errors = self.supervisor.0.stderr.take().unwrap();
        let stderr = std::thread::spawn(move || std::io::read_to_string(&mut errors).unwrap());
        let mut stdout = Vec::new();
        self.stdout.read_to_end(&mut stdout).unwrap();
        let (stdout, stderr) = (String::from_utf8_lossy(&stdout).into(), stderr.join().unwrap());
        Outcome { status: self.supervisor.0.wait().unwrap().code().unwrap_or(-1), stdout, stderr }
    }
}

impl Outcome {
    /// Success, and this on standard output but for blanks at its end.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert_eq!(self.stdout.trim_end(), text, "{self:#?}");
        self.exits(0)
    }

    /// On standard error.
    #[track_caller]
    pub fn tells(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "no `{words}` in {self:#?}");
        self
    }
}
