//! Revocation is a lock, then a cut, then a sweep.
//!
//! The **lock**, in the database, stops issuance and runs. The **cut** deletes the policies, which
//! denies all their tokens at once. The **sweep** deletes the roles and revokes the tokens.

mod advance;
mod direct;
mod erase;
mod exposure;
mod recover;

pub use direct::revoke_directly;

use super::{Broker, Result, not_found};
use crate::api::{Aim, Preview, ProvenReceipt, RevocationList, RevocationRequest};
use crate::ledger::{
    CredentialState, Ending, Event, Evidence, Item, ItemKind, Origin, Proof, Receipt, Revocation,
    RevocationId, Target,
};
use crate::policy::{Approval, ApprovalState, Caller};
use crate::store::{Db, Tx};
use crate::time::Timestamp;

impl Broker {
    /// Returns at the cut, or at the lock if Vault cannot be reached. The worker does the rest.
    pub async fn revoke(
        &self,
        caller: &Caller,
        request: RevocationRequest,
    ) -> Result<ProvenReceipt> {
        let target = self.target(caller, request.target).await?;
        let revocation = Revocation::new(target, request.reason, caller.into(), Origin::Broker);
        let mut tx = self.store.begin().await?;
        let receipt = lock(&mut tx, revocation).await?;
        tx.commit().await?;

        self.cut_now(&receipt).await?;
        self.receipt(caller, &receipt.revocation.revocation_id).await
    }

    pub(super) async fn cut_now(&self, receipt: &Receipt) -> Result<()> {
        // The worker repeats whichever of these fails.
        let (_, cut) = tokio::join!(self.pass_on_stop_orders(), self.cut(receipt));
        self.revocations_await.notify_one();
        cut.map(drop)
    }

    pub async fn preview_revocation(&self, caller: &Caller, aim: Aim) -> Result<Preview> {
        let target = self.target(caller, aim).await?;
        let mut db = self.store.read();
        let items = Reach::of(&mut db, &target).await?.items(&target);
        let live_credentials = db.live_credentials(&target).await?.values().sum();
        let exposure = self.exposure(&target, Timestamp::now(), Origin::Broker).await?;
        Ok(Preview { target, live_credentials, items, rotate: Vec::from_iter(exposure.rotate) })
    }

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
        let mut revocations = self.store.read().latest_receipts().await?;
        revocations
            .retain(|receipt| caller.require_skill(receipt.revocation.target.skill_id()).is_ok());
        Ok(RevocationList { revocations })
    }

    /// A name that matches nothing is an error: a responder must not take a typing slip for a cut.
    async fn target(&self, caller: &Caller, aim: Aim) -> Result<Target> {
        let mut db = self.store.read();
        let credential = match aim {
            Aim::All => return Ok(caller.require_skill(None).map(|()| Target::All)?),
            Aim::Skill { skill_id, manifest_hash } => {
                caller.require_skill(Some(&skill_id))?;
                return match manifest_hash {
                    None if db.has_skill(&skill_id).await? => Ok(Target::Skill { skill_id }),
                    None => Err(not_found(format_args!("skill `{skill_id}`"))),
                    Some(manifest_hash)
                        if db.version(&skill_id, &manifest_hash).await?.is_some() =>
                    {
                        Ok(Target::Version { skill_id, manifest_hash })
                    }
                    Some(hash) => Err(not_found(format_args!("version {hash} of `{skill_id}`"))),
                };
            }
            Aim::Credential(id) => db.credential(&id).await?,
            Aim::Accessor(accessor) => db.credential_with(&accessor).await?,
        };
        let credential = credential.ok_or_else(|| not_found("such credential in the ledger"))?;
        let skill_id = credential.approval.skill_id().clone();
        caller.require_skill(Some(&skill_id))?;
        Ok(Target::Credential { skill_id, credential_id: credential.credential_id })
    }
}

/// What falls with a target, as far as the database knows.
struct Reach {
    approvals: Vec<Approval>,
    runs: Vec<crate::ledger::RunId>,
}

impl Reach {
    async fn of(db: &mut Db, target: &Target) -> Result<Self> {
        let mut approvals = db.uncleared_approvals(target.skill_id()).await?;
        approvals.retain(|approval| target.takes(approval.name()));
        Ok(Self { approvals, runs: db.runs_of(target).await? })
    }

    fn items(&self, target: &Target) -> Vec<Item> {
        let pending =
            |kind, name: &dyn ToString| Item::new(kind, name.to_string(), Evidence::Pending);
        let policies = self.approvals.iter().flat_map(|approval| &approval.grant.policies);
        policies
            .map(|policy| pending(ItemKind::Policy, &policy.name))
            .chain(self.approvals.iter().map(|approval| pending(ItemKind::Role, approval.name())))
            .chain(target.credential_id().map(|id| pending(ItemKind::Token, id)))
            .chain(self.runs.iter().map(|run| pending(ItemKind::Run, run)))
            .collect()
    }
}

/// Its cost does not grow with the number of tokens: they count as revoked through their approval.
pub(super) async fn lock(tx: &mut Tx, revocation: Revocation) -> Result<Receipt> {
    let Revocation { revocation_id, target, ordered_by, .. } = &revocation;
    let reach = Reach::of(tx, target).await?;
    tx.record(ordered_by.clone(), target.subject(), Event::RevocationLocked(revocation.clone()));
    tx.lock(target).await?;
    for approval in &reach.approvals {
        if approval.state != ApprovalState::Revoked {
            tx.end_approval(ordered_by.clone(), approval, ApprovalState::Revoked).await?;
        }
        tx.retire(approval.name()).await?;
    }
    let cause = format!("{target} was revoked ({revocation_id})");
    if let Some(id) = target.credential_id()
        && let Some(credential) = tx.credential(id).await?.filter(|it| !it.has_ended())
    {
        let ending = Ending::because(&cause);
        tx.end_credential(ordered_by.clone(), &credential, CredentialState::Revoked, ending, None)
            .await?;
    }
    for run in &reach.runs {
        tx.order_stop(run, &cause).await?;
    }
    let items = reach.items(target);
    let mut receipt = Receipt::new(revocation);
    receipt.update(items);
    let as_code = reach.approvals.iter().filter(|approval| approval.as_code);
    receipt.remove_from_code = as_code.map(|approval| approval.name().clone()).collect();
    tx.save_receipt(&receipt).await.map(|()| receipt)
}
