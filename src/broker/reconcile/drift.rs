//! Cutting the approvals whose policies or roles were changed in Vault.

use futures_util::future::join_all;

use crate::api::Finding;
use crate::broker::revoke::{AT_ONCE, lock};
use crate::broker::{Broker, Result};
use crate::ledger::{Actor, Origin, Reason, Receipt, Revocation, Target};
use crate::policy::{ApprovalName, ApprovalState};
use crate::store::Tx;
use crate::vault::Drift;

impl Broker {
    /// An edit widens live tokens at once, so the approval is cut whether or not the edit lasts.
    pub(in crate::broker) async fn cut_for_drift(
        &self,
        drifted: Vec<(ApprovalName, Vec<Drift>)>,
    ) -> Result<()> {
        if drifted.is_empty() {
            return Ok(());
        }
        // What looks like drift may be a responder's direct cut, or a removal of our own.
        self.adopt_notes().await?;
        for together in drifted.chunks(AT_ONCE) {
            let (mut tx, mut receipts) = (self.store.begin().await?, Vec::new());
            for (name, drift) in together {
                receipts.extend(withdraw(&mut tx, name, drift).await?);
            }
            tx.commit().await?;
            let cuts = join_all(receipts.iter().map(|receipt| self.cut_now(receipt))).await;
            cuts.into_iter().collect::<Result<()>>()?;
        }
        self.clear_spent_approvals().await
    }
}

/// Revokes the version, if the approval is its current one, and raises a finding for each change.
async fn withdraw(tx: &mut Tx, name: &ApprovalName, drift: &[Drift]) -> Result<Option<Receipt>> {
    let Some(approval) = tx.approval(name).await? else { return Ok(None) };
    let (receipt, repair) = if approval.state == ApprovalState::Active {
        let details: Vec<_> = drift.iter().map(|drift| drift.detail.as_str()).collect();
        let reason = Reason::abridged(&details.join("; "));
        let (skill_id, manifest_hash) = (approval.skill_id.clone(), approval.manifest_hash.clone());
        let target = Target::Version { skill_id, manifest_hash };
        let revocation = Revocation::new(target, reason, Actor::broker(), Origin::Broker);
        let repair = format!("the version is revoked ({})", revocation.revocation_id);
        (Some(lock(tx, revocation).await?), repair)
    } else {
        tx.retire(name).await?;
        (None, "the approval had ended, and any tokens that it still had are revoked".into())
    };
    // To remove an approval that has ended only hastens what we would do.
    for Drift { kind, detail, .. } in drift.iter().filter(|it| receipt.is_some() || !it.absent) {
        tx.raise(name, Finding::new(*kind, approval.subject(), detail).repaired(&repair)).await?;
    }
    Ok(receipt)
}
