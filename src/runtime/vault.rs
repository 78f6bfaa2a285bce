//! A run's calls to Vault: those that the relay passes on, and the supervisor's own.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Method, StatusCode};
use serde::Deserialize;

use super::journal::Journal;
use crate::api::{IssuedCredential, VaultEndpoint};
use crate::policy::RelayedCall;
use crate::text::{Invalid, root_cause};
use crate::transport::vault_client;

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Vault {
    endpoint: VaultEndpoint,
    /// Made at the first call, because loading the system's roots takes milliseconds.
    http: OnceLock<Result<reqwest::Client, Invalid>>,
    journal: Arc<Journal>,
}

pub struct Payload {
    pub content_type: Option<HeaderValue>,
    pub body: reqwest::Body,
}

pub struct Reply {
    pub status: StatusCode,
    pub content_type: Option<HeaderValue>,
    pub body: Bytes,
    pub envelope: Envelope,
}

/// The parts of a reply that hold no secret.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Envelope {
    lease_id: String,
    lease_duration: u64,
    pub errors: Vec<String>,
}

impl Envelope {
    /// A static secret has a duration too, but that is only advice on caching.
    pub fn lease(&self) -> Option<Duration> {
        (!self.lease_id.is_empty() && self.lease_duration > 0)
            .then(|| Duration::from_secs(self.lease_duration))
    }
}

impl Vault {
    pub fn new(endpoint: VaultEndpoint, journal: Arc<Journal>) -> Self {
        Self { endpoint, http: OnceLock::new(), journal }
    }

    /// Records any lease that Vault grants, since nothing in Vault ties a lease to its token.
    pub async fn call(
        &self,
        credential: &IssuedCredential,
        call: &RelayedCall,
        payload: Option<Payload>,
    ) -> Result<Reply, String> {
        let address = &self.endpoint.address;
        let unreachable = |error: &(dyn std::error::Error + 'static)| {
            format!("cannot reach Vault at {address}: {}", root_cause(error))
        };
        let http = self.http.get_or_init(|| vault_client(&self.endpoint));
        let method: Method = call.method().parse().map_err(|error| unreachable(&error))?;
        let mut request = (http.as_ref().map_err(|error| unreachable(error))?)
            .request(method, call.url(address))
            .timeout(TIMEOUT)
            .header("x-vault-token", credential.client_token.expose())
            .header("x-vault-request", "true");
        if let Some(Payload { content_type, body }) = payload {
            request =
                request.headers(content_type.map(|it| (CONTENT_TYPE, it)).into_iter().collect());
            request = request.body(body);
        }
        let response = request.send().await.map_err(|error| unreachable(&error))?;
        let status = response.status();
        let content_type = response.headers().get(CONTENT_TYPE).cloned();
        let body = response.bytes().await.map_err(|error| unreachable(&error))?;
        let envelope: Envelope = serde_json::from_slice(&body).unwrap_or_default();
        if !envelope.lease_id.is_empty() {
            self.journal.lease(&credential.credential_id, call.path(), &envelope.lease_id);
        }
        Ok(Reply { status, content_type, body, envelope })
    }
}
