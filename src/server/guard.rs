//! What stands between a request and every route under `/v1`.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, header};
use axum::middleware::Next;
use axum::response::Response;

use crate::api::{Code, Problem};
use crate::broker::Broker;
use crate::policy::Action;
use crate::secret::Secret;

/// `needs` is none for a route that any key may call.
pub async fn guard(
    State((broker, needs)): State<(Arc<Broker>, Option<Action>)>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let caller = broker.authenticate(&bearer(request.headers())?).await?;
    needs.map_or(Ok(()), |action| caller.require(action))?;
    request.extensions_mut().insert(caller);
    // In a task of its own, so that a caller who hangs up never stops the work halfway.
    let answered = tokio::spawn(next.run(request)).await;
    let mut response =
        answered.map_err(|_| Code::Internal.because("the broker failed; see its log"))?;
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

fn bearer(headers: &HeaderMap) -> Result<Secret, Problem> {
    let value = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    match value.and_then(|value| value.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
            Ok(token.trim().to_owned().into())
        }
        _ => Err(Code::Unauthenticated.because("send an API key as `Authorization: Bearer <key>`")),
    }
}
