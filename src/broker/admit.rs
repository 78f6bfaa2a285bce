//! From submission to approval. The reviewer writes an approval's objects to Vault between
//! [`Broker::propose`] and [`Broker::activate`], because the broker must not be able to.

use std::time::Duration;

use super::registry::{describe, find_version, review_reasons};
use super::{Broker, Result, not_found};
use crate::api::{Activated, ApprovalRequest, Code, Proposal, Submission, Version};
use crate::ledger::{Event, Subject};
use crate::manifest::{ManifestHash, SkillId};
use crate::policy::{
    Approval, ApprovalName, ApprovalState, Caller, Grant, Refusal, Review, Standing, Verdict,
};
use crate::store::{Db, StoredVersion, Tx};
use crate::time::Timestamp;

/// A version that this reviewer may approve.
struct Reviewed {
    version: StoredVersion,
    reasons: Vec<String>,
    verdict: Verdict,
}

impl Broker {
    /// Submitting the same bytes again changes nothing.
    pub async fn submit(
        &self,
        caller: &Caller,
        skill_id: SkillId,
        submission: Submission,
    ) -> Result<Version> {
        caller.require_skill(Some(&skill_id))?;
        let manifest = submission.manifest.parse(&skill_id, Some(self.rules()));
        let manifest = manifest.map_err(|errors| Code::InvalidManifest.because(errors))?;
        let package_digest = submission.files.digest();
        let new = StoredVersion {
            skill_id,
            manifest_hash: manifest.hash(&package_digest),
            package_digest,
            submitted_by: caller.name.clone(),
            submitted_at: Timestamp::now(),
            manifest,
            skill_locked: false,
            version_locked: false,
            approval: None,
        };
        let mut tx = self.store.begin().await?;
        if tx.add_version(&new, &submission.files).await? {
            let (manifest, package_digest) =
                (Box::new(new.manifest.clone()), new.package_digest.clone());
            tx.record(caller, new.subject(), Event::VersionSubmitted { manifest, package_digest });
        }
        tx.commit().await?;
        self.version(&new.skill_id, &new.manifest_hash).await
    }

    pub async fn propose(
        &self,
        caller: &Caller,
        skill_id: &SkillId,
        hash: &ManifestHash,
        request: ApprovalRequest,
    ) -> Result<Proposal> {
        let asked = request.for_seconds.map(|seconds| Duration::from_secs(seconds.get().into()));
        let lifetime = asked.unwrap_or(self.rules().usual_approval_lifetime());
        self.catch_up().await?;
        let mut tx = self.store.begin().await?;
        let version = match self.review(&mut tx, caller, skill_id, hash, request.reinstate).await? {
            Ok(reviewed) => reviewed.version,
            Err(refusal) => {
                return refuse(tx, caller, Subject::version(skill_id, hash), refusal).await;
            }
        };
        let name = ApprovalName::fresh(&self.settings.prefix, skill_id, hash);
        let approval = Approval {
            skill_id: skill_id.clone(),
            manifest_hash: hash.clone(),
            state: ApprovalState::Proposed,
            reviewer: caller.name.clone(),
            proposed_at: Timestamp::now(),
            approved_at: None,
            expires_at: Timestamp::now() + lifetime,
            retired_at: None,
            cleared_at: None,
            grant: Grant::new(name.clone(), &version.manifest),
        };
        tx.propose(&approval, request.reinstate).await?;
        tx.record(
            caller,
            version.subject(),
            Event::ApprovalProposed { grant: Box::new(approval.grant) },
        );
        tx.commit().await?;
        Ok(Proposal {
            approval: name,
            package_digest: version.package_digest,
            manifest: version.manifest,
        })
    }

