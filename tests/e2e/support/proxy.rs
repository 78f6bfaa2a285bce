//! Stands in front of real Vault, and makes chosen calls fail. As some gateways do, it serves Vault
//! under a path and refuses the method `LIST`.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

#[derive(Clone)]
pub enum Fault {
    /// Vault never sees the call.
    Refuse,
    /// Vault acts, and its answer is lost.
    LoseReply,
    /// Vault acts at once, and the answer waits.
    LateReply(Duration),
    /// The call waits before Vault sees it, even if its caller has gone by then.
    LateCall(Duration),
    Alter(fn(&mut Value)),
    /// Vault acts, and a 400 with these words comes back.
    Complain(&'static str),
    /// Vault acts, and a bare refusal comes back.
    Deny,
    /// Vault acts, then this happens, then the answer is sent.
    Then(Arc<dyn Fn() + Send + Sync>),
}

/// Given a call such as `POST auth/token/create/…`.
type Rule = Box<dyn FnMut(&str) -> Option<Fault> + Send>;

struct Shared {
    upstream: String,
    client: reqwest::Client,
    rule: Mutex<Rule>,
}

pub struct Proxy {
    pub address: String,
    shared: Arc<Shared>,
    runtime: Option<Runtime>,
}

impl Proxy {
    pub fn start(upstream: &str) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let shared = Arc::new(Shared {
            upstream: upstream.into(),
            client,
            rule: Mutex::new(Box::new(|_| None)),
        });
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = format!("http://{}/vault", listener.local_addr().unwrap());
        let listener =
            axum::serve::ListenerExt::tap_io(listener, |it| it.set_nodelay(true).unwrap());
        runtime.spawn(
            axum::serve(listener, axum::Router::new().fallback(relay).with_state(shared.clone()))
                .into_future(),
        );
        Self { address, shared, runtime: Some(runtime) }
    }

    pub fn set(&self, rule: impl FnMut(&str) -> Option<Fault> + Send + 'static) {
        *self.shared.rule.lock().unwrap() = Box::new(rule);
    }

    /// For the next call that starts so.
    pub fn once(&self, call: &'static str, fault: Fault) {
        let mut fault = Some(fault);
        self.set(move |seen| fault.take_if(|_| seen.starts_with(call)));
    }

    pub fn heal(&self) {
        self.set(|_| None);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

async fn relay(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let target = parts.uri.to_string();
    let Some(target) = target.strip_prefix("/vault/v1/").filter(|_| parts.method != "LIST") else {
        return StatusCode::BAD_REQUEST.into_response();
    };
    let call = match target.strip_suffix("?list=true") {
        Some(folder) => format!("LIST {folder}"),
        None => format!("{} {target}", parts.method),
    };
    let fault = (shared.rule.lock().unwrap())(&call);
    let lost = || {
        Body::from_stream(futures_util::stream::iter([Err::<String, _>("lost")])).into_response()
    };
    let Ok(body) = to_bytes(body, usize::MAX).await else { return lost() };
    let forward = shared.client.request(parts.method, format!("{}/v1/{target}", shared.upstream));
    let delay = match fault {
        Some(Fault::Refuse) => return StatusCode::BAD_GATEWAY.into_response(),
        Some(Fault::LateCall(delay)) => delay,
        _ => Duration::ZERO,
    };
    let answered = tokio::spawn(async move {
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        let reply = forward.headers(parts.headers).body(body).send().await?;
        Ok::<_, reqwest::Error>((reply.status(), reply.bytes().await?))
    });
    let Ok(Ok((status, mut body))) = answered.await else { return lost() };
    match fault {
        Some(Fault::LoseReply) => return lost(),
        Some(Fault::LateReply(delay)) => tokio::time::sleep(delay).await,
        Some(Fault::Then(action)) => tokio::task::spawn_blocking(move || action()).await.unwrap(),
        Some(Fault::Complain(words)) => {
            return (StatusCode::BAD_REQUEST, Json(json!({"errors": [words]}))).into_response();
        }
        Some(Fault::Deny) => {
            let errors = json!({"errors": ["1 error occurred:\n\t* permission denied\n\n"]});
            return (StatusCode::FORBIDDEN, Json(errors)).into_response();
        }
        Some(Fault::Alter(alter)) => {
            let mut value = serde_json::from_slice(&body).unwrap();
            alter(&mut value);
            body = value.to_string().into();
        }
        _ => {}
    }
    (status, [("content-type", "application/json")], body).into_response()
}
