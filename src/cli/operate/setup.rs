//! `skillkey setup`: the one step that needs a Vault admin's token.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;
use toml::{Table, Value};
use url::Url;

use super::draft::Draft;
use super::files::{self, write_private};
use crate::broker::{ensure_admin, open_ledger};
use crate::cli::{Failure, Output};
use crate::config::{self, Config};
use crate::home::state_folder;
use crate::ledger::SigningKey;
use crate::policy::Prefix;
use crate::secret::{Secret, read_secret};
use crate::store::{Location, Store};
use crate::transport::path_from_env;
use crate::vault::{BrokerRole, Login, ServiceAccount, Vault};

const DEFAULT_RULES: &str = include_str!("../../../policies/rules.toml");

#[derive(clap::Args, Default)]
pub struct Args {
    /// The folder for the broker's configuration and keys [default: ~/.local/state/skillkey/broker]
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// Where the broker will listen [default: 127.0.0.1:8710]
    #[arg(long, value_name = "ADDRESS:PORT")]
    pub listen: Option<SocketAddr>,
    /// The broker's certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// State that a proxy in front ends TLS, so that the broker may speak plain HTTP off loopback
    #[arg(long)]
    pub proxy_ends_tls: bool,
    /// Where clients will reach the broker, if not where it listens
    #[arg(long, value_name = "URL")]
    pub public_url: Option<Url>,
    /// Have the broker log in to Vault as this Kubernetes service account, and not by AppRole
    #[arg(long, value_name = "NAMESPACE/ACCOUNT")]
    pub kubernetes: Option<ServiceAccount>,
    /// Where Vault's Kubernetes method is mounted [default: kubernetes]
    #[arg(long, value_name = "PATH", requires = "kubernetes")]
    pub auth_mount: Option<String>,
    /// Have the broker use the token that Vault Agent keeps in this file, and not AppRole
    #[arg(long, value_name = "FILE", conflicts_with = "kubernetes")]
    pub vault_token_file: Option<PathBuf>,
    /// A postgres:// URL, or a file for SQLite. Give a password in PGPASSWORD or ~/.pgpass
    #[arg(long, value_name = "URL")]
    pub database: Option<String>,
    /// Vault's audit file, for the broker to follow. An audit device is added if none writes to it
    #[arg(long, value_name = "FILE")]
    pub audit_file: Option<PathBuf>,
    /// Starts the name of each policy and role; two brokers on one Vault need two [default: skill]
    #[arg(long)]
    pub prefix: Option<Prefix>,
    /// Start a new ledger although the prefix is in use. The broker then revokes all that is under it
    #[arg(long)]
    pub take_over: bool,
}