    pub async fn activate(&self, caller: &Caller, name: &ApprovalName) -> Result<Activated> {
        let proposed = proposal(&mut self.store.read(), caller, name).await?;
        if let Some(drift) = self.vault.drift(&proposed.grant).await?.first() {
            return Err(Code::VaultObjectsDiffer.because(format_args!(
                "{}; is VAULT_ADDR the Vault that the broker uses?",
                drift.detail
            )));
        }

        // A revocation, or another reviewer, may have come between.
        let mut tx = self.store.begin().await?;
        let approval = proposal(&mut tx, caller, name).await?;
        let (skill_id, hash) = (&approval.skill_id, &approval.manifest_hash);
        let reinstate = tx.may_reinstate(name).await?;
        let Reviewed { version, reasons, verdict } =
            match self.review(&mut tx, caller, skill_id, hash, reinstate).await? {
                Ok(reviewed) => reviewed,
                Err(refusal) => return refuse(tx, caller, approval.subject(), refusal).await,
            };
        for older in tx.uncleared_approvals(Some(skill_id)).await? {
            if older.state == ApprovalState::Active {
                tx.end_approval(caller, &older, ApprovalState::Superseded).await?;
            }
        }
        tx.activate(&approval).await?;
        let granted = Event::ApprovalGranted {
            approval: name.clone(),
            expires_at: approval.expires_at,
            submitted_by: version.submitted_by,
            review_reasons: reasons,
            self_reviewed: verdict.self_reviewed,
            reinstated: verdict.reinstates,
        };
        tx.record(caller, approval.subject(), granted);
        tx.commit().await?;
        Ok(Activated {
            version: self.version(skill_id, hash).await?,
            policy_revision: name.revision().into(),
            self_reviewed: verdict.self_reviewed,
        })
    }

    /// The worker then removes whatever the reviewer had written to Vault.
    pub async fn abandon(&self, caller: &Caller, name: &ApprovalName) -> Result<()> {
        let mut tx = self.store.begin().await?;
        let approval = proposal(&mut tx, caller, name).await?;
        tx.end_approval(caller, &approval, ApprovalState::Abandoned).await?;
        tx.commit().await
    }

    async fn review(
        &self,
        db: &mut Db,
        caller: &Caller,
        skill_id: &SkillId,
        hash: &ManifestHash,
        reinstate: bool,
    ) -> Result<std::result::Result<Reviewed, Refusal>> {
        let (found, all) =
            (find_version(db, caller, skill_id, hash).await?, db.versions(Some(skill_id)).await?);
        Ok(found.and_then(|version| {
            self.require_fit(&version)?;
            let reasons = review_reasons(&version, &all, self.rules());
            let review = Review {
                skill_id,
                submitter: &version.submitted_by,
                reasons: &reasons,
                skill_locked: version.skill_locked,
                version_locked: version.standing() == Standing::Revoked,
            };
            let verdict =
                review.decide(&caller.name, reinstate, self.settings.allow_self_review)?;
            Ok(Reviewed { version, reasons, verdict })
        }))
    }

    /// The rules may have been tightened since the version was submitted.
    pub(super) fn require_fit(&self, version: &StoredVersion) -> std::result::Result<(), Refusal> {
        let checked = version.manifest.check(&version.skill_id, self.rules());
        checked.map_err(|errors| Refusal::RulesViolated(errors.to_string()))
    }

    async fn version(&self, skill_id: &SkillId, hash: &ManifestHash) -> Result<Version> {
        let all = self.store.read().versions(Some(skill_id)).await?;
        let version = all.iter().find(|version| version.manifest_hash == *hash);
        Ok(describe(version.ok_or_else(|| not_found("such version"))?, &all, self.rules()))
    }
}

/// An approval that this reviewer proposed, and that is still waiting.
async fn proposal(db: &mut Db, caller: &Caller, name: &ApprovalName) -> Result<Approval> {
    match db.approval(name).await?.filter(|approval| approval.reviewer == caller.name) {
        Some(approval) if approval.state == ApprovalState::Proposed => Ok(approval),
        Some(Approval { state, .. }) => {
            Err(Code::Conflict.because(format_args!("approval {name} is already {state}")))
        }
        None => Err(not_found(format_args!("approval {name} that this key proposed"))),
    }
}

async fn refuse<T>(mut tx: Tx, caller: &Caller, subject: Subject, refusal: Refusal) -> Result<T> {
    let (code, detail) = (refusal.code().into(), refusal.to_string());
    tx.record(caller, subject, Event::ApprovalRefused { code, detail });
    tx.commit().await?;
    Err(refusal.into())
}
