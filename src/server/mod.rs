//! The HTTP API: routes, authentication and the shape of errors. The rules are the broker's.

mod connection;
mod console;
mod extract;
mod guard;
mod handlers;
mod observe;
mod openapi;
mod operations;
mod reply;
mod routes;
mod table;
mod tls;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::middleware;
use axum::serve::Listener;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};

use crate::broker::Broker;
use connection::{Connection, Peer};
pub use tls::{Certificate, TlsFiles};

/// Within the 30 seconds that Kubernetes gives a pod. The worker finishes whatever this cuts off.
const DRAIN: Duration = Duration::from_secs(25);
const MAX_CONNECTIONS: u64 = 16_384;

pub struct Server {
    pub listener: TcpListener,
    pub certificate: Option<watch::Receiver<Certificate>>,
    pub client_timeout: Duration,
}

impl Server {
    /// Returns once `stop` has, and the calls under way have been answered.
    pub async fn serve(mut self, broker: Arc<Broker>, stop: impl Future<Output = ()>) {
        let closing = watch::Sender::new(false);
        let observe = middleware::from_fn_with_state(closing.clone(), observe::observe);
        let routes = routes::all(broker.clone()).layer(observe);
        let (places, mut stop) = (Arc::new(Semaphore::new(connection_limit())), pin!(stop));
        loop {
            let next = async {
                (places.clone().acquire_owned().await, Listener::accept(&mut self.listener).await)
            };
            let (place, (stream, address)) = tokio::select! {
                next = next => next,
                () = &mut stop => break,
            };
            let tls = self.certificate.as_ref().map(|current| current.borrow().acceptor());
            let connection = Connection {
                peer: Peer { address, patience: self.client_timeout },
                routes: routes.clone(),
                closing: closing.subscribe(),
            };
            tokio::spawn(async move {
                connection.serve(stream, tls).await;
                drop(place);
            });
        }
        drop(self.listener);
        tracing::info!("stopping");
        closing.send_replace(true);
        broker.close();
        if tokio::time::timeout(DRAIN, closing.closed()).await.is_err() {
            tracing::warn!("stopped with calls under way");
        }
    }
}

/// Clients get half of the file descriptors, so that they never take those for Vault and the
/// database.
fn connection_limit() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(2 * MAX_CONNECTIONS);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    (raised.map_or(current.unwrap_or(wanted), |()| wanted) / 2) as usize
}
