//! `skillkey.toml`, which `docs/configuration.md` describes.

mod vault;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use url::Url;

use crate::broker::{FollowedLog, Limits, Settings, Timing};
use crate::ledger::{Label, SigningKey};
use crate::manifest::{Rules, pasted_in};
use crate::oidc::IssuerSettings;
use crate::policy::Prefix;
use crate::secret::{Secret, read_private, read_secret};
use crate::server::TlsFiles;
use crate::store::Location;
use crate::telemetry::LogSettings;
use crate::text::Invalid;
use crate::vault::Login;
use vault::VaultSection;

pub const DEFAULT_LISTEN: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8710);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default = "default_listen")]
    pub listen: SocketAddr,
    /// Lets the broker speak plain HTTP off loopback.
    #[serde(default)]
    pub proxy_ends_tls: bool,
    /// Where clients reach the broker, if not where it listens.
    pub public_url: Option<Url>,
    #[serde(default = "default_client_timeout", with = "humantime_serde")]
    pub client_timeout: Duration,
    pub tls: Option<TlsFiles>,
    #[serde(default)]
    pub prefix: Prefix,
    database: Secret,
    signing_key: PathBuf,
    /// The operator's rules. Without a file, the defaults.
    rules: Option<PathBuf>,
    vault: VaultSection,
    #[serde(default)]
    audit: AuditSection,
    #[serde(default)]
    timing: Timing,
    #[serde(default)]
    limits: Limits,
    #[serde(default)]
    pub log: LogSettings,
    #[serde(default)]
    pub oidc: Vec<IssuerSettings>,
    /// Relative paths start from its folder.
    #[serde(skip)]
    file: PathBuf,
}

fn default_listen() -> SocketAddr {
    DEFAULT_LISTEN
}

