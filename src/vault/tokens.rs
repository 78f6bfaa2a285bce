//! Minting, looking up and revoking single tokens.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use serde::Deserialize;
use vaultrs::api::token::requests::{
    CreateRoleTokenRequest, LookupTokenAccessorRequest, RevokeTokenAccessorRequest,
};

use super::session::{Call, Options};
use super::{Result, Vault};
use crate::ledger::{Accessor, CredentialId};
use crate::policy::{Approval, ApprovalName, Prefix, Terms};
use crate::secret::Secret;
use crate::time::Timestamp;

pub(super) const MINT_PATH: &str = "auth/token/create/";

/// How long Vault is given to finish making a token. It lists the accessor before it has written the
/// lease, and a look-up in between makes it revoke the token, whoever that is for.
pub const MINT_TIME: Duration = super::TIMEOUT;

pub struct MintedToken {
    pub token: Secret,
    pub accessor: Accessor,
    pub lease_duration: u32,
    pub num_uses: u32,
    pub policies: BTreeSet<String>,
    /// How it differs from what was asked. Such a token must be revoked, not handed out.
    pub mismatch: Option<String>,
}

/// What an accessor leads to.
pub enum Found {
    Ours(LiveToken),
    Foreign,
    Nothing,
}

/// A token under one of our roles, as Vault sees it.
pub struct LiveToken {
    pub accessor: Accessor,
    pub approval: ApprovalName,
    /// From its `meta`, which whoever minted it chose.
    pub claimed_id: Option<CredentialId>,
    /// Zero stands for no limit.
    pub uses_left: u32,
    pub created_at: Timestamp,
}

impl LiveToken {
    /// Whether a credential that it claims bears the claim out, by its role and any known accessor.
    pub fn may_be_of(&self, approval: &ApprovalName, accessor: Option<&Accessor>) -> bool {
        self.approval == *approval && accessor.is_none_or(|its| *its == self.accessor)
    }
}

#[derive(Deserialize)]
struct Minted {
    auth: Auth,
    warnings: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Auth {
    client_token: Secret,
    accessor: Accessor,
    policies: BTreeSet<String>,
    metadata: Option<HashMap<String, String>>,
    lease_duration: u32,
    num_uses: u32,
    renewable: bool,
    orphan: bool,
    entity_id: String,
    token_type: String,
}

#[derive(Deserialize)]
struct Lookup {
    path: String,
    meta: Option<HashMap<String, String>>,
    num_uses: i64,
    creation_time: i64,
}

impl Vault {
    pub async fn mint(
        &self,
        approval: &Approval,
        terms: &Terms,
        credential_id: &CredentialId,
    ) -> Result<MintedToken> {
        let policies = approval.grant.policy_names(&terms.scope);
        let meta = HashMap::from([
            ("skill_id".into(), approval.skill_id.to_string()),
            ("manifest_hash".into(), approval.manifest_hash.to_string()),
            ("policy_revision".into(), approval.name().revision().into()),
            ("credential_id".into(), credential_id.to_string()),
        ]);
        let request = CreateRoleTokenRequest {
            role_name: approval.name().to_string(),
            display_name: Some(approval.skill_id.to_string()),
            meta: Some(meta.clone()),
            policies: Some(policies.iter().cloned().collect()),
            no_default_policy: Some(true),
            num_uses: Some(terms.uses.into()),
            renewable: Some(false),
            ttl: Some(format!("{}s", terms.ttl_seconds)),
            ..CreateRoleTokenRequest::default()
        };
        let Minted { auth, warnings } = self.call(request).await?.parse()?;

        let mismatch = [
            (auth.policies == policies, "has other policies than were asked for"),
            (
                !warnings.iter().flatten().any(|warning| warning.contains("does not exist")),
                "names a policy that does not exist",
            ),
            // Vault may shorten it to the token mount's maximum.
            ((1..=terms.ttl_seconds).contains(&auth.lease_duration), "would live too long"),
            (auth.num_uses == terms.uses, "has another number of uses than was asked for"),
            (!auth.renewable, "is renewable"),
            (auth.orphan, "is not an orphan"),
            (auth.entity_id.is_empty(), "belongs to an identity entity"),
            (auth.token_type == "service", "is not a service token"),
            (auth.metadata == Some(meta), "has other metadata than was asked for"),
        ]
        .into_iter()
        .find_map(|(as_asked, fault)| (!as_asked).then(|| format!("Vault's token {fault}")));
        Ok(MintedToken {
            token: auth.client_token,
            accessor: auth.accessor,
            lease_duration: auth.lease_duration,
            num_uses: auth.num_uses,
            policies,
            mismatch,
        })
    }

