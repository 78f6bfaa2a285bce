//! Reading credentials, and ending them one by one.

use std::time::Duration;

use super::ledger::{page_size, trim_page};
use super::{Broker, Result, not_found};
use crate::api::{CredentialFilter, CredentialList, CredentialView};
use crate::ledger::{Actor, CredentialId, CredentialState, Ending};
use crate::policy::{Action, Caller};
use crate::store::{Credential, Token, Tx};
use crate::time::Timestamp;
use crate::vault::{self, for_each};

/// After this, a mint has been answered or given up, whatever became of the broker that began it.
pub(super) const MINT_WINDOW: Duration = vault::TIMEOUT.saturating_mul(3);

impl Broker {
    pub async fn credential(&self, caller: &Caller, id: &CredentialId) -> Result<CredentialView> {
        self.glance_at_log().await;
        self.visible(caller, id).await
    }

    async fn visible(&self, caller: &Caller, id: &CredentialId) -> Result<CredentialView> {
        let view = self.store.read().credential_view(id).await?;
        let view =
            view.filter(|view| view.caller == caller.name || caller.can(Action::ReadEverything));
        let view =
            view.ok_or_else(|| not_found(format_args!("credential {id} that this key may see")))?;
        caller.require_skill(Some(&view.skill_id))?;
        Ok(view)
    }

    pub async fn credentials(
        &self,
        caller: &Caller,
        filter: &CredentialFilter,
    ) -> Result<CredentialList> {
        let _turn = self.limiter.listings.turn().await?;
        let own = (!caller.can(Action::ReadEverything)).then_some(&caller.name);
        if own.is_none() {
            caller.require_skill(filter.skill_id.as_ref())?;
        }
        self.glance_at_log().await;
        let size = page_size(filter.limit)?;
        let mut credentials = self.store.read().credential_views(filter, own, size + 1).await?;
        let has_more = trim_page(&mut credentials, size);
        let next = credentials.last().filter(|_| has_more).map(|last| last.credential_id.clone());
        Ok(CredentialList { credentials, next })
    }

    /// Safe to repeat. If Vault is down it fails, and the worker revokes the token later.
    pub async fn release(&self, caller: &Caller, id: &CredentialId) -> Result<CredentialView> {
        let view = self.visible(caller, id).await?;
        if view.caller != caller.name {
            caller.require(Action::Revoke)?;
        }
        let mut tx = self.store.begin().await?;
        let open = Vec::from_iter(tx.credential(id).await?);
        // One that has just expired or been revoked keeps that as its end.
        if !view.state.is_end() {
            mark_released(&mut tx, caller.into(), &open, "released by its holder").await?;
        }
        tx.commit().await?;
        self.settle(open).await?;
        self.visible(caller, id).await
    }

    /// Makes sure that ended credentials have no token, and records that. Those whose token we never
    /// saw take a search, which is left to the worker.
    pub(super) async fn settle(&self, ended: Vec<Credential>) -> Result<()> {
        let known = ended.into_iter().filter_map(|it| Some((it.accessor.clone()?, it)));
        let gone = for_each(Vec::from_iter(known), |(accessor, credential)| async move {
            self.vault.revoke_token(&accessor).await.map(|was_live| (credential, was_live))
        });
        self.bury(gone.await?).await
    }

    /// Takes each with whether its token was still live.
    async fn bury(&self, gone: Vec<(Credential, bool)>) -> Result<()> {
        if gone.is_empty() {
            return Ok(());
        }
        let mut tx = self.store.begin().await?;
        for (credential, was_live) in &gone {
            tx.bury(credential, *was_live).await?;
        }
        tx.commit().await
    }

    /// Ends credentials whose time is up, and those whose broker died while it was minting.
    pub(super) async fn end_lapsed_credentials(&self) -> Result<()> {
        loop {
            let lapsed =
                self.store.read().lapsed_credentials(Timestamp::now() - MINT_WINDOW).await?;
            if lapsed.is_empty() {
                return Ok(());
            }
            let mut tx = self.store.begin().await?;
            for credential in lapsed {
                let Credential { state, expires_at, .. } = credential;
                let retired_at =
                    tx.approval(&credential.approval).await?.and_then(|it| it.retired_at);
                let (state, cause, dead_at) = match state {
                    CredentialState::Pending => {
                        (CredentialState::Failed, "its issuance never finished", None)
                    }
                    _ if retired_at.is_some_and(|at| at < expires_at) => (
                        CredentialState::Revoked,
                        "its approval was cut, and then its time ran out",
                        Some(expires_at),
                    ),
                    _ => (CredentialState::Expired, "its time ran out", Some(expires_at)),
                };
                tx.end_credential(
                    Actor::broker(),
                    &credential,
                    state,
                    Ending::inferred(cause),
                    dead_at,
                )
                .await?;
            }
            tx.commit().await?;
        }
    }

    /// Whoever ended a credential gets a second to settle it first.
    async fn leftovers(&self, token: Token) -> Result<Vec<Credential>> {
        let before = Timestamp::now() - Duration::from_secs(1);
        self.store.read().unsettled_credentials(before, token).await
    }

    pub(super) async fn settle_leftovers(&self) -> Result<()> {
        self.settle(self.leftovers(Token::Seen).await?).await
    }

    /// For ended credentials whose mint may have left a token that we never saw.
    pub(super) async fn seek_lost_tokens(&self) -> Result<()> {
        let unknown = self.leftovers(Token::Unseen).await?;
        if unknown.is_empty() {
            return Ok(());
        }
        // This revokes any token that names one of them. A later one is a finding.
        let began = Timestamp::now();
        self.revoke_strays(&self.store.read().open_accessors().await?).await?;
        let past_minting = unknown.into_iter().filter(|it| it.requested_at + MINT_WINDOW < began);
        self.bury(past_minting.map(|credential| (credential, false)).collect()).await
    }

    /// Vault ends a dead token's leases in its own time, and retries while their backend is down.
    pub(super) async fn follow_leases(&self) -> Result<()> {
        let orphaned = self.store.read().orphaned_leases().await?;
        let checked = for_each(orphaned, |id| async move {
            self.vault.lease_is_gone(&id).await.map(|gone| gone.then_some(id))
        });
        let gone: Vec<_> = checked.await?.into_iter().flatten().collect();
        if gone.is_empty() {
            return Ok(());
        }
        let mut tx = self.store.begin().await?;
        for id in &gone {
            tx.close_lease(id).await?;
        }
        tx.commit().await
    }
}

pub(super) async fn mark_released(
    tx: &mut Tx,
    actor: Actor,
    open: &[Credential],
    cause: &str,
) -> Result<()> {
    for credential in open.iter().filter(|credential| !credential.has_ended()) {
        tx.end_credential(
            actor.clone(),
            credential,
            CredentialState::Released,
            Ending::because(cause),
            None,
        )
        .await?;
    }
    Ok(())
}
