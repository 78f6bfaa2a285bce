//! The operator's outbound proxy, from the usual variables of the supervisor's environment.

use std::io;

use hyper::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::HTTP;
use crate::policy::Route;
use crate::text::Invalid;

const MAX_REPLY_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Proxies {
    http: Option<Setting>,
    others: Option<Setting>,
}

struct Setting {
    /// Without any password.
    shown: String,
    matcher: Matcher,
}

impl Proxies {
    pub fn from_env() -> Result<Self, Invalid> {
        Ok(Self { http: Setting::read("HTTP_PROXY")?, others: Setting::read("HTTPS_PROXY")? })
    }

    pub fn recorded(&self) -> impl Iterator<Item = String> {
        self.http.iter().chain(&self.others).map(|setting| setting.shown.clone())
    }

    pub fn to(&self, route: &Route) -> Option<Proxy> {
        let setting = if route.port() == HTTP { &self.http } else { &self.others };
        let target: Uri = format!("https://{route}").parse().ok()?;
        setting.as_ref()?.matcher.intercept(&target).map(Proxy)
    }
}

impl Setting {
    /// A setting that we cannot follow is an error, or traffic would go round the proxy.
    fn read(name: &str) -> Result<Option<Self>, Invalid> {
        let Some((source, url)) = variable(name).or_else(|| variable("ALL_PROXY")) else {
            return Ok(None);
        };
        let builder = || Matcher::builder().all(url.as_str());
        let proxy = (builder().build_lossy().intercept(&Uri::from_static("https://any.test")))
            .filter(|proxy| proxy.uri().scheme_str() == Some("http"))
            .ok_or_else(|| {
                Invalid(format!("set {source} to a proxy such as http://[user:password@]host:port"))
            })?;
        let matcher = builder().no(variable("NO_PROXY").unwrap_or_default().1).build_lossy();
        Ok(Some(Self { shown: format!("{name}={}", proxy.uri()), matcher }))
    }
}

/// The spelling of the name that is set, and its value.
fn variable(name: &str) -> Option<(String, String)> {
    [name.to_ascii_lowercase(), name.to_owned()].into_iter().find_map(|name| {
        let value = std::env::var(&name).ok()?.trim().to_owned();
        (!value.is_empty()).then_some((name, value))
    })
}

pub(super) struct Proxy(Intercept);

impl Proxy {
    pub async fn connect(&self, route: &Route) -> Result<TcpStream, String> {
        let opened = self.open(&format!("{}:{}", route.name(), route.port())).await;
        opened.map_err(|error| format!("cannot connect through {}: {error}", self.0.uri()))
    }

    async fn open(&self, target: &str) -> io::Result<TcpStream> {
        let uri = self.0.uri();
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let mut stream = TcpStream::connect((host, uri.port_u16().unwrap_or(HTTP))).await?;
        let login = self.0.basic_auth().and_then(|login| login.to_str().ok());
        let login = login.map_or_default(|it| format!("Proxy-Authorization: {it}\r\n"));
        let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n");
        stream.write_all(request.as_bytes()).await?;

        // Byte by byte, because what follows is the host's, which may speak first.
        let mut reply = Vec::new();
        while !reply.ends_with(b"\r\n\r\n") {
            if reply.len() == MAX_REPLY_BYTES {
                return Err(io::Error::other("its answer has no end"));
            }
            reply.push(stream.read_u8().await?);
        }
        let reply = String::from_utf8_lossy(&reply);
        match reply.lines().next().and_then(|line| line.split_once(' ')).unwrap_or_default() {
            (_, status) if status.starts_with('2') => Ok(stream),
            (_, status) => Err(io::Error::other(format!("it answered {status}"))),
        }
    }
}
