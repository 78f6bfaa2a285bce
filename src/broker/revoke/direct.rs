//! `revoke --direct`: the cut and the sweep with a responder's own Vault token, and no broker.

use super::erase::Erased;
use crate::broker::{Result, not_found};
use crate::ledger::{Actor, Origin, Reason, Receipt, Revocation, RevocationState, Target};
use crate::policy::Prefix;
use crate::vault::Vault;

/// The receipt stops at `cut`: only the broker knows of runs, leases and what to rotate.
pub async fn revoke_directly(
    vault: &Vault,
    prefix: &Prefix,
    target: Target,
    reason: Reason,
) -> Result<Receipt> {
    let mut doomed = vault.inventory(prefix).await?;
    doomed.retain(|name, _| target.takes(name));
    if doomed.is_empty() {
        return Err(not_found(format_args!(
            "policy, role or token of {target} under the prefix `{prefix}`"
        )));
    }
    let responder = Actor::vault_user(&vault.whoami().await?);
    let mut receipt = Receipt::new(Revocation::new(target, reason, responder, Origin::Direct));

    // First, so that the broker never takes the missing policies for drift.
    let noted = vault.write_note(prefix, &receipt.revocation).await;
    let policies = Erased::policies(vault, doomed.values().flatten().cloned().collect()).await;
    if policies.is_confirmed() {
        receipt.reach(RevocationState::Cut);
    }
    let roles = Erased::roles_and_tokens(vault, doomed.into_keys().collect()).await;
    receipt.obstacle =
        policies.failure.or(roles.failure).or(noted.err()).map(|error| error.to_string());
    receipt.update(policies.items.into_iter().chain(roles.items));
    Ok(receipt)
}
