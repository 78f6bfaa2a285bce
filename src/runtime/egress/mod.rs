//! The only way out of a sandbox.
//!
//! The `resolver` gives each allowed name a loopback address of its own, on which we listen. So
//! the address and port that a client connects to say where it wants to go, in any protocol and
//! with no proxy setting. The connection is then passed through a `tunnel`, or opened so that
//! each request is judged in an `exchange`.

mod authority;
mod dial;
mod exchange;
mod java;
mod opened;
mod proxy;
mod range;
mod reply;
pub(super) mod request;
pub(super) mod resolver;
mod trust;
mod tunnel;
mod upload;
mod verifier;
mod websocket;

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;

use super::journal::Journal;
use super::sandbox::Spec;
use super::secrets::StandIns;
use super::tasks::Tasks;
use crate::ledger::BlockKind;
use crate::manifest::{HTTPS, Manifest};
use crate::policy::{Denied, Route};
use crate::text::Invalid;
use dial::Dialer;
use resolver::Resolver;
use trust::Trust;

pub use dial::Pin;
pub use trust::Roots;

const HTTP: u16 = 80;
/// The first byte of every TLS connection.
const TLS_HANDSHAKE: u8 = 0x16;
const MAX_CONNECTIONS: usize = 1000;

/// The operator's side of the network, checked before the broker is asked for anything.
pub struct Upstream {
    dialer: Dialer,
    trust: Trust,
}

impl Upstream {
    pub fn new(manifest: &Manifest, pins: &[Pin], roots: &[Roots]) -> Result<Self, Invalid> {
        let has_hosts = !manifest.network.allow.is_empty();
        let proxies = if has_hosts { proxy::Proxies::from_env()? } else { Default::default() };
        let trust = Trust::new(roots, has_hosts, Route::any_is_opened(manifest))?;
        Ok(Self { dialer: Dialer { pins: pins.to_vec(), proxies }, trust })
    }

    /// The proxies in use, for the ledger.
    pub fn recorded(&self) -> impl Iterator<Item = String> {
        self.dialer.proxies.recorded()
    }
}

pub struct Egress {
    manifest: Manifest,
    resolver: Resolver,
    upstream: Upstream,
    stand_ins: Arc<StandIns>,
    journal: Arc<Journal>,
    tasks: Tasks,
    room: Semaphore,
}

/// Why a connection ended early.
#[derive(Debug)]
enum Failure {
    Blocked(Denied),
    /// The host is allowed, but something is wrong with it or the way there.
    Trouble(String),
    /// One side went away, which the other sees for itself.
    Closed,
}

impl From<Denied> for Failure {
    fn from(denied: Denied) -> Self {
        Self::Blocked(denied)
    }
}

impl From<io::Error> for Failure {
    fn from(_: io::Error) -> Self {
        Self::Closed
    }
}

impl Egress {
    pub fn new(
        manifest: Manifest,
        upstream: Upstream,
        stand_ins: Arc<StandIns>,
        journal: Arc<Journal>,
        tasks: Tasks,
    ) -> Self {
        let room = Semaphore::new(MAX_CONNECTIONS);
        Self { manifest, resolver: Resolver::default(), upstream, stand_ins, journal, tasks, room }
    }

    pub fn ports(&self) -> BTreeSet<u16> {
        self.manifest.network.allow.iter().map(|rule| rule.port).collect()
    }

    /// Asks the sandbox for our sockets, and has its clients use the resolver and trust our CA.
    pub fn equip(&self, spec: &mut Spec) {
        let everywhere = |port| SocketAddr::from((Ipv4Addr::UNSPECIFIED, port));
        spec.tcp.extend(self.ports().into_iter().map(everywhere));
        spec.udp.push(resolver::ADDRESS);
        let settings = format!("nameserver {}\n", resolver::ADDRESS.ip());
        spec.files.push(("/etc/resolv.conf".into(), settings.into()));
        self.upstream.trust.equip(spec);
    }

    pub fn serve(self: &Arc<Self>, tcp: Vec<TcpListener>, udp: Vec<UdpSocket>) {
        // A busy tunnel holds six descriptors. The sandbox has started, so it keeps the old limit.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        for listener in tcp {
            let egress = self.clone();
            self.tasks.serve(listener, move |client| egress.clone().connection(client));
        }
        for socket in udp {
            let egress = self.clone();
            self.tasks.spawn(async move {
                egress.resolver.serve(socket, &egress.manifest, &egress.journal).await
            });
        }
    }

    /// Judges an address inside the sandbox, and reports a refusal.
    pub fn route_to(&self, address: SocketAddr) -> Option<Route> {
        let port = address.port();
        let (target, route) = match self.resolver.name_at(address.ip()) {
            Some(name) => (format!("{name}:{port}"), Route::judge(&self.manifest, name, port)),
            None => (address.to_string(), Err(Denied::new("hosts are reached only by name"))),
        };
        route.map_err(|denied| self.journal.block(BlockKind::Host, target, &denied)).ok()
    }

    async fn connection(self: Arc<Self>, client: TcpStream) {
        let Some(route) = client.local_addr().ok().and_then(|it| self.route_to(it)) else { return };
        let target = format!("{}:{}", route.name(), route.port());
        let carried = match self.room.try_acquire() {
            // Boxed, so that a tunnel does not pay for the room that this takes.
            Ok(_room) if route.is_opened() || route.port() == HTTP => {
                Box::pin(opened::carry(&self, client, route)).await
            }
            Ok(_room) => tunnel::carry(&self.upstream.dialer, client, &route).await,
            Err(_) => {
                Err(Denied::new(format!("the run has {MAX_CONNECTIONS} connections open")).into())
            }
        };
        match carried {
            Err(Failure::Blocked(denied)) => self.journal.block(BlockKind::Host, target, &denied),
            Err(Failure::Trouble(why)) => self.journal.warn(format_args!("{target}: {why}")),
            Err(Failure::Closed) | Ok(()) => {}
        }
    }
}

/// Waits for the client's first byte, and leaves it unread.
async fn begins_tls(client: &TcpStream) -> Result<bool, Failure> {
    let mut first = [0];
    match client.peek(&mut first).await? {
        0 => Err(Failure::Closed),
        _ => Ok(first == [TLS_HANDSHAKE]),
    }
}
