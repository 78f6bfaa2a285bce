//! Taking a locked revocation through the cut and the sweep. Every step is safe to repeat.

use std::collections::BTreeSet;
use std::sync::Arc;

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

    /// The receipt reaches `goal` if nothing stood in the way and nothing that it needs is pending.
    fn apply(self, receipt: &mut Receipt, goal: RevocationState) {
        if receipt.state >= goal {
            return;
        }
        receipt.update(self.items);
        if let Some(Exposure { rotate, held_by_supervisors, doubts, .. }) = self.exposure {
            receipt.update(doubts.into_iter().map(|(skill_id, why)| {
                Item::new(ItemKind::Exposure, skill_id, Evidence::Unknown).noting(why)
            }));
            (receipt.rotate, receipt.held_by_supervisors) = (rotate, held_by_supervisors);
        }
        if self.obstacle.is_none() && !receipt.pending().any(|item| goal.needs(item.kind)) {
            receipt.reach(goal);
        }
        // Vault's wording can change at each attempt, and would fill the ledger.
        receipt.obstacle = self.obstacle.map(|problem| match receipt.obstacle.take() {
            Some(known) if known.starts_with(&problem.code) => known,
            _ => format!("{}: {}", problem.code, problem.detail),
        });
    }
}

impl Broker {
    /// Each has a task of its own, so that a long sweep delays no other revocation.
    pub(in crate::broker) async fn advance_revocations(self: &Arc<Self>) -> Result<()> {
        for receipt in self.store.read().unfinished_receipts().await? {
            let (broker, id) = (self.clone(), receipt.revocation.revocation_id.clone());
            if self.advancing.lock().await.insert(id.clone()) {
                tokio::spawn(async move {
                    if let Err(problem) = broker.advance(receipt).await {
                        tracing::warn!(revocation_id = %id, %problem, "cannot save the receipt");
                    }
                    broker.advancing.lock().await.remove(&id);
                });
            }
        }
        Ok(())
    }

    async fn advance(&self, mut receipt: Receipt) -> Result<()> {
        if receipt.state == RevocationState::Locked {
            receipt = self.cut(&receipt).await?;
        }
        if receipt.state == RevocationState::Cut {
            receipt = self.sweep(&receipt).await?;
        }
        self.confirm_runs(&receipt).await
    }

    pub(super) async fn cut(&self, receipt: &Receipt) -> Result<Receipt> {
        let Revocation { target, ordered_at, origin, .. } = &receipt.revocation;
        let mut progress = Progress::default();
        let cut = async {
            if let Some(id) = target.credential_id() {
                let item = progress.take(self.revoke_token_of(id).await);
                return progress.items.extend(item);
            }
            // What the database names goes at once. Vault's list may then show more.
            progress
                .add(Erased::policies(&self.vault, receipt.pending_names(ItemKind::Policy)).await);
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
        let ((), noted, exposure) = tokio::join!(
            cut,
            self.note(&receipt.revocation),
            self.exposure(target, *ordered_at, *origin)
        );
        // The sweep tries again, and fails if it cannot.
        let _ = noted;
        progress.exposure = Some(exposure?);
        self.save(receipt, |stored| progress.apply(stored, RevocationState::Cut)).await
    }

    async fn sweep(&self, receipt: &Receipt) -> Result<Receipt> {
        let Revocation { target, ordered_at, origin, .. } = &receipt.revocation;
        let mut progress = Progress::default();
        let swept = progress.take(self.sweep_roles(receipt).await);
        progress.items.extend(swept.into_iter().flatten());
        progress.take(self.note(&receipt.revocation).await);
        self.glance_at_log().await;
        let exposure = self.exposure(target, *ordered_at, *origin).await?;
        let leases = progress.take(self.lease_items(receipt, &exposure).await);
        progress.items.extend(leases.into_iter().flatten());
        progress.exposure = Some(exposure);
        self.save(receipt, |stored| progress.apply(stored, RevocationState::Complete)).await
    }

    /// Needs no Vault, and a supervisor that has not answered does not hold up Vault's part.
    async fn confirm_runs(&self, receipt: &Receipt) -> Result<()> {
        let mut items = Vec::new();
        for run in receipt.pending_names(ItemKind::Run) {
            let item = |evidence| Item::new(ItemKind::Run, &run, evidence);
            items.extend(match self.store.read().run(&run).await?.and_then(|run| run.outcome) {
                Some(RunOutcome::Lost) => {
                    Some(item(Evidence::Unknown).noting("its supervisor fell silent"))
                }
                outcome => outcome.map(|_| item(Evidence::Confirmed)),
            });
        }
        if !items.is_empty() {
            self.save(receipt, |stored| stored.update(items)).await?;
        }
        Ok(())
    }

    async fn sweep_roles(&self, receipt: &Receipt) -> Result<Vec<Item>> {
        let Revocation { revocation_id, target, .. } = &receipt.revocation;
        if target.credential_id().is_some() {
            return Ok(Vec::new());
        }
        let listed = self.vault.inventory(&self.settings.prefix).await?;
        let mut doomed = self.doomed(target, listed).await?;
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

    /// Asks Vault even if the token is thought to be gone: a snapshot may have revived it.
    async fn revoke_token_of(&self, id: &CredentialId) -> Result<Item> {
        self.settle(Vec::from_iter(self.store.read().credential(id).await?)).await?;
        let is_open =
            self.store.read().credential(id).await?.is_some_and(|it| it.dead_at.is_none());
        Ok(Item::new(ItemKind::Token, id, Evidence::of(!is_open)))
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

    /// Changes the receipt as it is stored now, since another replica may have got further.
    async fn save(&self, receipt: &Receipt, change: impl FnOnce(&mut Receipt)) -> Result<Receipt> {
        let (id, mut tx) = (&receipt.revocation.revocation_id, self.store.begin().await?);
        let (before, _) =
            tx.receipt(id).await?.ok_or_else(|| not_found(format_args!("revocation {id}")))?;
        let mut receipt = before.clone();
        change(&mut receipt);
        if receipt != before {
            tx.save_receipt(&receipt).await?;
        }
        tx.commit().await.map(|()| receipt)
    }
}
