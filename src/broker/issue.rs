//! Issuing a credential: decide and record the intent, mint, then record the outcome.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::SemaphorePermit;

use super::registry::find_version;
use super::rules::misfit;
use super::{Broker, Result};
use crate::api::{Code, CredentialRequest, IssuedCredential, Problem};
use crate::ledger::{
    Accessor, Actor, CredentialId, CredentialState, Ending, Event, Label, Subject,
};
use crate::manifest::{Manifest, ManifestHash, SkillId};
use crate::policy::{Approval, Caller, Narrowing, Refusal, Standing, Terms};
use crate::store::{Credential, Db, Tx};
use crate::time::Timestamp;
use crate::vault::MintedToken;

/// A version that may have credentials now.
pub(super) struct Approved {
    pub manifest: Manifest,
    pub approval: Approval,
}

impl Broker {
    pub async fn issue(
        self: &Arc<Self>,
        caller: &Caller,
        request: CredentialRequest,
        idempotency_key: Option<Label>,
    ) -> Result<IssuedCredential> {
        let _slot = self.admit_issuance(caller).await?;
        let CredentialRequest { skill_id, manifest_hash, instance_id, ttl_seconds, uses, .. } =
            request;
        let asked =
            Narrowing { ttl_seconds, uses, paths: request.approved_scope.map(|scope| scope.paths) };

        let mut tx = self.store.begin().await?;
        let decision = self.approved(&mut tx, caller, &skill_id, &manifest_hash).await?.and_then(
            |Approved { manifest, approval }| {
                Ok((Terms::decide(caller, &manifest, &self.rules(), asked)?, approval))
            },
        );
        let (terms, approval) = match decision {
            Ok(allowed) => allowed,
            Err(refusal) => {
                return refuse(tx, caller, Subject::version(&skill_id, &manifest_hash), refusal)
                    .await;
            }
        };
        let credential =
            Credential { instance_id, idempotency_key, ..pending(caller, &approval, &terms) };
        self.limiter.require_room(&mut tx, &[&credential]).await?;
        let replaced = replace_earlier_attempts(&mut tx, &credential).await?;
        intend(&mut tx, &credential, &terms);
        tx.commit().await?;

        if let Err(problem) = self.settle(replaced).await {
            return Err(self.give_up(&credential, Leftover::Nothing, problem).await);
        }
        self.mint(&approval, &terms, &credential).await
    }

    pub(super) async fn admit_issuance(&self, caller: &Caller) -> Result<SemaphorePermit<'_>> {
        let slot = self.limiter.turn(caller).await?;
        self.catch_up().await.map(|()| slot)
    }

    /// Resolves an ID and a hash to the current approval.
    pub(super) async fn approved(
        &self,
        db: &mut Db,
        caller: &Caller,
        skill_id: &SkillId,
        hash: &ManifestHash,
    ) -> Result<std::result::Result<Approved, Refusal>> {
        Ok(find_version(db, caller, skill_id, hash).await?.and_then(|version| {
            if let Some(misfit) = misfit(&version, &self.rules()) {
                return Err(misfit);
            }
            let id = skill_id.clone();
            match (version.standing(), version.approval) {
                (Standing::Approved, Some(approval)) => {
                    Ok(Approved { manifest: version.manifest, approval })
                }
                (Standing::Revoked, _) if version.skill_locked => Err(Refusal::SkillRevoked(id)),
                (Standing::Revoked, _) => Err(Refusal::VersionRevoked(id)),
                (Standing::Superseded, _) => Err(Refusal::VersionSuperseded(id)),
                (Standing::Expired, Some(approval)) => {
                    Err(Refusal::ApprovalExpired(id, approval.expires_at))
                }
                _ => Err(match version.rejection {
                    Some(rejection) => Refusal::VersionRejected(id, rejection),
                    None => Refusal::VersionPending(id),
                }),
            }
        }))
    }

    /// Takes a credential whose intent is durable. No token leaves before its accessor is too.
    pub(super) async fn mint(
        self: &Arc<Self>,
        approval: &Approval,
        terms: &Terms,
        credential: &Credential,
    ) -> Result<IssuedCredential> {
        let minted = match self.vault.mint(approval, terms, &credential.credential_id).await {
            Ok(minted) => minted,
            Err(error) => {
                let leftover =
                    if error.is_ambiguous() { Leftover::Unknown } else { Leftover::Nothing };
                return Err(self.give_up(credential, leftover, error.into()).await);
            }
        };
        let expires_at = Timestamp::now() + Duration::from_secs(minted.lease_duration.into());
        if let Err(problem) = self.confirm(credential, &minted, expires_at).await {
            return Err(self.give_up(credential, Leftover::Token(&minted.accessor), problem).await);
        }
        if !credential.for_supervisor {
            self.introduce_to_log(credential, &minted.token);
        }
        Ok(IssuedCredential {
            credential_id: credential.credential_id.clone(),
            client_token: minted.token,
            accessor: minted.accessor,
            lease_duration: minted.lease_duration,
            num_uses: minted.num_uses,
            expires_at,
            policy_revision: approval.name().revision().into(),
            policy_names: minted.policies,
        })
    }

    /// Rechecks the approval as it records the token, so an issuance that races a revocation loses.
    async fn confirm(
        &self,
        credential: &Credential,
        minted: &MintedToken,
        expires_at: Timestamp,
    ) -> Result<()> {
        if let Some(mismatch) = &minted.mismatch {
            return Err(Code::VaultFailed.because(mismatch));
        }
        let (state, accessor) = (CredentialState::Active, minted.accessor.clone());
        let active = Credential {
            state,
            accessor: Some(accessor.clone()),
            expires_at,
            ..credential.clone()
        };
        let mut tx = self.store.begin().await?;
        let stands = tx.activate_credential(&active).await?;
        if stands {
            let policy_revision = credential.approval.revision().into();
            let issued = Event::CredentialIssued { accessor, policy_revision, expires_at };
            tx.record(&credential.caller, credential.subject(), issued);
        }
        tx.commit().await?;
        if stands { Ok(()) } else { Err(Refusal::CredentialWithdrawn.into()) }
    }

    /// Ends a credential that nobody will get, and returns what to tell the caller.
    pub(super) async fn give_up(
        &self,
        credential: &Credential,
        leftover: Leftover<'_>,
        problem: Problem,
    ) -> Problem {
        // Before the database is tried, since that may be what failed.
        let revoked = match leftover {
            Leftover::Token(accessor) => self.vault.revoke_token(accessor).await.ok(),
            Leftover::Nothing => Some(false),
            Leftover::Unknown => None,
        };
        let record = async {
            let (id, mut tx) = (&credential.credential_id, self.store.begin().await?);
            // A commit that seemed to fail may have made it active all the same.
            if let Some(current) = tx.credential(id).await?.filter(|current| !current.has_ended()) {
                let ending = Ending::because(&problem.detail);
                tx.end_credential(Actor::broker(), &current, CredentialState::Failed, ending, None)
                    .await?;
            }
            if let Leftover::Token(accessor) = leftover {
                tx.attach_token(id, accessor).await?;
            }
            if let Some((was_live, current)) = revoked.zip(tx.credential(id).await?) {
                tx.bury(&current, was_live).await?;
            }
            let approval = tx.approval(&credential.approval).await?;
            tx.commit()
                .await
                .map(|()| approval.is_some_and(|approval| approval.retired_at.is_some()))
        };
        match record.await {
            // Vault's own complaint would only be of the role that the revocation deleted.
            Ok(true) => Refusal::CredentialWithdrawn.into(),
            Ok(false) => problem,
            Err(also) => {
                tracing::warn!(credential_id = %credential.credential_id, %also, "left to the worker");
                problem
            }
        }
    }
}

