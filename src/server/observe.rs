//! Around every request: its ID, its own task, its log line and its metrics.

use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderName, HeaderValue, Method};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tokio::sync::watch;

use super::connection::Peer;
use crate::api::{Code, Problem};
use crate::ledger::RequestId;
use crate::policy::KeyName;
use crate::telemetry::{Answer, METRICS, REQUEST_ID, Route};

const REQUEST_ID_HEADER: HeaderName = HeaderName::from_static("x-request-id");

/// Shutdown waits for every receiver of `closing`.
pub async fn observe(
    State(closing): State<watch::Sender<bool>>,
    request: Request,
    next: Next,
) -> Response {
    let under_way = closing.subscribe();
    // In a task of its own, so that a caller who hangs up never stops the work halfway.
    let answered = tokio::spawn(async move {
        let response = answer(request, next).await;
        drop(under_way);
        response
    });
    let failed = |_| Code::Internal.because("the broker failed; see its log").into_response();
    answered.await.unwrap_or_else(failed)
}

async fn answer(request: Request, next: Next) -> Response {
    // Never the caller's own ID, with which it could pose as another in Vault's audit log.
    let (id, began, method) = (RequestId::fresh(), Instant::now(), request.method().clone());
    let route = request.extensions().get::<MatchedPath>().cloned();
    let peer = request.extensions().get::<Peer>().map(|peer| peer.address);

    let mut response = REQUEST_ID.scope(id.clone(), next.run(request)).await;

    let (status, took) = (response.status(), began.elapsed());
    let (caller, problem) =
        (response.extensions().get::<KeyName>(), response.extensions().get::<Problem>());
    // The path is left out, and so is any detail that could quote the request: people paste tokens.
    // Nor does a made-up method count, since each would be a series of metrics for good.
    let route = route
        .filter(|_| matches!(method, Method::GET | Method::HEAD | Method::POST | Method::DELETE));
    let (method, route) = route.as_ref().map_or(("", ""), |it| (method.as_str(), it.as_str()));
    let is_quiet = status.is_success()
        && (matches!(route, "/healthz" | "/readyz" | "/metrics") || route.ends_with("/watch"));
    let detail = problem.filter(|it| it.status == 401 || it.is_transient());
    macro_rules! line {
        ($level:ident) => {
            tracing::$level!(
                request_id = id.as_str(),
                method,
                route,
                status = status.as_u16(),
                micros = u64::try_from(took.as_micros()).ok(),
                peer = peer.map(tracing::field::display),
                caller = caller.map(KeyName::as_str),
                code = problem.map(|it| it.code.as_str()),
                detail = detail.map(|it| it.detail.as_str()),
                "request"
            )
        };
    }
    match status.is_server_error() {
        true => line!(warn),
        false if is_quiet => line!(debug),
        false => line!(info),
    }
    let answer = Answer {
        status: status.as_u16(),
        code: problem.map_or_default(|it| it.code.clone()),
        route: Route { method: method.into(), route: route.into() },
    };
    METRICS.count_request(&answer, took);
    if let Ok(id) = HeaderValue::from_str(id.as_str()) {
        response.headers_mut().insert(REQUEST_ID_HEADER, id);
    }
    response
}
