//! Lists of credentials, and one credential's timeline.

use std::num::NonZeroU32;

use askama::Template;
use serde::Deserialize;

use super::entries::{self, Timeline, Whose};
use super::page::{Visit, Who};
use super::{App, Shown};
use crate::api::{CredentialFilter, CredentialView, LedgerFilter, MAX_PAGE};
use crate::ledger::CredentialId;
use crate::server::extract::{Path, Query};

#[derive(Template)]
#[template(path = "credential_table.html")]
pub struct CredentialTable(pub Vec<CredentialView>);

#[derive(Template)]
#[template(path = "credentials.html")]
struct ListPage {
    filter: CredentialFilter,
    table: CredentialTable,
    next: Option<CredentialId>,
}

impl ListPage {
    /// This list's address, ready for more parameters.
    fn link(&self) -> String {
        let skill = self.filter.skill_id.as_ref().map(|id| format!("skill_id={id}&"));
        format!("/console/credentials?{}", skill.unwrap_or_default())
    }
}

pub async fn list(app: App, visit: Who, Query(filter): Query<CredentialFilter>) -> Shown {
    let list = app.credentials(&visit.caller, &filter).await?;
    let page = ListPage { filter, table: CredentialTable(list.credentials), next: list.next };
    visit.show("Credentials", "Credentials", &page)
}

#[derive(Deserialize)]
pub struct Older {
    before: Option<u64>,
}

#[derive(Template)]
#[template(path = "credential.html")]
struct CredentialPage<'a> {
    visit: &'a Visit,
    it: CredentialView,
    timeline: Timeline,
    next: Option<u64>,
}

pub async fn show(
    app: App,
    visit: Who,
    Path(id): Path<CredentialId>,
    Query(Older { before }): Query<Older>,
) -> Shown {
    let filter = LedgerFilter {
        // Only a key that is limited to some skills has to name one.
        skill_id: (!visit.sees_all_skills())
            .then_some(app.credential(&visit.caller, &id).await?.skill_id),
        credential_id: Some(id.clone()),
        before,
        limit: NonZeroU32::new(MAX_PAGE),
        ..LedgerFilter::default()
    };
    let page = app.ledger_page(&visit.caller, &filter).await?;
    let timeline = Timeline { entries: entries::parse(&page)?, of: Whose::Credential };
    // Listing may have read more of the audit log.
    let it = app.credential(&visit.caller, &id).await?;
    visit.show("Credentials", id, &CredentialPage { visit: &visit, it, timeline, next: page.next })
}
