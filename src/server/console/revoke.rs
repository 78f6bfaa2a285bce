//! Revoking: what would stop, the order with its reason, and the receipt as it completes.

use std::time::Duration;

use askama::Template;
use axum::Json;
use axum::http::{HeaderValue, header};
use axum::response::{IntoResponse, Redirect};
use serde::Deserialize;

use super::guard::Form;
use super::page::{Visit, Who};
use super::{App, Sent, Shown};
use crate::api::{Aim, Code, Preview, Problem, RevocationRequest};
use crate::ledger::{CredentialId, Evidence, Item, ItemKind, Reason, Receipt, RevocationId};
use crate::manifest::{ManifestHash, SkillId};
use crate::server::extract::{Path, Query};
use crate::time::Timestamp;

/// A slow Vault must not keep a responder from the button.
const PREVIEW_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Named {
    #[serde(default)]
    all: bool,
    skill: Option<SkillId>,
    version: Option<ManifestHash>,
    credential: Option<CredentialId>,
}

impl Named {
    /// With its name for people. To name nothing is an error, and never means everything.
    fn aim(self) -> Result<(Aim, String), Problem> {
        match (self.all, self.skill, self.version, self.credential) {
            (true, None, None, None) => Ok((Aim::All, "all skills".into())),
            (false, None, None, Some(id)) => Ok((Aim::Credential(id.clone()), id.to_string())),
            (false, Some(skill_id), manifest_hash, None) => {
                let version = manifest_hash.as_ref().map(|hash| format!("version {hash:.12} of "));
                let name = format!("{}{skill_id}", version.unwrap_or_default());
                Ok((Aim::Skill { skill_id, manifest_hash }, name))
            }
            _ => Err(Code::InvalidRequest.because("name one skill, version or credential")),
        }
    }
}

#[derive(Template)]
#[template(path = "revoke.html")]
struct ConfirmPage<'a> {
    visit: &'a Visit,
    name: &'a str,
    is_standing: bool,
    preview: Option<Preview>,
}

fn count(items: &[Item], kind: ItemKind) -> u64 {
    items.iter().filter(|item| item.kind == kind).count() as u64
}

pub async fn confirm(app: App, visit: Who, Query(named): Query<Named>) -> Shown {
    let (aim, name) = named.aim()?;
    let is_standing = !matches!(aim, Aim::Credential(_));
    let preview =
        tokio::time::timeout(PREVIEW_PATIENCE, app.preview_revocation(&visit.caller, aim));
    let preview = preview.await.ok().transpose()?;
    let page = ConfirmPage { visit: &visit, name: &name, is_standing, preview };
    visit.show("Revocations", format_args!("Revoke {name}"), &page)
}

#[derive(Deserialize)]
pub struct Why {
    pub reason: Reason,
}

pub async fn order(app: App, visit: Who, Query(named): Query<Named>, Form(why): Form<Why>) -> Sent {
    let request = RevocationRequest { target: named.aim()?.0, reason: why.reason };
    let id = app.revoke(&visit.caller, request).await?.receipt.revocation.revocation_id;
    Ok(Redirect::to(&format!("/console/revocations/{id}")))
}

#[derive(Template)]
#[template(path = "revocations.html")]
struct ListPage<'a> {
    visit: &'a Visit,
    receipts: Vec<Receipt>,
}

pub async fn list(app: App, visit: Who) -> Shown {
    let receipts = app.revocations(&visit.caller).await?.revocations;
    visit.show("Revocations", "Revocations", &ListPage { visit: &visit, receipts })
}

#[derive(Template)]
#[template(path = "receipt.html")]
struct ReceiptPage<'a> {
    it: &'a Receipt,
    is_watched: bool,
}

impl ReceiptPage<'_> {
    /// Each with what it means, and how long after the order it was reached.
    fn steps(&self) -> [(&str, &str, Option<Duration>); 3] {
        let after =
            |time: Option<_>| time.map(|it| Timestamp::since(it, self.it.revocation.ordered_at));
        [
            ("Locked", "Nothing more is issued, and runs are told to stop", Some(Duration::ZERO)),
            ("Cut", "Vault denies every token", after(self.it.cut_at)),
            (
                "Complete",
                "Vault confirms that tokens and leases are gone",
                after(self.it.completed_at),
            ),
        ]
    }

    /// What is not confirmed comes first.
    fn items(&self) -> Vec<&Item> {
        let mut items = Vec::from_iter(&self.it.items);
        items.sort_by_key(|item| item.evidence == Evidence::Confirmed);
        items
    }
}

#[derive(Deserialize)]
pub struct Watch {
    #[serde(default)]
    still: bool,
}

/// The browser loads it again each second until nothing more will be learnt.
pub async fn receipt(
    app: App,
    visit: Who,
    Path(id): Path<RevocationId>,
    Query(Watch { still }): Query<Watch>,
) -> Shown {
    let it = &app.receipt(&visit.caller, &id).await?.receipt;
    let is_watched = !it.is_final() && !still;
    let title = format!("Revocation is {}", it.state);
    let mut page = visit.show("Revocations", title, &ReceiptPage { it, is_watched })?;
    if is_watched {
        page.headers_mut().insert(header::REFRESH, HeaderValue::from_static("1"));
    }
    Ok(page)
}

pub async fn download(app: App, visit: Who, Path(id): Path<RevocationId>) -> Shown {
    let file = [(header::CONTENT_DISPOSITION, format!("attachment; filename={id}.json"))];
    Ok((file, Json(app.receipt(&visit.caller, &id).await?)).into_response())
}
