//! What a revocation cannot take back by itself: secrets that were read, and secrets that were made.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::broker::{Broker, Result};
use crate::ledger::{
    Evidence, FindingKind, Item, ItemKind, Label, Origin, Receipt, Revocation, Target,
};
use crate::manifest::{Capability, Credentials, Manifest, SkillId, VaultPath};
use crate::policy::KeyName;
use crate::store::{Coverage, Lease, StoredVersion};
use crate::time::Timestamp;
use crate::vault::{Mounts, Recall, VaultError};

/// How long after the cut a request that Vault had already let in may still be logged.
const IN_FLIGHT: Duration = Duration::from_millis(500);
const UNLOGGED: &str =
    "no audit log accounts for every use, so there may be leases that are not listed";
const MAY_LAST: &str = "Vault cannot take back all that this engine gives, such as STS credentials, \
    access tokens and SSH certificates; end them at their source, or wait until they expire";

#[derive(Default)]
pub struct Exposure {
    pub rotate: BTreeSet<VaultPath>,
    pub held_by_supervisors: BTreeMap<VaultPath, BTreeSet<KeyName>>,
    /// Why the ledger may not know all that a skill's tokens reached.
    pub doubts: BTreeMap<SkillId, &'static str>,
    /// The paths that give dynamic secrets, each with when a token first reached it. That is `None`
    /// where the audit log is known not to account for every use.
    dynamic: BTreeMap<VaultPath, Option<Timestamp>>,
    /// Without Vault's list of mounts, every path is taken for a static secret.
    failure: Option<VaultError>,
    mounts: Mounts,
}

impl Exposure {
    /// `supervisor` is who held the token, if that was to keep the values from the skill.
    fn add(
        &mut self,
        path: &VaultPath,
        manifest: &Manifest,
        mounts: &Mounts,
        since: Option<Timestamp>,
        supervisor: Option<&KeyName>,
    ) {
        if mounts.can_give_dynamic(path) {
            let known = self.dynamic.entry(path.clone()).or_insert(since);
            *known = since.min(*known);
        }
        let Credentials { vault, secrets, .. } = &manifest.credentials;
        let grant = vault.iter().find(|grant| grant.path == *path);
        let is_readable = grant.is_none_or(|grant| grant.capabilities.contains(&Capability::Read));
        if !is_readable || !mounts.can_give_static(path) {
            return;
        }
        let is_stand_in =
            secrets.iter().all(|secret| secret.path != *path || secret.has_stand_in());
        match supervisor.filter(|_| is_stand_in) {
            Some(name) => {
                self.held_by_supervisors.entry(path.clone()).or_default().insert(name.clone())
            }
            None => self.rotate.insert(path.clone()),
        };
    }
}

fn doubt(kind: FindingKind) -> Option<&'static str> {
    match kind {
        FindingKind::PolicyDrift | FindingKind::RoleDrift => Some(
            "its policies or role were changed in Vault, so it may have read more than is listed",
        ),
        FindingKind::UnknownToken => {
            Some("it had tokens outside the ledger, so its manifests' whole scope is listed")
        }
        _ => None,
    }
}

