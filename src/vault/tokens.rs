//! Minting, looking up and revoking single tokens.

use std::collections::{BTreeSet, HashMap};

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

pub struct MintedToken {
    pub token: Secret,
    pub accessor: Accessor,
    pub lease_duration: u32,
    pub num_uses: u32,
    pub policies: BTreeSet<String>,
    /// How it differs from what was asked. Such a token must be revoked, not handed out.
    pub mismatch: Option<String>,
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

    /// Of every token in Vault, whoever minted it.
    pub async fn accessors(&self) -> Result<Vec<Accessor>> {
        self.list_with("auth/token/accessors", Options::PATIENT).await
    }

    /// `None` if the token is dead, or is not under one of our roles.
    pub async fn our_token(
        &self,
        prefix: &Prefix,
        accessor: &Accessor,
    ) -> Result<Option<LiveToken>> {
        let look_up = || self.call(LookupTokenAccessorRequest { accessor: accessor.to_string() });
        let reply = match look_up().await {
            // Vault also says this of a token that ends during the call. Only a true refusal lasts.
            Err(error) if error.has_status(403) && error.says("permission denied") => {
                look_up().await
            }
            reply => reply,
        };
        let lookup: Lookup = match reply {
            Err(error) if error.says("invalid accessor") || error.says("bad token") => {
                return Ok(None);
            }
            reply => reply?.data()?,
        };
        let ours = || {
            Some(LiveToken {
                accessor: accessor.clone(),
                approval: role_in(prefix, &lookup.path)?,
                claimed_id: lookup.meta.and_then(|meta| meta.get("credential_id")?.parse().ok()),
                // It is -1 for a moment after the last use.
                uses_left: lookup.num_uses.try_into().ok()?,
                created_at: Timestamp::from_millis(lookup.creation_time.saturating_mul(1000)),
            })
        };
        Ok(ours())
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
