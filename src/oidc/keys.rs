//! An issuer's public keys, kept fresh.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http_body_util::{BodyExt, Limited};
use jsonwebtoken::jwk::{Jwk, KeyAlgorithm, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{Mutex, watch};
use url::Url;

use super::IssuerSettings;
use crate::api::MAX_BODY_BYTES;
use crate::secret::read_secret;
use crate::telemetry::METRICS;
use crate::text::{Invalid, root_cause};
use crate::transport::http_client;

const TIMEOUT: Duration = Duration::from_secs(5);
/// Between fetches for tokens that no known key has signed, since anyone can send those.
const COOLDOWN: Duration = Duration::from_secs(3);
/// Keys outlast this many failed refreshes. After that one of them may have been withdrawn.
const MAX_MISSED_REFRESHES: u32 = 12;

pub struct Key {
    id: Option<String>,
    algorithm: Option<KeyAlgorithm>,
    pub public: DecodingKey,
}

impl Key {
    /// `None` for a shared secret, a key for encryption, or one of a kind that we do not know.
    fn parse(jwk: Value) -> Option<Self> {
        let jwk: Jwk = serde_json::from_value(jwk).ok()?;
        let public = DecodingKey::from_jwk(&jwk).ok()?;
        let signs = matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature));
        let (id, algorithm) = (jwk.common.key_id, jwk.common.key_algorithm);
        (signs && public.family() != AlgorithmFamily::Hmac).then_some(Self {
            id,
            algorithm,
            public,
        })
    }

    pub fn suits(&self, header: &Header) -> bool {
        (header.kid.is_none() || header.kid == self.id)
            && self.public.family() == header.alg.family()
            && self.algorithm.is_none_or(|algorithm| algorithm == header.alg.into())
    }
}

pub struct Keys {
    issuer: IssuerSettings,
    fetched: watch::Sender<Option<(Arc<[Key]>, Instant)>>,
    last_attempt: Mutex<Option<(Result<(), Invalid>, Instant)>>,
}

impl Keys {
    pub fn new(issuer: IssuerSettings) -> Self {
        Self { issuer, fetched: watch::Sender::new(None), last_attempt: Mutex::new(None) }
    }

    /// Never waits for the issuer.
    pub fn current(&self) -> Arc<[Key]> {
        let lifetime = self.issuer.refresh_every * MAX_MISSED_REFRESHES;
        let fresh = self.fetched.borrow().clone().filter(|(_, at)| at.elapsed() < lifetime);
        fresh.map_or_default(|(keys, _)| keys)
    }

    pub async fn keep_fresh(self: Arc<Self>) {
        loop {
            let _ = self.refresh().await;
            tokio::time::sleep(self.issuer.refresh_every).await;
        }
    }

    /// Within the cooldown, gives the outcome of the last attempt.
    pub async fn refresh(&self) -> Result<(), Invalid> {
        let mut last = self.last_attempt.lock().await;
        let cooldown = COOLDOWN.min(self.issuer.refresh_every);
        if let Some((outcome, _)) = last.as_ref().filter(|(_, at)| at.elapsed() < cooldown) {
            return outcome.clone();
        }
        let outcome = self.issuer.fetch_keys().await.map(|keys| {
            self.fetched.send_replace(Some((keys.into(), Instant::now())));
        });
        METRICS.note_health(&format!("keys of {}", self.issuer.name), &outcome);
        *last = Some((outcome.clone(), Instant::now()));
        outcome
    }
}

impl IssuerSettings {
    pub async fn fetch_keys(&self) -> Result<Vec<Key>, Invalid> {
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<Value>,
        }
        let KeySet { keys } = match (&self.jwks_file, &self.jwks_url) {
            (Some(file), _) => serde_json::from_str(read_secret(file)?.expose())
                .map_err(|_| Invalid(format!("{} is not a JSON Web Key Set", file.display())))?,
            (None, Some(url)) => self.get(url, self.token_file.as_ref()).await?,
            (None, None) => self.discover().await?,
        };
        Ok(keys.into_iter().filter_map(Key::parse).collect())
    }

    async fn discover<T: DeserializeOwned>(&self) -> Result<T, Invalid> {
        #[derive(Deserialize)]
        struct Discovery {
            issuer: String,
            jwks_uri: Url,
        }
        let url = self.discovery_url()?;
        let Discovery { issuer, jwks_uri } = self.get(&url, self.token_file.as_ref()).await?;
        if issuer != self.issuer {
            return Err(Invalid(format!("{url} is for `{issuer:.200}`, not `{}`", self.issuer)));
        }
        // Our token goes only where the operator sent it.
        let token_file = self.token_file.as_ref().filter(|_| jwks_uri.origin() == url.origin());
        self.get(&jwks_uri, token_file).await
    }

    pub(super) fn discovery_url(&self) -> Result<Url, Invalid> {
        let url = format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
        url.parse().map_err(|_| Invalid("`issuer` is not a URL: give `jwks_url` too".into()))
    }

    async fn get<T: DeserializeOwned>(
        &self,
        url: &Url,
        token_file: Option<&PathBuf>,
    ) -> Result<T, Invalid> {
        let failed = |error: &(dyn std::error::Error + 'static)| {
            Invalid(format!("cannot fetch {url}: {}", root_cause(error)))
        };
        let ca = self.ca_file.as_deref().map(read_secret).transpose()?;
        let http = http_client(url, ca.as_ref().map(|pem| pem.expose()), false)?;
        let mut request = http.get(url.clone()).timeout(TIMEOUT);
        if let Some(file) = token_file {
            request = request.bearer_auth(read_secret(file)?.expose());
        }
        let response = request.send().await.map_err(|error| failed(&error))?;
        if !response.status().is_success() {
            return Err(Invalid(format!("{url} answered {}", response.status())));
        }
        let body = Limited::new(reqwest::Body::from(response), MAX_BODY_BYTES).collect().await;
        let body = body.map_err(|error| failed(&*error))?.to_bytes();
        serde_json::from_slice(&body).map_err(|error| failed(&error))
    }
}