/// What a failed issuance may have left in Vault.
#[derive(Clone, Copy)]
pub(super) enum Leftover<'a> {
    Nothing,
    Token(&'a Accessor),
    /// Vault's answer was lost. The worker searches for a token that names the credential.
    Unknown,
}

pub(super) fn pending(caller: &Caller, approval: &Approval, terms: &Terms) -> Credential {
    let requested_at = Timestamp::now();
    Credential {
        credential_id: CredentialId::fresh(),
        approval: approval.name().clone(),
        manifest_hash: approval.manifest_hash.clone(),
        state: CredentialState::Pending,
        accessor: None,
        caller: caller.name.clone(),
        for_supervisor: false,
        instance_id: None,
        run_id: None,
        idempotency_key: None,
        scope: terms.scope.clone(),
        num_uses: terms.uses,
        uses_seen: 0,
        uses_counted: 0,
        requested_at,
        expires_at: requested_at + Duration::from_secs(terms.ttl_seconds.into()),
        ended_at: None,
        dead_at: None,
    }
}

pub(super) fn intend(tx: &mut Tx, credential: &Credential, terms: &Terms) {
    tx.add_credential(credential);
    let requested = Event::CredentialRequested {
        approval: credential.approval.clone(),
        scope: terms.scope.clone(),
        ttl_seconds: terms.ttl_seconds,
        uses: terms.uses,
        instance_id: credential.instance_id.clone(),
    };
    tx.record(&credential.caller, credential.subject(), requested);
}

pub(super) async fn refuse<T>(
    mut tx: Tx,
    caller: &Caller,
    subject: Subject,
    refusal: Refusal,
) -> Result<T> {
    let (code, detail) = (refusal.code().into(), refusal.to_string());
    tx.record(caller, subject, Event::CredentialRefused { code, detail });
    tx.commit().await?;
    Err(refusal.into())
}

/// Tokens are not stored, so a retry cannot get the first one again: it takes its place.
async fn replace_earlier_attempts(tx: &mut Tx, retry: &Credential) -> Result<Vec<Credential>> {
    let Some(key) = &retry.idempotency_key else { return Ok(Vec::new()) };
    let earlier = tx.earlier_attempts(&retry.caller, key).await?;
    let version = |credential: &Credential| {
        (credential.approval.skill_id().clone(), credential.manifest_hash.clone())
    };
    if earlier.iter().any(|earlier| version(earlier) != version(retry)) {
        return Err(Code::IdempotencyConflict
            .because("that Idempotency-Key is in use for another skill or version"));
    }
    for credential in earlier.iter().filter(|earlier| !earlier.has_ended()) {
        let ending = Ending::because(format!("replaced by its retry, {}", retry.credential_id));
        tx.end_credential(&retry.caller, credential, CredentialState::Revoked, ending, None)
            .await?;
    }
    Ok(earlier)
}
