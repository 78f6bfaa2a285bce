//! What a line of Vault's audit log says about our tokens and objects.
//!
//! Vault writes two lines for a request. The first tells of a use, since it is there even if no
//! answer follows. The second tells of effects, since only it says whether they happened.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::objects::{POLICIES, ROLES};
use super::tokens::role_in;
use crate::ledger::{CredentialId, Label};
use crate::policy::{ApprovalName, Prefix};
use crate::time::Timestamp;

/// Spends no use. The `vault` command calls it before `kv` commands.
pub(super) const PREFLIGHT: &str = "sys/internal/ui/mounts";
/// Starts the correlation ID of the broker's marks.
pub(super) const MARK: &str = "skillkey-mark-";

pub struct Logged {
    pub request_id: Label,
    pub time: Timestamp,
    pub sighting: Option<Sighting>,
}

pub enum Sighting {
    Mark {
        sent_at: Timestamp,
    },
    /// A token that the log knows by these hashes. Only a mint under the broker's policy has a claim.
    Minted {
        approval: ApprovalName,
        claim: Option<CredentialId>,
        hashes: Vec<String>,
        by: String,
    },
    /// The device was enabled, so it logged nothing before.
    DeviceEnabled,
    /// Someone revoked all of the role's tokens.
    RoleRevoked {
        approval: ApprovalName,
        by: String,
    },
    Edited(Edit),
    /// Something that a token did or had done to it. It may not be one of ours.
    Token(Trace, Deed),
}

/// How a line names a token.
pub struct Trace {
    /// Its accessor while it lives, and the hashes of the token itself.
    pub hashes: Vec<String>,
    /// The credential that a live token's `meta` claims, which anyone who may mint can forge.
    pub claim: Option<CredentialId>,
}

#[derive(Serialize, Deserialize)]
pub enum Deed {
    Preflight,
    /// `uses_left` is from before the call, and is absent if the token was dead.
    Call {
        path: String,
        operation: String,
        allowed: bool,
        uses_left: Option<u32>,
    },
    /// A certificate has no lease, so nothing ends it before its time. Of a wrapped answer, the log
    /// shows neither.
    Leased {
        path: String,
        lease_id: Option<Label>,
        valid_until: Option<Timestamp>,
    },
    RevokedItself,
    RevokedBy(String),
}

pub struct Edit {
    pub approval: ApprovalName,
    /// The policy's name, or none for the role.
    pub policy: Option<String>,
    /// With its values hashed. None for a deletion.
    pub body: Option<Value>,
    pub by: String,
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(rename = "type")]
    half: Half,
    time: Timestamp,
    #[serde(default)]
    auth: Auth,
    #[serde(borrow)]
    request: Request<'a>,
    #[serde(default, borrow)]
    response: Response<'a>,
    #[serde(default)]
    error: String,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Half {
    Request,
    Response,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Auth {
    accessor: Option<String>,
    client_token: Option<String>,
    display_name: String,
    policies: Vec<String>,
    metadata: HashMap<String, String>,
    policy_results: Option<PolicyResults>,
    remaining_uses: Option<i64>,
}

#[derive(Deserialize)]
struct PolicyResults {
    allowed: bool,
}

#[derive(Deserialize)]
struct Request<'a> {
    id: Option<Label>,
    #[serde(default)]
    operation: String,
    #[serde(default)]
    path: String,
    client_token: Option<String>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
    #[serde(default)]
    headers: HashMap<String, Vec<String>>,
}

#[derive(Default, Deserialize)]
struct Response<'a> {
    auth: Option<Auth>,
    secret: Option<Leased>,
    wrap_info: Option<serde::de::IgnoredAny>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Leased {
    lease_id: Option<String>,
}

/// What stands in for a line that is too long to read. If a skill made the call, that is an
/// unreadable line, and so a gap. Other such lines are answers that list a great deal.
pub fn stand_in(start: &[u8]) -> &'static [u8] {
    let auth = start.get(..16 << 10).unwrap_or(start);
    memchr::memmem::find(auth, b"\"credential_id\"").map_or(b"", |_| b"(too long)\n")
}

/// `None` if it is not an audit line. What a device or a forwarder put before it is passed over.
pub fn read(line: &[u8], prefix: &Prefix) -> Option<Logged> {
    let line: Line = serde_json::from_slice(line.get(memchr::memchr(b'{', line)?..)?).ok()?;
    let by_broker = line.auth.policies.contains(&prefix.service("broker"));
    let sighting = match line.half {
        Half::Request
            if line.request.path == "sys/audit/test"
                && line.auth.policies.is_empty()
                && line.error.is_empty() =>
        {
            Some(Sighting::DeviceEnabled)
        }
        Half::Request if by_broker => line.mark(),
        Half::Request => line.call(),
        Half::Response if line.error.is_empty() => line.effect(prefix, by_broker),
        Half::Response => None,
    };
    // Only the line with which Vault tests a new device has no ID.
    let request_id = line.request.id.or_else(|| "-".parse().ok())?;
    Some(Logged { request_id, time: line.time, sighting })
}

