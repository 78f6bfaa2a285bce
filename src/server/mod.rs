//! The HTTP API: routes, authentication and the shape of errors. The rules are the broker's.

mod extract;
mod guard;
mod routes;

use std::sync::Arc;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use tokio::net::TcpListener;

use crate::api::Problem;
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

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            _ if self.is_transient() => Some([(header::RETRY_AFTER, "1")]),
            _ => None,
        };
        let kind = [(header::CONTENT_TYPE, "application/problem+json")];
        (status, advice, kind, axum::Json(self)).into_response()
    }
}
