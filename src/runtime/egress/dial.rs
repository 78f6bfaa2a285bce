//! Connecting to an allowed host. The name is looked up once, and what is judged is dialled.

use std::fmt;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use futures_util::future::select_ok;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};

use super::Failure;
use super::proxy::Proxies;
use crate::manifest::Endpoint;
use crate::policy::{Route, judge_address};
use crate::text::Invalid;

const PATIENCE: Duration = Duration::from_secs(30);
/// The head start that each address has over the next (RFC 8305).
const STAGGER: Duration = Duration::from_millis(250);
/// Where only the proxy can look names up, our own look-up may hang.
const PATIENCE_BEHIND_PROXY: Duration = Duration::from_secs(1);

/// A `--resolve`: the operator's word on where a host is, which may be any address.
#[derive(Clone, Debug)]
pub struct Pin {
    endpoint: Endpoint,
    address: SocketAddr,
}

impl FromStr for Pin {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let shape = || Invalid("give HOST:PORT:ADDR[:PORT], as in api.test:443:10.0.0.5".into());
        let (second_colon, _) = text.match_indices(':').nth(1).ok_or_else(shape)?;
        let endpoint: Endpoint = text[..second_colon].parse()?;
        let address = &text[second_colon + 1..];
        let on_same_port = || address.trim_matches(['[', ']']).parse::<IpAddr>();
        let address =
            address.parse().or_else(|_| on_same_port().map(|ip| (ip, endpoint.port).into()));
        Ok(Self { address: address.map_err(|_| shape())?, endpoint })
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.endpoint.host, self.endpoint.port, self.address)
    }
}

pub(super) struct Dialer {
    pub pins: Vec<Pin>,
    pub proxies: Proxies,
}

impl Dialer {
    pub async fn dial(&self, route: &Route) -> Result<TcpStream, Failure> {
        let dialled = timeout(PATIENCE, self.connect(route)).await;
        let stream = dialled.map_err(|_| unreachable(io::ErrorKind::TimedOut.into()))??;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    async fn connect(&self, route: &Route) -> Result<TcpStream, Failure> {
        let pins = self.pins.iter().filter(|pin| pin.endpoint.matches(route.name(), route.port()));
        let pinned: Vec<_> = pins.map(|pin| pin.address).collect();
        if !pinned.is_empty() {
            return race(pinned).await;
        }
        let Some(proxy) = self.proxies.to(route) else {
            return race(public_addresses(route).await?).await;
        };
        // The proxy has the last word on the address, but we refuse what we can see is internal.
        match timeout(PATIENCE_BEHIND_PROXY, public_addresses(route)).await {
            Ok(Err(blocked @ Failure::Blocked(_))) => Err(blocked),
            _ => proxy.connect(route).await.map_err(Failure::Trouble),
        }
    }
}

/// Never empty. One internal address spoils them all: it is the mark of a rebinding attack.
async fn public_addresses(route: &Route) -> Result<Vec<SocketAddr>, Failure> {
    let (name, port) = (route.name(), route.port());
    let found = lookup_host((name.as_str(), port)).await;
    let addresses: Vec<_> = found.map_err(unreachable)?.collect();
    for ip in addresses.iter().map(SocketAddr::ip) {
        judge_address(ip)
            .map_err(|denied| denied.unless(format!("--resolve {name}:{port}:{ip}")))?;
    }
    if addresses.is_empty() {
        return Err(unreachable(io::Error::other("the name has no address")));
    }
    Ok(addresses)
}

async fn race(addresses: Vec<SocketAddr>) -> Result<TcpStream, Failure> {
    let attempts = addresses.into_iter().zip(0..).map(|(address, place)| {
        Box::pin(async move {
            if place > 0 {
                sleep(STAGGER * place).await;
            }
            TcpStream::connect(address).await
        })
    });
    select_ok(attempts).await.map(|(stream, _)| stream).map_err(unreachable)
}

fn unreachable(error: io::Error) -> Failure {
    Failure::Trouble(format!("cannot connect: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pin_is_read_as_curl_reads_it_with_an_optional_second_port() {
        for (text, pin) in [
            ("API.test:443:127.0.0.1", "api.test:443:127.0.0.1:443"),
            ("*.cdn.test:80:127.0.0.1:8080", "*.cdn.test:80:127.0.0.1:8080"),
            ("api.test:443:[::1]", "api.test:443:[::1]:443"),
            ("api.test:443:::1", "api.test:443:[::1]:443"),
            ("api.test:443:[::1]:8443", "api.test:443:[::1]:8443"),
        ] {
            assert_eq!(text.parse::<Pin>().unwrap().to_string(), pin);
        }
        for text in ["api.test", "api.test:127.0.0.1", "api.test:443:other.test", "*:443:::1"] {
            assert!(text.parse::<Pin>().is_err(), "{text}");
        }
    }
}
