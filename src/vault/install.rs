//! What `setup` puts in Vault with an admin's token. Every step is safe to repeat.

use std::path::Path;
use std::str::FromStr;

use serde::Deserialize;
use serde_json::{Value, json};

use super::session::Call;
use super::{Result, Vault, notes};
use crate::policy::Prefix;
use crate::secret::Secret;
use crate::text::Invalid;

/// The files are written for the default prefix, so that they also work as they are.
const SERVICE_POLICIES: [(&str, &str); 4] = [
    ("broker", include_str!("../../policies/broker.hcl")),
    ("reviewer", include_str!("../../policies/reviewer.hcl")),
    ("auditor", include_str!("../../policies/auditor.hcl")),
    ("responder", include_str!("../../policies/responder.hcl")),
];

/// What `setup` makes for the broker to log in as.
pub struct BrokerRole {
    /// Of its AppRole method.
    pub mount: String,
    /// Its role ID there, or its role in a Kubernetes method.
    pub name: String,
}

impl BrokerRole {
    pub fn of(prefix: &Prefix) -> Self {
        Self { mount: prefix.service("login"), name: prefix.service("broker") }
    }
}

#[derive(Clone)]
pub struct ServiceAccount {
    namespace: String,
    name: String,
}

impl FromStr for ServiceAccount {
    type Err = Invalid;

    /// Vault would read `*` and `,` as more accounts than one.
    fn from_str(text: &str) -> std::result::Result<Self, Invalid> {
        let is_name = |part: &str| {
            !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        };
        match text.split_once('/') {
            Some((namespace, name)) if is_name(namespace) && is_name(name) => {
                Ok(Self { namespace: namespace.into(), name: name.into() })
            }
            _ => Err(Invalid("name one service account, such as security/skillkey".into())),
        }
    }
}

/// `binding` says who may log in.
fn broker_role(prefix: &Prefix, binding: Value) -> Value {
    let mut role = json!({
        "token_policies": [prefix.service("broker")],
        "token_no_default_policy": true,
        // Neither a batch token nor one with a use limit can mint.
        "token_type": "service",
        "token_num_uses": 0,
        "token_ttl": "1h",
        "token_max_ttl": "1h",
    });
    if let (Value::Object(role), Value::Object(binding)) = (&mut role, binding) {
        role.extend(binding);
    }
    role
}

impl Vault {
    pub async fn install(&self, prefix: &Prefix) -> Result<()> {
        for (name, text) in SERVICE_POLICIES {
            let text = text
                .replace("/skill_*", &format!("/{prefix}_*"))
                .replace(&notes::mount(&Prefix::default()), &notes::mount(prefix));
            self.write_policy(&prefix.service(name), &text).await?;
        }
        let notes = json!({"type": "kv", "description": "skillkey's record of revocations"});
        self.mount("sys/mounts", &notes::mount(prefix), notes).await
    }

    /// Returns the secret with which the broker logs in: the one that it has, if that still works.
    pub async fn admit_by_approle(&self, prefix: &Prefix, kept: Option<Secret>) -> Result<Secret> {
        #[derive(Deserialize)]
        struct Generated {
            secret_id: Secret,
        }
        let BrokerRole { mount, name } = BrokerRole::of(prefix);
        self.mount("sys/auth", &mount, json!({"type": "approle"})).await?;
        // Five wrong guesses by anyone would otherwise lock the broker out, revocation and all.
        let tuning = json!({"user_lockout_config": {"lockout_disable": true}});
        self.call(Call::post(format!("sys/auth/{mount}/tune"), tuning)).await?;
        let role = format!("auth/{mount}/role/broker");
        self.call(Call::post(&role, broker_role(prefix, json!({"bind_secret_id": true})))).await?;
        self.call(Call::post(format!("{role}/role-id"), json!({"role_id": name}))).await?;

        if let Some(kept) = kept.filter(|kept| !kept.expose().is_empty()) {
            let lookup = json!({"secret_id": kept.expose()});
            let found = self.call(Call::post(format!("{role}/secret-id/lookup"), lookup)).await?;
            if found.status == 200 {
                return Ok(kept);
            }
        }
        let generated = self.call(Call::post(format!("{role}/secret-id"), json!({}))).await?;
        generated.data().map(|Generated { secret_id }| secret_id)
    }

    /// The method at `mount` is the operator's, who has told it about the cluster.
    pub async fn admit_by_kubernetes(
        &self,
        prefix: &Prefix,
        mount: &str,
        account: &ServiceAccount,
    ) -> Result<()> {
        let binding = json!({
            "bound_service_account_names": [account.name],
            "bound_service_account_namespaces": [account.namespace],
        });
        let path = format!("auth/{}/role/{}", mount.trim_matches('/'), BrokerRole::of(prefix).name);
        self.call(Call::post(path, broker_role(prefix, binding))).await.map(drop)
    }

    async fn mount(&self, table: &str, path: &str, settings: Value) -> Result<()> {
        if !self.mounted_at(table).await?.0.contains_key(&format!("{path}/")) {
            self.call(Call::post(format!("{table}/{path}"), settings)).await?;
        }
        Ok(())
    }

    /// Has Vault write its audit log to the file, unless a device already does.
    pub async fn audit_to(&self, prefix: &Prefix, file: &Path) -> Result<()> {
        let devices = self.mounted_at("sys/audit").await?;
        let mut files =
            devices.0.values().filter_map(|device| device.options.as_ref()?.get("file_path"));
        if files.any(|path| Path::new(path) == file) {
            return Ok(());
        }
        let names = (1..).map(|n| prefix.service(&format!("audit-{n}")));
        let name = names.into_iter().find(|name| !devices.0.contains_key(&format!("{name}/")));
        // Each patrol lists every skill's policies, which would soon be most of the log.
        let options = json!({"file_path": file.to_string_lossy(), "elide_list_responses": "true"});
        let device = json!({"type": "file", "options": options});
        self.call(Call::post(format!("sys/audit/{}", name.unwrap_or_default()), device))
            .await
            .map(drop)
    }
}
