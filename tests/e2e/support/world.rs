//! Vault and a broker, set up as an operator would, on the database that the test run names.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, Weak};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Api, BINARY, Broker, Outcome, Postgres, Proxy, Reply, Run, Vault, text, wait_for};

#[derive(Default)]
pub struct Options {
    /// The broker does not follow Vault's audit file, and Vault writes none.
    pub no_audit: bool,
    /// Also when the test run is on SQLite.
    pub postgres: bool,
    pub raft: bool,
    /// The broker and the commands reach Vault through [`World::proxy`].
    pub proxy: bool,
    /// Lines of `[timing]`, such as `run_grace = "2s"`.
    pub timing: &'static str,
}

pub struct World {
    pub broker: Arc<Broker>,
    /// The broker's API, with an admin's key.
    pub api: Api,
    pub vault: Vault,
    pub postgres: Option<Postgres>,
    proxy: Option<Proxy>,
    folder: TempDir,
}

#[derive(Clone)]
pub struct Skill {
    pub id: String,
    pub hash: String,
    pub dir: PathBuf,
}

impl Skill {
    /// The API path of a secret under the skill's own prefix.
    pub fn secret(&self) -> String {
        format!("secret/data/skills/{}/api", self.id)
    }

    pub fn request(&self) -> Value {
        json!({"skill_id": self.id, "manifest_hash": self.hash})
    }
}

impl World {
    pub fn start() -> Self {
        Self::with(Options::default())
    }

