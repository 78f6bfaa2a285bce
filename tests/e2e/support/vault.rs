//! A Vault server, in memory or on Raft.

use std::fs::{self, File};
use std::net::TcpListener;
use std::ops::Deref;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Api, Process, Reply, Run, eventually, text, wait_for};

pub struct Vault {
    /// With the root token.
    root: Api,
    /// Answers only if it was started with certificates.
    pub tls_address: String,
    unseal_key: String,
    pub process: Process,
    _folder: TempDir,
}

impl Deref for Vault {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.root
    }
}

impl Vault {
    /// With KV v2 at `secret/`.
    pub fn start(on_raft: bool) -> Self {
        Self::start_with(on_raft, None)
    }

    /// `certificates` is a folder with `cert.pem` and `key.pem`, for a second listener.
    pub fn start_with(on_raft: bool, certificates: Option<&Path>) -> Self {
        let mut vault = Self::sealed(on_raft, certificates);
        let keys = vault.post("sys/init", json!({"secret_shares": 1, "secret_threshold": 1})).ok();
        (vault.root.token, vault.unseal_key) = (text(&keys["root_token"]), text(&keys["keys"][0]));
        vault.unseal();
        vault.post("sys/mounts/secret", json!({"type": "kv-v2"})).ok();
        eventually("KV is ready", || vault.get("secret/config").status == 200);
        vault
    }

    /// Another node in this one's Raft cluster.
    pub fn follower(&self) -> Self {
        let mut node = Self::sealed(true, None);
        node.post("sys/storage/raft/join", json!({"leader_api_addr": self.address})).ok();
        (node.root.token, node.unseal_key) = (self.token.clone(), self.unseal_key.clone());
        node.unseal();
        node
    }

    fn sealed(on_raft: bool, certificates: Option<&Path>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        // Another test can take the port before Vault does.
        let (process, root, tls_address) =
            wait_for("Vault has a port", || launch(folder.path(), on_raft, certificates));
        Self { root, tls_address, unseal_key: String::new(), process, _folder: folder }
    }

    pub fn seal(&self) {
        self.post("sys/seal", json!({})).ok();
        eventually("Vault is sealed", || self.get("sys/health").status == 503);
    }

    pub fn unseal(&self) {
        self.post("sys/unseal", json!({"key": self.unseal_key})).ok();
        eventually("Vault is active", || self.get("sys/mounts").status == 200);
    }

    /// Writes a KV v2 secret, by its API path.
    pub fn put(&self, path: &str, fields: Value) {
        self.post(path, json!({"data": fields})).ok();
    }

    pub fn list(&self, folder: &str) -> Vec<String> {
        let reply = Reply::to(self.request("LIST", folder));
        assert!([200, 404].contains(&reply.status), "{reply:?}");
        reply.body["data"]["keys"].as_array().into_iter().flatten().map(text).collect()
    }

    /// What Vault says of each live token that was minted through a skill's role.
    pub fn skill_tokens(&self) -> Vec<Value> {
        let look_up = |accessor| {
            self.post("auth/token/lookup-accessor", json!({"accessor": accessor})).body["data"]
                .take()
        };
        let is_skills = |token: &Value| {
            token["path"].as_str().is_some_and(|path| path.starts_with("auth/token/create/skill_"))
        };
        self.list("auth/token/accessors").into_iter().map(look_up).filter(is_skills).collect()
    }

    /// A token with one of the service policies that `setup` installs, such as `auditor`.
    pub fn token_for(&self, service: &str) -> String {
        let request = json!({"policies": [format!("skillkey-skill-{service}")], "no_default_policy": true, "display_name": service});
        text(&self.post("auth/token/create", request).ok()["auth"]["client_token"])
    }
}

fn launch(
    folder: &Path,
    on_raft: bool,
    certificates: Option<&Path>,
) -> Option<(Process, Api, String)> {
    let [address, cluster, tls, tls_cluster] = [(); 4]
        .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
        .map(|it| it.local_addr().unwrap());
    let storage = if on_raft {
        json!({"raft": {"path": folder, "performance_multiplier": "1", "autopilot_update_interval": "1s", "autopilot_reconcile_interval": "2s"}})
    } else {
        json!({"inmem": {}})
    };
    let mut listeners =
        vec![json!({"tcp": {"address": address, "cluster_address": cluster, "tls_disable": true}})];
    listeners.extend(certificates.map(|folder| {
        json!({"tcp": {
            "address": tls, "cluster_address": tls_cluster,
            "tls_cert_file": folder.join("cert.pem"), "tls_key_file": folder.join("key.pem"),
        }})
    }));
    let name = skillkey::secret::random_hex::<8>();
    let config = json!({
        "storage": storage,
        "listener": listeners,
        "api_addr": format!("http://{address}"),
        "cluster_addr": format!("https://{cluster}"),
        "cluster_name": name,
        "disable_mlock": true,
    });
    let (file, log) = (folder.join("vault.json"), folder.join("vault.log"));
    fs::write(&file, config.to_string()).unwrap();
    let mut process = Command::new("vault")
        .args(["server", "-config"])
        .arg(file)
        .stdout(File::create(&log).unwrap())
        .stderr(Stdio::null())
        .start();
    let is_ours = wait_for("Vault listens or exits", || match process.has_exited() {
        true => Some(false),
        false => fs::read_to_string(&log).unwrap().contains("server started").then_some(true),
    });
    let anonymous = Api { address: format!("http://{address}"), token: String::new() };
    is_ours.then(|| (process, anonymous, format!("https://{tls}")))
}