fn default_client_timeout() -> Duration {
    Duration::from_secs(30)
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct AuditSection {
    file: Option<PathBuf>,
    node: Option<Label>,
}

impl Config {
    pub fn read(file: &Path) -> Result<Self, Invalid> {
        Self::parse(file, &read_secret(file)?)
    }

    pub fn parse(file: &Path, text: &Secret) -> Result<Self, Invalid> {
        let mut config: Self = parse_toml(file, text)?;
        config.file = std::path::absolute(file).map_err(|error| Invalid(error.to_string()))?;
        config.settle().map_err(|why| Invalid(format!("{}: {why}", config.file.display())))?;
        config.vault_login().map(|_| config)
    }

    fn settle(&mut self) -> Result<(), Invalid> {
        let Timing {
            patrol_every,
            reconcile_every,
            mint_time,
            audit_lag,
            unfinished_after,
            run_grace,
            max_run,
        } = self.timing;
        let times = [
            patrol_every,
            reconcile_every,
            mint_time,
            audit_lag,
            unfinished_after,
            run_grace,
            max_run,
        ];
        let sensible = Duration::from_secs(1)..=Duration::from_hours(366 * 24);
        if !times.iter().chain([&self.client_timeout]).all(|time| sensible.contains(time)) {
            return Err(Invalid(
                "`client_timeout` and each time under [timing] must be from 1s to a year".into(),
            ));
        }
        self.tls = self.tls.as_ref().map(|tls| TlsFiles {
            cert_file: self.locate(&tls.cert_file),
            key_file: self.locate(&tls.key_file),
        });
        for mut issuer in std::mem::take(&mut self.oidc) {
            let settled = issuer.settle(&self.locate(""), &self.oidc);
            settled.map_err(|why| Invalid(format!("[[oidc]] `{}`: {why}", issuer.name)))?;
            self.oidc.push(issuer);
        }
        Ok(())
    }

    fn locate(&self, path: impl AsRef<Path>) -> PathBuf {
        self.file.parent().unwrap_or(&self.file).join(path)
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// What to give clients as `SKILLKEY_ADDR`.
    pub fn address(&self) -> String {
        let mut reachable = self.listen;
        if reachable.ip().is_unspecified() {
            reachable.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        match &self.public_url {
            Some(url) => url.as_str().trim_end_matches('/').into(),
            None => format!("{}://{reachable}", self.scheme()),
        }
    }

    pub fn database(&self) -> Result<Location, Invalid> {
        let text = self.database.expose();
        match text.split_once("://") {
            Some(("postgres" | "postgresql", _)) => Ok(Location::Postgres(self.database.clone())),
            Some(("sqlite", file)) => Ok(Location::Sqlite(self.locate(file))),
            Some(_) => {
                Err(Invalid("`database` must be a postgres:// URL, or a file for SQLite".into()))
            }
            None => Ok(Location::Sqlite(self.locate(text.trim_prefix("sqlite:")))),
        }
    }

    pub fn signing_key_file(&self) -> PathBuf {
        self.locate(&self.signing_key)
    }

    pub fn signing_key(&self) -> Result<SigningKey, Invalid> {
        let file = self.signing_key_file();
        SigningKey::parse(&read_private(&file)?)
            .map_err(|why| Invalid(format!("{}: {why}", file.display())))
    }

    pub fn audit_file(&self) -> Option<PathBuf> {
        self.audit.file.as_ref().map(|file| self.locate(file))
    }

    pub fn settings(&self) -> Result<Settings, Invalid> {
        let node = self.audit.node.clone().map_or_else(host_name, Ok)?;
        let mut private_paths =
            vec![self.file.clone(), self.locate("env"), self.signing_key_file()];
        private_paths.extend(match self.vault_login()? {
            Login::Token(_) => None,
            Login::TokenFile(file)
            | Login::AppRole { secret_id_file: file, .. }
            | Login::Kubernetes { jwt_file: file, .. } => Some(file),
        });
        private_paths.extend(self.tls.as_ref().map(|tls| tls.key_file.clone()));
        private_paths.extend(self.oidc.iter().filter_map(|issuer| issuer.token_file.clone()));
        if let Location::Sqlite(file) = self.database()? {
            private_paths.extend(
                ["", "-wal", "-shm"]
                    .map(|suffix| PathBuf::from(format!("{}{suffix}", file.display()))),
            );
        }
        private_paths.extend(self.audit_file());
        let rules_file = self.rules.as_ref().map(|file| self.locate(file));
        let rules = rules_file.as_deref().map(Rules::read).transpose();
        private_paths.extend(rules_file.clone());
        Ok(Settings {
            prefix: self.prefix.clone(),
            rules: rules.map_err(|errors| Invalid(errors.to_string()))?.unwrap_or_default(),
            rules_file,
            timing: self.timing,
            limits: self.limits,
            issuers: self.oidc.clone(),
            followed_log: self.audit_file().map(|file| FollowedLog { file, node }),
            allow_self_review: false,
            private_paths,
        })
    }
}

/// The error gives the line's number and not its text, which can hold a password.
pub fn parse_toml<T: serde::de::DeserializeOwned>(
    file: &Path,
    text: &Secret,
) -> Result<T, Invalid> {
    toml::from_str(text.expose()).map_err(|error| {
        let (text, at) = (text.expose(), error.span().unwrap_or_default().start);
        let (at, message) = match pasted_in(text, at) {
            Some(fault) => (fault.span.unwrap_or_default().start, fault.message),
            None => (at, error.message().into()),
        };
        let line = text.get(..at).unwrap_or_default().split('\n').count();
        Invalid(format!("{}:{line}: {message}", file.display()))
    })
}

pub fn host_name() -> Result<Label, Invalid> {
    rustix::system::uname().nodename().to_string_lossy().parse()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_references_example_of_issuers_is_valid() {
        let page = include_str!("../docs/configuration.md");
        let example = page.split_once("```toml").unwrap().1.split_once("```").unwrap().0;
        let vault = "vault = {address = 'https://vault.example', token_file = 'token'}";
        let text = format!("database = 'db'\nsigning_key = 'key'\n{vault}\n{example}");
        assert_eq!(Config::parse(Path::new("skillkey.toml"), &text.into()).unwrap().oidc.len(), 3);
    }

    #[test]
    fn the_configuration_for_kubernetes_is_valid() {
        let text = include_str!("../deploy/kubernetes/skillkey.toml").to_owned().into();
        let config = Config::parse(Path::new("/etc/skillkey/skillkey.toml"), &text).unwrap();
        assert_eq!(config.signing_key_file(), Path::new("/etc/skillkey/ledger/ledger.key"));
    }
}
