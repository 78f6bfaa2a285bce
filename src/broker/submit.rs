//! Taking in a version, and turning one down.

use super::registry::find_version;
use super::{Broker, Result};
use crate::api::{Code, RejectionRequest, Submission, Version};
use crate::ledger::{Event, Subject};
use crate::manifest::{FileDigests, Manifest, ManifestHash, Rules, Signature, SkillId, Source};
use crate::policy::{ApprovalState, Caller, Refusal, Rejection, Signed, Standing};
use crate::store::StoredVersion;
use crate::time::Timestamp;

impl Broker {
    /// Submitting the same bytes again changes nothing, but for a signature by another key.
    pub async fn submit(
        &self,
        caller: &Caller,
        skill_id: SkillId,
        Submission { manifest, files, signature }: Submission,
    ) -> Result<Version> {
        caller.require_skill(Some(&skill_id))?;
        let rules = self.rules();
        let (manifest, signature) = match vet(&skill_id, &manifest, &files, signature, &rules) {
            Ok(vetted) => vetted,
            Err(problem) => {
                let (code, detail) = (problem.code.clone(), problem.detail.clone());
                let mut tx = self.store.begin().await?;
                tx.record(
                    caller,
                    Subject::skill(&skill_id),
                    Event::SubmissionRefused { code, detail },
                );
                return tx.commit().await.and(Err(problem));
            }
        };
        let package_digest = files.digest();
        let new = StoredVersion {
            skill_id,
            manifest_hash: manifest.hash(&package_digest),
            package_digest,
            submitted_by: caller.name.clone(),
            submitted_at: Timestamp::now(),
            manifest,
            signed: None,
            rejection: None,
            skill_locked: false,
            version_locked: false,
            approval: None,
        };
        let mut tx = self.store.begin().await?;
        let known = tx.version(&new.skill_id, &new.manifest_hash).await?;
        if tx.add_version(&new, &files).await? {
            let (manifest, package_digest) =
                (Box::new(new.manifest.clone()), new.package_digest.clone());
            tx.record(caller, new.subject(), Event::VersionSubmitted { manifest, package_digest });
        }
        let earlier = known.as_ref().and_then(StoredVersion::signer);
        let is_trusted = |signer| rules.signatures.publisher(signer).is_some();
        if let Some(Signature { signer, armour }) = signature
            && earlier != Some(&signer)
            // Or any submitter could take a publisher's name off its version.
            && (rules.signatures.publisher(&signer).is_some() || !earlier.is_some_and(is_trusted))
        {
            tx.sign_version(&new, &Signed { signer: signer.clone(), sent_by: caller.name.clone() })
                .await?;
            tx.record(caller, new.subject(), Event::VersionSigned { signer, signature: armour });
        }
        tx.commit().await?;
        self.version(&new.skill_id, &new.manifest_hash).await
    }

    /// Safe to repeat: the first rejection stands.
    pub async fn reject(
        &self,
        caller: &Caller,
        skill_id: &SkillId,
        hash: &ManifestHash,
        RejectionRequest { reason }: RejectionRequest,
    ) -> Result<Version> {
        let mut tx = self.store.begin().await?;
        let version = match find_version(&mut tx, caller, skill_id, hash).await? {
            Ok(version) => version,
            Err(refusal) => return tx.commit().await.and(Err(refusal.into())),
        };
        if version.standing() == Standing::Approved {
            let detail = "this version is approved; stop it with `skillkey revoke --hash`";
            return tx.commit().await.and(Err(Code::Conflict.because(detail)));
        }
        for approval in tx.uncleared_approvals(Some(skill_id)).await? {
            if approval.state == ApprovalState::Proposed && approval.manifest_hash == *hash {
                tx.end_approval(caller, &approval, ApprovalState::Abandoned).await?;
            }
        }
        if version.rejection.is_none() {
            let (by, at) = (caller.name.clone(), Timestamp::now());
            tx.reject(&version, &Rejection { by, at, reason: reason.to_string() }).await?;
            tx.record(caller, version.subject(), Event::VersionRejected { reason });
        }
        tx.commit().await?;
        self.version(skill_id, hash).await
    }
}

fn vet(
    skill_id: &SkillId,
    source: &Source,
    files: &FileDigests,
    signature: Option<String>,
    rules: &Rules,
) -> Result<(Manifest, Option<Signature>)> {
    let manifest = source.parse(skill_id, Some(rules));
    let manifest = manifest.map_err(|errors| Code::InvalidManifest.because(errors))?;
    let signature = signature.map(|text| Signature::verify(&text, &manifest, files));
    let signature = signature.transpose().map_err(|why| Code::InvalidSignature.because(why))?;
    rules.signatures.admit(signature.as_ref().map(|it| &it.signer)).map_err(Refusal::from)?;
    Ok((manifest, signature))
}