impl Line<'_> {
    fn mark(&self) -> Option<Sighting> {
        let id = self.request.headers.get("x-correlation-id")?.first()?;
        Some(Sighting::Mark {
            sent_at: Timestamp::from_millis(id.strip_prefix(MARK)?.parse().ok()?),
        })
    }

    fn call(&self) -> Option<Sighting> {
        let Request { path, operation, .. } = &self.request;
        let is_live = self.auth.accessor.is_some();
        let deed = if path.starts_with(PREFLIGHT) {
            Deed::Preflight
        } else if !is_live && self.error.is_empty() {
            // A login, which ignores any token that comes with it.
            return None;
        } else {
            let allowed = self.auth.policy_results.as_ref().is_some_and(|results| results.allowed);
            let uses_left = self.auth.remaining_uses.and_then(|uses| uses.try_into().ok());
            Deed::Call {
                path: path.clone(),
                operation: operation.clone(),
                allowed: allowed && is_live && self.error.is_empty(),
                uses_left: is_live.then(|| uses_left.unwrap_or(0)),
            }
        };
        Some(Sighting::Token(self.caller()?, deed))
    }

    fn effect(&self, prefix: &Prefix, by_broker: bool) -> Option<Sighting> {
        let (path, by) = (self.request.path.as_str(), self.auth.display_name.clone());
        if let Some(approval) = role_in(prefix, path) {
            let minted = self.response.auth.as_ref();
            let hashes = minted
                .iter()
                .flat_map(|it| [&it.accessor, &it.client_token])
                .flatten()
                .cloned()
                .collect();
            let claim = minted.and_then(Auth::claim).filter(|_| by_broker);
            return Some(Sighting::Minted { approval, claim, hashes, by });
        }
        let revoked = |field: &str| {
            let data: HashMap<String, &RawValue> = fields(self.request.data)?;
            let hash = fields(data.get(field).copied())?;
            Some(Sighting::Token(
                Trace { hashes: vec![hash], claim: None },
                Deed::RevokedBy(by.clone()),
            ))
        };
        match path {
            "auth/token/revoke-accessor" => revoked("accessor"),
            "auth/token/revoke" | "auth/token/revoke-orphan" => revoked("token"),
            _ if by_broker => None,
            "auth/token/revoke-self" => Some(Sighting::Token(self.caller()?, Deed::RevokedItself)),
            _ if let Some(role) = path.strip_prefix("sys/leases/revoke-prefix/") => {
                Some(Sighting::RoleRevoked { approval: role_in(prefix, role)?, by })
            }
            _ => self.edit(prefix).map(Sighting::Edited).or_else(|| self.lease()),
        }
    }

    fn edit(&self, prefix: &Prefix) -> Option<Edit> {
        let (approval, policy) = match self.request.path.rsplit_once('/')? {
            (ROLES, role) => (prefix.role(role)?, None),
            (POLICIES | "sys/policy", name) => {
                // As Vault does before it stores a policy.
                let name = name.trim().to_lowercase();
                (prefix.owner_of(&name)?, Some(name))
            }
            _ => return None,
        };
        let body = match self.request.operation.as_str() {
            "create" | "update" | "patch" => Some(fields(self.request.data).unwrap_or_default()),
            "delete" => None,
            _ => return None,
        };
        Some(Edit { approval, policy, body, by: self.auth.display_name.clone() })
    }

    fn lease(&self) -> Option<Sighting> {
        let trace = self.caller().filter(|trace| trace.claim.is_some())?;
        let path = self.request.path.clone();
        let lease_id = self.response.secret.as_ref().and_then(|secret| secret.lease_id.as_ref());
        let deed = match lease_id.filter(|id| !id.is_empty()) {
            Some(id) => Deed::Leased { path, lease_id: id.parse().ok(), valid_until: None },
            None if self.response.wrap_info.is_some() => {
                Deed::Leased { path, lease_id: None, valid_until: None }
            }
            None => {
                let data: HashMap<String, &RawValue> = fields(self.response.data)?;
                data.get("serial_number")?;
                let until: Option<i64> = fields(data.get("expiration").copied());
                let valid_until =
                    until.map(|until| Timestamp::from_millis(until.saturating_mul(1000)));
                Deed::Leased { path, lease_id: None, valid_until }
            }
        };
        Some(Sighting::Token(trace, deed))
    }

    /// `None` for a live token that claims to be none of ours.
    fn caller(&self) -> Option<Trace> {
        let claim = if self.auth.accessor.is_some() { Some(self.auth.claim()?) } else { None };
        let hashes = [&self.auth.accessor, &self.auth.client_token, &self.request.client_token];
        Some(Trace { hashes: hashes.into_iter().flatten().cloned().collect(), claim })
    }
}

impl Auth {
    fn claim(&self) -> Option<CredentialId> {
        self.metadata.get("credential_id")?.parse().ok()
    }
}

/// A skill can fill `data`, and a `Value` can take a hundred times its room, so read only what counts.
fn fields<'a, T: Deserialize<'a>>(data: Option<&'a RawValue>) -> Option<T> {
    serde_json::from_str(data?.get()).ok()
}
