//! From a verified token's claims to roles and skills.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::policy::{Caller, KeyName, Role, SkillGlob};
use crate::text::glob_matches;

const GITHUB: &str = "https://token.actions.githubusercontent.com";

pub type Claims = Map<String, Value>;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    claims: Claims,
    roles: BTreeSet<Role>,
    skills: Option<Vec<SkillGlob>>,
    issuances_per_minute: Option<NonZeroU32>,
}

impl Rule {
    pub fn fault(&self, issuer: &str) -> Option<&'static str> {
        let is_personal = |name: &str| !matches!(name, "iss" | "aud");
        // GitHub and Google sign a token with any audience for anyone who asks.
        if !self.claims.iter().any(|(name, wanted)| is_personal(name) && narrows(wanted)) {
            Some("its `claims` would admit anyone whom the issuer knows; name `sub` or the like")
        } else if issuer.trim_end_matches('/') == GITHUB
            && !self.claims.iter().any(names_a_github_owner)
        {
            Some(
                "its `claims` would admit other people's repositories; name `repository_id` or `repository_owner_id`",
            )
        } else if self.roles.is_empty() {
            Some("it needs at least one of `roles`")
        } else if self.skills.as_ref().is_some_and(Vec::is_empty) {
            Some("its `skills` is empty; name some, or leave it out to allow all")
        } else {
            None
        }
    }

    pub fn admits(&self, claims: &Claims) -> bool {
        all_fit(&self.claims, claims)
    }

    pub fn caller(&self, name: KeyName) -> Caller {
        Caller {
            skills: self.skills.clone().unwrap_or_default(),
            issuances_per_minute: self.issuances_per_minute,
            ..Caller::new(name, self.roles.clone())
        }
    }
}

fn narrows(wanted: &Value) -> bool {
    match wanted {
        Value::String(glob) => glob.contains(char::is_alphanumeric),
        Value::Number(_) => true,
        Value::Array(choices) => choices.iter().all(narrows),
        Value::Object(fields) => fields.values().any(narrows),
        Value::Bool(_) | Value::Null => false,
    }
}

/// Anyone can have a branch, a workflow or an environment of any name.
fn names_a_github_owner((name, wanted): (&String, &Value)) -> bool {
    let fixes_the_owner = |wanted: &Value| {
        let glob = text(wanted).unwrap_or_default();
        let owner = match name.as_str() {
            "repository_id" | "repository_owner_id" | "repository_owner" => Some(glob.as_str()),
            "repository" => glob.split_once('/').map(|(owner, _)| owner),
            "sub" => glob.strip_prefix("repo:").and_then(|rest| Some(rest.split_once('/')?.0)),
            _ => None,
        };
        owner.is_some_and(|owner| !owner.is_empty() && !owner.contains('*'))
    };
    wanted.as_array().map_or_else(|| fixes_the_owner(wanted), |any| any.iter().all(fixes_the_owner))
}

fn all_fit(wanted: &Claims, seen: &Claims) -> bool {
    wanted.iter().all(|(name, wanted)| seen.get(name).is_some_and(|seen| fits(wanted, seen)))
}

fn fits(wanted: &Value, seen: &Value) -> bool {
    match (wanted, seen) {
        (Value::Array(choices), _) => choices.iter().any(|wanted| fits(wanted, seen)),
        (_, Value::Array(members)) => members.iter().any(|seen| fits(wanted, seen)),
        (Value::Object(wanted), Value::Object(seen)) => all_fit(wanted, seen),
        _ => text(wanted).zip(text(seen)).is_some_and(|(glob, seen)| glob_matches(&glob, &seen)),
    }
}

/// Issuers differ on whether an ID or a flag is quoted.
pub fn text(claim: &Value) -> Option<String> {
    match claim {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(claim.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rule(claims: &str) -> Rule {
        toml::from_str(&format!("roles = ['auditor']\nclaims = {claims}")).unwrap()
    }

    #[test]
    fn every_named_claim_must_fit_whole() {
        let token = json!({
            "sub": "repo:acme/agents:ref:refs/heads/main", "owner_id": "42", "none": null,
            "groups": ["dev", "security"], "kubernetes.io": {"namespace": "agents"},
        });
        for (claims, admitted) in [
            ("{sub = 'repo:acme/*:ref:refs/heads/main'}", true),
            ("{sub = 'repo:acme'}", false),
            ("{sub = 'REPO:acme/*'}", false),
            ("{owner_id = 42, groups = 'security'}", true),
            ("{owner_id = 4, groups = 'security'}", false),
            ("{groups = ['ops', 'dev']}", true),
            ("{groups = []}", false),
            ("{groups = 'sec'}", false),
            ("{'kubernetes.io'.namespace = 'agents'}", true),
            ("{'kubernetes.io'.namespace = 'default'}", false),
            ("{'kubernetes.io' = '*agents*'}", false),
            ("{absent = '*'}", false),
            ("{none = '*'}", false),
        ] {
            assert_eq!(rule(claims).admits(token.as_object().unwrap()), admitted, "{claims}");
        }
    }

    #[test]
    fn a_rule_for_anyone_is_a_fault() {
        for claims in [
            "{}",
            "{sub = '**'}",
            "{sub = ['me', '*']}",
            "{aud = 'skillkey'}",
            "{email_verified = true}",
            "{a = {}}",
        ] {
            assert!(rule(claims).fault("").is_some(), "{claims}");
        }
        assert_eq!(rule("{sub = '*', owner_id = 42}").fault(""), None);
        assert!(rule("{email = '*@*'}").fault("").is_some());
    }

    #[test]
    fn a_github_rule_must_name_an_owner() {
        let loads = |claims| rule(claims).fault(GITHUB).is_none();
        let open = [
            "{sub = 'repo:*'}",
            "{sub = 'repo:acme*/x'}",
            "{ref = 'refs/heads/main'}",
            "{repository = ['acme/x', '*/x']}",
        ];
        assert!(!open.into_iter().any(loads));
        let owned =
            ["{sub = 'repo:acme/*'}", "{repository = 'acme/*'}", "{repository_id = 7, ref = '*'}"];
        assert!(owned.into_iter().all(loads));
    }
}
