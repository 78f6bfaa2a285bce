//! Mounts, leases and audit devices.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;

use super::session::{Call, Options};
use super::{Result, Vault, audit};
use crate::ledger::Label;
use crate::manifest::VaultPath;
use crate::time::Timestamp;

/// Engines that make a new secret for each request, except under their `static…` paths.
const DYNAMIC_ENGINES: [(&str, Recall); 15] = [
    ("alicloud", Recall::NotAlways),
    ("aws", Recall::NotAlways),
    ("azure", Recall::WithLease),
    ("consul", Recall::WithLease),
    ("database", Recall::WithLease),
    ("gcp", Recall::NotAlways),
    ("kubernetes", Recall::NotAlways),
    ("ldap", Recall::WithLease),
    ("mongodbatlas", Recall::WithLease),
    ("nomad", Recall::WithLease),
    ("openldap", Recall::WithLease),
    ("pki", Recall::AtExpiry),
    ("rabbitmq", Recall::WithLease),
    ("ssh", Recall::NotAlways),
    ("terraform", Recall::NotAlways),
];

/// Engines that give no lease. Any other, such as a plugin, may give secrets of both kinds.
const STATIC_ENGINES: [&str; 7] =
    ["cubbyhole", "gcpkms", "generic", "kv", "ns_cubbyhole", "totp", "transit"];

/// When an engine's secrets stop working.
#[derive(Clone, Copy, PartialEq)]
pub enum Recall {
    WithLease,
    /// The audit log shows when that is.
    AtExpiry,
    /// Some outlive their lease or have none, as STS credentials and SSH certificates do.
    NotAlways,
}

/// By path, each with a closing slash.
#[derive(Default, Deserialize)]
pub struct Mounts(pub(super) BTreeMap<String, Mount>);

#[derive(Deserialize)]
pub(super) struct Mount {
    #[serde(rename = "type")]
    engine: String,
    pub options: Option<BTreeMap<String, String>>,
}

impl Mounts {
    pub fn has(&self, path: &str) -> bool {
        self.0.contains_key(path)
    }

    pub fn can_give_dynamic(&self, path: &VaultPath) -> bool {
        match self.dynamic_engine(path.as_str()) {
            Some((_, rest)) => !rest.starts_with("static"),
            None => self.engine(path.as_str()).is_some_and(|it| !STATIC_ENGINES.contains(&it.0)),
        }
    }

    /// True of any path that is not known to give only dynamic secrets.
    pub fn can_give_static(&self, path: &VaultPath) -> bool {
        let engine = self.dynamic_engine(path.as_str());
        engine.is_none_or(|(_, rest)| rest.starts_with("static") || rest == "*")
    }

    /// Nothing is promised of an engine that we do not know.
    pub fn recall(&self, path: &str) -> Recall {
        self.dynamic_engine(path).map_or(Recall::NotAlways, |(recall, _)| recall)
    }

    fn dynamic_engine<'a>(&self, path: &'a str) -> Option<(Recall, &'a str)> {
        let (engine, rest) = self.engine(path)?;
        DYNAMIC_ENGINES.iter().find(|(known, _)| *known == engine).map(|it| (it.1, rest))
    }

    /// Its type, and the path within it.
    fn engine<'a>(&self, path: &'a str) -> Option<(&str, &'a str)> {
        self.0.iter().find_map(|(at, mount)| Some((mount.engine.as_str(), path.strip_prefix(at)?)))
    }
}

impl Vault {
    pub async fn mounts(&self) -> Result<Mounts> {
        self.mounted_at("sys/mounts").await
    }

    pub(super) async fn mounted_at(&self, table: &str) -> Result<Mounts> {
        self.call(Call::get(table)).await?.data()
    }

    /// Vault forgets a lease only once its engine has done what it can. See [`Recall`].
    pub async fn lease_is_gone(&self, lease_id: &Label) -> Result<bool> {
        match self.call(Call::post("sys/leases/lookup", json!({"lease_id": lease_id}))).await {
            Err(error) if error.says("invalid lease") => Ok(true),
            reply => reply.map(|_| false),
        }
    }

    /// Each way in which an audit log can show the text: in clear, or hashed by one of the devices.
    pub async fn logged_forms(&self, text: &str) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Hashed {
            hash: String,
        }
        let mut forms = vec![text.to_owned()];
        for device in self.mounted_at("sys/audit").await?.0.keys() {
            let path = format!("sys/audit-hash/{}", device.trim_end_matches('/'));
            let hashed: Hashed =
                self.call(Call::post(path, json!({"input": text}))).await?.data()?;
            forms.push(hashed.hash);
        }
        Ok(forms)
    }

    /// Makes a call that says in the audit log when we sent it. A log that shows it has every
    /// earlier call to that node too, whatever the two clocks say.
    pub async fn mark_audit_log(&self, sent_at: Timestamp) -> Result<()> {
        let mark = format!("{}{}", audit::MARK, sent_at.millis());
        let options = Options { correlation_id: Some(&mark), ..Options::default() };
        self.call_with(Call::get("auth/token/lookup-self"), options).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plugin_may_give_secrets_of_both_kinds_and_nothing_is_promised_of_them() {
        let mounts = json!({
            "secret/": {"type": "kv"}, "db/": {"type": "database"}, "own/": {"type": "acme-plugin"},
        });
        let mounts: Mounts = serde_json::from_value(mounts).unwrap();
        for (path, is_dynamic, is_static) in [
            ("secret/data/a", false, true),
            ("db/creds/a", true, false),
            ("db/static-creds/a", false, true),
            ("own/token/a", true, true),
        ] {
            let path = path.parse().unwrap();
            let found = (mounts.can_give_dynamic(&path), mounts.can_give_static(&path));
            assert_eq!(found, (is_dynamic, is_static), "{path}");
        }
        assert!(mounts.recall("own/token/a") == Recall::NotAlways);
    }
}
