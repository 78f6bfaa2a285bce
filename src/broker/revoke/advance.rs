//! The worker's part: it takes each unfinished revocation on from wherever it stands.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use tokio::sync::Semaphore;

use crate::broker::{Broker, Result};
use crate::ledger::{Evidence, Item, ItemKind, Receipt, RevocationId, RevocationState, RunOutcome};
use crate::sync::lock;

/// How many cuts are made together, and how many sweeps, when many revocations come at once.
pub(in crate::broker) const AT_ONCE: usize = 64;

pub(in crate::broker) struct Advancing {
    claimed: Claimed,
    cuts: Semaphore,
    pub(super) sweeps: Semaphore,
}

/// The revocations that a task of this replica is working on.
type Claimed = Arc<Mutex<HashSet<RevocationId>>>;

/// Keeps the worker from repeating that work, until it is dropped.
pub(super) struct Claim(Claimed, RevocationId);

impl Advancing {
    pub(in crate::broker) fn new() -> Self {
        let (cuts, sweeps) = (Semaphore::new(AT_ONCE), Semaphore::new(AT_ONCE));
        Self { claimed: Claimed::default(), cuts, sweeps }
    }

    pub(super) fn claim(&self, receipt: &Receipt) -> Option<Claim> {
        let id = &receipt.revocation.revocation_id;
        let is_free = lock(&self.claimed).insert(id.clone());
        is_free.then(|| Claim(self.claimed.clone(), id.clone()))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let Self(claimed, id) = self;
        lock(claimed).remove(id);
    }
}

impl Broker {
    /// Each has a task of its own, so that one which takes long does not hold up the rest.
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
        self.confirm_runs(&receipt).await?;
        if receipt.state == RevocationState::Locked {
            let _turn = self.advancing.cuts.acquire().await;
            receipt = self.cut(&receipt).await?;
        }
        if receipt.state == RevocationState::Cut {
            receipt = self.sweep(&receipt).await?;
            self.confirm_runs(&receipt).await?;
        }
        Ok(())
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
