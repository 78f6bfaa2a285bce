//! `[vault]`: where it is, and how the broker logs in.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use url::Url;

use super::Config;
use crate::api::VaultEndpoint;
use crate::secret::{read_private, read_secret};
use crate::text::Invalid;
use crate::vault::{BrokerRole, Login, Vault};

const SERVICE_ACCOUNT_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct VaultSection {
    address: Url,
    ca_file: Option<PathBuf>,
    namespace: Option<String>,
    #[serde(default)]
    proxy_ends_tls: bool,
    secret_id_file: Option<PathBuf>,
    role_id: Option<String>,
    kubernetes_role: Option<String>,
    jwt_file: Option<PathBuf>,
    auth_mount: Option<String>,
    token_file: Option<PathBuf>,
}

impl Config {
    pub fn vault_address(&self) -> &Url {
        &self.vault.address
    }

    pub fn vault_login(&self) -> Result<Login, Invalid> {
        let VaultSection { role_id, jwt_file, auth_mount, .. } = &self.vault;
        let (ours, mount) = (BrokerRole::of(&self.prefix), auth_mount.clone());
        match (&self.vault.secret_id_file, &self.vault.kubernetes_role, &self.vault.token_file) {
            (Some(file), None, None) if jwt_file.is_none() => Ok(Login::AppRole {
                mount: mount.unwrap_or(ours.mount),
                role_id: role_id.clone().unwrap_or(ours.name),
                secret_id_file: self.locate(file),
            }),
            (None, Some(role), None) if role_id.is_none() => Ok(Login::Kubernetes {
                mount: mount.unwrap_or_else(|| "kubernetes".into()),
                role: role.clone(),
                jwt_file: self
                    .locate(jwt_file.as_deref().unwrap_or(SERVICE_ACCOUNT_TOKEN.as_ref())),
            }),
            (None, None, Some(file)) if role_id.is_none() && jwt_file.is_none() => {
                Ok(Login::TokenFile(self.locate(file)))
            }
            _ => Err(Invalid(format!(
                "{}: [vault] takes the keys of one way to log in: `secret_id_file`, \
                 `kubernetes_role` or `token_file`",
                self.file.display()
            ))),
        }
    }

    /// With the broker's own narrow access.
    pub fn vault(&self) -> Result<Vault, Invalid> {
        let VaultSection { address, ca_file, namespace, proxy_ends_tls, .. } = &self.vault;
        let read_ca = |file: &Path| read_secret(&self.locate(file)).map(|ca| ca.expose().into());
        let endpoint = VaultEndpoint {
            address: address.clone(),
            ca_pem: ca_file.as_deref().map(read_ca).transpose()?,
            namespace: namespace.clone(),
            proxy_ends_tls: *proxy_ends_tls,
        };
        let login = self.vault_login()?;
        // The other ways' files are short-lived, and may appear only after the broker has started.
        if let Login::AppRole { secret_id_file, .. } = &login {
            read_private(secret_id_file)?;
        }
        Vault::new(endpoint, login)
    }
}
