//! The HTTP API: routes, authentication and the shape of errors. The rules are the broker's.

mod extract;
mod guard;
mod openapi;
mod operations;
mod reply;
mod routes;
mod table;

use std::sync::Arc;

use axum::serve::ListenerExt;
use tokio::net::TcpListener;

use crate::broker::Broker;

/// Returns once `stop` has, and the calls under way have been answered.
pub async fn serve(
    listener: TcpListener,
    broker: Arc<Broker>,
    stop: impl Future<Output = ()> + Send + 'static,
) -> std::io::Result<()> {
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    axum::serve(listener, routes::all(broker)).with_graceful_shutdown(stop).await
}
