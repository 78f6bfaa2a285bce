//! The connection to Vault: its time limit, and how a reply becomes a value.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use reqwest::Method;
use reqwest::header::HeaderValue;
use rustify::Endpoint;
use rustify::enums::{RequestMethod, RequestType, ResponseType};
use rustify::errors::ClientError;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;

use super::login::Session;
use super::{Login, Result, VaultError};
use crate::api::VaultEndpoint;
use crate::policy::vault_url;
use crate::secret::Secret;
use crate::telemetry::{METRICS, REQUEST_ID};
use crate::text::{Invalid, root_cause};
use crate::transport;

/// For every call whose work does not grow with the number of tokens.
pub const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Vault {
    http: reqwest::Client,
    endpoint: VaultEndpoint,
    pub(super) login: Login,
    pub(super) session: Mutex<Session>,
}

/// What a call needs beyond its endpoint.
#[derive(Clone, Copy)]
pub(super) struct Options<'a> {
    pub limit: Duration,
    /// Vault writes it to its audit log in clear. Unless given, it is the ID of our own request.
    pub correlation_id: Option<&'a str>,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self { limit: TIMEOUT, correlation_id: None }
    }
}

impl Options<'_> {
    /// For calls that visit every token. Vault gives up after this long too.
    pub const PATIENT: Self = Self { limit: Duration::from_secs(90), correlation_id: None };
}

impl Vault {
    pub fn new(endpoint: VaultEndpoint, login: Login) -> std::result::Result<Self, Invalid> {
        let http = transport::vault_client(&endpoint)?;

        Ok(Self { http, endpoint, login, session: Mutex::new(Session::None) })
    }

    /// As the person who set `VAULT_ADDR`, `VAULT_TOKEN` and the like.
    pub fn from_env(whose: &str) -> std::result::Result<Self, Invalid> {
        let hint = format!("this command writes to or reads Vault with {whose} own token");
        let address = transport::address_from_env("VAULT_ADDR", &hint)?;
        let token = transport::token_from_env("VAULT_TOKEN", &hint)?;
        let endpoint = VaultEndpoint {
            address,
            ca_pem: transport::ca_from_env("VAULT_CACERT")?,
            namespace: std::env::var("VAULT_NAMESPACE").ok().filter(|name| !name.is_empty()),
            proxy_ends_tls: transport::proxy_ends_tls_from_env()?,
        };
        Self::new(endpoint, Login::Token(token))
    }

    pub fn endpoint(&self) -> &VaultEndpoint {
        &self.endpoint
    }

