//! What reconciliation has found, until a responder acknowledges it.

use askama::Template;
use axum::response::Redirect;

use super::guard::Form;
use super::page::{Visit, Who};
use super::revoke::Why;
use super::{App, Sent, Shown};
use crate::api::{Acknowledgement, FindingList};
use crate::ledger::FindingId;
use crate::policy::Action;
use crate::server::extract::Path;

#[derive(Template)]
#[template(path = "findings.html")]
struct FindingsPage<'a> {
    visit: &'a Visit,
    list: FindingList,
}

pub async fn list(app: App, visit: Who) -> Shown {
    let list = app.findings(&visit.caller).await?;
    visit.show("Findings", "Findings", &FindingsPage { visit: &visit, list })
}

pub async fn acknowledge(
    app: App,
    visit: Who,
    Path(id): Path<FindingId>,
    Form(Why { reason }): Form<Why>,
) -> Sent {
    app.acknowledge(&visit.caller, id, Acknowledgement { reason }).await?;
    Ok(Redirect::to("/console/findings"))
}
