//! Callers who present a JWT from an issuer that the operator trusts.

mod keys;
mod rules;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Header, Validation};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::api::{Code, Problem};
use crate::policy::{Caller, KeyName, Refusal};
use crate::secret::Secret;
use crate::text::Invalid;
use crate::time::Timestamp;
use keys::Keys;
use rules::{Claims, Rule};

/// How far the issuer's clock may be from ours.
const LEEWAY_SECONDS: u64 = 30;

/// One `[[oidc]]` of the configuration.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IssuerSettings {
    /// Starts the names of its callers in the ledger.
    pub name: KeyName,
    issuer: String,
    audience: String,
    #[serde(default = "subject")]
    name_claim: String,
    jwks_url: Option<Url>,
    jwks_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    /// For an issuer that shows its keys only to those it knows, as Kubernetes does.
    pub token_file: Option<PathBuf>,
    #[serde(default = "five_minutes", with = "humantime_serde")]
    refresh_every: Duration,
    callers: Vec<Rule>,
}

fn subject() -> String {
    "sub".into()
}

fn five_minutes() -> Duration {
    Duration::from_mins(5)
}

impl IssuerSettings {
    /// Makes its paths absolute, and refuses what would be unsafe or ambiguous.
    pub fn settle(&mut self, folder: &Path, earlier: &[Self]) -> Result<(), Invalid> {
        let files = [&mut self.jwks_file, &mut self.ca_file, &mut self.token_file];
        files.into_iter().flatten().for_each(|file| *file = folder.join(&file));
        let is_twin = |other: &Self| {
            other.name == self.name
                || (&other.issuer, &other.audience) == (&self.issuer, &self.audience)
        };
        let refreshes = Duration::from_secs(1)..=Duration::from_hours(24);
        let faults = [
            (self.name.is_from_issuer(), "its name may hold no `:`"),
            (earlier.iter().any(is_twin), "another has its name, or its issuer and audience"),
            (self.issuer.is_empty() || self.audience.is_empty(), "`issuer` or `audience` is empty"),
            (self.jwks_url.is_some() && self.jwks_file.is_some(), "give one source of keys"),
            (!refreshes.contains(&self.refresh_every), "`refresh_every` must be from 1s to a day"),
        ];
        if let Some((_, fault)) = faults.into_iter().find(|(applies, _)| *applies) {
            return Err(Invalid(fault.into()));
        }
        for (rule, number) in self.callers.iter().zip(1..) {
            rule.fault(self.issuer.as_str())
                .map_or(Ok(()), |it| Err(Invalid(format!("rule {number}: {it}"))))?;
        }
        if self.jwks_file.is_none() {
            let url = self.jwks_url.clone().map_or_else(|| self.discovery_url(), Ok)?;
            if !crate::transport::is_private(&url) {
                return Err(Invalid(format!("keys from {url} could be forged: use https://")));
            }
        }
        Ok(())
    }

    fn caller(&self, Verified(mut claims): Verified) -> Result<Caller, Problem> {
        // Many issuers let their users type any address.
        if claims.get("email_verified").and_then(rules::text).as_deref() != Some("true") {
            let had_email = claims.remove("email").is_some();
            if had_email && self.name_claim == "email" {
                return Err(rejected(
                    "does not have `email_verified` set to true; if its issuer never sends that, choose another `name_claim`",
                ));
            }
        }
        let subject = claims.get(&self.name_claim).and_then(rules::text);
        let name = subject.and_then(|it| format!("{}:{it}", self.name).parse::<KeyName>().ok());
        let name = name.ok_or_else(|| {
            rejected(format_args!("has no usable `{}` to name its holder by", self.name_claim))
        })?;
        let Some(rule) = self.callers.iter().find(|rule| rule.admits(&claims)) else {
            return Err(Refusal::IdentityNotMapped(name).into());
        };
        let expiry = claims.get("exp").and_then(Value::as_f64);
        let expires_at = expiry.map(|seconds| Timestamp::from_millis((seconds * 1000.0) as i64));
        Ok(Caller { expires_at, ..rule.caller(name) })
    }
}

/// Claims whose signature, issuer, audience and times have been checked.
struct Verified(Claims);

struct Issuer {
    settings: IssuerSettings,
    keys: Arc<Keys>,
}

pub struct Issuers(Vec<Issuer>);

impl Issuers {
    /// Fetches their keys in the background, so that one that is down holds nothing else up.
    pub fn start(all: &[IssuerSettings]) -> Self {
        let start = |settings: &IssuerSettings| {
            let keys = Arc::new(Keys::new(settings.clone()));
            tokio::spawn(keys.clone().keep_fresh());
            Issuer { settings: settings.clone(), keys }
        };
        Self(all.iter().map(start).collect())
    }

    pub async fn authenticate(&self, token: &Secret) -> Result<Caller, Problem> {
        let unverified = jsonwebtoken::dangerous::insecure_decode::<Claims>(token.expose())
            .map_err(|_| rejected("is neither an API key nor a signed JWT"))?;
        let issuer = self.named_in(&unverified.claims)?;
        if let Some(verified) = issuer.verify(token, &unverified.header) {
            return issuer.settings.caller(verified?);
        }
        // The issuer may have a new key. Anyone may ask, so the cause goes only to the log.
        issuer.keys.refresh().await.map_err(|_| {
            Code::IssuerUnavailable.because("the broker cannot fetch the keys of the JWT's issuer")
        })?;
        let verified = issuer.verify(token, &unverified.header);
        issuer.settings.caller(verified.ok_or_else(|| rejected("is not signed by its issuer"))??)
    }

    fn named_in(&self, unverified: &Claims) -> Result<&Issuer, Problem> {
        let names = |claim: &str, wanted: &str| match unverified.get(claim) {
            Some(Value::Array(members)) => members.iter().any(|member| member == wanted),
            value => value.is_some_and(|value| value == wanted),
        };
        let mut known = self.0.iter().filter(|it| names("iss", &it.settings.issuer)).peekable();
        known.peek().ok_or_else(|| rejected("is from an issuer that the broker does not trust"))?;
        let meant = known.find(|it| names("aud", &it.settings.audience));
        meant.ok_or_else(|| rejected("is meant for another audience"))
    }
}

impl Issuer {
    /// `None` if none of the keys that we have signed it.
    fn verify(&self, token: &Secret, header: &Header) -> Option<Result<Verified, Problem>> {
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        validation.set_issuer(&[&self.settings.issuer]);
        validation.set_audience(&[&self.settings.audience]);
        (validation.validate_nbf, validation.leeway) = (true, LEEWAY_SECONDS);
        self.keys.current().iter().filter(|key| key.suits(header)).find_map(|key| {
            let error = match jsonwebtoken::decode(token.expose(), &key.public, &validation) {
                Ok(signed) => return Some(Ok(Verified(signed.claims))),
                Err(error) => error,
            };
            Some(Err(match error.kind() {
                ErrorKind::ExpiredSignature => rejected("has expired"),
                ErrorKind::ImmatureSignature => rejected("is not valid yet"),
                ErrorKind::MissingRequiredClaim(claim) | ErrorKind::InvalidClaimFormat(claim) => {
                    rejected(format_args!("has no usable `{claim}`"))
                }
                _ => return None,
            }))
        })
    }
}

/// Quotes nothing of the token, since the reason is logged.
fn rejected(why: impl std::fmt::Display) -> Problem {
    Code::Unauthenticated.because(format_args!("the token {why}"))
}
