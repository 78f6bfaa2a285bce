//! What stands between a request and every route that is not public.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::api::{Code, Problem};
use crate::broker::Broker;
use crate::policy::Action;
use crate::secret::Secret;

/// `needs` is none for a route that any caller may call.
pub async fn guard(
    State((broker, needs)): State<(Arc<Broker>, Option<Action>)>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let caller = broker.authenticate(&bearer(request.headers())?, needs).await?;
    let name = caller.name.clone();
    let mut response = match needs.map_or(Ok(()), |action| caller.require(action)) {
        Ok(()) => {
            request.extensions_mut().insert(caller);
            next.run(request).await
        }
        Err(refusal) => Problem::from(refusal).into_response(),
    };
    // For the log.
    response.extensions_mut().insert(name);
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

pub fn bearer(headers: &HeaderMap) -> Result<Secret, Problem> {
    let value = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    match value.and_then(|value| value.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
            Ok(token.trim().to_owned().into())
        }
        _ => {
            Err(Code::Unauthenticated
                .because("send an API key or a JWT as `Authorization: Bearer …`"))
        }
    }
}
