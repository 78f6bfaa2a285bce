//! axum's extractors, with problem documents for their refusals.

use axum::extract::rejection::JsonRejection;
use axum::extract::{self, FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::DeserializeOwned;

use super::connection::Peer;
use crate::api::{Code, MAX_BODY_BYTES, Problem};
use crate::ledger::Label;
use crate::text::without_bom;

/// A body of at most `LIMIT` bytes.
pub struct Raw<const LIMIT: usize>(pub Bytes);

impl<S: Sync, const LIMIT: usize> FromRequest<S> for Raw<LIMIT> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let peer = request.extensions().get::<Peer>().copied();
        let peer = peer.ok_or_else(|| Code::Internal.because("the request has no connection"))?;
        let body = Limited::new(request.into_body(), LIMIT).collect();
        match tokio::time::timeout(peer.patience, body).await {
            Ok(Ok(body)) => Ok(Self(body.to_bytes())),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Code::BodyTooLarge
                .because(format_args!("the body is over the limit of {} MB", LIMIT >> 20))),
            _ => Err(Code::MalformedRequest.because("the body did not arrive whole")),
        }
    }
}

/// JSON, whatever the content type says: `curl -d` calls it a form. No body reads as `{}`.
pub struct Body<T, const LIMIT: usize = MAX_BODY_BYTES>(pub T);

impl<S: Sync, T: DeserializeOwned, const LIMIT: usize> FromRequest<S> for Body<T, LIMIT> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let Raw(bytes) = Raw::<LIMIT>::from_request(request, state).await?;
        let text = without_bom(&bytes);
        match axum::Json::from_bytes(if text.is_empty() { b"{}" } else { text }) {
            Ok(axum::Json(value)) => Ok(Self(value)),
            Err(JsonRejection::JsonDataError(error)) => {
                Err(Code::InvalidRequest.because(cause(&error.body_text())))
            }
            Err(error) => Err(Code::MalformedRequest
                .because(format_args!("the body is not JSON: {}", cause(&error.body_text())))),
        }
    }
}

pub struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let query = extract::Query::try_from_uri(&parts.uri);
        query
            .map(|query| Self(query.0))
            .map_err(|error| Code::InvalidRequest.because(cause(&error.body_text())))
    }
}

/// What cannot be an ID names nothing.
pub struct Path<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path = extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0))
            .map_err(|error| Code::NotFound.because(cause(&error.body_text())))
    }
}

pub struct IdempotencyKey(pub Option<Label>);

impl<S: Sync> FromRequestParts<S> for IdempotencyKey {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let key = parts
            .headers
            .get("idempotency-key")
            .map(|key| key.to_str().unwrap_or_default().parse());
        key.transpose().map(Self).map_err(|_| {
            Code::InvalidRequest
                .because("an Idempotency-Key is 1 to 255 printable ASCII characters")
        })
    }
}

/// Without axum's opening words, and without the bulk of a long value that it quotes.
pub fn cause(rejection: &str) -> String {
    rejection.split_once(": ").map_or(rejection, |(_, cause)| cause).chars().take(600).collect()
}
