//! Whose token is this? Who could read this path, and who did?

use std::collections::BTreeSet;

use super::ledger::trim_page;
use super::{Broker, History, Result};
use crate::api::{AuditSpan, Delivery, MAX_PAGE, PathGrant, SearchQuery, SearchResult};
use crate::manifest::{Capability, SkillId, VaultPath};
use crate::policy::Caller;
use crate::store::{Coverage, StoredVersion, Topic};

impl Broker {
    /// It shows nothing of the skills that the caller's key is not for.
    pub async fn search(&self, caller: &Caller, query: &SearchQuery) -> Result<SearchResult> {
        let _turn = self.limiter.listings.turn().await?;
        let may_see = |skill_id: &SkillId| caller.require_skill(Some(skill_id)).is_ok();
        let (mut db, text, paths) =
            (self.fresh_summaries().await?, query.q.as_str(), query.q.paths());

        let credential_id = match text.parse() {
            Ok(accessor) => db.credential_with(&accessor).await?.map(|it| it.credential_id),
            Err(_) => text.parse().ok(),
        };
        let credential = match credential_id {
            Some(id) => db.credential_view(&id).await?.filter(|it| may_see(&it.skill_id)),
            None => None,
        };

        let (mut skills, mut could, word) = (BTreeSet::new(), Vec::new(), text.to_lowercase());
        let consider = |version: StoredVersion| {
            if !may_see(&version.skill_id) {
                return;
            }
            if version.approval.is_some() {
                could.extend(grants(&version, &paths));
            }
            if version.skill_id.as_str().contains(&word) {
                skills.insert(version.skill_id);
            }
        };
        // What names a credential names no skill or path, so the whole fleet need not be read.
        if credential.is_none() {
            db.each_version(None, consider).await?;
        }

        let mut did = db.path_uses(&paths, caller, MAX_PAGE + 1).await?;
        let has_more = trim_page(&mut did, MAX_PAGE);
        let was_used = |path: &&String| did.iter().any(|it| it.path.trim_end_matches('/') == *path);
        let History { entries: calls, next } = match paths.iter().find(was_used) {
            Some(path) => History::on(&mut db, Topic::Path(path), caller, query.before).await?,
            None => History::default(),
        };

        let (skills, audit_log) = (Vec::from_iter(skills), span(&db.coverage().await?));
        Ok(SearchResult { credential, skills, could, did, has_more, calls, next, audit_log })
    }
}

/// What the version has at any of `paths`, or below them.
fn grants(version: &StoredVersion, paths: &[String]) -> Vec<PathGrant> {
    let touches = |granted: &VaultPath| {
        paths
            .iter()
            .any(|path| granted.covers(path) || granted.as_str().starts_with(&format!("{path}/")))
    };
    let (credentials, read) = (&version.manifest.credentials, BTreeSet::from([Capability::Read]));
    let own = credentials.vault.iter().map(|it| (&it.path, &it.capabilities, Delivery::Token));
    let delivered = credentials.secrets.iter().map(|secret| {
        let through = if secret.has_stand_in() { Delivery::StandIn } else { Delivery::Value };
        (&secret.path, &read, through)
    });
    let found: BTreeSet<_> = own.chain(delivered).filter(|(path, ..)| touches(path)).collect();
    let grant = |(path, capabilities, through): (&VaultPath, &BTreeSet<_>, _)| PathGrant {
        skill_id: version.skill_id.clone(),
        manifest_hash: version.manifest_hash.clone(),
        status: version.standing(),
        path: path.clone(),
        capabilities: capabilities.clone(),
        through,
    };
    found.into_iter().map(grant).collect()
}

fn span(coverage: &Coverage) -> Option<AuditSpan> {
    let (from, until) =
        (coverage.start()?, coverage.nodes.iter().map(|it| it.last_entry_at).max()?);
    let has_gaps = coverage.complete_until().is_some_and(|marked| !coverage.spans(from, marked));
    Some(AuditSpan { from, until, has_gaps })
}
