//! Keeping revocations in force when the database or Vault has forgotten them.

use std::sync::atomic::Ordering;

use super::lock;
use crate::api::{Finding, Recovery};
use crate::broker::{Broker, Result};
use crate::ledger::{FindingKind, Origin, Revocation, Subject};
use crate::policy::Caller;
use crate::time::Timestamp;
use crate::vault::Inventory;

impl Broker {
    /// Nothing is issued or approved until this has passed once.
    pub(in crate::broker) async fn catch_up(&self) -> Result<()> {
        if self.caught_up.load(Ordering::Acquire) { Ok(()) } else { self.adopt_notes().await }
    }

    /// Takes up revocations that responders made in Vault, and those that a restored database lost.
    pub(in crate::broker) async fn adopt_notes(&self) -> Result<()> {
        let prefix = &self.settings.prefix;
        let noted = self.vault.note_ids(prefix).await?;
        let known = self.store.read().revocation_ids().await?;
        for id in noted.iter().filter(|id| !known.contains(id)) {
            if let Some(revocation) = self.vault.note(prefix, id).await? {
                self.adopt(revocation).await?;
                continue;
            }
            let detail = format!(
                "the note of revocation {id} in Vault cannot be read, so it is not in force"
            );
            self.raise(id, Finding::new(FindingKind::Unfinished, Subject::default(), detail))
                .await?;
        }
        self.caught_up.store(true, Ordering::Release);
        Ok(())
    }

    /// Returns the revocations that were new to the database.
    pub async fn recover(&self, caller: &Caller, recovery: Recovery) -> Result<Recovery> {
        caller.require_skill(None)?;
        let mut revocations = Vec::new();
        for revocation in recovery.revocations {
            // Only Vault's notes vouch for who ordered one.
            let revocation =
                Revocation { ordered_by: caller.into(), origin: Origin::Recovered, ..revocation };
            revocations.extend(self.adopt(revocation).await?);
        }
        Ok(Recovery { revocations })
    }

    async fn adopt(&self, mut revocation: Revocation) -> Result<Option<Revocation>> {
        if revocation.origin == Origin::Broker {
            revocation.origin = Origin::Recovered;
        }
        let mut tx = self.store.begin().await?;
        if tx.receipt(&revocation.revocation_id).await?.is_some() {
            return Ok(None);
        }
        let receipt = lock(&mut tx, revocation).await?;
        tx.commit().await?;
        self.revocations_await.notify_one();
        self.pass_on_stop_orders().await?;
        Ok(Some(receipt.revocation))
    }

    /// Cuts again what a snapshot or `terraform apply` has brought back, and cuts whatever else is
    /// under our prefix without an approval.
    pub(in crate::broker) async fn erase_revenants(&self) -> Result<()> {
        let mut db = self.store.read();
        let began = Timestamp::now();
        let before = db.uncleared_names().await?;
        let mut listed = self.vault.inventory(&self.settings.prefix).await?;
        listed.retain(|name, _| !before.contains(name));
        let mut doomed = Inventory::new();
        for (name, policies) in listed {
            let finding = match db.approval(&name).await? {
                // Proposed since the listing began, and perhaps already gone again.
                Some(approval) if approval.cleared_at.is_none_or(|at| began <= at) => continue,
                // Its reviewer was still writing when it was given up.
                Some(approval) if approval.approved_at.is_none() => None,
                Some(approval) => {
                    let detail = format!("approval {name} was removed from Vault, and is back");
                    Some(Finding::new(FindingKind::RevokedButLive, approval.subject(), detail))
                }
                None => {
                    let detail =
                        format!("Vault has objects of {name}, which is no approval in the ledger");
                    Some(Finding::new(
                        FindingKind::StaleApproval,
                        Subject::skill(name.skill_id()),
                        detail,
                    ))
                }
            };
            if let Some(finding) = finding {
                self.raise_anew(
                    &name,
                    finding.repaired("its policies, role and tokens are removed"),
                )
                .await?;
            }
            doomed.insert(name, policies);
        }
        if doomed.is_empty() {
            return Ok(());
        }
        // Together, so that none keeps its policies while another's tokens are swept.
        self.erase(doomed, "its approval had been removed").await.map(drop)
    }
}
