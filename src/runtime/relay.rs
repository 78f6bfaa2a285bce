//! The `VAULT_ADDR` that a skill sees.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use super::credentials::ttl_is_over;
use super::journal::Journal;
use super::vault::{Payload, Reply, Vault};
use crate::api::IssuedCredential;
use crate::ledger::BlockKind;
use crate::policy::{Denied, RelayedCall, VaultAccess};
use crate::secret::Secret;
use crate::sync::lock;
use crate::time::Timestamp;

/// Further ones wait their turn.
const MAX_CONNECTIONS: usize = 256;

pub struct Relay {
    access: VaultAccess,
    vault: Arc<Vault>,
    journal: Arc<Journal>,
    /// The skill's `VAULT_TOKEN`, which goes on standing for the credentials that follow it.
    first_token: Secret,
    current: Mutex<Current>,
    is_refreshed: bool,
    room: Semaphore,
}

#[derive(Clone)]
struct Current {
    credential: Arc<IssuedCredential>,
    ends: Timestamp,
    /// The skill has revoked its token, and is not to be handed another.
    given_up: bool,
}

impl Current {
    fn new(credential: IssuedCredential, ends: Timestamp) -> Self {
        Self { credential: Arc::new(credential), ends, given_up: false }
    }

    fn cause_of_death(&self, is_refreshed: bool) -> Denied {
        if self.given_up {
            Denied::new("invalid token: the skill has revoked it")
        } else if Timestamp::now() >= self.ends {
            ttl_is_over("invalid token: its", is_refreshed)
        } else {
            let uses = self.credential.num_uses;
            Denied::new(format!("invalid token: its {uses} `uses` are spent, or it was revoked"))
        }
    }
}

impl Relay {
    pub fn new(
        access: VaultAccess,
        credential: IssuedCredential,
        ends: Timestamp,
        is_refreshed: bool,
        vault: Arc<Vault>,
        journal: Arc<Journal>,
    ) -> Self {
        let first_token = credential.client_token.clone();
        journal.never_record(&first_token);
        let current = Mutex::new(Current::new(credential, ends));
        Self {
            access,
            vault,
            journal,
            first_token,
            current,
            is_refreshed,
            room: Semaphore::new(MAX_CONNECTIONS),
        }
    }

    pub fn token(&self) -> Secret {
        self.first_token.clone()
    }

    pub fn renew(&self, credential: IssuedCredential, ends: Timestamp) {
        let mut current = lock(&self.current);
        if !current.given_up {
            *current = Current::new(credential, ends);
        }
    }

    pub async fn serve(self: Arc<Self>, stream: TcpStream) {
        let _room = self.room.acquire().await;
        let service = service_fn(|request| async { Ok::<_, !>(self.answer(request).await) });
        // A call goes on if its client hangs up, or a lease that it earns would go unrecorded.
        let _ = http1::Builder::new()
            .half_close(true)
            .serve_connection(TokioIo::new(stream), service)
            .await;
    }

    async fn answer(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let (head, body) = request.into_parts();
        let (path, query) = (head.uri.path(), head.uri.query().unwrap_or_default());
        let block = |denied: Denied| {
            let target = format!("{} {}", head.method, path.trim_prefix("/v1/"));
            self.journal.block(BlockKind::Vault, target, &denied);
            failure(StatusCode::FORBIDDEN, &format!("permission denied: {denied}"))
        };
        let judged = (self.check_headers(&head.headers))
            .and_then(|()| RelayedCall::judge(&self.access, head.method.as_str(), path, query));
        let call = match judged {
            Ok(call) => call,
            Err(denied) => return block(denied),
        };

        let current = {
            let mut current = lock(&self.current);
            let before = current.clone();
            current.given_up |= call.revokes_self();
            before
        };
        let content_type = head.headers.get(CONTENT_TYPE).cloned();
        let payload = Payload { content_type, body: reqwest::Body::wrap(body) };
        match self.vault.call(&current.credential, &call, Some(payload)).await {
            Ok(reply) if is_dead_token(&reply) => block(current.cause_of_death(self.is_refreshed)),
            Ok(reply) => respond(reply.status, reply.content_type, reply.body),
            Err(cause) => failure(StatusCode::BAD_GATEWAY, &cause),
        }
    }

    /// No header but the content's type is passed on. These would change a call's meaning if they
    /// were dropped in silence.
    fn check_headers(&self, headers: &HeaderMap) -> Result<(), Denied> {
        let header =
            |name: &str| headers.get(name).map(HeaderValue::as_bytes).filter(|it| !it.is_empty());
        let bearer = || header(AUTHORIZATION.as_str())?.strip_prefix(b"Bearer ");
        if header("x-vault-token").or_else(bearer) != Some(self.first_token.expose().as_bytes()) {
            return Err(Denied::new("only this run's VAULT_TOKEN is passed on"));
        }
        if header("x-vault-wrap-ttl").is_some() {
            return Err(Denied::new("a wrapped reply would outlive the token"));
        }
        if header("x-vault-namespace").is_some() {
            return Err(Denied::new("a skill cannot choose a namespace"));
        }
        Ok(())
    }
}

fn is_dead_token(reply: &Reply) -> bool {
    reply.status == StatusCode::FORBIDDEN
        && reply.envelope.errors.iter().any(|error| error.contains("invalid token"))
}

/// In the form of Vault's own errors, which its clients know how to show.
fn failure(status: StatusCode, message: &str) -> Response<Full<Bytes>> {
    let body = serde_json::json!({ "errors": [format!("skillkey: {message}")] }).to_string();
    respond(status, Some(HeaderValue::from_static("application/json")), body.into())
}

fn respond(
    status: StatusCode,
    content_type: Option<HeaderValue>,
    body: Bytes,
) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    response.headers_mut().extend(content_type.map(|value| (CONTENT_TYPE, value)));
    response
}
