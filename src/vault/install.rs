//! What `setup` puts in Vault with an admin's token. Every step is safe to repeat.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use super::session::Call;
use super::{AppRole, Result, Vault, notes};
use crate::policy::Prefix;
use crate::secret::Secret;

/// The files are written for the default prefix, so that they also work as they are.
const SERVICE_POLICIES: [(&str, &str); 4] = [
    ("broker", include_str!("../../policies/broker.hcl")),
    ("reviewer", include_str!("../../policies/reviewer.hcl")),
    ("auditor", include_str!("../../policies/auditor.hcl")),
    ("responder", include_str!("../../policies/responder.hcl")),
];

impl AppRole {
    pub fn new(prefix: &Prefix, secret_id: Secret) -> Self {
        Self { mount: prefix.service("login"), role_id: prefix.service("broker"), secret_id }
    }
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
        self.mount("sys/mounts", &notes::mount(prefix), notes).await?;

        let AppRole { mount, role_id, .. } = AppRole::new(prefix, String::new().into());
        self.mount("sys/auth", &mount, json!({"type": "approle"})).await?;
        let role = json!({
            "token_policies": [prefix.service("broker")],
            "token_no_default_policy": true,
            // Neither a batch token nor one with a use limit can mint.
            "token_type": "service",
            "token_num_uses": 0,
            "token_ttl": "1h",
            "token_max_ttl": "1h",
        });
        self.call(Call::post(format!("auth/{mount}/role/broker"), role)).await?;
        let id = json!({"role_id": role_id});
        self.call(Call::post(format!("auth/{mount}/role/broker/role-id"), id)).await.map(drop)
    }

    async fn mount(&self, table: &str, path: &str, settings: Value) -> Result<()> {
        if !self.mounted_at(table).await?.0.contains_key(&format!("{path}/")) {
            self.call(Call::post(format!("{table}/{path}"), settings)).await?;
        }
        Ok(())
    }

    /// The secret with which the broker logs in: the one that it has, if that still works.
    pub async fn broker_secret(&self, prefix: &Prefix, kept: Option<Secret>) -> Result<Secret> {
        #[derive(Deserialize)]
        struct Generated {
            secret_id: Secret,
        }
        let role = AppRole::new(prefix, kept.unwrap_or_else(|| String::new().into()));
        let path = format!("auth/{}/role/broker/secret-id", role.mount);
        if !role.secret_id.expose().is_empty() {
            let lookup = json!({"secret_id": role.secret_id.expose()});
            if self.call(Call::post(format!("{path}/lookup"), lookup)).await?.status == 200 {
                return Ok(role.secret_id);
            }
        }
        let generated: Generated = self.call(Call::post(path, json!({}))).await?.data()?;
        Ok(generated.secret_id)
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
        let device = json!({"type": "file", "options": {"file_path": file.to_string_lossy()}});
        self.call(Call::post(format!("sys/audit/{}", name.unwrap_or_default()), device))
            .await
            .map(drop)
    }
}
