//! Holding Vault's policies and roles to what was approved, and ending approvals in their time.

use crate::api::Finding;
use crate::broker::revoke::lock;
use crate::broker::{Broker, Result};
use crate::ledger::{Actor, FindingKind, Origin, Reason, Revocation, Target};
use crate::policy::{Approval, ApprovalName, ApprovalState};
use crate::time::Timestamp;
use crate::vault::{Drift, Inventory, for_each};

/// Each costs Vault three calls or more, and its audit log as many pairs of lines.
const PAGE: u32 = 200;

/// How far the timer has come in reading approvals back.
#[derive(Default)]
pub(in crate::broker) struct ReadBack {
    /// When it last began to read them all in one pass.
    all_at: Option<Timestamp>,
    after: Option<ApprovalName>,
}

impl ReadBack {
    pub(super) fn start_over(&mut self) {
        self.all_at = None;
    }
}

impl Broker {
    /// Returns how many it read back.
    pub(super) async fn check_all_approvals(&self) -> Result<u64> {
        let mut after = None;
        let mut checked = self.check_approvals(&mut after).await?;
        while after.is_some() {
            checked += self.check_approvals(&mut after).await?;
        }
        Ok(checked)
    }

    /// One page is enough while the audit log would have shown any edit since all were read.
    pub(super) async fn check_approvals_routinely(&self) -> Result<u64> {
        let mut read_back = self.read_back.lock().await;
        let coverage = self.store.read().coverage().await?;
        if read_back.all_at.is_some_and(|at| coverage.is_unbroken_since(at)) {
            return self.check_approvals(&mut read_back.after).await;
        }
        let began = Timestamp::now();
        let checked = self.check_all_approvals().await?;
        read_back.all_at = Some(began);
        Ok(checked)
    }

    /// Checks one page and moves `after` past it, or to `None` if it was the last.
    async fn check_approvals(&self, after: &mut Option<ApprovalName>) -> Result<u64> {
        let page = self.store.read().granted_approvals(after.as_ref(), PAGE).await?;
        let last = page.get(PAGE as usize - 1).map(|last| last.name().clone());
        let read_back = for_each(page, |approval| async move {
            self.vault.drift(&approval.grant).await.map(|drift| (approval, drift))
        });
        let read_back = read_back.await?;
        let checked = read_back.len() as u64;
        for (Approval { skill_id, manifest_hash, grant, .. }, drift) in read_back {
            if !drift.is_empty() {
                self.cut_for_drift(&grant.name, drift).await?;
            } else if let Some(version) =
                self.store.read().version(&skill_id, &manifest_hash).await?
            {
                self.report_misfit(&version).await?;
            }
        }
        *after = last;
        Ok(checked)
    }

    /// An edit widens live tokens at once, so the approval is cut whether or not the edit lasts.
    pub(in crate::broker) async fn cut_for_drift(
        &self,
        name: &ApprovalName,
        drift: Vec<Drift>,
    ) -> Result<()> {
        // What looks like drift may be a responder's direct cut, or a removal of our own.
        self.adopt_notes().await?;
        let mut tx = self.store.begin().await?;
        let Some(approval) = tx.approval(name).await? else {
            return Ok(());
        };
        let is_current = approval.state == ApprovalState::Active;
        let mut receipt = None;
        if is_current {
            let details: Vec<_> = drift.iter().map(|drift| drift.detail.as_str()).collect();
            let (skill_id, manifest_hash) =
                (approval.skill_id.clone(), approval.manifest_hash.clone());
            let (target, reason) = (
                Target::Version { skill_id, manifest_hash },
                Reason::abridged(&details.join("; ")),
            );
            receipt = Some(
                lock(&mut tx, Revocation::new(target, reason, Actor::broker(), Origin::Broker))
                    .await?,
            );
        } else {
            tx.retire(name).await?;
        }
        let repair = match &receipt {
            Some(receipt) => {
                format!("the version is revoked ({})", receipt.revocation.revocation_id)
            }
            None => "the approval had ended, and any tokens that it still had are revoked".into(),
        };
        // To remove an approval that has ended only hastens what we would do.
        for Drift { kind, detail, .. } in
            drift.into_iter().filter(|drift| is_current || !drift.absent)
        {
            tx.raise(name, Finding::new(kind, approval.subject(), detail).repaired(&repair))
                .await?;
        }
        tx.commit().await?;
        match receipt {
            Some(receipt) => self.cut_now(&receipt).await,
            None => self.clear_spent_approvals().await,
        }
    }

    pub(in crate::broker) async fn end_lapsed_approvals(&self) -> Result<()> {
        if self.store.read().lapsed_approvals().await?.is_empty() {
            return Ok(());
        }
        let mut tx = self.store.begin().await?;
        for approval in tx.lapsed_approvals().await? {
            if approval.state == ApprovalState::Proposed {
                tx.end_approval(Actor::broker(), &approval, ApprovalState::Abandoned).await?;
                continue;
            }
            tx.end_approval(Actor::broker(), &approval, approval.lapsed_state()).await?;
            if approval.replaced {
                continue;
            }
            let detail = format!(
                "approval {} expired at {} and was not renewed",
                approval.name(),
                approval.expires_at
            );
            let finding = Finding::new(FindingKind::StaleApproval, approval.subject(), detail);
            let repair =
                "it is refused new credentials, and leaves Vault when its tokens have ended";
            tx.raise(approval.name(), finding.repaired(repair)).await?;
        }
        tx.commit().await
    }

    /// Removes from Vault the approvals that have ended, once their tokens have too.
    pub(in crate::broker) async fn clear_spent_approvals(&self) -> Result<()> {
        let spent = self.store.read().spent_approvals().await?;
        if spent.is_empty() {
            return Ok(());
        }
        let (mut doomed, mut tx) = (Inventory::new(), self.store.begin().await?);
        for Approval { grant, .. } in spent {
            tx.retire(&grant.name).await?;
            doomed
                .insert(grant.name, grant.policies.into_iter().map(|policy| policy.name).collect());
        }
        tx.commit().await?;
        self.erase(doomed, "its approval was changed in Vault").await.map(drop)
    }
}
