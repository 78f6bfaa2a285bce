//! Which of a skill's calls the relay passes on to Vault.

use percent_encoding::percent_decode_str;
use url::{Url, form_urlencoded};

use super::Denied;
use crate::manifest::{Capability, Manifest, Rules, SkillId, VaultGrant, VaultPath};

/// What one skill's own token is for.
pub struct VaultAccess {
    pub skill_id: SkillId,
    pub grants: Vec<VaultGrant>,
    pub rules: Rules,
}

impl VaultAccess {
    /// Names the entry that is missing, unless it could never be approved.
    fn refusal(&self, path: &str, capabilities: &[Capability]) -> Denied {
        let Ok(path) = path.parse::<VaultPath>() else {
            return Denied::new("no skill may call this path");
        };
        let names = capabilities.iter().map(Capability::to_string).collect::<Vec<_>>().join(", ");
        let entry = format!("credentials.vault: [{{path: {path}, capabilities: [{names}]}}]");
        let mut asking = Manifest::default();
        let capabilities = capabilities.iter().copied().collect();
        asking.credentials.vault.push(VaultGrant { path, capabilities });
        match asking.check(&self.skill_id, &self.rules) {
            Ok(()) => Denied::new("the manifest does not grant it").unless(entry),
            Err(_) => Denied::new("it is another skill's, or otherwise closed to this one"),
        }
    }
}

/// A call that may go to Vault, which is sent from these parts and never from the skill's text.
#[derive(Debug, PartialEq)]
pub struct RelayedCall {
    path: String,
    query: Vec<(String, String)>,
    method: &'static str,
}

impl RelayedCall {
    /// Vault checks its policies too, but a login endpoint works whatever token it is shown, and
    /// the endpoints that need none are not the skill's to reach either.
    pub fn judge(
        access: &VaultAccess,
        method: &str,
        raw_path: &str,
        raw_query: &str,
    ) -> Result<Self, Denied> {
        let path = decode(raw_path).ok_or_else(|| Denied::new("it is not a plain Vault path"))?;
        let (list, mut query): (Vec<_>, Vec<_>) = form_urlencoded::parse(raw_query.as_bytes())
            .into_owned()
            .partition(|(name, _)| name == "list");
        let asks_for_list = list
            .iter()
            .any(|(_, value)| matches!(value.to_ascii_lowercase().as_str(), "true" | "t" | "1"));
        // Whether a write creates or updates is something only Vault knows.
        let (method, any_of): (_, &[_]) = match (method, asks_for_list) {
            ("LIST", _) | ("GET", true) => ("GET", &[Capability::List]),
            ("GET", false) => ("GET", &[Capability::Read]),
            ("POST", _) => ("POST", &[Capability::Create, Capability::Update]),
            ("PUT", _) => ("PUT", &[Capability::Create, Capability::Update]),
            ("PATCH", _) => ("PATCH", &[Capability::Patch]),
            ("DELETE", _) => ("DELETE", &[Capability::Delete]),
            _ => return Err(Denied::new("Vault has no such method")),
        };
        let lists = any_of == [Capability::List];
        if lists {
            query.push(("list".into(), "true".into()));
        }

        let grants = &access.grants;
        let name = path.trim_end_matches('/');
        let is_granted = grants.iter().any(|grant| {
            let covers_folder =
                || grant.path.covers(name) || grant.path.covers(&format!("{name}/"));
            any_of.iter().any(|capability| grant.capabilities.contains(capability))
                && (grant.path.covers(&path) || lists && covers_folder())
        });
        if is_granted || is_housekeeping(grants, &path, any_of) {
            return Ok(Self { path, query, method });
        }
        Err(access.refusal(name, any_of))
    }

    /// The supervisor's own read of a `secrets` path.
    pub fn read(path: &VaultPath) -> Self {
        Self { path: path.to_string(), query: Vec::new(), method: "GET" }
    }

    pub fn revoke_self() -> Self {
        Self { path: REVOKE_SELF.into(), query: Vec::new(), method: "POST" }
    }

    pub fn revokes_self(&self) -> bool {
        self.path == REVOKE_SELF
    }

    pub fn method(&self) -> &'static str {
        self.method
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn url(&self, vault: &Url) -> Url {
        let mut url = vault_url(vault, &self.path);
        if !self.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&self.query);
        }
        url
    }
}

/// The address may have a path of its own, as behind a proxy.
pub fn vault_url(address: &Url, path: &str) -> Url {
    let mut url = address.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().push("v1").extend(path.split('/'));
    }
    url
}

const REVOKE_SELF: &str = "auth/token/revoke-self";

/// The path as Vault's policies will see it, unless Vault or a proxy could take it for another.
fn decode(raw_path: &str) -> Option<String> {
    let path = percent_decode_str(raw_path.strip_prefix("/v1/")?).decode_utf8().ok()?;
    let is_plain = |segment: &str| {
        !matches!(segment.split(';').next(), Some("" | "." | ".."))
            && !segment.contains(|c: char| c.is_control() || matches!(c, '\\' | '%'))
    };
    path.trim_suffix('/').split('/').all(is_plain).then(|| path.to_string())
}

