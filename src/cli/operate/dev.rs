//! `skillkey dev`: a throwaway Vault and a broker, set up as a real one is.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use serde_json::json;
use tokio::process::{Child, Command};
use tokio::signal::unix::SignalKind;

use super::{files, serve, setup};
use crate::api::VaultEndpoint;
use crate::broker::Settings;
use crate::cli::{Failure, Output};
use crate::config;
use crate::home::state_folder;
use crate::secret::{Secret, random_hex};
use crate::telemetry::Log;
use crate::vault::{Login, Vault};

/// Marks a folder as one whose ledger may be thrown away, and is locked while it is in use.
const LOCK: &str = "dev.lock";
const AUDIT: &str = "vault-audit.log";
const VAULT_LOG: &str = "vault.log";
const START_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// The folder for its files, which each start replaces [default: ~/.local/state/skillkey/dev]
    #[arg(long)]
    dir: Option<PathBuf>,
    #[arg(long, value_name = "ADDRESS:PORT", default_value_t = config::DEFAULT_LISTEN)]
    listen: SocketAddr,
}

pub async fn run(args: Args, output: Output) -> Result<ExitCode, Failure> {
    files::make_new_ones_private();
    // A terminal that closes must not leave Vault behind.
    let stop = serve::stop_signal(&[SignalKind::hangup()])?;
    let folder = args.dir.map_or_else(|| state_folder().map(|it| it.join("dev")), Ok)?;
    let _lock = claim(&folder)?;
    let listener = serve::listen(args.listen, false)?;
    let listen = listener.local_addr().unwrap_or(args.listen);

    let root_token = Secret::from(random_hex::<24>());
    let (mut process, vault) = start_vault(&folder, &root_token).await?;
    let options = setup::Args {
        listen: Some(listen),
        audit_file: Some(folder.join(AUDIT)),
        ..setup::Args::default()
    };
    let (config, admin_key) = setup::install(&folder, &options, &vault, None).await?;
    let mut settings = Settings { allow_self_review: true, ..config.settings()? };
    settings.private_paths.extend(std::path::absolute(folder.join(VAULT_LOG)));
    let _log = Log::start(config.log);
    let broker = serve::start(&config, settings).await?;

    let vault_address = vault.endpoint().address.as_str().trim_end_matches('/');
    let for_vault = [("VAULT_ADDR", vault_address), ("VAULT_TOKEN", root_token.expose())];
    files::write_env(&folder, &config, &admin_key, &for_vault)?;
    let (env, address) = (folder.join(files::ENV), config.address());
    output.report(
        &json!({"env": env.to_string_lossy(), "address": address, "vault_address": vault_address}),
        |page| {
            page.line("A throwaway broker and Vault are running; Ctrl-C ends both");
            page.field("broker", &address);
            page.field("console", format_args!("{address}/console"));
            page.field("Vault", vault_address);
            page.field("to use them", format_args!(". {}", env.display()));
        },
    )?;

    let served = tokio::select! {
        served = serve::serve(&config, listener, broker, stop) => served,
        _ = process.wait() => Err(vault_stopped(&folder)),
    };
    let _ = process.kill().await;
    served
}

/// Vault forgets everything when it stops, so the last start's ledger is of no use to this one.
fn claim(folder: &Path) -> Result<File, Failure> {
    let ours = [files::CONFIG, files::ENV, files::SIGNING_KEY, files::SECRET_ID, AUDIT, VAULT_LOG];
    let database = ["", "-wal", "-shm"].map(|suffix| format!("{}{suffix}", files::DATABASE));
    let old = ours.map(String::from).into_iter().chain(database).map(|name| folder.join(name));
    let (old, path) = (Vec::from_iter(old.filter(|file| file.exists())), folder.join(LOCK));
    if let Some(file) = old.first().filter(|_| !path.exists()) {
        let file = file.display();
        return Err(Failure::usage(format_args!(
            "{file} was not made by `dev`, which would replace it: choose another --dir"
        )));
    }
    files::make_folder(folder)?;
    let lock = File::create(&path).map_err(files::cannot_write(&path))?;
    if lock.try_lock().is_err() {
        return Err(Failure::usage(format_args!(
            "`skillkey dev` is already running in {}",
            folder.display()
        )));
    }
    old.iter().try_for_each(|file| fs::remove_file(file).map_err(files::cannot_write(file)))?;
    Ok(lock)
}

async fn start_vault(folder: &Path, root_token: &Secret) -> Result<(Child, Vault), Failure> {
    let log = folder.join(VAULT_LOG);
    let free =
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|listener| listener.local_addr());
    let address = free.map_err(|error| Failure::unavailable("vault_unreachable", error))?;
    let started = Command::new("vault")
        .args(["server", "-dev", "-dev-no-store-token", "-log-level=warn"])
        .arg(format!("-dev-listen-address={address}"))
        .env_clear()
        .envs(
            ["PATH", "HOME", "TMPDIR"]
                .iter()
                .filter_map(|name| Some((name, std::env::var_os(name)?))),
        )
        .env("VAULT_DEV_ROOT_TOKEN_ID", root_token.expose())
        .stdin(Stdio::null())
        // It prints the root token there.
        .stdout(Stdio::null())
        .stderr(File::create(&log).map_err(files::cannot_write(&log))?)
        // Ctrl-C reaches us alone, and we stop Vault once the broker is done with it.
        .process_group(0)
        .kill_on_drop(true)
        .spawn();
    let mut process = started.map_err(|error| match error.kind() {
        ErrorKind::NotFound => Failure::unavailable(
            "vault_missing",
            "there is no `vault` on PATH: install HashiCorp Vault",
        ),
        _ => Failure::unavailable("vault_missing", format_args!("cannot start `vault`: {error}")),
    })?;

    let address = format!("http://{address}").parse().map_err(Failure::usage)?;
    let vault = Vault::new(VaultEndpoint::at(address), Login::Token(root_token.clone()))?;
    let ready = async {
        while !vault.mounts().await.is_ok_and(|mounts| mounts.has("secret/")) {
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    };
    tokio::select! {
        Ok(()) = tokio::time::timeout(START_TIMEOUT, ready) => Ok((process, vault)),
        _ = tokio::time::timeout(START_TIMEOUT, process.wait()) => Err(vault_stopped(folder)),
    }
}

fn vault_stopped(folder: &Path) -> Failure {
    let log = folder.join(VAULT_LOG);
    Failure::unavailable(
        "vault_unreachable",
        format_args!("Vault is not running; see {}", log.display()),
    )
}
