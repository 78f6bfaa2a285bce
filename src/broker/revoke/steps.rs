//! What the cut and the sweep do in Vault. Every step is safe to repeat.

use std::sync::Arc;

use futures_util::TryFutureExt;

use super::erase::Erased;
use super::receipts::Progress;
use crate::api::Code;
use crate::broker::{Broker, Result};
use crate::ledger::{
    Actor, CredentialId, CredentialState, Ending, Evidence, Item, ItemKind, Receipt, Revocation,
    Target,
};
use crate::policy::ApprovalName;
use crate::sync::SharedFetch;
use crate::time::Timestamp;
use crate::vault::{Inventory, VaultError, for_each};

/// Vault can list only the whole fleet, so revocations that are under way together share its lists.
#[derive(Default)]
pub(in crate::broker) struct Listings {
    policies: SharedFetch<Listed>,
    inventory: SharedFetch<Listed>,
}

type Listed = std::result::Result<Arc<Inventory>, VaultError>;

impl Broker {
    /// Deletes the target's policies, or revokes the token of a single credential.
    pub(super) async fn deny_tokens(&self, receipt: &Receipt) -> Progress {
        let (target, mut progress) = (&receipt.revocation.target, Progress::default());
        if let Some(id) = target.credential_id() {
            let item = progress.take(self.revoke_token_of(id).await);
            progress.items.extend(item);
            return progress;
        }
        // What the database names goes at once. Vault's list may then show more.
        progress.add(Erased::policies(&self.vault, receipt.pending_names(ItemKind::Policy)).await);
        let list = self.vault.policies(&self.settings.prefix).map_ok(Arc::new);
        if progress.obstacle.is_none()
            && let Some(listed) = progress.take(self.listings.policies.get(list).await)
            && let Some(doomed) = progress.take(self.doomed(target, &listed).await)
        {
            let policies = doomed.into_values().flatten().collect();
            progress.add(Erased::policies(&self.vault, policies).await);
        }
        progress
    }

    pub(super) async fn sweep_roles(&self, receipt: &Receipt) -> Result<Vec<Item>> {
        let Revocation { revocation_id, target, .. } = &receipt.revocation;
        if target.credential_id().is_some() {
            return Ok(Vec::new());
        }
        let _turn = self.advancing.sweeps.acquire().await;
        let list = self.vault.inventory(&self.settings.prefix).map_ok(Arc::new);
        let listed = self.listings.inventory.get(list).await?;
        let mut doomed = self.doomed(target, &listed).await?;
        for name in receipt.pending_names(ItemKind::Role) {
            doomed.entry(name).or_default();
        }
        self.erase(doomed, &format!("{target} was revoked ({revocation_id})")).await
    }

    /// Removes approvals that no longer stand from Vault, and closes their credentials.
    pub(in crate::broker) async fn erase(
        &self,
        doomed: Inventory,
        cause: &str,
    ) -> Result<Vec<Item>> {
        let policies =
            Erased::policies(&self.vault, doomed.values().flatten().cloned().collect()).await;
        if let Some(failure) = policies.failure {
            return Err(failure.into());
        }
        // A mint in flight could outlast the revocation of its role's tokens, so its role waits.
        let mut minting = self.store.read().minting_approvals().await?;
        minting.retain(|name| doomed.contains_key(name));
        let quiet = doomed.into_keys().filter(|name| !minting.contains(name));
        let roles = Erased::roles_and_tokens(&self.vault, quiet.collect()).await;
        let swept = roles.items.iter().filter(|item| item.evidence == Evidence::Confirmed);
        let swept: Vec<_> = swept.filter_map(|item| item.name.parse().ok()).collect();
        // Several at a time share a commit. None is dropped halfway, as a failure would have it.
        let close = |name| async move { Result::Ok(self.close_approval(&name, cause).await) };
        for_each(swept, close).await?.into_iter().try_for_each(|closed| closed)?;
        let waiting = minting.iter().map(|name| Item::new(ItemKind::Role, name, Evidence::Pending));
        match roles.failure {
            Some(failure) => Err(failure.into()),
            None => Ok(policies.items.into_iter().chain(roles.items).chain(waiting).collect()),
        }
    }

    async fn close_approval(&self, name: &ApprovalName, cause: &str) -> Result<()> {
        loop {
            let mut tx = self.store.begin().await?;
            let open = tx.open_credentials_of(name).await?;
            if open.is_empty() {
                tx.clear(name).await?;
                return tx.commit().await;
            }
            for credential in &open {
                if credential.has_ended() {
                    tx.bury(credential, false).await?;
                } else {
                    let (ending, now) = (Ending::because(cause), Some(Timestamp::now()));
                    tx.end_credential(
                        Actor::broker(),
                        credential,
                        CredentialState::Revoked,
                        ending,
                        now,
                    )
                    .await?;
                }
            }
            tx.commit().await?;
        }
    }

    /// The part of Vault's listing that falls with the target. The database is asked after Vault,
    /// so an approval that was granted since the lock is always seen to stand.
    async fn doomed(&self, target: &Target, listed: &Inventory) -> Result<Inventory> {
        let mut doomed = Inventory::new();
        for (name, policies) in listed.iter().filter(|(name, _)| target.takes(name)) {
            if self.store.read().approval(name).await?.is_none_or(|it| it.retired_at.is_some()) {
                doomed.insert(name.clone(), policies.clone());
            }
        }
        Ok(doomed)
    }

    /// Asks Vault even if the token is thought to be gone: a snapshot may have revived it.
    async fn revoke_token_of(&self, id: &CredentialId) -> Result<Item> {
        self.settle(Vec::from_iter(self.store.read().credential(id).await?)).await?;
        let is_open =
            self.store.read().credential(id).await?.is_some_and(|it| it.dead_at.is_none());
        Ok(Item::new(ItemKind::Token, id, Evidence::of(!is_open)))
    }

    pub(super) async fn note(&self, revocation: &Revocation) -> Result<()> {
        let prefix = &self.settings.prefix;
        if revocation.target.credential_id().is_some() {
            return Ok(());
        }
        let Err(error) = self.vault.write_note(prefix, revocation).await else { return Ok(()) };
        if !error.is_ambiguous()
            && self.vault.note(prefix, &revocation.revocation_id).await?.is_some()
        {
            return Ok(());
        }
        Err(Code::VaultFailed.because(format_args!("cannot note the revocation in Vault: {error}")))
    }
}
