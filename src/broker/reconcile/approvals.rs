//! Reading approvals' policies and roles back from Vault, and ending approvals in their time.

use crate::api::Finding;
use crate::broker::{Broker, Result};
use crate::ledger::{Actor, FindingKind};
use crate::policy::{Approval, ApprovalName, ApprovalState};
use crate::time::Timestamp;
use crate::vault::{Inventory, for_each};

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
        let (drifted, intact): (Vec<_>, Vec<_>) =
            read_back.into_iter().partition(|(_, drift)| !drift.is_empty());
        self.cut_for_drift(drifted.into_iter().map(|(it, drift)| (it.grant.name, drift)).collect())
            .await?;
        for (Approval { skill_id, manifest_hash, .. }, _) in intact {
            if let Some(version) = self.store.read().version(&skill_id, &manifest_hash).await? {
                self.report_misfit(&version).await?;
            }
        }
        *after = last;
        Ok(checked)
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
