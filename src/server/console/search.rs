//! One box for accessors, IDs and paths.

use askama::Template;
use axum::response::{IntoResponse, Redirect};
use serde::Deserialize;

use super::entries::{Timeline, Whose};
use super::guard::Form;
use super::page::Who;
use super::{App, Shown};
use crate::api::{SearchQuery, SearchResult, SearchTerm};
use crate::ledger::RevocationId;
use crate::server::extract::Query;

#[derive(Deserialize)]
pub struct Question {
    q: SearchTerm,
}

/// The box posts, so that a token pasted into it by mistake never becomes part of an address.
pub async fn ask(Form(Question { q }): Form<Question>) -> Redirect {
    let encoded: String = url::form_urlencoded::byte_serialize(q.as_str().as_bytes()).collect();
    match q.as_str().parse::<RevocationId>() {
        Ok(id) => Redirect::to(&format!("/console/revocations/{id}")),
        Err(_) => Redirect::to(&format!("/console/search?q={encoded}")),
    }
}

#[derive(Template)]
#[template(path = "search.html")]
struct SearchPage<'a> {
    q: &'a SearchTerm,
    found: SearchResult,
    calls: Timeline,
}

pub async fn show(app: App, visit: Who, Query(query): Query<SearchQuery>) -> Shown {
    let mut found = app.search(&visit.caller, &query).await?;
    if let Some(credential) = &found.credential {
        let page = format!("/console/credentials/{}", credential.credential_id);
        return Ok(Redirect::to(&page).into_response());
    }
    let calls = Timeline { entries: std::mem::take(&mut found.calls), of: Whose::Path };
    visit.show("", &query.q, &SearchPage { q: &query.q, found, calls })
}
