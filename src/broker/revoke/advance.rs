//! Taking a locked revocation through the cut and the sweep. Every step is safe to repeat.

use std::collections::BTreeSet;

use futures_util::future::join_all;

use super::erase::Erased;
use super::exposure::Exposure;
use crate::api::{Code, Problem};
use crate::broker::{Broker, Result, not_found};
use crate::ledger::{
    Actor, CredentialId, CredentialState, Ending, Evidence, Item, ItemKind, Receipt, Revocation,
    RevocationState, RunOutcome, Target,
};
use crate::policy::ApprovalName;
use crate::time::Timestamp;
use crate::vault::Inventory;

/// What one attempt learnt.
#[derive(Default)]
struct Progress {
    items: Vec<Item>,
    exposure: Option<Exposure>,
    obstacle: Option<Problem>,
}

impl Progress {
    fn add(&mut self, erased: Erased) {
        self.items.extend(erased.items);
        self.take(erased.failure.map_or(Ok(()), Err));
    }

    fn take<T>(&mut self, outcome: std::result::Result<T, impl Into<Problem>>) -> Option<T> {
        outcome.map_err(|error| self.obstacle.get_or_insert(error.into())).ok()
    }
}

impl Broker {
    pub(in crate::broker) async fn advance_revocations(&self) -> Result<()> {
        let unfinished = self.store.read().unfinished_receipts().await?;
        let advanced = join_all(unfinished.into_iter().map(|receipt| async move {
            let is_cut = receipt.state >= RevocationState::Cut;
            let receipt = if is_cut { receipt } else { self.cut(&receipt).await? };
            if receipt.state >= RevocationState::Cut { self.sweep(receipt).await } else { Ok(()) }
        }));
        advanced.await.into_iter().collect()
    }

    pub(super) async fn cut(&self, receipt: &Receipt) -> Result<Receipt> {
        let Revocation { target, ordered_at, .. } = &receipt.revocation;
        let mut progress = Progress::default();
        let cut = async {
            if let Some(id) = target.credential_id() {
                let item = progress.take(self.revoke_token_of(id).await);
                return progress.items.extend(item);
            }
            // What the database names goes at once. Vault's list may then show more.
            let known = receipt.pending().filter(|item| item.kind == ItemKind::Policy);
            progress.add(
                Erased::policies(&self.vault, known.map(|item| item.name.clone()).collect()).await,
            );
            if progress.obstacle.is_none()
                && let Some(listed) =
                    progress.take(self.vault.policies(&self.settings.prefix).await)
                && let Some(doomed) = progress.take(self.doomed(target, listed).await)
            {
                progress.add(
                    Erased::policies(&self.vault, doomed.into_values().flatten().collect()).await,
                );
            }
        };
        let ((), noted, exposure) =
            tokio::join!(cut, self.note(&receipt.revocation), self.exposure(target, *ordered_at));
        // The sweep tries again, and fails if it cannot.
        let _ = noted;
        progress.exposure = Some(exposure?);
        self.save(receipt, progress, RevocationState::Cut, &[ItemKind::Policy, ItemKind::Token])
            .await
    }

    async fn sweep(&self, receipt: Receipt) -> Result<()> {
        let mut progress = Progress::default();
        if receipt.state < RevocationState::Complete {
            let swept = self.sweep_roles(&receipt, &mut progress).await;
            progress.take(swept);
            progress.take(self.note(&receipt.revocation).await);
        }
        for run in receipt.names(ItemKind::Run).filter_map(|name| name.parse().ok()) {
            let outcome = self.store.read().run(&run).await?.and_then(|run| run.outcome);
            let item = |evidence| Item::new(ItemKind::Run, &run, evidence);
            progress.items.push(match outcome {
                Some(RunOutcome::Lost) => {
                    item(Evidence::Unknown).noting("its supervisor fell silent")
                }
                outcome => item(Evidence::of(outcome.is_some())),
            });
        }
        let Revocation { target, ordered_at, .. } = &receipt.revocation;
        let exposure = self.exposure(target, *ordered_at).await?;
        let leases = progress.take(self.lease_items(&receipt, &exposure).await);
        progress.items.extend(leases.into_iter().flatten());
        progress.exposure = Some(exposure);
        // A supervisor that has not answered does not keep Vault's part from being complete.
        let needed = [
            ItemKind::Policy,
            ItemKind::Role,
            ItemKind::Token,
            ItemKind::Lease,
            ItemKind::DynamicPath,
        ];
        self.save(&receipt, progress, RevocationState::Complete, &needed).await.map(drop)
    }

