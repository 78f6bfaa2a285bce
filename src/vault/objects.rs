//! The policies and token role that an approval consists of.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::json;
use vaultrs::api::token::requests::DeleteTokenRoleRequest;

use super::session::{Call, Options};
use super::tokens::MINT_PATH;
use super::{Result, Vault, VaultError, for_each};
use crate::ledger::FindingKind;
use crate::policy::{ApprovalName, Grant, Prefix, RoleSettings};

pub(super) const POLICIES: &str = "sys/policies/acl";
pub(super) const ROLES: &str = "auth/token/roles";

/// Approvals, each with the names of its policies.
pub type Inventory = BTreeMap<ApprovalName, BTreeSet<String>>;

/// One way in which Vault differs from an approval.
#[derive(Clone)]
pub struct Drift {
    pub kind: FindingKind,
    /// The object is gone, which takes access away and cannot add any.
    pub absent: bool,
    pub detail: String,
}

impl Vault {
    /// The role comes last, so that nothing can be minted before its policies exist.
    pub async fn write_grant(&self, grant: &Grant) -> Result<()> {
        for_each(&grant.policies, |policy| self.write_policy(&policy.name, &policy.text)).await?;
        self.call(Call::post(format!("{ROLES}/{}", grant.name), json!(grant.role))).await.map(drop)
    }

    pub(super) async fn write_policy(&self, name: &str, text: &str) -> Result<()> {
        self.call(Call::post(format!("{POLICIES}/{name}"), json!({"policy": text}))).await.map(drop)
    }

    async fn policy(&self, name: &str) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Policy {
            policy: String,
        }
        Ok(self.read(format!("{POLICIES}/{name}")).await?.map(|Policy { policy }| policy))
    }

    async fn role(&self, name: &ApprovalName) -> Result<Option<RoleSettings>> {
        self.read(format!("{ROLES}/{name}")).await
    }

    /// Reads the grant's objects back. Empty if all are as they were approved.
    pub async fn drift(&self, grant: &Grant) -> Result<Vec<Drift>> {
        fn compare<T: PartialEq>(
            kind: FindingKind,
            object: String,
            found: Option<T>,
            approved: &T,
        ) -> Option<Drift> {
            let absent = found.is_none();
            let fault = if absent { "is not in Vault" } else { "differs from what was approved" };
            (found.as_ref() != Some(approved)).then(|| Drift {
                kind,
                absent,
                detail: format!("{object} {fault}"),
            })
        }
        let mut drift = Vec::new();
        for policy in &grant.policies {
            let (object, found) = (format!("policy {}", policy.name), self.policy(&policy.name));
            drift.extend(compare(FindingKind::PolicyDrift, object, found.await?, &policy.text));
        }
        let (object, found) = (format!("role {}", grant.name), self.role(&grant.name));
        drift.extend(compare(FindingKind::RoleDrift, object, found.await?, &grant.role));
        Ok(drift)
    }

    /// Every approval under the prefix that has a policy in Vault.
    pub async fn policies(&self, prefix: &Prefix) -> Result<Inventory> {
        let mut inventory = Inventory::new();
        for policy in self.list::<String>(POLICIES).await? {
            if let Some(owner) = prefix.owner_of(&policy) {
                inventory.entry(owner).or_default().insert(policy);
            }
        }
        Ok(inventory)
    }

    /// Every approval under the prefix that has a policy, a role or a token in Vault.
    pub async fn inventory(&self, prefix: &Prefix) -> Result<Inventory> {
        let with_tokens = format!("sys/leases/lookup/{}", MINT_PATH.trim_end_matches('/'));
        let (mut inventory, roles, with_tokens) = tokio::try_join!(
            self.policies(prefix),
            self.list::<String>(ROLES),
            self.list::<String>(&with_tokens)
        )?;
        let names = roles.iter().chain(&with_tokens);
        for owner in names.filter_map(|name| prefix.role(name.trim_end_matches('/'))) {
            inventory.entry(owner).or_default();
        }
        Ok(inventory)
    }

    /// Denies every token that carries the policy, however many there are. Returns whether it then
    /// reads back as absent: Vault answers a deletion alike whether or not it did anything.
    pub async fn delete_policy(&self, name: &str) -> Result<bool> {
        self.call(Call::delete(format!("{POLICIES}/{name}"))).await?;
        Ok(self.policy(name).await?.is_none())
    }

    /// Revokes every token minted through the role, known to us or not. Returns whether Vault then
    /// has neither the role nor any of its tokens.
    pub async fn delete_role_and_tokens(&self, name: &ApprovalName) -> Result<bool> {
        self.call(DeleteTokenRoleRequest { role_name: name.to_string() }).await?;
        let revoke = Call::post(format!("sys/leases/revoke-prefix/{MINT_PATH}{name}"), json!({}));
        self.call_with(revoke, Options::PATIENT).await?;
        let tokens = self.list::<String>(&format!("sys/leases/lookup/{MINT_PATH}{name}")).await?;
        Ok::<_, VaultError>(tokens.is_empty() && self.role(name).await?.is_none())
    }
}