    /// One world for all the tests that hold it at the same time. Such tests use skill IDs and key
    /// names of their own, stop nothing, and assert nothing about the whole.
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<World>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        shared.upgrade().unwrap_or_else(|| {
            let world = Arc::new(Self::start());
            *shared = Arc::downgrade(&world);
            world
        })
    }

    pub fn with(options: Options) -> Self {
        Self::on(Vault::start(options.raft), options)
    }

    pub fn on(vault: Vault, options: Options) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let on_postgres =
            std::env::var("SKILLKEY_TEST_DATABASE").is_ok_and(|name| name == "postgres");
        let postgres = (options.postgres || on_postgres).then(Postgres::create);
        let proxy = options.proxy.then(|| Proxy::start(&vault.address));

        let (dir, mut setup) = (folder.path().join("broker"), Command::new(BINARY));
        let vault_address = proxy.as_ref().map_or(&vault.address, |proxy| &proxy.address);
        setup.env_clear().env("VAULT_ADDR", vault_address).env("VAULT_TOKEN", &vault.token);
        setup.args(["setup", "--dir"]).arg(&dir);
        if !options.no_audit {
            setup.arg("--audit-file").arg(folder.path().join("audit.log"));
        }
        if let Some(postgres) = &postgres {
            setup.args(["--database", postgres.url.as_str()]);
        }
        setup.run().exits(0);
        let config = dir.join("skillkey.toml");
        let written = fs::read_to_string(&config).unwrap();
        fs::write(
            &config,
            format!("{written}\n[timing]\nmint_time = \"1s\"\n{}\n", options.timing),
        )
        .unwrap();

        let broker = Arc::new(Broker::start(&config, folder.path().join("broker.log")));
        let env = fs::read_to_string(dir.join("env")).unwrap();
        let token =
            env.lines().find_map(|line| line.strip_prefix("export SKILLKEY_TOKEN=")).unwrap();
        let api = Api { address: broker.address.clone(), token: token.into() };
        Self { broker, api, vault, postgres, proxy, folder }
    }

    /// In the world's own folder, which holds `broker/` and `audit.log`.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn proxy(&self) -> &Proxy {
        self.proxy.as_ref().expect("the world was started without a proxy")
    }

    /// Edits the broker's configuration, and restarts it.
    pub fn reconfigure(&self, edit: impl FnOnce(&str) -> String) {
        let file = self.path("broker/skillkey.toml");
        fs::write(&file, edit(&fs::read_to_string(&file).unwrap())).unwrap();
        self.broker.restart();
    }

    pub fn metrics(&self) -> String {
        self.api.outside("GET", "metrics").send().unwrap().text().unwrap()
    }

    /// Another broker on the same database.
    pub fn replica(&self, name: &str) -> (Broker, Api) {
        let broker =
            Broker::start(&self.path("broker/skillkey.toml"), self.path(format!("{name}.log")));
        let api = Api { address: broker.address.clone(), ..self.api.clone() };
        (broker, api)
    }

    /// The binary, with an admin's key, Vault's root token and a state folder of its own.
    pub fn command(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = Command::new(BINARY);
        command
            .args(args)
            .current_dir(self.folder.path())
            .env("XDG_STATE_HOME", self.path("state"));
        command.env("SKILLKEY_ADDR", &self.api.address).env("SKILLKEY_TOKEN", &self.api.token);
        let vault_address = self.proxy.as_ref().map_or(&self.vault.address, |proxy| &proxy.address);
        command.env("VAULT_ADDR", vault_address).env("VAULT_TOKEN", &self.vault.token);
        command
    }

    pub fn run(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Outcome {
        self.command(args).run()
    }

    /// Runs a command that must succeed, with `--json`.
    #[track_caller]
    pub fn json(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Value {
        self.command(["--json"]).args(args).run().exits(0).json()
    }

    /// A new API key. Its name must be new too.
    pub fn key(&self, name: &str, roles: &[&str]) -> Api {
        self.api.with(&text(
            &self.api.post("keys", json!({"name": name, "roles": roles})).ok()["token"],
        ))
    }

    /// Writes or rewrites a skill's folder.
    pub fn write_skill(&self, id: &str, manifest: &str, files: &[(&str, &str)]) -> PathBuf {
        let (dir, instructions) =
            (self.path("skills").join(id), format!("---\nname: {id}\ndescription: A test\n---\n"));
        for (name, content) in [("SKILL.md", instructions.as_str()), ("permissions.yaml", manifest)]
            .iter()
            .chain(files)
        {
            fs::create_dir_all(dir.join(name).parent().unwrap()).unwrap();
            fs::write(dir.join(name), content).unwrap();
        }
        dir
    }

    #[track_caller]
    pub fn submit(&self, dir: &Path) -> Skill {
        let version = self.json(["submit".as_ref(), dir.as_os_str()]);
        Skill {
            id: text(&version["skill_id"]),
            hash: text(&version["manifest_hash"]),
            dir: dir.into(),
        }
    }

    /// Submits it as the admin and approves it as another reviewer, so elevated review passes.
    #[track_caller]
    pub fn approve(&self, dir: &Path) -> Skill {
        let (skill, name) =
            (self.submit(dir), format!("reviewer-{}", skillkey::secret::random_hex::<4>()));
        let reviewer = self.key(&name, &["reviewer"]);
        self.command(["approve", &skill.id, &skill.hash])
            .env("SKILLKEY_TOKEN", reviewer.token)
            .run()
            .exits(0);
        skill
    }

    #[track_caller]
    pub fn skill(&self, id: &str, manifest: &str, files: &[(&str, &str)]) -> Skill {
        self.approve(&self.write_skill(id, manifest, files))
    }

    /// An approved skill whose token may read [`Skill::secret`], which holds `key: <id>-value`.
    #[track_caller]
    pub fn reader(&self, id: &str) -> Skill {
        let manifest = format!(
            "shell: true\ncredentials:\n  vault: [{{path: secret/data/skills/{id}/api, capabilities: [read]}}]\n"
        );
        let skill = self.skill(id, &manifest, &[]);
        self.vault.put(&skill.secret(), json!({"key": format!("{id}-value")}));
        skill
    }

    #[track_caller]
    pub fn issue(&self, skill: &Skill) -> Value {
        self.api.post("credentials", skill.request()).ok()
    }

    /// Reads from Vault with an issued credential's token.
    pub fn read(&self, credential: &Value, path: &str) -> Reply {
        let read = || self.vault.with(&text(&credential["client_token"])).get(path);
        // Vault answers 500 to a token that it is in the middle of revoking.
        (0..3).map(|_| read()).find(|reply| reply.status != 500).unwrap_or_else(read)
    }

    /// What the broker now says of an issued credential.
    #[track_caller]
    pub fn view(&self, credential: &Value) -> Value {
        self.api.get(&format!("credentials/{}", text(&credential["credential_id"]))).ok()
    }

    /// The latest thousand entries that match a query such as `skill_id=git&kind=run_ended`.
    #[track_caller]
    pub fn ledger(&self, query: &str) -> Vec<Value> {
        let mut page = self.api.get(&format!("ledger?limit=1000&{query}")).ok();
        serde_json::from_value(page["entries"].take()).unwrap()
    }

    /// Waits until nothing about the revocation is pending.
    #[track_caller]
    pub fn final_receipt(&self, revocation: &Value) -> Value {
        wait_for("the receipt is final", || {
            let receipt =
                self.api.get(&format!("revocations/{}", text(&revocation["revocation_id"]))).body;
            let is_pending =
                receipt["items"].as_array()?.iter().any(|item| item["status"] == "pending");
            (receipt["state"] == "complete" && !is_pending).then_some(receipt)
        })
    }

    /// Runs SQL on the broker's database, as its administrator could.
    pub fn sql(&self, sql: &str) -> Outcome {
        const SQLITE: &str =
            "import sqlite3, sys; sqlite3.connect(sys.argv[1], 30).executescript(sys.argv[2])";
        match &self.postgres {
            Some(postgres) => Postgres::psql(&postgres.url, sql),
            None => Command::new("python3")
                .args(["-c", SQLITE])
                .arg(self.path("broker/skillkey.db"))
                .arg(sql)
                .run(),
        }
    }
}
