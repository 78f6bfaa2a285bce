//! What a revocation cannot take back by itself: secrets that were read, and secrets that were made.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::broker::{Broker, Result};
use crate::ledger::{Evidence, Item, ItemKind, Receipt, Revocation, Target};
use crate::manifest::{Capability, Manifest, VaultPath};
use crate::policy::KeyName;
use crate::store::Holding;
use crate::time::Timestamp;
use crate::vault::Mounts;

/// How long after the cut a request that Vault had already let in may still be logged.
const IN_FLIGHT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Exposure {
    pub rotate: BTreeSet<VaultPath>,
    pub held_by_supervisors: BTreeMap<VaultPath, BTreeSet<KeyName>>,
    /// The paths that give dynamic secrets, each with when a token first reached it.
    pub dynamic: BTreeMap<VaultPath, Timestamp>,
    /// Without Vault's list of mounts, every path is taken for a static secret.
    failure: Option<crate::vault::VaultError>,
}

impl Exposure {
    fn add(&mut self, holding: &Holding, manifest: &Manifest, mounts: &Mounts) {
        let credentials = &manifest.credentials;
        for path in &holding.scope {
            if mounts.can_give_dynamic(path) {
                let since = self.dynamic.entry(path.clone()).or_insert(holding.since);
                *since = holding.since.min(*since);
            }
            let grant = credentials.vault.iter().find(|grant| grant.path == *path);
            let is_readable =
                grant.is_none_or(|grant| grant.capabilities.contains(&Capability::Read));
            if !is_readable || !mounts.can_give_static(path) {
                continue;
            }
            let mut bindings = credentials.secrets.iter().filter(|secret| secret.path == *path);
            if holding.for_supervisor && bindings.all(|secret| !secret.hosts.is_empty()) {
                self.held_by_supervisors
                    .entry(path.clone())
                    .or_default()
                    .insert(holding.caller.clone());
            } else {
                self.rotate.insert(path.clone());
            }
        }
    }
}

impl Broker {
    /// Of the tokens that were really issued, by the scopes that they really had.
    pub(super) async fn exposure(&self, target: &Target, until: Timestamp) -> Result<Exposure> {
        let mut db = self.store.read();
        let (holdings, mounts) = tokio::join!(db.holdings(target, until), self.vault.mounts());
        let mut exposure =
            Exposure { failure: mounts.as_ref().err().cloned(), ..Exposure::default() };
        let mounts = mounts.unwrap_or_default();
        for holding in holdings? {
            if let Some(version) = db.version(&holding.skill_id, &holding.manifest_hash).await? {
                exposure.add(&holding, &version.manifest, &mounts);
            }
        }
        exposure.held_by_supervisors.retain(|path, _| !exposure.rotate.contains(path));
        Ok(exposure)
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
        let mut items = Vec::new();
        if !exposure.dynamic.is_empty() {
            let is_read = |until: Option<Timestamp>| until.is_some_and(|until| last_lease <= until);
            let mut coverage = self.store.read().coverage().await?;
            if !is_read(coverage.complete_until()) {
                self.read_log_up_to_now().await?;
                coverage = self.store.read().coverage().await?;
            }
            let may_come = !is_read(coverage.complete_until())
                && !coverage.nodes.is_empty()
                && Timestamp::now() < last_lease + self.settings.timing.audit_lag;
            items.extend(exposure.dynamic.iter().map(|(path, since)| {
                let item = |evidence| Item::new(ItemKind::DynamicPath, path, evidence);
                match coverage.spans(*since, last_lease) {
                    true => item(Evidence::Confirmed).noting("the audit log names every lease"),
                    false if may_come => item(Evidence::Pending).noting("waiting for the audit log"),
                    false => item(Evidence::Unknown).noting(
                        "no audit log covers the whole time, so there may be leases that are not listed",
                    ),
                }
            }));
        }
        self.follow_leases().await?;
        for lease in self.store.read().leases_at(target, *ordered_at).await? {
            let evidence = match (&lease.lease_id, lease.valid_until) {
                (Some(_), _) => Evidence::of(lease.gone_at.is_some()),
                (None, Some(until)) => Evidence::NotRevocable { until },
                (None, None) => Evidence::Unknown,
            };
            let name = lease
                .lease_id
                .map_or(format!("{} ({})", lease.path, lease.lease_key), |id| id.to_string());
            items.push(Item::new(ItemKind::Lease, name, evidence));
        }
        Ok(items)
    }
}
