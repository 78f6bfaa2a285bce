//! `skillkey serve`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use futures_util::future::select_all;
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};

use super::files;
use crate::broker::{Broker, Settings};
use crate::cli::Failure;
use crate::config::Config;
use crate::server::{Server, TlsFiles};
use crate::store::Store;
use crate::telemetry::Log;

/// The kernel may lower it.
const BACKLOG: u32 = 4096;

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
    files::make_new_ones_private();
    let stop = stop_signal(&[])?;
    // Scripts that renew certificates send it, and the files are followed anyway.
    let _hangup = signal(SignalKind::hangup()).map_err(cannot_serve)?;
    let config = Config::read(&args.config)?;
    let _log = Log::start(config.log);
    let is_encrypted = config.tls.is_some() || config.proxy_ends_tls;
    let listener = listen(args.listen.unwrap_or(config.listen), is_encrypted)?;
    let broker = start(&config, config.settings()?).await?;
    serve(&config, listener, broker, stop).await
}

pub fn listen(address: SocketAddr, is_encrypted: bool) -> Result<TcpListener, Failure> {
    if !is_encrypted && !address.ip().is_loopback() {
        return Err(Failure::usage(format_args!(
            "{address} would carry tokens in the clear: listen on loopback, give [tls] a certificate, \
         or put a proxy that ends TLS in front and set `proxy_ends_tls = true`"
        )));
    }
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    bind().map_err(|error| Failure::usage(format_args!("cannot listen on {address}: {error}")))
}

pub async fn start(config: &Config, settings: Settings) -> Result<Arc<Broker>, Failure> {
    let (vault, key) = (config.vault()?, config.signing_key()?);
    Ok(Broker::start(Store::open(&config.database()?, key.seal()).await?, vault, key, settings)
        .await?)
}

pub async fn serve(
    config: &Config,
    listener: TcpListener,
    broker: Arc<Broker>,
    stop: impl Future<Output = ()>,
) -> Result<ExitCode, Failure> {
    let certificate = config.tls.clone().map(TlsFiles::follow).transpose()?;
    let address = listener.local_addr().map_err(cannot_serve)?;
    tracing::info!("listening on {}://{address}", config.scheme());
    #[cfg(target_os = "linux")]
    tokio::spawn(keep_memory_trim());
    let client_timeout = config.client_timeout;
    Server { listener, certificate, client_timeout }.serve(broker, stop).await;
    Ok(ExitCode::SUCCESS)
}

/// Otherwise each heap keeps the most that it ever needed, as for one long listing.
#[cfg(target_os = "linux")]
async fn keep_memory_trim() {
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(10)).await;
        crate::sys::return_freed_memory();
    }
}

/// Listens from now on, so that no signal is missed while the caller starts up.
pub fn stop_signal(more: &[SignalKind]) -> Result<impl Future<Output = ()> + use<>, Failure> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()];
    let signals: Result<Vec<_>, _> = kinds.iter().chain(more).map(|kind| signal(*kind)).collect();
    let mut signals = signals.map_err(cannot_serve)?;
    Ok(async move {
        select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    })
}

fn cannot_serve(error: std::io::Error) -> Failure {
    Failure::unavailable("cannot_serve", error)
}