/// A token's calls about itself, and the `vault kv` commands' question about a mount's version.
fn is_housekeeping(grants: &[VaultGrant], path: &str, any_of: &[Capability]) -> bool {
    let shares_mount = |asked: &str| {
        grants.iter().any(|grant| grant.path.as_str().split('/').next() == asked.split('/').next())
    };
    if any_of == [Capability::Read] {
        path == "auth/token/lookup-self"
            || path.strip_prefix("sys/internal/ui/mounts/").is_some_and(shares_mount)
    } else {
        path == REVOKE_SELF && any_of.contains(&Capability::Update)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn sent(method: &str, target: &str) -> Result<Url, Denied> {
        let grants = serde_json::json!([
            {"path": "secret/data/skills/git/*", "capabilities": ["read", "update"]},
            {"path": "secret/metadata/skills/git/*", "capabilities": ["list"]},
            {"path": "database/creds/ro", "capabilities": ["read"]},
        ]);
        let grants: Vec<VaultGrant> = serde_json::from_value(grants).unwrap();
        let access =
            VaultAccess { skill_id: "git".parse().unwrap(), grants, rules: Rules::default() };
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let call = RelayedCall::judge(&access, method, path, query)?;
        Ok(call.url(&"https://vault.test".parse().unwrap()))
    }

    #[test]
    fn passes_granted_calls_and_housekeeping() {
        for (method, target) in [
            ("GET", "/v1/secret/data/skills/git/api?version=2"),
            ("PUT", "/v1/secret/data/skills/git/a%20b"),
            ("GET", "/v1/secret/metadata/skills/git?list=true"),
            ("GET", "/v1/secret/metadata/skills/git/?list=true"),
            ("GET", "/v1/database/creds/ro"),
            ("GET", "/v1/auth/token/lookup-self"),
            ("POST", "/v1/auth/token/revoke-self"),
            ("GET", "/v1/sys/internal/ui/mounts/secret/skills/git/api"),
        ] {
            assert_eq!(
                sent(method, target).unwrap().as_str(),
                format!("https://vault.test{target}")
            );
        }
        assert_eq!(
            sent("LIST", "/v1/secret/metadata/skills/git").unwrap().query(),
            Some("list=true")
        );
    }

    #[test]
    fn refuses_everything_else() {
        for (method, target) in [
            ("GET", "/v1/secret/data/skills/github/api"),
            ("GET", "/v1/secret/data/skills/git"),
            ("GET", "/v1/secret/data/skills/git/../github/api"),
            ("GET", "/v1/secret/data/skills/git/%2e%2e%2Fgithub/api"),
            ("GET", "/v1/secret/data/skills/git/%252e%252e/github/api"),
            ("GET", "/v1/secret/data/skills/git/..;x/github/api"),
            ("GET", "/v1/secret/data/skills/git//api"),
            ("GET", "/v1/secret/data/skills/git/api?list=1"),
            ("DELETE", "/v1/secret/data/skills/git/api"),
            ("GET", "/v1/database/creds/ro2"),
            ("POST", "/v1/auth/token/renew-self"),
            ("POST", "/v1/auth/token/create"),
            ("POST", "/v1/auth/approle/login"),
            ("POST", "/v1/sys/wrapping/unwrap"),
            ("GET", "/v1/sys/health"),
            ("GET", "/v1/sys/internal/ui/mounts/pki"),
            ("GET", "/ui/"),
            ("CONNECT", "/v1/database/creds/ro"),
        ] {
            assert!(sent(method, target).is_err(), "{method} {target}");
        }
    }

    #[test]
    fn names_the_entry_that_would_allow_a_call() {
        let entry = |target| sent("GET", target).unwrap_err().allow_with;
        assert_eq!(
            entry("/v1/kv/team").as_deref(),
            Some("credentials.vault: [{path: kv/team, capabilities: [read]}]")
        );
        assert_eq!(entry("/v1/sys/health"), None);
        assert_eq!(entry("/v1/secret/data/skills/github/api"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_is_sent_stays_inside_the_grant(
            rest in r"(\.|\.\.|/|%2e|%2F|%25|%5c|%3f|%23|%09|;|a|github){1,8}",
        ) {
            if let Ok(url) = sent("GET", &format!("/v1/secret/data/skills/git/{rest}")) {
                let seen = percent_decode_str(url.path()).decode_utf8().unwrap();
                let asked = percent_decode_str(&rest).decode_utf8().unwrap();
                prop_assert_eq!(&seen, &format!("/v1/secret/data/skills/git/{asked}"));
                prop_assert!(!seen.split('/').any(|segment| segment == ".."));
                prop_assert_eq!((url.query(), url.fragment()), (None, None));
            }
        }
    }
}
