//! The worker's part: it takes each unfinished revocation on from wherever it stands.

use std::sync::Arc;

use crate::broker::{Broker, Result};
use crate::ledger::{Evidence, Item, ItemKind, Receipt, RevocationState, RunOutcome};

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
