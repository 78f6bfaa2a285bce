//! What the registry holds, as callers see it.

use std::cmp::Reverse;
use std::time::Duration;

use super::rules::{misfit, require_fit, usable_until};
use super::{Broker, Result, not_found};
use crate::api::{SkillDetail, SkillList, SkillSummary, Version, VersionReview};
use crate::ledger::Target;
use crate::manifest::{Allowance, BoundSecrets, FileDigests, ManifestHash, Rules, Signer, SkillId};
use crate::policy::{Caller, Refusal, Standing};
use crate::store::{Db, StoredVersion};

const EXPIRY_NOTICE: Duration = Duration::from_hours(14 * 24);

impl Broker {
    pub async fn skills(&self, caller: &Caller) -> Result<SkillList> {
        let _turn = self.limiter.listings.turn().await?;
        let mut db = self.store.read();
        let (versions, live) =
            (db.current_versions().await?, db.live_credentials(&Target::All).await?);
        let skills = versions
            .chunk_by(|a, b| a.skill_id == b.skill_id)
            .filter_map(|versions| summarise(versions, &self.rules(), |id| live.get(id).copied()))
            .filter(|skill| caller.require_skill(Some(&skill.skill_id)).is_ok());
        Ok(SkillList { skills: skills.collect() })
    }

    pub async fn skill(&self, caller: &Caller, skill_id: SkillId) -> Result<SkillDetail> {
        let _turn = self.limiter.listings.turn().await?;
        caller.require_skill(Some(&skill_id))?;
        let mut db = self.store.read();
        let all = db.versions(&skill_id).await?;
        let live = db.live_credentials(&Target::Skill { skill_id: skill_id.clone() }).await?;
        let (precedent, rules) = (Precedent::of(&all), self.rules());
        let summary = summarise(&all, &rules, |id| live.get(id).copied());
        Ok(SkillDetail {
            summary: summary.ok_or_else(|| not_found(format_args!("skill `{skill_id}`")))?,
            versions: all.iter().map(|version| describe(version, &precedent, &rules)).collect(),
        })
    }

    pub async fn review(
        &self,
        caller: &Caller,
        skill_id: &SkillId,
        hash: &ManifestHash,
    ) -> Result<VersionReview> {
        let _turn = self.limiter.listings.turn().await?;
        let (mut db, rules) = (self.store.read(), self.rules());
        let version = find_version(&mut db, caller, skill_id, hash).await??;
        let (all, files) = (db.versions(skill_id).await?, db.files(&version).await?);
        let precedent = Precedent::of(&all);
        let new = Allowance { manifest: &version.manifest, rules: &rules };
        let (old_files, widened, narrowed) = match precedent.last {
            Some(old) => (
                db.files(old).await?,
                new.beyond(&old.manifest),
                Allowance { manifest: &old.manifest, ..new }.lost_in(new.manifest),
            ),
            None => (FileDigests::default(), Vec::new(), Vec::new()),
        };
        let described = describe(&version, &precedent, &rules);
        Ok(VersionReview {
            publisher: version
                .signer()
                .and_then(|key| rules.signatures.publisher(key))
                .map(Into::into),
            permissions: new.describe(),
            policies: described.policies(),
            compared_with: precedent.last.map(|old| old.manifest_hash.clone()),
            widened,
            narrowed,
            changed_files: files.changes_since(&old_files),
            files,
            misfit: require_fit(&version, version.signer(), &rules)
                .err()
                .map(|why| why.to_string()),
            version: described,
        })
    }

    pub(super) async fn version(&self, skill_id: &SkillId, hash: &ManifestHash) -> Result<Version> {
        let all = self.store.read().versions(skill_id).await?;
        let version = all.iter().find(|version| version.manifest_hash == *hash);
        Ok(describe(
            version.ok_or_else(|| not_found("such version"))?,
            &Precedent::of(&all),
            &self.rules(),
        ))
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

/// The latest first, even those that have since expired or been revoked.
fn approved(versions: &[StoredVersion]) -> Vec<&StoredVersion> {
    let approved_at = |version: &StoredVersion| version.approval.as_ref()?.approved_at;
    let mut approved: Vec<_> =
        versions.iter().filter(|version| approved_at(version).is_some()).collect();
    approved.sort_by_key(|version| Reverse(approved_at(version)));
    approved
}

/// The version that stands for a skill. `versions` are that skill's, newest first.
pub(super) fn leading(versions: &[StoredVersion]) -> Option<&StoredVersion> {
    // During a rollout, an earlier version can still work when the latest no longer does.
    let approved = approved(versions);
    let working = approved.iter().find(|version| version.standing() == Standing::Approved);
    working.or(approved.first()).copied().or(versions.first())
}

/// What was approved of a skill so far, against which each of its versions is reviewed.
pub(super) struct Precedent<'a> {
    pub last: Option<&'a StoredVersion>,
    secrets: BoundSecrets<'a>,
}

impl<'a> Precedent<'a> {
    pub fn of(versions: &'a [StoredVersion]) -> Self {
        let approved = approved(versions);
        let secrets = BoundSecrets::of(approved.iter().map(|version| &version.manifest));
        Self { last: approved.first().copied(), secrets }
    }

    pub fn review_reasons(&self, version: &StoredVersion, rules: &Rules) -> Vec<String> {
        let mut reasons = version.manifest.review_reasons(&version.skill_id, rules);
        reasons.extend(self.secrets.widened_by(&version.manifest));
        reasons.extend(version.rejection.iter().map(|it| format!("was rejected by `{}`", it.by)));
        let Some(last) = self.last else { return reasons };
        let (new, old) = (&version.submitted_by, &last.submitted_by);
        if new != old {
            reasons.push(format!("was submitted by `{new}`, and the approved version by `{old}`"));
        }
        let signers = [version.signer(), last.approval.as_ref().and_then(|it| it.signer.as_ref())];
        let [new, old] = signers.map(|signer| signer.map_or("nobody", Signer::as_str));
        if new != old {
            reasons.push(format!("is signed by {new}, and the approved version by {old}"));
        }
        reasons
    }
}

fn describe(version: &StoredVersion, precedent: &Precedent, rules: &Rules) -> Version {
    let review_reasons = precedent.review_reasons(version, rules);
    Version {
        skill_id: version.skill_id.clone(),
        manifest_hash: version.manifest_hash.clone(),
        status: version.standing(),
        submitted_by: version.submitted_by.clone(),
        submitted_at: version.submitted_at,
        signer: version.signer().cloned(),
        rejection: version.rejection.clone(),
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
    rules: &Rules,
    live: impl Fn(&SkillId) -> Option<u64>,
) -> Option<SkillSummary> {
    let leading = leading(versions)?;
    let pending = versions.iter().filter(|version| version.standing() == Standing::Pending);
    let expires_at = leading.approval.as_ref().map(|approval| usable_until(approval, rules));
    Some(SkillSummary {
        skill_id: leading.skill_id.clone(),
        status: leading.standing(),
        manifest_hash: leading.manifest_hash.clone(),
        expires_at,
        expires_soon: leading.standing() == Standing::Approved
            && expires_at.is_some_and(|end| end.remaining() < EXPIRY_NOTICE),
        as_code: leading.approval.as_ref().is_some_and(|approval| approval.as_code),
        misfit: misfit(leading, rules).map(|why| why.to_string()),
        pending_versions: pending.count() as u64,
        live_credentials: live(&leading.skill_id).unwrap_or(0),
    })
}
