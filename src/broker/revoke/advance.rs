//! The worker's part: it takes each unfinished revocation on from wherever it stands.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use crate::broker::{Broker, Result};
use crate::ledger::{Evidence, Item, ItemKind, Receipt, RevocationId, RevocationState, RunOutcome};
use crate::sync::lock;

/// The revocations that a task of this replica is working on.
#[derive(Clone, Default)]
pub(in crate::broker) struct Advancing(Arc<Mutex<HashSet<RevocationId>>>);

/// Keeps the worker from repeating that work, until it is dropped.
pub(super) struct Claim(Advancing, RevocationId);

impl Advancing {
    pub(super) fn claim(&self, receipt: &Receipt) -> Option<Claim> {
        let id = &receipt.revocation.revocation_id;
        let is_free = lock(&self.0).insert(id.clone());
        is_free.then(|| Claim(self.clone(), id.clone()))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let Self(Advancing(claimed), id) = self;
        lock(claimed).remove(id);
    }
}

impl Broker {
    /// Each has a task of its own, so that a long sweep delays no other revocation.
    pub(in crate::broker) async fn advance_revocations(self: &Arc<Self>) -> Result<()> {
        for receipt in self.store.read().unfinished_receipts().await? {
            let Some(claim) = self.advancing.claim(&receipt) else { continue };
            let broker = self.clone();
            tokio::spawn(async move {
                let Claim(_, id) = &claim;
                if let Err(problem) = broker.advance(receipt).await {
                    tracing::warn!(revocation_id = %id, %problem, "cannot save the receipt");
                }
                drop(claim);
            });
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
}
