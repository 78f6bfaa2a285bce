//! A connection whose requests we read.
//!
//! Each has a connection of its own to the server, with the same protocol and the same lifetime,
//! so client and server meet each other's behaviour and not ours.

use std::pin::{Pin, pin};
use std::sync::Arc;

use hyper::rt::{Read, Write};
use hyper::service::service_fn;
use hyper::{client, server};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use rustls::server::Acceptor;
use tokio::net::TcpStream;
use tokio_rustls::{LazyConfigAcceptor, TlsConnector};

use super::exchange::{Exchange, Sender};
use super::{Egress, Failure, begins_tls};
use crate::policy::{Denied, Route};

const H2: &[u8] = b"h2";
const HTTP1: &[u8] = b"http/1.1";

pub(super) async fn carry(
    egress: &Arc<Egress>,
    client: TcpStream,
    route: Route,
) -> Result<(), Failure> {
    let dialer = &egress.upstream.dialer;
    let is_tls = begins_tls(&client).await?;
    if !is_tls {
        let server = dialer.dial(&route).await?;
        return http1(egress, route, false, TokioIo::new(client), TokioIo::new(server)).await;
    }
    if !route.is_opened() {
        return super::tunnel::carry(dialer, client, &route).await;
    }

    let handshake = LazyConfigAcceptor::new(Acceptor::default(), client).await?;
    let hello = handshake.client_hello();
    route.judge_server_name(hello.server_name())?;
    let offered = hello.alpn().into_iter().flatten();
    let offered: Vec<_> = offered.filter(|it| [H2, HTTP1].contains(it)).map(Vec::from).collect();

    let trust = &egress.upstream.trust;
    let name = ServerName::try_from(route.name().to_string()).map_err(trouble)?;
    let server = TlsConnector::from(trust.towards_server(offered).map_err(trouble)?)
        .connect(name, dialer.dial(&route).await?)
        .await
        .map_err(refused_by_tls)?;
    let protocol = server.get_ref().1.alpn_protocol();
    let config = trust.towards_client(route.name(), protocol).map_err(trouble)?;
    let client = handshake.into_stream(config).await.map_err(|error| {
        trouble(format_args!("the client gave up TLS ({error}); does it trust $SSL_CERT_FILE?"))
    })?;
    if protocol == Some(H2) {
        http2(egress, route, TokioIo::new(client), TokioIo::new(server)).await
    } else {
        http1(egress, route, true, TokioIo::new(client), TokioIo::new(server)).await
    }
}

fn refused_by_tls(error: std::io::Error) -> Failure {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer)) => {
            Denied::new("its certificate is from an unknown CA").unless("--upstream-ca FILE").into()
        }
        Some(rustls::Error::InvalidCertificate(why)) => {
            Denied::new(format!("its certificate is not valid: {why}")).into()
        }
        _ => trouble(format_args!("cannot start TLS: {error}")),
    }
}

fn trouble(why: impl ToString) -> Failure {
    Failure::Trouble(why.to_string())
}

trait Stream: Read + Write + Unpin + Send + 'static {}
impl<T: Read + Write + Unpin + Send + 'static> Stream for T {}

async fn http1(
    egress: &Arc<Egress>,
    route: Route,
    is_tls: bool,
    client: impl Stream,
    server: impl Stream,
) -> Result<(), Failure> {
    let (sender, upstream) = client::conn::http1::Builder::new()
        .preserve_header_case(true)
        .handshake(server)
        .await
        .map_err(trouble)?;
    let exchange = Exchange::new(egress, route, is_tls, Sender::Http1(sender.into()));
    let downstream = server::conn::http1::Builder::new()
        .preserve_header_case(true)
        .auto_date_header(false)
        .serve_connection(client, service_fn(|request| exchange.clone().answer(request)))
        .with_upgrades();
    let served = together(upstream.with_upgrades(), downstream, |downstream| {
        // An upgrade also ends the server's HTTP, but the client has yet to be told of it.
        if !exchange.may_upgrade() {
            downstream.graceful_shutdown();
        }
    });
    match served.await {
        Err(error) if error.is_parse() => {
            Err(Denied::new(format!("only HTTP may go to this host and port: {error}")).into())
        }
        _ => exchange.carry_upgraded().await,
    }
}

async fn http2(
    egress: &Arc<Egress>,
    route: Route,
    client: impl Stream,
    server: impl Stream,
) -> Result<(), Failure> {
    let (sender, upstream) =
        client::conn::http2::handshake(egress.tasks.clone(), server).await.map_err(trouble)?;
    let exchange = Exchange::new(egress, route, true, Sender::Http2(sender));
    let downstream = server::conn::http2::Builder::new(egress.tasks.clone())
        .auto_date_header(false)
        .serve_connection(client, service_fn(|request| exchange.clone().answer(request)));
    let served = together(upstream, downstream, |downstream| downstream.graceful_shutdown());
    served.await.map_err(|_| Failure::Closed)
}

/// Drives both until the client's connection ends, which `wind_down` starts if the server's does.
async fn together<D: Future>(
    upstream: impl Future,
    downstream: D,
    wind_down: impl FnOnce(Pin<&mut D>),
) -> D::Output {
    let mut downstream = pin!(downstream);
    tokio::select! {
        biased;
        _ = upstream => wind_down(downstream.as_mut()),
        served = &mut downstream => return served,
    }
    downstream.await
}
