//! What stands between a browser and every page: who it is, what their roles allow, and whether a
//! form really came from one of our own pages.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::Extension;
use axum::extract::{FromRequest, Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::{HeaderMap, HeaderValue, Method};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::page::{Visit, explain};
use super::{HOME, Shown, session};
use crate::api::{Code, MAX_BODY_BYTES, Problem};
use crate::broker::Broker;
use crate::manifest::Digest;
use crate::policy::Action;
use crate::server::extract::{Raw, cause};
use crate::server::guard::bearer;

const POLICY: &str = "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; \
                      base-uri 'none'; frame-ancestors 'none'";
const HEADERS: [(HeaderName, &str); 7] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::CACHE_CONTROL, "no-store"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::X_FRAME_OPTIONS, "DENY"),
    (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

/// Around everything, signing in included.
pub async fn fence(request: Request, next: Next) -> Response {
    let response = match request.method().is_safe() || is_same_origin(request.headers()) {
        true => next.run(request).await,
        false => forged().into_response(),
    };
    let mut response = explain(response, None);
    response.headers_mut().extend(HEADERS.map(|(name, it)| (name, HeaderValue::from_static(it))));
    response
}

/// A request with neither header is not a browser's, and so carries no cookie by accident.
fn is_same_origin(headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => {
            origin.split_once("://").is_some_and(|it| Some(it.1) == text("host"))
        }
        (None, None) => true,
    }
}

fn forged() -> Problem {
    Code::ForgedForm.because("this form is not from your session's own pages: reload and try again")
}

pub async fn admit(
    State((broker, needs)): State<(Arc<Broker>, Action)>,
    request: Request,
    next: Next,
) -> Shown {
    let visit = match identify(&broker, request.headers(), needs).await {
        Err(problem) if problem.is(Code::Unauthenticated) => {
            let wanted = request.uri().path_and_query().filter(|_| request.method() == Method::GET);
            let lost = if wanted.is_none() { ", so nothing was done" } else { "" };
            let why = session::key(request.headers()).map(|_| format!("{problem}{lost}"));
            return session::ask(wanted.map_or(HOME, |it| it.as_str()), why);
        }
        visit => visit?,
    };
    let answer = async {
        visit.caller.require(needs)?;
        let mut request = with_proof(request, &visit).await?;
        request.extensions_mut().insert(visit.clone());
        Shown::Ok(next.run(request).await)
    };
    let response = explain(answer.await.into_response(), Some(&visit));
    // For the log.
    Ok((Extension(visit.caller.name), response).into_response())
}

/// By the session's cookie, or by the token that a signing-in proxy adds to each request.
async fn identify(broker: &Broker, headers: &HeaderMap, wanted: Action) -> Result<Visit, Problem> {
    let (caller, secret) = match (session::key(headers), bearer(headers)) {
        // The proxy knows who is there now, and a cookie only who once was.
        (_, Ok(token)) => (broker.authenticate(&token, Some(wanted)).await?, token),
        (Some(key), Err(_)) => (broker.resume_session(&key, wanted).await?, key),
        (None, Err(problem)) => return Err(problem),
    };
    Ok(Visit { caller, csrf: Digest::of(format!("csrf {}", secret.expose()).as_bytes()) })
}

/// A form must repeat a value that only the session's own pages hold.
async fn with_proof(request: Request, visit: &Visit) -> Result<Request, Problem> {
    if request.method().is_safe() {
        return Ok(request);
    }
    let (form, request) = buffered(request).await?;
    let (_, given) =
        url::form_urlencoded::parse(&form).find(|it| it.0 == "csrf").ok_or_else(forged)?;
    verify_slices_are_equal(given.as_bytes(), visit.csrf.as_str().as_bytes())
        .map_err(|_| forged())?;
    Ok(request)
}

/// The body, under the API's limits of size and time, and the request with it put back.
async fn buffered(request: Request) -> Result<(Bytes, Request), Problem> {
    let (parts, body) = request.into_parts();
    let whole = Request::from_parts(parts.clone(), body);
    let Raw(bytes) = Raw::<MAX_BODY_BYTES>::from_request(whole, &()).await?;
    Ok((bytes.clone(), Request::from_parts(parts, bytes.into())))
}

pub struct Form<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Form<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let form = axum::Form::from_request(buffered(request).await?.1, state).await;
        form.map(|form| Self(form.0))
            .map_err(|error| Code::InvalidRequest.because(cause(&error.body_text())))
    }
}
