//! Adding what an attempt learnt to a receipt, and serving receipts with their proofs.

use super::erase::Erased;
use super::exposure::Exposure;
use crate::api::{Problem, ProvenReceipt, RevocationList};
use crate::broker::{Broker, Result, not_found};
use crate::ledger::{Evidence, Item, ItemKind, Proof, Receipt, RevocationId, RevocationState};
use crate::policy::Caller;

/// What one attempt learnt.
#[derive(Default)]
pub struct Progress {
    pub items: Vec<Item>,
    pub exposure: Option<Exposure>,
    pub obstacle: Option<Problem>,
}

impl Progress {
    pub fn add(&mut self, erased: Erased) {
        self.items.extend(erased.items);
        self.take(erased.failure.map_or(Ok(()), Err));
    }

    pub fn learn(&mut self, items: Result<Vec<Item>>) {
        let items = self.take(items);
        self.items.extend(items.into_iter().flatten());
    }

    pub fn take<T>(&mut self, outcome: std::result::Result<T, impl Into<Problem>>) -> Option<T> {
        outcome.map_err(|error| self.obstacle.get_or_insert(error.into())).ok()
    }

    /// The receipt reaches `goal` if nothing stood in the way and nothing that it needs is pending.
    pub fn apply(self, receipt: &mut Receipt, goal: RevocationState) {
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
    pub async fn receipt(&self, caller: &Caller, id: &RevocationId) -> Result<ProvenReceipt> {
        let mut db = self.store.read();
        let (receipt, seq) =
            db.receipt(id).await?.ok_or_else(|| not_found(format_args!("revocation {id}")))?;
        caller.require_skill(receipt.revocation.target.skill_id())?;
        let tree = db.tree().await?;
        let entry =
            db.entry(seq).await?.ok_or_else(|| not_found(format_args!("ledger entry {seq}")))?;
        let path =
            db.merkle_path(tree.size(), seq).await?.iter().map(ToString::to_string).collect();
        let proof = Proof { entry: entry.body, path, checkpoint: self.sign(&tree, None)? };
        Ok(ProvenReceipt { receipt, proof })
    }

    pub async fn revocations(&self, caller: &Caller) -> Result<RevocationList> {
        let _turn = self.limiter.listings.turn().await?;
        Ok(RevocationList { revocations: self.store.read().latest_receipts(caller).await? })
    }

    /// Changes the receipt as it is stored now, since another replica may have got further.
    pub(super) async fn save(
        &self,
        receipt: &Receipt,
        change: impl FnOnce(&mut Receipt),
    ) -> Result<Receipt> {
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
