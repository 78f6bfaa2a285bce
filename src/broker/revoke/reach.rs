//! What a responder aims at, and what would fall with it.

use crate::api::{Aim, Preview};
use crate::broker::{Broker, Result, not_found};
use crate::ledger::{Evidence, Item, ItemKind, Origin, RunId, Target};
use crate::policy::{Approval, Caller};
use crate::store::Db;
use crate::time::Timestamp;

impl Broker {
    pub async fn preview_revocation(&self, caller: &Caller, aim: Aim) -> Result<Preview> {
        let target = self.target(caller, aim).await?;
        let mut db = self.store.read();
        let items = Reach::of(&mut db, &target).await?.items(&target);
        let live_credentials = db.live_credentials(&target).await?.values().sum();
        let exposure = self.exposure(&target, Timestamp::now(), Origin::Broker).await?;
        Ok(Preview { target, live_credentials, items, rotate: Vec::from_iter(exposure.rotate) })
    }

    /// A name that matches nothing is an error: a responder must not take a typing slip for a cut.
    pub(super) async fn target(&self, caller: &Caller, aim: Aim) -> Result<Target> {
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
pub struct Reach {
    pub approvals: Vec<Approval>,
    pub runs: Vec<RunId>,
}

impl Reach {
    pub async fn of(db: &mut Db, target: &Target) -> Result<Self> {
        let mut approvals = db.uncleared_approvals(target.skill_id()).await?;
        approvals.retain(|approval| target.takes(approval.name()));
        Ok(Self { approvals, runs: db.runs_of(target).await? })
    }

    pub fn items(&self, target: &Target) -> Vec<Item> {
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