impl Broker {
    /// Of the tokens that were really issued, by the scopes that they really had. Where the ledger
    /// may lack some, it is all that any approved version could reach.
    pub(super) async fn exposure(
        &self,
        target: &Target,
        until: Timestamp,
        origin: Origin,
    ) -> Result<Exposure> {
        let mut db = self.store.read();
        let (holdings, mounts) = tokio::join!(db.holdings(target, until), self.vault.mounts());
        let mut exposure =
            Exposure { failure: mounts.as_ref().err().cloned(), ..Exposure::default() };
        let mounts = mounts.unwrap_or_default();
        for holding in holdings? {
            let Some(version) = db.version(&holding.skill_id, &holding.manifest_hash).await? else {
                continue;
            };
            let since = (!holding.has_unseen_uses).then_some(holding.since);
            let supervisor = holding.for_supervisor.then_some(&holding.caller);
            holding
                .scope
                .iter()
                .for_each(|path| exposure.add(path, &version.manifest, &mounts, since, supervisor));
        }
        for path in db.stray_reads(target).await?.iter().filter_map(|path| path.parse().ok()) {
            exposure.add(&path, &Manifest::default(), &mounts, None, None);
        }

        let findings = db.findings_about(target.skill_id()).await?.into_iter();
        let doubted: BTreeMap<_, _> =
            findings.filter_map(|it| Some((it.subject.skill_id?, doubt(it.kind)?))).collect();
        let lost = (origin == Origin::Recovered)
            .then_some("the database was restored, so the ledger may lack tokens and versions");
        if lost.is_some() || !doubted.is_empty() {
            let add_whole_scope = |StoredVersion { skill_id, manifest, approval, .. }| {
                let why = lost.or(doubted.get(&skill_id).copied());
                let Some((why, approval)) = why.zip(approval.filter(|it| target.takes(it.name())))
                else {
                    return;
                };
                let paths = approval.grant.policies.iter().flat_map(|policy| &policy.path);
                paths.for_each(|path| exposure.add(path, &manifest, &mounts, None, None));
                exposure.doubts.insert(skill_id, why);
            };
            db.each_version(target.skill_id(), add_whole_scope).await?;
        }
        exposure.doubts.extend(target.skill_id().cloned().zip(lost));
        exposure.held_by_supervisors.retain(|path, _| !exposure.rotate.contains(path));
        Ok(Exposure { mounts, ..exposure })
    }

    /// Each lease that we know of, and for each dynamic path whether those are all.
    pub(super) async fn lease_items(
        &self,
        receipt: &Receipt,
        exposure: &Exposure,
    ) -> Result<Vec<Item>> {
        if let Some(failure) = &exposure.failure {
            return Err(failure.clone().into());
        }
        let Revocation { target, ordered_at, .. } = &receipt.revocation;
        let last_lease = receipt.cut_at.unwrap_or_else(Timestamp::now) + IN_FLIGHT;
        let is_read = |coverage: &Coverage| {
            coverage.complete_until().is_some_and(|until| last_lease <= until)
        };
        let mut db = self.store.read();
        if !exposure.dynamic.is_empty() && !is_read(&db.coverage().await?) {
            self.read_log_up_to_now().await?;
        }
        // The coverage is read first, so that every lease within it is among those read after.
        let coverage = db.coverage().await?;
        self.follow_leases().await?;
        let leases = db.leases_at(target, *ordered_at).await?;

        let may_come = !is_read(&coverage)
            && !coverage.nodes.is_empty()
            && Timestamp::now() < last_lease + self.settings.timing.audit_lag;
        let paths = exposure.dynamic.iter().map(|(path, since)| {
            let item =
                |evidence, note| Item::new(ItemKind::DynamicPath, path, evidence).noting(note);
            let is_hidden = leases.iter().any(|it| it.is_wrapped() && path.covers(&it.path));
            let is_known = since.is_some_and(|since| coverage.spans(since, last_lease));
            match exposure.mounts.recall(path.as_str()) {
                _ if may_come => item(Evidence::Pending, "waiting for the audit log"),
                Recall::NotAlways => item(Evidence::Unknown, MAY_LAST),
                _ if is_known && !is_hidden => {
                    item(Evidence::Confirmed, "the audit log names every lease")
                }
                _ => item(Evidence::Unknown, UNLOGGED),
            }
        });
        let leases = leases.iter().map(|it| lease_item(it, exposure.mounts.recall(&it.path)));
        Ok(paths.chain(leases).collect())
    }
}

fn lease_item(lease: &Lease, recall: Recall) -> Item {
    let Lease { lease_key, path, lease_id, valid_until, gone_at } = lease;
    let name = lease_id.as_ref().map_or_else(|| format!("{path} ({lease_key})"), Label::to_string);
    let item = |evidence| Item::new(ItemKind::Lease, &name, evidence);
    match (lease_id, *valid_until, recall) {
        (_, Some(until), _) => item(Evidence::NotRevocable { until }),
        (Some(_), ..) if gone_at.is_none() => item(Evidence::Pending),
        (Some(_), _, Recall::WithLease) => item(Evidence::Confirmed),
        (Some(_), ..) | (.., Recall::NotAlways) => item(Evidence::Unknown).noting(MAY_LAST),
        (None, ..) => item(Evidence::Unknown)
            .noting("the answer was wrapped, and can be unwrapped without the token"),
    }
}
