//! Operations that wait for a reviewer.

use askama::Template;
use axum::response::Redirect;
use serde::Deserialize;

use super::guard::Form;
use super::page::{Visit, Who};
use super::revoke::Why;
use super::{App, Sent, Shown};
use crate::api::{
    Operation, OperationApproval, OperationFilter, OperationList, OperationRejection,
    OperationStatus,
};
use crate::ledger::OperationId;
use crate::manifest::Digest;
use crate::policy::{Action, Object};
use crate::server::extract::{Path, Query};

#[derive(Template)]
#[template(path = "operations.html")]
struct ListPage {
    filter: OperationFilter,
    list: OperationList,
}

pub async fn list(app: App, visit: Who, Query(filter): Query<OperationFilter>) -> Shown {
    let list = app.operations(&visit.caller, &filter).await?;
    visit.show("Operations", "Operations", &ListPage { filter, list })
}

#[derive(Template)]
#[template(path = "operation.html")]
struct OperationPage<'a> {
    visit: &'a Visit,
    it: Operation,
}

impl OperationPage<'_> {
    fn objects(&self) -> [(&str, &Object); 2] {
        [("Arguments", &self.it.arguments), ("State that must still hold", &self.it.state)]
    }
}

pub async fn show(app: App, visit: Who, Path(id): Path<OperationId>) -> Shown {
    let it = app.operation(&visit.caller, &id).await?;
    visit.show("Operations", id, &OperationPage { visit: &visit, it })
}

/// Of what the reviewer saw.
#[derive(Deserialize)]
pub struct Seen {
    fingerprint: Digest,
}

pub async fn approve(
    app: App,
    visit: Who,
    Path(id): Path<OperationId>,
    Form(Seen { fingerprint }): Form<Seen>,
) -> Sent {
    app.approve_operation(&visit.caller, &id, OperationApproval { fingerprint }).await?;
    Ok(back_to(&id))
}

pub async fn reject(
    app: App,
    visit: Who,
    Path(id): Path<OperationId>,
    Form(Why { reason }): Form<Why>,
) -> Sent {
    app.reject_operation(&visit.caller, &id, OperationRejection { reason }).await?;
    Ok(back_to(&id))
}

fn back_to(id: &OperationId) -> Redirect {
    Redirect::to(&format!("/console/operations/{id}"))
}