    pub(super) fn call(&self, endpoint: impl Endpoint + 'static) -> BoxFuture<'_, Result<Reply>> {
        self.call_with(endpoint, Options::default())
    }

    /// Boxed, so that logging in and sending are not compiled into every caller.
    pub(super) fn call_with<'a>(
        &'a self,
        endpoint: impl Endpoint + 'static,
        options: Options<'a>,
    ) -> BoxFuture<'a, Result<Reply>> {
        Box::pin(async move {
            let token = self.token(None).await?;
            match self.send(&endpoint, &token, options).await {
                // Vault did nothing for a dead token, so the call is safe to repeat.
                Err(error) if error.says("invalid token") && error.has_status(403) => {
                    self.send(&endpoint, &*self.token(Some(&token)).await?, options).await
                }
                reply => reply,
            }
        })
    }

    /// `None` if there is nothing at the path.
    pub(super) async fn read<T: DeserializeOwned>(&self, path: String) -> Result<Option<T>> {
        match self.call(Call::get(path)).await {
            Err(error) if error.has_status(404) => Ok(None),
            reply => reply?.data().map(Some),
        }
    }

    pub(super) async fn list<T: DeserializeOwned>(&self, folder: &str) -> Result<Vec<T>> {
        self.list_with(folder, Options::default()).await
    }

    pub(super) async fn list_with<T: DeserializeOwned>(
        &self,
        folder: &str,
        options: Options<'_>,
    ) -> Result<Vec<T>> {
        #[derive(Deserialize)]
        struct Listing<T> {
            keys: Vec<T>,
        }
        let call = Call { method: RequestMethod::LIST, path: format!("{folder}/"), body: None };
        match self.call_with(call, options).await {
            Err(VaultError::Rejected { status: 404, message, .. }) if message.is_empty() => {
                Ok(Vec::new())
            }
            reply => Ok(reply?.data::<Listing<T>>()?.keys),
        }
    }

    pub(super) async fn send(
        &self,
        endpoint: &impl Endpoint,
        token: &Secret,
        options: Options<'_>,
    ) -> Result<Reply> {
        let began = Instant::now();
        let reply = self.round_trip(endpoint, token, options).await;
        let outcome = match &reply {
            Ok(_) => "ok",
            Err(VaultError::Rejected { status: 400..500, .. }) => "refused",
            Err(_) => "failed",
        };
        METRICS.count_vault_call(outcome, began.elapsed());
        reply
    }

    async fn round_trip(
        &self,
        endpoint: &impl Endpoint,
        token: &Secret,
        Options { limit, correlation_id }: Options<'_>,
    ) -> Result<Reply> {
        let (method, path) = (endpoint.method(), endpoint.path());
        let path = path.trim_start_matches('/');
        let call = format!("{method:?} {path}");
        let mut url = vault_url(&self.endpoint.address, path);
        let method = match method {
            // As Vault's own client sends it, since some proxies refuse a method unknown to them.
            RequestMethod::LIST => {
                url.set_query(Some("list=true"));
                Method::GET
            }
            RequestMethod::DELETE => Method::DELETE,
            RequestMethod::GET => Method::GET,
            _ => Method::POST,
        };
        let (Ok(mut token), Ok(body)) = (HeaderValue::from_str(token.expose()), endpoint.body())
        else {
            return Err(VaultError::Garbled { call });
        };
        token.set_sensitive(true);
        let mut request = self.http.request(method, url).header("x-vault-request", "true");
        if !token.is_empty() {
            request = request.header("x-vault-token", token);
        }
        let ours = || REQUEST_ID.try_with(|id| HeaderValue::from_str(id.as_str())).ok();
        if let Some(Ok(id)) = correlation_id.map(HeaderValue::from_str).or_else(ours) {
            request = request.header("x-correlation-id", id);
        }
        let exchange = async {
            let response = request.body(body.unwrap_or_default()).send().await?;
            Ok::<_, reqwest::Error>((response.status().as_u16(), response.bytes().await?))
        };
        match tokio::time::timeout(limit, exchange).await {
            Ok(Ok((status, body))) => Reply { call, status, body }.accepted(),
            Ok(Err(error)) if error.is_connect() => {
                let address = self.endpoint.address.to_string();
                Err(VaultError::Unreachable { address, cause: root_cause(&error) })
            }
            Ok(Err(error)) => Err(VaultError::Lost { call, cause: root_cause(&error) }),
            Err(_) => Err(VaultError::Timeout { call, limit }),
        }
    }
}

pub(super) struct Reply {
    call: String,
    pub status: u16,
    body: Bytes,
}

impl Reply {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body)
            .map_err(|_| VaultError::Garbled { call: self.call.clone() })
    }

    pub fn data<T: DeserializeOwned>(&self) -> Result<T> {
        #[derive(Deserialize)]
        struct Envelope<T> {
            data: T,
        }
        self.parse().map(|Envelope { data }| data)
    }

    fn accepted(self) -> Result<Self> {
        #[derive(Deserialize)]
        struct Errors {
            errors: Vec<String>,
        }
        if (200..300).contains(&self.status) {
            return Ok(self);
        }
        // A proxy's 404 must never pass for Vault's word that something is gone.
        let message = match self.parse() {
            Ok(Errors { errors }) => errors.join("; "),
            Err(garbled) if self.status == 404 => return Err(garbled),
            Err(_) if self.status == 307 => {
                "this node is not the leader and cannot reach it".into()
            }
            Err(_) => "no reason given".into(),
        };
        let message = message.split_whitespace().collect::<Vec<_>>().join(" ");
        Err(match self.status {
            503 if message.contains("sealed") => VaultError::Sealed,
            status => VaultError::Rejected { call: self.call, status, message },
        })
    }
}

/// A call by its path. We parse every reply ourselves, so vaultrs helps only to build a body.
pub(super) struct Call {
    method: RequestMethod,
    path: String,
    body: Option<Value>,
}

impl Call {
    pub fn get(path: impl Into<String>) -> Self {
        Self { method: RequestMethod::GET, path: path.into(), body: None }
    }

    pub fn post(path: impl Into<String>, body: Value) -> Self {
        Self { method: RequestMethod::POST, path: path.into(), body: Some(body) }
    }

    pub fn delete(path: String) -> Self {
        Self { method: RequestMethod::DELETE, path, body: None }
    }
}

impl Endpoint for Call {
    type Response = ();
    const REQUEST_BODY_TYPE: RequestType = RequestType::JSON;
    const RESPONSE_BODY_TYPE: ResponseType = ResponseType::JSON;

    fn path(&self) -> String {
        self.path.clone()
    }

    fn method(&self) -> RequestMethod {
        self.method.clone()
    }

    fn body(&self) -> std::result::Result<Option<Vec<u8>>, ClientError> {
        Ok(self.body.as_ref().map(|body| body.to_string().into_bytes()))
    }
}
