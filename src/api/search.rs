//! Looking up an accessor, or a path: who could read this, and who did?

use std::collections::BTreeSet;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::CredentialView;
use crate::ledger::Entry;
use crate::manifest::{Capability, ManifestHash, SkillId, VaultPath, pattern};
use crate::policy::Standing;
use crate::text::{Invalid, is_invisible, parsed_string};
use crate::time::Timestamp;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SearchQuery {
    pub q: SearchTerm,
    /// For older `calls`: the `next` of the page before.
    pub before: Option<u64>,
}

parsed_string! {
    /// An accessor, a credential's ID, part of a skill's ID, or a path or folder in Vault.
    SearchTerm
}

impl SearchTerm {
    pub const MAX_BYTES: usize = 1024;

    /// The API paths that it may mean. `vault kv` leaves out the `data/` that follows the mount,
    /// and a mount can be several segments long.
    pub fn paths(&self) -> Vec<String> {
        const DEEPEST_MOUNT: usize = 4;
        let folder = format!("{self}/");
        let mount_ends = folder.match_indices('/').take(DEEPEST_MOUNT);
        let twins = mount_ends.filter(|_| !folder.contains("/data/")).map(|(end, _)| {
            let (mount, rest) = self.0.split_at(end);
            format!("{mount}/data{rest}")
        });
        std::iter::once(self.0.clone()).chain(twins).collect()
    }
}

impl FromStr for SearchTerm {
    type Err = Invalid;

    /// No message repeats the text, which may be a token.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        static TOKEN: std::sync::LazyLock<regex::Regex> =
            pattern!(r"\b(hv[sbr]\.[\w-]{20}|[sbr]\.\w{24}|skk_\w{20}|eyJ[\w-]+\.eyJ)");
        static URL: std::sync::LazyLock<regex::Regex> =
            pattern!(r"^(https?://[^/]+)?/?v1/([^?]*).*$");
        if TOKEN.is_match(text) {
            return Err(Invalid(
                "that is a token, and was not looked up: search for its accessor, which \
                 `vault token lookup` prints"
                    .into(),
            ));
        }
        let text =
            text.trim_matches(|c: char| c.is_whitespace() || is_invisible(c) || "\"'`".contains(c));
        if text.starts_with("hmac-sha256:") {
            return Err(Invalid(
                "that is a hash from Vault's audit log: search for the `credential_id` in the same \
                 line's `auth.metadata`"
                    .into(),
            ));
        }
        let path = URL.replace(text, "$2");
        let path = path.trim_start_matches('/').trim_end_matches(['/', '*']);
        if !(1..=Self::MAX_BYTES).contains(&path.len()) || path.contains(is_invisible) {
            return Err(Invalid(format!(
                "search for an accessor, an ID or a Vault path, of at most {} bytes",
                Self::MAX_BYTES
            )));
        }
        Ok(Self(path.into()))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SearchResult {
    /// The one with that ID or accessor.
    pub credential: Option<CredentialView>,
    /// Those whose ID contains the text.
    pub skills: Vec<SkillId>,
    /// Every version that was ever approved for the path, or for something below it.
    pub could: Vec<PathGrant>,
    /// What was done or tried at the path and below it, most recent first.
    pub did: Vec<PathUse>,
    /// `did` was cut short: search for a longer path.
    pub has_more: bool,
    /// The ledger's entries for the path itself, newest first.
    #[schemars(with = "Vec<serde_json::Value>")]
    pub calls: Vec<Entry>,
    pub next: Option<u64>,
    /// The time for which `did` and `calls` know of Vault's calls. None if no audit log was read.
    pub audit_log: Option<AuditSpan>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PathGrant {
    pub skill_id: SkillId,
    pub manifest_hash: ManifestHash,
    pub status: Standing,
    pub path: VaultPath,
    pub capabilities: BTreeSet<Capability>,
    pub through: Delivery,
}

/// How a skill comes by what is at a path.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    #[strum(to_string = "its own Vault token")]
    Token,
    #[strum(to_string = "the real value, from its supervisor")]
    Value,
    #[strum(to_string = "a stand-in; its supervisor holds the value")]
    StandIn,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct PathUse {
    pub path: String,
    pub skill_id: SkillId,
    /// Vault's word for it, or `send to HOST` for a secret that a supervisor put in a request.
    pub operation: String,
    pub allowed: bool,
    pub times: u64,
    pub first_at: Timestamp,
    pub last_at: Timestamp,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AuditSpan {
    pub from: Timestamp,
    pub until: Timestamp,
    pub has_gaps: bool,
}

impl SearchResult {
    pub fn concerns_a_path(&self) -> bool {
        !self.could.is_empty() || !self.did.is_empty()
    }

    /// How far "nobody did" can be believed.
    pub fn caveat(&self) -> String {
        match &self.audit_log {
            None => "No audit log from Vault has been read, so calls to Vault are not known".into(),
            Some(AuditSpan { from, until, has_gaps }) => {
                let gaps = if *has_gaps { ", with gaps" } else { "" };
                format!(
                    "This covers skills' tokens only. Vault's audit log is known from {from} to {until}{gaps}"
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_read_as_it_is_pasted() {
        for text in [
            " secret/data/a\n",
            "\u{feff}`secret/data/a`",
            "/secret/data/a/",
            "secret/data/a/*",
            "/v1/secret/data/a",
            "https://vault.example:8200/v1/secret/data/a?version=2",
        ] {
            assert_eq!(text.parse::<SearchTerm>().unwrap().paths(), ["secret/data/a"], "{text}");
        }
        let paths = "team/kv/a".parse::<SearchTerm>().unwrap().paths();
        assert_eq!(paths, ["team/kv/a", "team/data/kv/a", "team/kv/data/a", "team/kv/a/data"]);
    }

    #[test]
    fn a_token_is_refused_without_being_repeated() {
        let body = "CAESIJ0aBcDeFgHiJkLmNoPqRs";
        for prefix in ["hvs.", "VAULT_TOKEN=hvs.", "s.", "skk_", "eyJhbGc.eyJ"] {
            let message = format!("{prefix}{body}").parse::<SearchTerm>().unwrap_err().0;
            assert!(message.contains("is a token") && !message.contains(body), "{prefix}");
        }
    }
}
