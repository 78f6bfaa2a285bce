//! Revocation is a lock, then a cut, then a sweep.
//!
//! The **lock**, in the database, stops issuance and runs. The **cut** deletes the policies, which
//! denies all their tokens at once. The **sweep** deletes the roles and revokes the tokens.

mod advance;
mod direct;
mod erase;
mod exposure;
mod reach;
mod receipts;
mod recover;
mod steps;

pub(super) use advance::{AT_ONCE, Advancing};
pub use direct::revoke_directly;
pub(super) use steps::Listings;

use super::{Broker, Result};
use crate::api::{ProvenReceipt, RevocationRequest};
use crate::ledger::{
    CredentialState, Ending, Event, Evidence, ItemKind, Origin, Receipt, Revocation,
    RevocationState,
};
use crate::policy::{ApprovalState, Caller};
use crate::store::Tx;
use reach::Reach;
use receipts::Progress;

impl Broker {
    /// Returns at the cut, or at the lock if Vault cannot be reached. The worker does the rest.
    pub async fn revoke(
        &self,
        caller: &Caller,
        request: RevocationRequest,
    ) -> Result<ProvenReceipt> {
        let target = self.target(caller, request.target).await?;
        let revocation = Revocation::new(target, request.reason, caller.into(), Origin::Broker);
        let mut tx = self.store.begin().await?;
        let receipt = lock(&mut tx, revocation).await?;
        tx.commit().await?;

        self.cut_now(&receipt).await?;
        self.receipt(caller, &receipt.revocation.revocation_id).await
    }

    pub(super) async fn cut_now(&self, receipt: &Receipt) -> Result<()> {
        let claim = self.advancing.claim(receipt);
        // The worker repeats whichever of these fails.
        let (_, cut) = tokio::join!(self.pass_on_stop_orders(), self.cut(receipt));
        drop(claim);
        self.revocations_await.notify_one();
        cut.map(drop)
    }
}

/// Its cost does not grow with the number of tokens: they count as revoked through their approval.
pub(super) async fn lock(tx: &mut Tx, revocation: Revocation) -> Result<Receipt> {
    let Revocation { revocation_id, target, ordered_by, .. } = &revocation;
    let reach = Reach::of(tx, target).await?;
    tx.record(ordered_by.clone(), target.subject(), Event::RevocationLocked(revocation.clone()));
    tx.lock(target).await?;
    for approval in &reach.approvals {
        if approval.state != ApprovalState::Revoked {
            tx.end_approval(ordered_by.clone(), approval, ApprovalState::Revoked).await?;
        }
        tx.retire(approval.name()).await?;
    }
    let cause = format!("{target} was revoked ({revocation_id})");
    if let Some(id) = target.credential_id()
        && let Some(credential) = tx.credential(id).await?.filter(|it| !it.has_ended())
    {
        let ending = Ending::because(&cause);
        tx.end_credential(ordered_by.clone(), &credential, CredentialState::Revoked, ending, None)
            .await?;
    }
    for run in &reach.runs {
        tx.order_stop(run, &cause).await?;
    }
    let items = reach.items(target);
    let mut receipt = Receipt::new(revocation);
    receipt.update(items);
    let as_code = reach.approvals.iter().filter(|approval| approval.as_code);
    receipt.remove_from_code = as_code.map(|approval| approval.name().clone()).collect();
    tx.save_receipt(&receipt).await.map(|()| receipt)
}

impl Broker {
    async fn cut(&self, receipt: &Receipt) -> Result<Receipt> {
        let Revocation { target, ordered_at, origin, .. } = &receipt.revocation;
        // If the note fails, the sweep tries again, and fails if it cannot.
        let (mut progress, _, exposure) = tokio::join!(
            self.deny_tokens(receipt),
            self.note(&receipt.revocation),
            self.exposure(target, *ordered_at, *origin)
        );
        progress.exposure = Some(exposure?);
        self.save(receipt, |stored| progress.apply(stored, RevocationState::Cut)).await
    }

    async fn sweep(&self, receipt: &Receipt) -> Result<Receipt> {
        let Revocation { target, ordered_at, origin, .. } = &receipt.revocation;
        let mut progress = Progress::default();
        // A wait for leases can last hours, so Vault's roles are listed again only at its end.
        let was_waiting = awaits_only_leases(receipt);
        if !was_waiting {
            progress.learn(self.sweep_roles(receipt).await);
        }
        progress.take(self.note(&receipt.revocation).await);
        self.glance_at_log().await;
        let exposure = self.exposure(target, *ordered_at, *origin).await?;
        progress.learn(self.lease_items(receipt, &exposure).await);
        if was_waiting && progress.items.iter().all(|item| item.evidence != Evidence::Pending) {
            progress.learn(self.sweep_roles(receipt).await);
        }
        progress.exposure = Some(exposure);
        self.save(receipt, |stored| progress.apply(stored, RevocationState::Complete)).await
    }
}

/// Only a sweep adds such items, so one has passed.
fn awaits_only_leases(receipt: &Receipt) -> bool {
    let mut awaited = receipt.pending().filter(|item| item.kind != ItemKind::Run).peekable();
    receipt.obstacle.is_none()
        && awaited.peek().is_some()
        && awaited.all(|item| matches!(item.kind, ItemKind::Lease | ItemKind::DynamicPath))
}
