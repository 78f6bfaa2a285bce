//! What a valid manifest may ask only with a second person's approval.

use std::collections::{BTreeMap, BTreeSet};

use super::names::FieldName;
use super::vault_path::Owner;
use super::{
    Credentials, Endpoint, FilePath, Manifest, ProtectedId, RiskTier, Rules, SkillId, VaultPath,
};

type Resources<'a> = Vec<(&'a ProtectedId, &'a FilePath)>;

impl Manifest {
    /// Why it needs elevated review, whatever was approved before. Empty if it does not.
    pub fn review_reasons(&self, id: &SkillId, rules: &Rules) -> Vec<String> {
        let mut reasons = Vec::new();
        if self.risk_tier == RiskTier::L3 {
            reasons.push("is in the highest risk tier, L3".to_owned());
        }
        let protected =
            BTreeSet::from_iter(self.protected_writes(rules).into_iter().map(|(id, _)| id));
        reasons.extend(protected.iter().map(|id| format!("writes the protected resource {id}")));
        reasons.extend(self.shared_vault_paths(id, rules));
        reasons.extend(self.absolute_paths(rules));
        reasons
    }

    /// The protected resources that `write` names, each with its entry. A folder that merely holds
    /// one does not count, and does not make it writable.
    pub fn protected_writes<'a>(&'a self, rules: &'a Rules) -> Resources<'a> {
        self.files.write.iter().filter_map(|path| Some((rules.protected_id(path)?, path))).collect()
    }

    /// The protected resources that `write` names as a whole, and the others. A symlink from one of
    /// the others to one of the first, as from CLAUDE.md to AGENTS.md, leaves that its grant.
    pub fn declared_and_other_resources<'a>(
        &self,
        rules: &'a Rules,
    ) -> (Resources<'a>, Resources<'a>) {
        let is_declared = |place| self.files.write.iter().any(|path| rules.locate(path) == place);
        rules.protected_resources.iter().partition(|(_, place)| is_declared(*place))
    }

    fn shared_vault_paths(&self, id: &SkillId, rules: &Rules) -> BTreeSet<String> {
        let granted = self.credentials.vault.iter().map(|grant| &grant.path);
        granted
            .chain(self.credentials.secrets.iter().map(|secret| &secret.path))
            .filter(|path| !rules.owners(path).any(|owner| owner == Owner::Skill(id.as_str())))
            .map(|path| format!("uses the Vault path {path}, outside its own prefix"))
            .collect()
    }

    fn absolute_paths(&self, rules: &Rules) -> Vec<String> {
        let programs = self.program_paths().collect();
        let readable: BTreeSet<_> =
            rules.readable_paths.union(&rules.writable_paths).cloned().collect();
        let mut reasons = Vec::new();
        for (verb, paths, allowed) in [
            ("reads", &self.files.read, &readable),
            ("reads and writes", &self.files.write, &rules.writable_paths),
            ("runs", &programs, &readable),
        ] {
            let absolute = paths.iter().filter(|path| matches!(path, FilePath::Absolute(_)));
            let outside =
                absolute.filter(|path| !allowed.iter().any(|allowed| allowed.covers(path)));
            reasons.extend(outside.map(|path| format!("{verb} {path}, outside the workspace")));
        }
        reasons
    }
}

/// The values that approved versions kept behind a stand-in, with their hosts. Each is as the last
/// version that had it left it, so dropping it for one version hides nothing.
pub struct BoundSecrets<'a>(BTreeMap<(&'a VaultPath, &'a FieldName), BTreeSet<Endpoint>>);

impl<'a> BoundSecrets<'a> {
    /// Takes the latest first.
    pub fn of(approved: impl IntoIterator<Item = &'a Manifest>) -> Self {
        let mut bound = BTreeMap::new();
        for version in approved {
            let mut own = BTreeMap::<_, BTreeSet<_>>::new();
            for old in &version.credentials.secrets {
                own.entry(old.value()).or_default().extend(old.hosts.iter().cloned());
            }
            for (value, hosts) in own {
                bound.entry(value).or_insert(hosts);
            }
        }
        bound.retain(|_, hosts| !hosts.is_empty());
        Self(bound)
    }

    /// How they could go further under `new`. Each way needs elevated review.
    pub fn widened_by(&self, new: &Manifest) -> BTreeSet<String> {
        let (Credentials { vault, secrets, .. }, mut reasons) = (&new.credentials, BTreeSet::new());
        for (&(path, field), hosts) in &self.0 {
            let secret = format!("`{field}` of {path}");
            let mut is_exposed = vault.iter().any(|grant| grant.path.covers(path.as_str()));
            for new in secrets.iter().filter(|new| new.value() == (path, field)) {
                is_exposed |= !new.has_stand_in();
                let added = new.hosts.iter().filter(|host| !host.is_within(hosts));
                reasons.extend(added.map(|host| format!("sends {secret} to the new host {host}")));
            }
            if is_exposed {
                reasons.insert(format!(
                    "can get the real value of {secret}, which was limited to its `hosts`"
                ));
            }
        }
        reasons
    }
}
