//! `skillkey.toml`, which `docs/configuration.md` describes.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use serde::Deserialize;
use url::Url;

use crate::api::VaultEndpoint;
use crate::broker::{FollowedLog, Settings, Timing};
use crate::ledger::{Label, SigningKey};
use crate::manifest::Rules;
use crate::policy::Prefix;
use crate::secret::Secret;
use crate::store::Location;
use crate::text::Invalid;
use crate::vault::{AppRole, Login, Vault};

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
    /// Relative paths start from its folder.
    #[serde(skip)]
    file: PathBuf,
}

fn default_listen() -> SocketAddr {
    DEFAULT_LISTEN
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct VaultSection {
    address: Url,
    ca_file: Option<PathBuf>,
    secret_id_file: PathBuf,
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
        let config: Self = parse_toml(file, text)?;
        let file = std::path::absolute(file).map_err(|error| Invalid(error.to_string()))?;
        let Timing {
            patrol_every,
            reconcile_every,
            audit_lag,
            unfinished_after,
            run_grace,
            max_run,
        } = config.timing;
        let times =
            [patrol_every, reconcile_every, audit_lag, unfinished_after, run_grace, max_run];
        if !times
            .iter()
            .all(|time| (Duration::from_secs(1)..=Duration::from_hours(366 * 24)).contains(time))
        {
            return Err(Invalid(format!(
                "{}: each time under [timing] must be from 1s to a year",
                file.display()
            )));
        }
        Ok(Self { file, ..config })
    }

    fn locate(&self, path: impl AsRef<Path>) -> PathBuf {
        self.file.parent().unwrap_or(&self.file).join(path)
    }

    pub fn database(&self) -> Result<Location, Invalid> {
        let text = self.database.expose();
        match text.split_once("://") {
            Some(("postgres" | "postgresql", _)) => Ok(Location::Postgres(self.database.clone())),
            Some(("sqlite", file)) => Ok(Location::Sqlite(self.locate(file))),
            Some(_) => {
                Err(Invalid("`database` must be a postgres:// URL, or a file for SQLite".into()))
            }
            None => Ok(Location::Sqlite(self.locate(text.strip_prefix("sqlite:").unwrap_or(text)))),
        }
    }

    pub fn signing_key_file(&self) -> PathBuf {
        self.locate(&self.signing_key)
    }

    pub fn signing_key(&self) -> Result<SigningKey, Invalid> {
        let file = self.signing_key_file();
        SigningKey::parse(&read_secret(&file)?)
            .map_err(|why| Invalid(format!("{}: {why}", file.display())))
    }

    pub fn secret_id_file(&self) -> PathBuf {
        self.locate(&self.vault.secret_id_file)
    }

    pub fn audit_file(&self) -> Option<PathBuf> {
        self.audit.file.as_ref().map(|file| self.locate(file))
    }

    /// With the broker's own narrow access.
    pub fn vault(&self) -> Result<Vault, Invalid> {
        let ca =
            self.vault.ca_file.as_ref().map(|file| read_secret(&self.locate(file))).transpose()?;
        let endpoint = VaultEndpoint {
            address: self.vault.address.clone(),
            ca_pem: ca.map(|ca| ca.expose().into()),
        };
        Vault::new(
            endpoint,
            Login::AppRole(AppRole::new(&self.prefix, read_secret(&self.secret_id_file())?)),
        )
    }

    pub fn settings(&self) -> Result<Settings, Invalid> {
        let node = self.audit.node.clone().map_or_else(host_name, Ok)?;
        let mut private_paths = vec![
            self.file.clone(),
            self.locate("env"),
            self.signing_key_file(),
            self.secret_id_file(),
        ];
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
        let before =
            error.span().and_then(|span| text.expose().get(..span.start)).unwrap_or_default();
        Invalid(format!("{}:{}: {}", file.display(), before.split('\n').count(), error.message()))
    })
}

pub fn read_secret(file: &Path) -> Result<Secret, Invalid> {
    let text = fs::read_to_string(file).map(Secret::from);
    let text = text.map_err(|error| Invalid(format!("cannot read {}: {error}", file.display())))?;
    Ok(text.expose().trim_start_matches('\u{feff}').trim_end().to_owned().into())
}

pub fn host_name() -> Result<Label, Invalid> {
    rustix::system::uname().nodename().to_string_lossy().parse()
}

/// Where `setup` and `dev` put their files unless told otherwise.
pub fn state_folder() -> Result<PathBuf, Invalid> {
    let chosen = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = chosen.or_else(|| Some(env::home_dir()?.join(".local/state")));
    base.map(|base| base.join("skillkey"))
        .ok_or_else(|| Invalid("there is no home folder: give --dir".into()))
}
