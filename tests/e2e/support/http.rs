//! Plain HTTP calls to the broker or to Vault, which both take a bearer token.

use std::sync::LazyLock;
use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder};
use serde_json::Value;

static CLIENT: LazyLock<Client> = LazyLock::new(|| {
    let builder = Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(120));
    builder.build().unwrap()
});

#[derive(Clone)]
pub struct Api {
    pub address: String,
    pub token: String,
}

#[derive(Debug)]
pub struct Reply {
    /// 0 if there was no answer.
    pub status: u16,
    pub body: Value,
}

impl Api {
    pub fn with(&self, token: &str) -> Self {
        Self { address: self.address.clone(), token: token.into() }
    }

    /// `path` follows `/v1/`.
    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        self.outside(method, &format!("v1/{path}"))
    }

    /// For a path that is not under `/v1/`.
    pub fn outside(&self, method: &str, path: &str) -> RequestBuilder {
        let url = format!("{}/{path}", self.address);
        CLIENT.request(method.parse().unwrap(), url).bearer_auth(&self.token)
    }

    pub fn get(&self, path: &str) -> Reply {
        Reply::to(self.request("GET", path))
    }

    pub fn post(&self, path: &str, body: Value) -> Reply {
        Reply::to(self.request("POST", path).json(&body))
    }

    pub fn delete(&self, path: &str) -> Reply {
        Reply::to(self.request("DELETE", path))
    }
}

impl Reply {
    pub fn to(request: RequestBuilder) -> Self {
        match request.send() {
            Ok(reply) => {
                Self { status: reply.status().as_u16(), body: reply.json().unwrap_or_default() }
            }
            Err(error) => Self { status: 0, body: format!("{error:?}").into() },
        }
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        assert!((200..300).contains(&self.status), "{self:#?}");
        self.body
    }

    /// Returns the problem's detail.
    #[track_caller]
    pub fn fails(self, status: u16, code: &str) -> String {
        assert_eq!(
            (self.status, self.body["code"].as_str()),
            (status, Some(code)),
            "{}",
            self.body
        );
        super::text(&self.body["detail"])
    }
}
