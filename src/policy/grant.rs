//! The token role and policies that one approval is in Vault.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::ApprovalName;
use crate::manifest::{Capability, Manifest, VaultPath};

/// Stored with its approval, so that a later release compares Vault with what was really written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Grant {
    pub name: ApprovalName,
    pub role: RoleSettings,
    pub policies: Vec<PolicyDocument>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PolicyDocument {
    pub name: String,
    /// The one path that it opens; none for the base policy, which every token carries.
    pub path: Option<VaultPath>,
    pub text: String,
}

/// Every setting of a token role, because a write merges with whatever Vault already holds.
/// Vault leaves unset ones out when it is read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RoleSettings {
    allowed_policies: BTreeSet<String>,
    allowed_policies_glob: Vec<String>,
    disallowed_policies: Vec<String>,
    disallowed_policies_glob: Vec<String>,
    #[serde(deserialize_with = "null_as_empty")]
    allowed_entity_aliases: Vec<String>,
    orphan: bool,
    renewable: bool,
    path_suffix: String,
    token_bound_cidrs: Vec<String>,
    token_explicit_max_ttl: u32,
    token_no_default_policy: bool,
    token_num_uses: u32,
    token_period: u32,
    token_type: String,
}

fn null_as_empty<'de, D: serde::Deserializer<'de>>(list: D) -> Result<Vec<String>, D::Error> {
    Option::deserialize(list).map(Option::unwrap_or_default)
}

impl Grant {
    /// One policy for each path lets a request narrow its scope by leaving policies out.
    pub fn new(name: ApprovalName, manifest: &Manifest) -> Self {
        let credentials = &manifest.credentials;
        let read = BTreeSet::from([Capability::Read]);
        let own = credentials.vault.iter().map(|grant| (&grant.path, &grant.capabilities));
        let paths: BTreeMap<_, _> =
            own.chain(secret_paths(manifest).into_iter().map(|path| (path, &read))).collect();

        let base = PolicyDocument {
            name: name.to_string(),
            path: None,
            text: json!({"path": {
                "auth/token/lookup-self": {"capabilities": ["read"]},
                "auth/token/revoke-self": {"capabilities": ["update"]},
            }})
            .to_string(),
        };
        let for_paths =
            paths.into_iter().zip(1..).map(|((path, capabilities), n)| PolicyDocument {
                name: format!("{name}_{n}"),
                path: Some(path.clone()),
                text: json!({"path": {path.as_str(): {"capabilities": capabilities}}}).to_string(),
            });
        let policies: Vec<_> = std::iter::once(base).chain(for_paths).collect();

        let role = RoleSettings {
            allowed_policies: policies.iter().map(|policy| policy.name.clone()).collect(),
            // A child would die with the broker's token and inherit its entity's policies.
            orphan: true,
            renewable: false,
            token_explicit_max_ttl: credentials.ttl_seconds(),
            token_no_default_policy: true,
            token_num_uses: credentials.uses().max(supervisor_uses(manifest)),
            token_type: "service".into(),
            ..RoleSettings::default()
        };
        Self { name, role, policies }
    }

    /// The base policy, and those that open the paths in `scope`.
    pub fn policy_names(&self, scope: &BTreeSet<VaultPath>) -> BTreeSet<String> {
        let in_scope =
            |policy: &&PolicyDocument| policy.path.iter().all(|path| scope.contains(path));
        self.policies.iter().filter(in_scope).map(|policy| policy.name.clone()).collect()
    }
}

pub(super) fn secret_paths(manifest: &Manifest) -> BTreeSet<&VaultPath> {
    manifest.credentials.secrets.iter().map(|secret| &secret.path).collect()
}

/// One read of each path and one to spare: a token's last use also ends its dynamic secrets.
pub(super) fn supervisor_uses(manifest: &Manifest) -> u32 {
    secret_paths(manifest).len().try_into().unwrap_or(u32::MAX).saturating_add(1)
}