pub async fn run(args: Args, output: Output) -> Result<ExitCode, Failure> {
    let admin = Vault::from_env("an admin's")?;
    let folder = args.dir.clone().map_or_else(|| state_folder().map(|it| it.join("broker")), Ok)?;
    let ca_file = path_from_env("VAULT_CACERT");
    let (config, admin_key) = install(&folder, &args, &admin, ca_file.as_deref()).await?;
    files::write_env(&folder, &config, &admin_key, &[])?;

    let (file, env) = (folder.join(files::CONFIG), folder.join(files::ENV));
    let key = config.signing_key()?;
    let report = json!({"config": file.to_string_lossy(), "env": env.to_string_lossy(), "ledger_key": key.public()});
    output.report(&report, |page| {
        page.line("Vault and the database are ready");
        page.field("start", format_args!("skillkey serve --config {}", file.display()));
        page.field("admin's key", format_args!(". {}", env.display()));
        page.field("ledger key", key.public());
        page.field("Vault", config.vault_address());
        if config.audit_file().is_none() {
            page.field("uses", "not recorded until you give --audit-file or run `ledger ingest`");
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Returns the configuration and an admin's API key.
pub async fn install(
    folder: &Path,
    args: &Args,
    admin: &Vault,
    ca_file: Option<&Path>,
) -> Result<(Config, Secret), Failure> {
    let file = folder.join(files::CONFIG);
    let before = file
        .exists()
        .then(|| config::parse_toml::<Table>(&file, &read_secret(&file)?))
        .transpose()?;
    let table = configure(before.clone().unwrap_or_default(), args, admin, ca_file)?;
    let text = Secret::from(table.to_string());
    let config = Config::parse(&file, &text)?;
    let (prefix, in_use) = (&config.prefix, admin.inventory(&config.prefix).await?);

    files::make_folder(folder)?;
    // Rules that have gone missing are never replaced by the defaults, which may be wider.
    let rules = folder.join(files::RULES);
    if !before.as_ref().is_some_and(|table| table.contains_key("rules")) && !rules.exists() {
        write_private(&rules, &DEFAULT_RULES.to_owned().into())?;
    }
    if let Location::Sqlite(database) = config.database()?
        && !database.exists()
    {
        write_private(&database, &String::new().into())?;
    }
    let new_key = (!config.signing_key_file().exists()).then(SigningKey::generate);
    let key = new_key.as_ref().map_or_else(|| config.signing_key(), SigningKey::parse)?;
    let store = Store::open(&config.database()?, key.seal()).await?;
    if store.read().entry(0).await?.is_none() {
        if !in_use.is_empty() && !args.take_over {
            return Err(Failure::refused(
                "prefix_in_use",
                format_args!(
                    "Vault has {} approvals under the prefix `{prefix}` that this database does not know, and a \
                     broker would revoke them: restore their database, choose another --prefix, or pass --take-over",
                    in_use.len()
                ),
            ));
        }
        if let Some(new_key) = &new_key {
            write_private(&config.signing_key_file(), new_key)?;
        }
    }
    open_ledger(&store, &key, prefix).await?;

    admin.install(prefix).await?;
    if let Some(file) = config.audit_file() {
        admin.audit_to(prefix, &file).await?;
    }
    admit_broker(&config, args, admin).await?;
    // To write it again would lose the operator's comments.
    if before != Some(table) {
        write_private(&file, &text)?;
    }
    let admin_key = ensure_admin(&store, files::admin_key_in_env(folder)).await?;
    Ok((config, admin_key))
}

/// A role that the operator named, or an agent's, is theirs to give the broker's policy.
async fn admit_broker(config: &Config, args: &Args, admin: &Vault) -> Result<(), Failure> {
    let (prefix, ours) = (&config.prefix, BrokerRole::of(&config.prefix));
    match (config.vault_login()?, &args.kubernetes) {
        (Login::AppRole { mount, secret_id_file, .. }, _) if mount == ours.mount => {
            let kept = read_secret(&secret_id_file).ok();
            write_private(&secret_id_file, &admin.admit_by_approle(prefix, kept).await?)
        }
        (Login::Kubernetes { mount, .. }, Some(account)) => {
            Ok(admin.admit_by_kubernetes(prefix, &mount, account).await?)
        }
        _ => Ok(()),
    }
}

/// Whatever the options and Vault's variables do not name stays as it is.
fn configure(
    table: Table,
    args: &Args,
    admin: &Vault,
    ca_file: Option<&Path>,
) -> Result<Table, Failure> {
    let mut draft = Draft(table);
    draft.set("listen", args.listen.map(|address| address.to_string()));
    draft.set("proxy_ends_tls", args.proxy_ends_tls.then_some(true));
    draft.set("public_url", args.public_url.as_ref().map(Url::as_str));
    draft.set("prefix", args.prefix.as_ref().map(Prefix::as_str));
    match args.database.as_deref() {
        Some(url) if url.contains(':') => draft.set("database", Some(url)),
        file => draft.set_path("database", file.map(Path::new))?,
    }
    draft.set_path("tls.cert_file", args.tls_cert.as_deref())?;
    draft.set_path("tls.key_file", args.tls_key.as_deref())?;
    draft.set_path("audit.file", args.audit_file.as_deref())?;
    draft.fill("listen", &config::DEFAULT_LISTEN.to_string());
    draft.fill("prefix", Prefix::default().as_str());
    draft.fill("database", files::DATABASE);
    draft.fill("rules", files::RULES);
    draft.fill("signing_key", files::SIGNING_KEY);

    let vault = admin.endpoint();
    draft.set("vault.address", Some(vault.address.as_str()));
    draft.set("vault.namespace", vault.namespace.as_deref());
    draft.set("vault.proxy_ends_tls", vault.proxy_ends_tls.then_some(true));
    draft.set_path("vault.ca_file", ca_file)?;
    if args.kubernetes.is_some() {
        let prefix = draft.get("prefix").and_then(Value::as_str).unwrap_or_default().parse()?;
        draft.unset("vault", &["secret_id_file", "role_id", "token_file"]);
        draft.set("vault.kubernetes_role", Some(BrokerRole::of(&prefix).name));
        draft.set("vault.auth_mount", args.auth_mount.as_deref());
    } else if let Some(file) = &args.vault_token_file {
        draft.unset("vault", &["secret_id_file", "role_id", "kubernetes_role", "jwt_file"]);
        draft.set_path("vault.token_file", Some(file))?;
    } else if draft.get("vault.kubernetes_role").or(draft.get("vault.token_file")).is_none() {
        draft.fill("vault.secret_id_file", files::SECRET_ID);
    }
    Ok(draft.0)
}
