//! `skillkey serve`.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::broker::{Broker, Settings};
use crate::cli::Failure;
use crate::config::Config;
use crate::server;
use crate::store::Store;

/// Long enough for an issuance. A supervisor's watch is simply cut, and goes to another replica.
const DRAIN: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// The skillkey.toml that `setup` wrote
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Listen here instead of where the file says
    #[arg(long, value_name = "ADDRESS:PORT")]
    listen: Option<SocketAddr>,
}

pub async fn run(args: Args) -> Result<ExitCode, Failure> {
    let stop = stop_signal()?;
    let config = Config::read(&args.config)?;
    let listener = listen(args.listen.unwrap_or(config.listen), config.proxy_ends_tls).await?;
    let broker = start(&config, config.settings()?).await?;
    serve(listener, broker, stop).await
}

pub async fn listen(address: SocketAddr, proxy_ends_tls: bool) -> Result<TcpListener, Failure> {
    if !address.ip().is_loopback() && !proxy_ends_tls {
        return Err(Failure::usage(format_args!(
            "{address} would carry tokens in the clear: listen on loopback, or put a proxy that ends \
             TLS in front and set `proxy_ends_tls = true`"
        )));
    }
    let listener = TcpListener::bind(address).await;
    listener.map_err(|error| Failure::usage(format_args!("cannot listen on {address}: {error}")))
}

pub async fn start(config: &Config, settings: Settings) -> Result<Arc<Broker>, Failure> {
    // Only our own events: the libraries' can quote a reply from Vault.
    let ours = Targets::new().with_target("skillkey", LevelFilter::INFO);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry()
        .with(lines.with_ansi(std::io::stderr().is_terminal()))
        .with(ours)
        .init();
    let (vault, key) = (config.vault()?, config.signing_key()?);
    Ok(Broker::start(Store::open(&config.database()?).await?, vault, key, settings).await?)
}

pub async fn serve(
    listener: TcpListener,
    broker: Arc<Broker>,
    stop: impl Future<Output = ()> + Send + 'static,
) -> Result<ExitCode, Failure> {
    let failed = |error| Failure::unavailable("cannot_serve", error);
    tracing::info!("listening on http://{}", listener.local_addr().map_err(failed)?);
    let stop = stop.shared();
    tokio::select! {
        served = server::serve(listener, broker, stop.clone()) => served.map_err(failed)?,
        () = stop.then(|()| tokio::time::sleep(DRAIN)) => {}
    }
    Ok(ExitCode::SUCCESS)
}

/// Listens from now on, so that no signal is missed while the caller starts up.
pub fn stop_signal() -> Result<impl Future<Output = ()> + Send + 'static, Failure> {
    let listen = |kind| signal(kind).map_err(|error| Failure::unavailable("cannot_serve", error));
    let (mut interrupt, mut terminate) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
