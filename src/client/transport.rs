//! How a call reaches the broker, and how its failure becomes a [`Problem`].

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use reqwest::{Method, RequestBuilder, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::api::{Code, Problem};
use crate::secret::Secret;
use crate::text::{Invalid, root_cause};
use crate::transport;

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    address: Url,
    token: Secret,
    token_file: Option<PathBuf>,
}

impl Client {
    /// From `SKILLKEY_ADDR` and `SKILLKEY_TOKEN`. There are no options for them, since arguments
    /// are visible to every user of the machine.
    pub fn from_env() -> Result<Self, Invalid> {
        let hint = "load the `env` file that `skillkey dev` or `skillkey setup` wrote";
        let address = transport::address_from_env("SKILLKEY_ADDR", hint)?;
        let token_file = transport::path_from_env(transport::TOKEN_FILE);
        let token = match (&token_file, transport::token_from_env("SKILLKEY_TOKEN", hint)) {
            (None, token) => token?,
            (Some(file), Err(_)) => transport::read_token(file)?,
            (Some(_), Ok(_)) => {
                return Err(Invalid("set SKILLKEY_TOKEN or SKILLKEY_TOKEN_FILE, not both".into()));
            }
        };
        let ca = transport::ca_from_env("SKILLKEY_CACERT")?;
        let proxy_ends_tls = transport::proxy_ends_tls_from_env()?;
        let http = transport::http_client(&address, ca.as_deref(), proxy_ends_tls)?;
        Ok(Self { http, address, token, token_file })
    }

    /// For a host that embeds the tool gate. It trusts the system's certificates.
    pub fn new(address: Url, token: Secret) -> Result<Self, Invalid> {
        let http = transport::http_client(&address, None, false)?;
        Ok(Self { http, address, token, token_file: None })
    }

    pub(crate) fn address(&self) -> &Url {
        &self.address
    }

    /// Whether the broker can reach its database and Vault.
    pub(crate) async fn ready(&self) -> Result<(), Problem> {
        self.send(self.http.get(self.url("readyz")).timeout(TIMEOUT)).await.map(drop)
    }

    fn url(&self, path: &str) -> String {
        format!("{}/{path}", self.address.as_str().trim_end_matches('/'))
    }

    fn untimed(&self, method: Method, path: &str) -> RequestBuilder {
        // A run can outlast its workload's JWT, which the platform replaces in the file.
        let fresh = self.token_file.as_ref().and_then(|file| transport::read_token(file).ok());
        let token = fresh.as_ref().unwrap_or(&self.token);
        self.http.request(method, self.url(&format!("v1/{path}"))).bearer_auth(token.expose())
    }

    pub(super) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.untimed(method, path).timeout(TIMEOUT)
    }

    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &impl Serialize,
    ) -> Result<T, Problem> {
        self.json(self.request(Method::GET, path).query(query)).await
    }

    pub(super) async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, Problem> {
        self.json(self.request(Method::POST, path).json(body)).await
    }

    pub(super) async fn download(
        &self,
        path: &str,
        query: &impl Serialize,
    ) -> Result<Download<'_>, Problem> {
        let response =
            self.in_time(self.send(self.untimed(Method::GET, path).query(query))).await??;
        Ok(Download { client: self, response })
    }

    pub(super) async fn json<T: DeserializeOwned>(
        &self,
        call: RequestBuilder,
    ) -> Result<T, Problem> {
        let body = self
            .send(call)
            .await?
            .bytes()
            .await
            .map_err(|error| self.unreachable(root_cause(&error)))?;
        // The parser's message is left out because it can quote the body, which can hold a token.
        serde_json::from_slice(&body).map_err(|_| {
            self.unreachable("its answer is not what this version of skillkey expects")
        })
    }

    pub(super) async fn send(&self, call: RequestBuilder) -> Result<Response, Problem> {
        let response = call.send().await.map_err(|error| self.unreachable(root_cause(&error)))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        Err(response.json().await.unwrap_or_else(|_| {
            self.unreachable(format!("something other than skillkey answered {status}"))
        }))
    }

    async fn in_time<T>(&self, step: impl Future<Output = T>) -> Result<T, Problem> {
        tokio::time::timeout(TIMEOUT, step)
            .await
            .map_err(|_| self.unreachable("it stopped answering"))
    }

    fn unreachable(&self, cause: impl std::fmt::Display) -> Problem {
        Code::BrokerUnreachable
            .because(format_args!("cannot reach the broker at {}: {cause}", self.address))
    }
}

/// A reply of any length, as it arrives.
pub struct Download<'a> {
    client: &'a Client,
    response: Response,
}

impl Download<'_> {
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Problem> {
        let chunk = self.client.in_time(self.response.chunk()).await?;
        chunk.map_err(|error| self.client.unreachable(root_cause(&error)))
    }
}
