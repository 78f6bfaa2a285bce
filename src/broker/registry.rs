//! What the registry holds, as callers see it.

use super::{Broker, Result, not_found};
use crate::api::{SkillDetail, SkillList, SkillSummary, Version};
use crate::ledger::Target;
use crate::manifest::{ManifestHash, Rules, SkillId};
use crate::policy::{Caller, Refusal, Standing};
use crate::store::{Db, StoredVersion};

impl Broker {
    pub async fn skills(&self, caller: &Caller) -> Result<SkillList> {
        let mut db = self.store.read();
        let (versions, live) = (db.versions(None).await?, db.live_credentials(&Target::All).await?);
        let skills = versions
            .chunk_by(|a, b| a.skill_id == b.skill_id)
            .filter_map(|versions| summarise(versions, |id| live.get(id).copied()))
            .filter(|skill| caller.require_skill(Some(&skill.skill_id)).is_ok());
        Ok(SkillList { skills: skills.collect() })
    }

    pub async fn skill(&self, caller: &Caller, skill_id: SkillId) -> Result<SkillDetail> {
        caller.require_skill(Some(&skill_id))?;
        let mut db = self.store.read();
        let all = db.versions(Some(&skill_id)).await?;
        let live = db.live_credentials(&Target::Skill { skill_id: skill_id.clone() }).await?;
        let summary = summarise(&all, |id| live.get(id).copied());
        Ok(SkillDetail {
            summary: summary.ok_or_else(|| not_found(format_args!("skill `{skill_id}`")))?,
            versions: all.iter().map(|version| describe(version, &all, self.rules())).collect(),
        })
    }
}

/// The version, if it exists and the caller may act on its skill.
pub(super) async fn find_version(
    db: &mut Db,
    caller: &Caller,
    skill_id: &SkillId,
    hash: &ManifestHash,
) -> Result<std::result::Result<StoredVersion, Refusal>> {
    if let Err(refusal) = caller.require_skill(Some(skill_id)) {
        return Ok(Err(refusal));
    }
    Ok(match db.version(skill_id, hash).await? {
        Some(version) => Ok(version),
        None if db.has_skill(skill_id).await? => {
            Err(Refusal::UnknownVersion(skill_id.clone(), hash.clone()))
        }
        None => Err(Refusal::UnknownSkill(skill_id.clone())),
    })
}

/// Even if it has since expired or been revoked.
fn approved_last(versions: &[StoredVersion]) -> Option<&StoredVersion> {
    let approved = versions
        .iter()
        .filter_map(|version| Some((version.approval.as_ref()?.approved_at?, version)));
    approved.max_by_key(|(at, _)| *at).map(|(_, version)| version)
}

/// `all` are the versions of its skill.
pub(super) fn review_reasons(
    version: &StoredVersion,
    all: &[StoredVersion],
    rules: &Rules,
) -> Vec<String> {
    let approved = approved_last(all);
    let manifest = approved.map(|approved| &approved.manifest);
    let mut reasons = version.manifest.review_reasons(&version.skill_id, rules, manifest);
    if let Some(approved) =
        approved.filter(|approved| approved.submitted_by != version.submitted_by)
    {
        let (new, old) = (&version.submitted_by, &approved.submitted_by);
        reasons.push(format!("was submitted by `{new}`, and the approved version by `{old}`"));
    }
    reasons
}

pub(super) fn describe(version: &StoredVersion, all: &[StoredVersion], rules: &Rules) -> Version {
    let review_reasons = review_reasons(version, all, rules);
    Version {
        skill_id: version.skill_id.clone(),
        manifest_hash: version.manifest_hash.clone(),
        status: version.standing(),
        submitted_by: version.submitted_by.clone(),
        submitted_at: version.submitted_at,
        needs_review: !review_reasons.is_empty(),
        review_reasons,
        package_digest: version.package_digest.clone(),
        manifest: version.manifest.clone(),
        approval: version.approval.clone(),
    }
}

/// `versions` are one skill's, newest first.
fn summarise(
    versions: &[StoredVersion],
    live: impl Fn(&SkillId) -> Option<u64>,
) -> Option<SkillSummary> {
    let leading = approved_last(versions).or(versions.first())?;
    let pending = versions.iter().filter(|version| version.standing() == Standing::Pending);
    Some(SkillSummary {
        skill_id: leading.skill_id.clone(),
        status: leading.standing(),
        manifest_hash: Some(leading.manifest_hash.clone()),
        expires_at: leading.approval.as_ref().map(|approval| approval.expires_at),
        pending_versions: pending.count() as u64,
        live_credentials: live(&leading.skill_id).unwrap_or(0),
    })
}
