//! The connection to Vault: its time limit, and how a reply becomes a value.

use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use reqwest::header::HeaderValue;
use rustify::Endpoint;
use rustify::client::Client as _;
use rustify::enums::{RequestMethod, RequestType, ResponseType};
use rustify::errors::ClientError;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;
use vaultrs::api::EndpointMiddleware;

use super::login::Session;
use super::{Login, Result, VaultError};
use crate::api::VaultEndpoint;
use crate::secret::Secret;
use crate::telemetry::{METRICS, REQUEST_ID};
use crate::text::{Invalid, root_cause};
use crate::transport;

/// For every call whose work does not grow with the number of tokens.
pub const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Vault {
    http: rustify::clients::reqwest::Client,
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
        let http = rustify::clients::reqwest::Client::new(endpoint.address.as_str(), http);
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
        use rustify::MiddleWare;
        let call = format!("{:?} {}", endpoint.method(), endpoint.path().trim_start_matches('/'));
        // vaultrs would panic on such a token.
        if !token.fits_a_header() {
            return Err(VaultError::Garbled { call });
        }
        let middleware = EndpointMiddleware {
            token: token.expose().into(),
            version: "v1".into(),
            wrap: None,
            namespace: None,
        };
        let exchange = async {
            let mut request = endpoint.request(self.http.base())?;
            middleware.request(endpoint, &mut request)?;
            let ours = || REQUEST_ID.try_with(|id| HeaderValue::from_str(id.as_str())).ok();
            if let Some(Ok(id)) = correlation_id.map(HeaderValue::from_str).or_else(ours) {
                request.headers_mut().insert("x-correlation-id", id);
            }
            self.http.send(request).await
        };
        let response = match tokio::time::timeout(limit, exchange).await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => return Err(self.transport_failure(call, &error)),
            Err(_) => return Err(VaultError::Timeout { call, limit }),
        };
        let status = response.status().as_u16();
        Reply { call, status, body: response.into_body() }.accepted()
    }

    fn transport_failure(&self, call: String, error: &ClientError) -> VaultError {
        let cause = root_cause(error);
        match error {
            ClientError::RequestError { source, .. }
                if source.downcast_ref().is_some_and(reqwest::Error::is_connect) =>
            {
                VaultError::Unreachable { address: self.endpoint.address.to_string(), cause }
            }
            _ => VaultError::Lost { call, cause },
        }
    }
}

pub(super) struct Reply {
    call: String,
    pub status: u16,
    body: Vec<u8>,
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

/// An endpoint that vaultrs lacks.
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
