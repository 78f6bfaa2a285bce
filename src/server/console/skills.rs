//! The fleet, and one skill: what it may do, and what it did.

use std::cmp::Reverse;
use std::num::NonZeroU32;

use askama::Template;
use serde::Deserialize;
use strum::VariantArray;

use super::credentials::CredentialTable;
use super::entries::{self, Timeline, Whose};
use super::page::{Visit, Who};
use super::plot::Plot;
use super::{App, Shown};
use crate::api::{
    ActivityQuery, Counts, CredentialFilter, LedgerFilter, Problem, SkillDetail, SkillSummary,
    Version, Window,
};
use crate::broker::{Broker, History};
use crate::ledger::CredentialState;
use crate::manifest::{Allowance, Rules, SkillId};
use crate::policy::Standing;
use crate::server::extract::{Path, Query};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct View {
    window: Window,
    history: Part,
    before: Option<u64>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, strum::Display, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
enum Part {
    #[default]
    Decisions,
    Blocks,
    Everything,
}

#[derive(Template)]
#[template(path = "skills.html")]
struct SkillsPage {
    /// With what each did in the plot's window.
    skills: Vec<(SkillSummary, Counts)>,
    plot: Option<Plot>,
    open_findings: u64,
}

impl SkillsPage {
    fn sum(&self, count: fn(&SkillSummary) -> u64) -> u64 {
        self.skills.iter().map(|(skill, _)| count(skill)).sum()
    }

    fn figures(&self) -> [(&str, u64); 4] {
        [
            ("approved skill", self.sum(|it| (it.status == Standing::Approved).into())),
            ("live credential", self.sum(|it| it.live_credentials)),
            ("pending version", self.sum(|it| it.pending_versions)),
            ("revoked skill", self.sum(|it| (it.status == Standing::Revoked).into())),
        ]
    }
}

pub async fn list(app: App, visit: Who, Query(view): Query<View>) -> Shown {
    let (caller, mut plot, mut open_findings) = (&visit.caller, None, 0);
    if visit.may_audit() {
        let query = ActivityQuery { skill_id: None, window: view.window };
        plot = Some(Plot(app.activity(caller, query).await?));
        if visit.sees_all_skills() {
            open_findings = app.findings(caller).await?.open_findings;
        }
    }
    let counts = |id: &SkillId| plot.as_ref().and_then(|plot| plot.0.skills.get(id).copied());
    let skills = app.skills(caller).await?.skills.into_iter().map(|skill| {
        let counts = counts(&skill.skill_id).unwrap_or_default();
        (skill, counts)
    });
    let mut skills: Vec<_> = skills.collect();
    skills.sort_by_key(|(_, counts)| Reverse(counts.blocked));
    visit.show("Skills", "Skills", &SkillsPage { skills, plot, open_findings })
}

#[derive(Template)]
#[template(path = "skill.html")]
struct SkillPage<'a> {
    visit: &'a Visit,
    rules: &'a Rules,
    skill: &'a SkillDetail,
    /// The version approved last, or else submitted last.
    leading: Option<&'a Version>,
    view: View,
    /// For those who may read the ledger.
    past: Option<Past>,
}

struct Past {
    plot: Plot,
    live: CredentialTable,
    timeline: Timeline,
    next: Option<u64>,
}

impl SkillPage<'_> {
    fn permissions(&self, version: &Version) -> Vec<String> {
        Allowance { manifest: &version.manifest, rules: self.rules }.describe()
    }

    fn is_leading(&self, version: &Version) -> bool {
        self.skill.summary.manifest_hash == version.manifest_hash
    }

    fn beyond_leading(&self, version: &Version) -> Vec<String> {
        let allowance = Allowance { manifest: &version.manifest, rules: self.rules };
        self.leading.map_or_default(|leading| allowance.beyond(&leading.manifest))
    }
}

pub async fn show(
    app: App,
    visit: Who,
    Path(id): Path<SkillId>,
    Query(view): Query<View>,
) -> Shown {
    let skill = &app.skill(&visit.caller, id.clone()).await?;
    let past = if visit.may_audit() { Some(past(&app, &visit, &id, &view).await?) } else { None };
    let hash = &skill.summary.manifest_hash;
    let leading = skill.versions.iter().find(|version| version.manifest_hash == *hash);
    visit.show(
        "Skills",
        id,
        &SkillPage { visit: &visit, rules: &app.rules(), skill, leading, view, past },
    )
}

async fn past(app: &Broker, visit: &Visit, id: &SkillId, view: &View) -> Result<Past, Problem> {
    let (caller, skill_id, before) = (&visit.caller, Some(id.clone()), view.before);
    let query = ActivityQuery { skill_id: skill_id.clone(), window: view.window };
    let plot = Plot(app.activity(caller, query).await?);
    let live = CredentialFilter {
        skill_id: skill_id.clone(),
        state: Some(CredentialState::Active),
        before: None,
        limit: NonZeroU32::new(5),
    };
    let live = CredentialTable(app.credentials(caller, &live).await?.credentials);
    let History { entries, next } = match view.history {
        Part::Decisions => app.decisions(caller, id, before).await?,
        Part::Blocks => app.blocks(caller, id, before).await?,
        Part::Everything => {
            let filter = LedgerFilter { skill_id, before, ..LedgerFilter::default() };
            let page = app.ledger_page(caller, &filter).await?;
            History { entries: entries::parse(&page)?.into_iter().rev().collect(), next: page.next }
        }
    };
    Ok(Past { plot, live, timeline: Timeline { entries, of: Whose::Skill }, next })
}