    async fn sweep_roles(&self, receipt: &Receipt, progress: &mut Progress) -> Result<()> {
        let Revocation { revocation_id, target, .. } = &receipt.revocation;
        if target.credential_id().is_some() {
            return Ok(());
        }
        let mut doomed =
            self.doomed(target, self.vault.inventory(&self.settings.prefix).await?).await?;
        let known = receipt.pending().filter(|item| item.kind == ItemKind::Role);
        for name in known.filter_map(|item| item.name.parse().ok()) {
            doomed.entry(name).or_default();
        }
        progress
            .items
            .extend(self.erase(doomed, &format!("{target} was revoked ({revocation_id})")).await?);
        Ok(())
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
        let mut minting = BTreeSet::new();
        for name in doomed.keys() {
            if self.store.read().is_minting(name).await? {
                minting.insert(name.clone());
            }
        }
        let quiet = doomed.into_keys().filter(|name| !minting.contains(name));
        let roles = Erased::roles_and_tokens(&self.vault, quiet.collect()).await;
        let swept = roles.items.iter().filter(|item| item.evidence == Evidence::Confirmed);
        for name in swept.filter_map(|item| item.name.parse().ok()).collect::<Vec<_>>() {
            self.close_approval(&name, cause).await?;
        }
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
    async fn doomed(&self, target: &Target, listed: Inventory) -> Result<Inventory> {
        let mut doomed = Inventory::new();
        for (name, policies) in listed.into_iter().filter(|(name, _)| target.takes(name)) {
            if self.store.read().approval(&name).await?.is_none_or(|it| it.retired_at.is_some()) {
                doomed.insert(name, policies);
            }
        }
        Ok(doomed)
    }

    async fn revoke_token_of(&self, id: &CredentialId) -> Result<Item> {
        let open = async || {
            Ok::<_, Problem>(
                self.store.read().credential(id).await?.filter(|it| it.dead_at.is_none()),
            )
        };
        self.settle(Vec::from_iter(open().await?)).await?;
        Ok(Item::new(ItemKind::Token, id, Evidence::of(open().await?.is_none())))
    }

    async fn note(&self, revocation: &Revocation) -> Result<()> {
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

    /// Adds the progress to the stored receipt, which reaches `goal` if nothing stood in the way
    /// and no item of the `needed` kinds is pending.
    async fn save(
        &self,
        receipt: &Receipt,
        progress: Progress,
        goal: RevocationState,
        needed: &[ItemKind],
    ) -> Result<Receipt> {
        let (id, mut tx) = (&receipt.revocation.revocation_id, self.store.begin().await?);
        let (before, _) =
            tx.receipt(id).await?.ok_or_else(|| not_found(format_args!("revocation {id}")))?;
        if before.is_final() {
            return tx.commit().await.map(|()| before);
        }
        let mut receipt = before.clone();
        receipt.update(progress.items);
        if let Some(exposure) = progress.exposure {
            (receipt.rotate, receipt.held_by_supervisors) =
                (exposure.rotate, exposure.held_by_supervisors);
        }
        if progress.obstacle.is_none() && !receipt.pending().any(|item| needed.contains(&item.kind))
        {
            receipt.reach(goal);
        }
        // Vault's wording can change at each attempt, and would fill the ledger.
        receipt.obstacle = progress.obstacle.map(|problem| match &before.obstacle {
            Some(known) if known.starts_with(&problem.code) => known.clone(),
            _ => format!("{}: {}", problem.code, problem.detail),
        });
        if receipt != before {
            tx.save_receipt(&receipt).await?;
        }
        tx.commit().await.map(|()| receipt)
    }
}
