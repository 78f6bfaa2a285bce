//! `skillkey setup`: the one step that needs a Vault admin's token.

use std::net::SocketAddr;
use std::path::{self, Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;
use toml::Table;

use super::files::{self, write_private};
use crate::broker::{ensure_admin, open_ledger};
use crate::cli::{Failure, Output};
use crate::config::{self, Config, read_secret};
use crate::ledger::SigningKey;
use crate::policy::Prefix;
use crate::secret::Secret;
use crate::store::{Location, Store};
use crate::vault::Vault;

#[derive(clap::Args, Default)]
pub struct Args {
    /// The folder for the broker's configuration and keys [default: ~/.local/state/skillkey/broker]
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// Where the broker will listen [default: 127.0.0.1:8710]
    #[arg(long, value_name = "ADDRESS:PORT")]
    pub listen: Option<SocketAddr>,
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
    let folder =
        args.dir.clone().map_or_else(|| config::state_folder().map(|it| it.join("broker")), Ok)?;
    let ca_file =
        std::env::var_os("VAULT_CACERT").filter(|file| !file.is_empty()).map(PathBuf::from);
    let (config, admin_key) = install(&folder, &args, &admin, ca_file.as_deref()).await?;
    files::write_env(&folder, config.listen, &admin_key, &[])?;

    let (file, env) = (folder.join(files::CONFIG), folder.join(files::ENV));
    let key = config.signing_key()?;
    let report = json!({"config": file.to_string_lossy(), "env": env.to_string_lossy(), "ledger_key": key.public()});
    output.report(&report, |page| {
        page.line("Vault and the database are ready");
        page.field("start", format_args!("skillkey serve --config {}", file.display()));
        page.field("admin's key", format_args!(". {}", env.display()));
        page.field("ledger key", key.public());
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
    if let Location::Sqlite(database) = config.database()?
        && !database.exists()
    {
        write_private(&database, &String::new().into())?;
    }
    let store = Store::open(&config.database()?).await?;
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
        if !config.signing_key_file().exists() {
            write_private(&config.signing_key_file(), &SigningKey::generate())?;
        }
    }
    let key = config.signing_key().map_err(|why| {
        Failure::usage(format_args!(
            "{why}; this database has a ledger, so copy the key file that was made with it"
        ))
    })?;
    open_ledger(&store, &key, prefix).await?;

    admin.install(prefix).await?;
    if let Some(file) = config.audit_file() {
        admin.audit_to(prefix, &file).await?;
    }
    let kept = read_secret(&config.secret_id_file()).ok();
    write_private(&config.secret_id_file(), &admin.broker_secret(prefix, kept).await?)?;
    // To write it again would lose the operator's comments.
    if before != Some(table) {
        write_private(&file, &text)?;
    }
    let admin_key = ensure_admin(&store, files::admin_key_in_env(folder)).await?;
    Ok((config, admin_key))
}

/// Whatever the options do not name stays as it is.
fn configure(
    mut table: Table,
    args: &Args,
    admin: &Vault,
    ca_file: Option<&Path>,
) -> Result<Table, Failure> {
    let absolute = |file: &Path| match path::absolute(file) {
        Ok(file) => Ok(file.to_string_lossy().into_owned()),
        Err(error) => {
            Err(Failure::usage(format_args!("`{}` is not a path: {error}", file.display())))
        }
    };
    let database = args
        .database
        .as_ref()
        .map(|it| if it.contains(':') { Ok(it.clone()) } else { absolute(it.as_ref()) });
    let settings = [
        (
            None,
            "listen",
            args.listen.map(|it| it.to_string()),
            Some(config::DEFAULT_LISTEN.to_string()),
        ),
        (
            None,
            "prefix",
            args.prefix.as_ref().map(Prefix::to_string),
            Some(Prefix::default().to_string()),
        ),
        (None, "database", database.transpose()?, Some(files::DATABASE.into())),
        (None, "signing_key", None, Some(files::SIGNING_KEY.into())),
        (Some("vault"), "address", Some(admin.endpoint().address.to_string()), None),
        (Some("vault"), "ca_file", ca_file.map(absolute).transpose()?, None),
        (Some("vault"), "secret_id_file", None, Some(files::SECRET_ID.into())),
        (Some("audit"), "file", args.audit_file.as_deref().map(absolute).transpose()?, None),
    ];
    for (section, key, given, default) in settings {
        let is_given = given.is_some();
        let Some(value) = given.or(default) else { continue };
        let section = match section {
            Some(name) => table.entry(name).or_insert(Table::new().into()).as_table_mut(),
            None => Some(&mut table),
        };
        if let Some(section) = section.filter(|section| is_given || !section.contains_key(key)) {
            section.insert(key.into(), value.into());
        }
    }
    Ok(table)
}
