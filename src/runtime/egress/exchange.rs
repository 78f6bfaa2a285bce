//! One request and its reply on an opened connection: judge, swap, send, scrub.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use http_body_util::{BodyExt, Full};
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::{http1, http2};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;

use super::reply::{self, Body, Error};
use super::upload::Upload;
use super::{Egress, Failure, range, request, websocket};
use crate::ledger::BlockKind;
use crate::policy::{Denied, Route};
use crate::runtime::secrets::Scrubber;
use crate::sync::lock;

pub(super) enum Sender {
    Http1(tokio::sync::Mutex<http1::SendRequest<Upload>>),
    Http2(http2::SendRequest<Upload>),
}

impl Sender {
    async fn send(&self, request: Request<Upload>) -> hyper::Result<Response<Incoming>> {
        match self {
            Self::Http1(sender) => {
                let mut sender = sender.lock().await;
                sender.ready().await?;
                sender.send_request(request).await
            }
            Self::Http2(sender) => sender.clone().send_request(request).await,
        }
    }
}

pub(super) struct Exchange {
    egress: Arc<Egress>,
    route: Arc<Route>,
    is_tls: bool,
    sender: Sender,
    may_upgrade: AtomicBool,
    upgrade: Mutex<Option<Upgrade>>,
}

struct Upgrade {
    client: OnUpgrade,
    server: OnUpgrade,
    scrubber: Option<Scrubber>,
}

impl Exchange {
    pub fn new(egress: &Arc<Egress>, route: Route, is_tls: bool, sender: Sender) -> Arc<Self> {
        let (may_upgrade, upgrade) = Default::default();
        let route = Arc::new(route);
        Arc::new(Self { egress: egress.clone(), route, is_tls, sender, may_upgrade, upgrade })
    }

    /// An error drops the connection, as the server has dropped ours.
    pub async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Error> {
        let (mut head, body) = request.into_parts();
        let (method, asked) = (head.method.clone(), head.uri.clone());
        // The query stays out of the journal, since it often holds a key.
        let refuse = |kind, status, denied: Denied| {
            let target = format_args!("{method} {}{}", self.route, asked.path());
            self.egress.journal.block(kind, target, &denied);
            Ok(refusal(&method, status, &denied))
        };

        let wants_websocket = match request::admit(&self.route, &mut head, !body.is_end_stream()) {
            Ok(wants_websocket) => wants_websocket,
            Err(denied) => return refuse(BlockKind::Request, StatusCode::FORBIDDEN, denied),
        };
        let scrubber = match self.egress.stand_ins.swap(&self.route, self.is_tls, &mut head) {
            Ok(scrubber) => scrubber,
            Err(denied) => return refuse(BlockKind::Secret, StatusCode::FORBIDDEN, denied),
        };
        let widened = scrubber.as_ref().and_then(|scrubber| {
            request::ask_for_readable_reply(&mut head.headers);
            range::widen(&mut head.headers, scrubber.longest() as u64).unwrap_or_else(|_| {
                self.egress.journal.warn(format_args!(
                    "{}: a `Range` was dropped; a secret's host is asked for one span of bytes only",
                    self.route
                ));
                None
            })
        });
        let is_watched = scrubber.is_some() && !body.is_end_stream();
        let watch = is_watched.then(|| (self.egress.stand_ins.clone(), self.route.clone()));
        let body = Upload::new(body, watch);
        let client = head.extensions.remove::<OnUpgrade>().filter(|_| wants_websocket);
        self.may_upgrade.store(client.is_some(), Ordering::Relaxed);

        let mut response = self.sender.send(Request::from_parts(head, body)).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let client = client.ok_or("the server switched protocols unasked")?;
            let server = upgrade::on(&mut response);
            *lock(&self.upgrade) = Some(Upgrade { client, server, scrubber: scrubber.clone() });
        }
        match scrubber {
            Some(scrubber) => reply::scrubbed(response, scrubber, widened)
                .or_else(|denied| refuse(BlockKind::Secret, StatusCode::BAD_GATEWAY, denied)),
            None => Ok(response.map(reply::untouched)),
        }
    }

    pub fn may_upgrade(&self) -> bool {
        self.may_upgrade.load(Ordering::Relaxed)
    }

    /// Carries the WebSocket that the connection has become, if it has.
    pub async fn carry_upgraded(&self) -> Result<(), Failure> {
        let upgrade = lock(&self.upgrade).take();
        let Some(Upgrade { client, server, scrubber }) = upgrade else { return Ok(()) };
        let (client, server) = tokio::try_join!(client, server).map_err(|_| Failure::Closed)?;
        Ok(websocket::carry(TokioIo::new(client), TokioIo::new(server), scrubber).await?)
    }
}

fn refusal(method: &Method, status: StatusCode, denied: &Denied) -> Response<Body> {
    let text = match *method {
        // Over HTTP/2, a body here is a protocol error.
        Method::HEAD => Full::<bytes::Bytes>::default(),
        _ => Full::from(format!("skillkey blocked this request: {denied}\n")),
    };
    let mut response = Response::new(text.map_err(Error::from).boxed_unsync());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}
