//! Removing approvals from Vault, with whichever token is at hand, and the evidence of it.

use crate::ledger::{Evidence, Item, ItemKind};
use crate::policy::ApprovalName;
use crate::vault::{Vault, VaultError, for_each};

/// One failure must not spare the other objects, so each is tried and the first failure is kept.
#[derive(Default)]
pub struct Erased {
    pub items: Vec<Item>,
    pub failure: Option<VaultError>,
}

impl Erased {
    pub async fn policies(vault: &Vault, names: Vec<String>) -> Self {
        let delete = |name: String| async move { (vault.delete_policy(&name).await, name) };
        Self::each(ItemKind::Policy, names, delete).await
    }

    pub async fn roles_and_tokens(vault: &Vault, names: Vec<ApprovalName>) -> Self {
        let delete = |name: ApprovalName| async move {
            (vault.delete_role_and_tokens(&name).await, name.to_string())
        };
        Self::each(ItemKind::Role, names, delete).await
    }

    async fn each<T, F>(kind: ItemKind, names: Vec<T>, erase: impl Fn(T) -> F) -> Self
    where
        F: Future<Output = (Result<bool, VaultError>, String)>,
    {
        let attempt = |name| {
            let attempt = erase(name);
            async move {
                match attempt.await {
                    // No use in waiting as long again for each of the rest.
                    (Err(error @ VaultError::Timeout { .. }), _) => Err(error),
                    outcome => Ok(outcome),
                }
            }
        };
        let mut erased = Self::default();
        match for_each(names, attempt).await {
            Err(error) => erased.failure = Some(error),
            Ok(outcomes) => {
                for (outcome, name) in outcomes {
                    erased.items.push(Item::new(
                        kind,
                        name,
                        Evidence::of(matches!(outcome, Ok(true))),
                    ));
                    erased.failure = erased.failure.or(outcome.err());
                }
            }
        }
        erased
    }

    pub fn is_confirmed(&self) -> bool {
        self.failure.is_none() && self.items.iter().all(|item| item.evidence == Evidence::Confirmed)
    }
}
