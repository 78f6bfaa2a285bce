//! What handlers return. Each type fixes its status, so that the API's description can name it.

use axum::body::Body;
use axum::http::{StatusCode, header};
pub use axum::response::NoContent;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::Serialize;

use super::openapi::{Describe, JSON, Operation, PROBLEM};
use crate::api::{Problem, ProvenReceipt};
use crate::ledger::RevocationState;

impl<T: JsonSchema> Describe for Json<T> {
    fn describe(operation: &mut Operation) {
        operation.gives::<T>("200", JSON, "Done");
    }
}

impl Describe for NoContent {
    fn describe(operation: &mut Operation) {
        operation.gives_nothing();
    }
}

pub struct Created<T>(pub T);

impl<T: Serialize> IntoResponse for Created<T> {
    fn into_response(self) -> Response {
        (StatusCode::CREATED, Json(self.0)).into_response()
    }
}

impl<T: JsonSchema> Describe for Created<T> {
    fn describe(operation: &mut Operation) {
        operation.gives::<T>("201", JSON, "Created");
    }
}

/// The answer to an order to revoke.
pub struct Cut(pub ProvenReceipt);

impl IntoResponse for Cut {
    fn into_response(self) -> Response {
        let is_cut = self.0.receipt.state >= RevocationState::Cut;
        (if is_cut { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(self.0)).into_response()
    }
}

impl Describe for Cut {
    fn describe(operation: &mut Operation) {
        operation.gives::<ProvenReceipt>("200", JSON, "Access is cut");
        operation.gives::<ProvenReceipt>("202", JSON, "Locked, but tokens work until the cut");
    }
}

pub struct JsonLines(pub Body);

const JSON_LINES: &str = "application/jsonl";

impl IntoResponse for JsonLines {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, JSON_LINES)], self.0).into_response()
    }
}

impl Describe for JsonLines {
    fn describe(operation: &mut Operation) {
        operation.gives::<String>("200", JSON_LINES, "One JSON object a line");
    }
}

pub struct OpenMetrics(pub String);

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

impl IntoResponse for OpenMetrics {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, OPEN_METRICS)], self.0).into_response()
    }
}

impl Describe for OpenMetrics {
    fn describe(operation: &mut Operation) {
        operation.gives::<String>("200", OPEN_METRICS, "For Prometheus");
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer".into())]),
            _ if self.is_transient() => {
                Some([(header::RETRY_AFTER, self.retry_after_seconds.unwrap_or(1).to_string())])
            }
            _ => None,
        };
        let for_the_log = Extension(self.clone());
        (status, advice, for_the_log, [(header::CONTENT_TYPE, PROBLEM)], Json(self)).into_response()
    }
}

impl<T: Describe> Describe for Result<T, Problem> {
    fn describe(operation: &mut Operation) {
        T::describe(operation);
        operation.may_fail();
    }
}