    /// Returns whether the token was still live.
    pub async fn revoke_token(&self, accessor: &Accessor) -> Result<bool> {
        let request = RevokeTokenAccessorRequest { accessor: accessor.to_string() };
        match self.call(request).await {
            // Another revocation has taken the token, and not yet its accessor.
            Err(error) if error.has_status(400) && error.says("token not found") => Ok(false),
            reply => Ok(reply?.status == 204),
        }
    }

    /// Of every token in Vault, whoever minted it. If any is to be looked up, the answer waits for
    /// `mint_time`: see [`MINT_TIME`].
    pub async fn accessors(
        &self,
        is_to_be_looked_up: impl Fn(&Accessor) -> bool,
        mint_time: Duration,
    ) -> Result<HashSet<Accessor>> {
        let listed = self.list_with("auth/token/accessors", Options::PATIENT).await?;
        if listed.iter().any(is_to_be_looked_up) {
            tokio::time::sleep(mint_time).await;
        }
        Ok(listed.into_iter().collect())
    }

    pub async fn look_up(&self, prefix: &Prefix, accessor: &Accessor) -> Result<Found> {
        let lookup = match self.lookup_of(accessor.as_str()).await {
            // Vault says the same to a caller without the right as of an accessor whose token is
            // ending, or was lost in a crash. Only the first is also refused one that cannot exist.
            Err(error) if error.has_status(403) => self.lookup_of("none").await?,
            lookup => lookup?,
        };
        // The uses are -1 for a moment after the last.
        let live = lookup.and_then(|it| Some((u32::try_from(it.num_uses).ok()?, it)));
        let Some((uses_left, lookup)) = live else { return Ok(Found::Nothing) };
        let Some(approval) = role_in(prefix, &lookup.path) else { return Ok(Found::Foreign) };
        Ok(Found::Ours(LiveToken {
            accessor: accessor.clone(),
            approval,
            claimed_id: lookup.meta.and_then(|meta| meta.get("credential_id")?.parse().ok()),
            uses_left,
            created_at: Timestamp::from_millis(lookup.creation_time.saturating_mul(1000)),
        }))
    }

    /// `None` if the token is dead, or is not under one of our roles.
    pub async fn our_token(
        &self,
        prefix: &Prefix,
        accessor: &Accessor,
    ) -> Result<Option<LiveToken>> {
        Ok(match self.look_up(prefix, accessor).await? {
            Found::Ours(token) => Some(token),
            Found::Foreign | Found::Nothing => None,
        })
    }

    async fn lookup_of(&self, accessor: &str) -> Result<Option<Lookup>> {
        match self.call(LookupTokenAccessorRequest { accessor: accessor.into() }).await {
            Err(error) if error.says("invalid accessor") => Ok(None),
            reply => reply?.data().map(Some),
        }
    }

    /// Makes a call that spends no use. The audit log names a dead token only by a hash that
    /// nothing but a call of its own ever shows.
    pub async fn introduce(&self, token: &Secret) -> Result<()> {
        match self.send(&Call::get(super::audit::PREFLIGHT), token, Options::default()).await {
            // The line shows the hashes even if the token has died meanwhile.
            Err(error) if error.has_status(403) => Ok(()),
            reply => reply.map(drop),
        }
    }

    /// The display name of the token that this connection uses.
    pub async fn whoami(&self) -> Result<String> {
        #[derive(Deserialize)]
        struct Own {
            display_name: String,
        }
        let own: Own = self.call(Call::get("auth/token/lookup-self")).await?.data()?;
        Ok(own.display_name)
    }
}

/// The approval whose role a mint path names. An edited role can add a suffix to it.
pub(super) fn role_in(prefix: &Prefix, path: &str) -> Option<ApprovalName> {
    prefix.role(path.strip_prefix(MINT_PATH)?.split('/').next()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_a_credentials_only_under_its_role_and_with_its_accessor() {
        let [role, other_role] = ["one", "other"]
            .map(|id| format!("skill_{id}_000000000000_000000000000").parse().unwrap());
        let [accessor, other] = ["a", "b"].map(|letter| letter.repeat(24).parse().unwrap());
        let token = LiveToken {
            accessor,
            approval: role,
            claimed_id: None,
            uses_left: 1,
            created_at: Timestamp::now(),
        };
        assert!(token.may_be_of(&token.approval, Some(&token.accessor)));
        assert!(token.may_be_of(&token.approval, None));
        assert!(!token.may_be_of(&token.approval, Some(&other)));
        assert!(!token.may_be_of(&other_role, None));
    }
}
