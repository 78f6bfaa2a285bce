//! Approving a version. The reviewer writes an approval's objects to Vault between
//! [`Broker::propose`] and [`Broker::activate`], because the broker must not be able to.

use std::time::Duration;

use super::registry::{Precedent, find_version};
use super::rules::require_fit;
use super::{Broker, Result, not_found};
use crate::api::{Activated, ApprovalRequest, Code, Proposal};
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
    /// It is the version that was approved last.
    is_renewal: bool,
}

impl Broker {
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
        let reviewed = self.assess(&mut tx, caller, skill_id, hash, request.reinstate, lifetime);
        let version = match reviewed.await? {
            Ok(reviewed) => reviewed.version,
            Err(refusal) => {
                return refuse(tx, caller, Subject::version(skill_id, hash), refusal).await;
            }
        };
        let (name, now) =
            (ApprovalName::fresh(&self.settings.prefix, skill_id, hash), Timestamp::now());
        let approval = Approval {
            skill_id: skill_id.clone(),
            manifest_hash: hash.clone(),
            state: ApprovalState::Proposed,
            reviewer: caller.name.clone(),
            signer: version.signer().cloned(),
            reinstate: request.reinstate,
            as_code: request.as_code,
            keep_previous_seconds: request.keep_previous_seconds.map(Into::into),
            replaced: false,
            proposed_at: now,
            approved_at: None,
            expires_at: now + lifetime,
            retired_at: None,
            cleared_at: None,
            grant: Grant::new(name.clone(), &version.manifest),
        };
        tx.propose(&approval).await?;
        let proposed = Event::ApprovalProposed { grant: Box::new(approval.grant) };
        tx.record(caller, version.subject(), proposed);
        tx.commit().await?;
        let StoredVersion { package_digest, manifest, .. } = version;
        Ok(Proposal { approval: name, package_digest, manifest })
    }

    pub async fn activate(&self, caller: &Caller, name: &ApprovalName) -> Result<Activated> {
        let proposed = proposal(&mut self.store.read(), caller, name).await?;
        if let Some(drift) = self.vault.drift(&proposed.grant).await?.first() {
            let help = match proposed.as_code {
                true => "apply exactly what `approve --print` gave, then activate again",
                false => "is VAULT_ADDR the Vault that the broker uses?",
            };
            return Err(Code::VaultObjectsDiffer.because(format_args!("{}; {help}", drift.detail)));
        }

        // A revocation, another reviewer or new rules may have come between.
        let mut tx = self.store.begin().await?;
        let proposed = proposal(&mut tx, caller, name).await?;
        let (skill_id, hash) = (&proposed.skill_id, &proposed.manifest_hash);
        let lifetime = proposed.expires_at.since(proposed.proposed_at);
        let Reviewed { version, reasons, verdict, is_renewal } = match self
            .assess(&mut tx, caller, skill_id, hash, proposed.reinstate, lifetime)
            .await?
        {
            Ok(reviewed) if reviewed.version.signer() == proposed.signer.as_ref() => reviewed,
            Ok(_) => return refuse(tx, caller, proposed.subject(), Refusal::SignerChanged).await,
            Err(refusal) => return refuse(tx, caller, proposed.subject(), refusal).await,
        };
        let now = Timestamp::now();
        let approval =
            Approval { approved_at: Some(now), expires_at: now + lifetime, ..proposed.clone() };
        let replaced = replace_earlier(&mut tx, caller, &approval, is_renewal).await?;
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
            replaced,
        })
    }

    /// The worker then removes whatever the reviewer had written to Vault.
    pub async fn abandon(&self, caller: &Caller, name: &ApprovalName) -> Result<()> {
        let mut tx = self.store.begin().await?;
        let approval = proposal(&mut tx, caller, name).await?;
        tx.end_approval(caller, &approval, ApprovalState::Abandoned).await?;
        tx.commit().await
    }

    async fn assess(
        &self,
        db: &mut Db,
        caller: &Caller,
        skill_id: &SkillId,
        hash: &ManifestHash,
        reinstate: bool,
        lifetime: Duration,
    ) -> Result<std::result::Result<Reviewed, Refusal>> {
        let found = find_version(db, caller, skill_id, hash).await?;
        let (all, rules) = (db.versions(skill_id).await?, self.rules());
        Ok(found.and_then(|version| {
            require_fit(&version, version.signer(), &rules)?;
            if lifetime > rules.max_approval_lifetime {
                return Err(Refusal::ApprovalTooLong(rules.max_approval_lifetime));
            }
            let precedent = Precedent::of(&all);
            let reasons = precedent.review_reasons(&version, &rules);
            let review = Review {
                skill_id,
                submitter: &version.submitted_by,
                signed: version.signed.as_ref(),
                rejection: version.rejection.as_ref(),
                reasons: &reasons,
                skill_locked: version.skill_locked,
                version_locked: version.standing() == Standing::Revoked,
            };
            let verdict =
                review.decide(&caller.name, reinstate, self.settings.allow_self_review)?;
            let is_renewal = version.standing() == Standing::Approved
                || precedent.last.is_some_and(|last| last.manifest_hash == *hash);
            Ok(Reviewed { version, reasons, verdict, is_renewal })
        }))
    }
}

/// Supersedes the skill's active approvals, at once or after the time that `new` leaves them. A new
/// version also ends the proposals for others, which were reviewed without it and would undo it.
async fn replace_earlier(
    tx: &mut Tx,
    caller: &Caller,
    new: &Approval,
    is_renewal: bool,
) -> Result<Vec<Approval>> {
    let kept = new.keep_previous_seconds.map(|seconds| Duration::from_secs(seconds.into()));
    let mut earlier = tx.uncleared_approvals(Some(&new.skill_id)).await?;
    earlier.retain(|old| match old.state {
        ApprovalState::Proposed => !is_renewal && old.manifest_hash != new.manifest_hash,
        state => state == ApprovalState::Active,
    });
    for old in &mut earlier {
        let is_other_version = old.manifest_hash != new.manifest_hash;
        match kept {
            _ if old.state == ApprovalState::Proposed => {
                old.state = ApprovalState::Abandoned;
                tx.end_approval(caller, old, old.state).await?;
            }
            Some(kept) if is_other_version => {
                old.expires_at = old.expires_at.min(Timestamp::now() + kept);
                old.replaced = true;
                tx.phase_out(caller, old).await?;
            }
            // Renewing either version does not cut a rollout short.
            None if is_other_version && is_renewal => {}
            _ => {
                old.state = ApprovalState::Superseded;
                tx.end_approval(caller, old, old.state).await?;
            }
        }
    }
    Ok(earlier)
}

/// An approval that this reviewer proposed, and that is still waiting.
async fn proposal(db: &mut Db, caller: &Caller, name: &ApprovalName) -> Result<Approval> {
    match db.approval(name).await?.filter(|approval| approval.reviewer == caller.name) {
        Some(approval) if approval.state == ApprovalState::Proposed => Ok(approval),
        Some(Approval { state: ApprovalState::Abandoned, .. }) => {
            Err(Code::Conflict.because(format_args!(
                "approval {name} is already abandoned: it was withdrawn, waited too long, or another \
                 version was approved since; approve again if this version is still wanted"
            )))
        }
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
