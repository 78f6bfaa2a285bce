//! Host names, and the patterns that allow them.

use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZeroU16;
use std::str::FromStr;

use super::names::is_made_of;
use super::refuse;
use crate::text::{Invalid, parsed_string, serde_as_text};

pub const HTTPS: u16 = 443;

parsed_string! {
    /// A DNS name in lower-case ASCII with no final dot: never an IP address or `localhost`.
    HostName
}

impl FromStr for HostName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let ascii = idna::domain_to_ascii(text).unwrap_or_default();
        let name = ascii.trim_suffix('.');
        let is_label =
            |label: &str| is_made_of(label, "-_", 63) && label.trim_matches('-') == label;
        if name.len() > 253 || !name.split('.').all(is_label) {
            refuse!("`{text}` is not a host name; give one such as `api.example.com`");
        }
        // As resolvers do, this takes `0x7f.1` and `2130706433` for addresses.
        if !matches!(url::Host::parse(name), Ok(url::Host::Domain(_))) {
            return Err(address(text));
        }
        if name.rsplit('.').next() == Some("localhost") || name == "localhost.localdomain" {
            refuse!(
                "`{text}` is this machine; give the service a name, which `run --resolve` can map"
            );
        }
        Ok(Self(name.to_owned()))
    }
}

fn address(text: &str) -> Invalid {
    Invalid(format!("`{text}` is an IP address or range; give the host's name"))
}

parsed_string! {
    /// A host name, or `*.` and a name, which stands for every name below that one.
    HostPattern
}

impl HostPattern {
    pub fn matches(&self, name: &HostName) -> bool {
        self.covers(name.as_str())
    }

    /// Whether this matches all that `other` does.
    pub(super) fn includes(&self, other: &Self) -> bool {
        self.covers(other.as_str())
    }

    /// A wildcard stops at a public suffix below it, where names have other owners:
    /// `*.amazonaws.com` does not reach everybody's bucket under `s3.amazonaws.com`.
    fn covers(&self, name: &str) -> bool {
        let is_below = |base: &str| {
            name.strip_suffix(base).is_some_and(|rest| rest.ends_with('.'))
                && psl::suffix_str(name).is_some_and(|suffix| suffix.len() <= base.len())
        };
        self.0 == name || self.0.strip_prefix("*.").is_some_and(is_below)
    }

    /// Whether this is a wildcard over names that anybody can register.
    pub(super) fn spans_public_suffix(&self) -> bool {
        let is_suffix = |name: &str| psl::suffix_str(name) == Some(name);
        // The list has wildcards of its own, under which each child of a name is a suffix.
        self.0
            .strip_prefix("*.")
            .is_some_and(|base| is_suffix(base) || is_suffix(&format!("_.{base}")))
    }
}

impl FromStr for HostPattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (wildcard, name) = text.strip_prefix("*.").map_or(("", text), |name| ("*.", name));
        if text.trim_matches(['*', '.']).is_empty() && text.contains('*') {
            refuse!("`{text}` would allow every host; list the hosts that the skill calls");
        }
        if name.contains('*') {
            refuse!("`{text}` has a misplaced `*`; a wildcard looks like `*.example.com`");
        }
        Ok(Self(format!("{wildcard}{}", name.parse::<HostName>()?)))
    }
}

/// `host` or `host:port`. The port is 443 unless it is given.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint {
    pub host: HostPattern,
    pub port: u16,
}

serde_as_text!(Endpoint);

impl Endpoint {
    pub fn matches(&self, name: &HostName, port: u16) -> bool {
        self.port == port && self.host.matches(name)
    }

    /// Whether one of `others` matches all that this does.
    pub(super) fn is_within(&self, others: &BTreeSet<Self>) -> bool {
        let text = self.host.as_str();
        let wildcards = text.match_indices('.').map(|(at, _)| format!("*{}", &text[at..]));
        let mut wider =
            wildcards.map(|pattern| Self { host: HostPattern(pattern), port: self.port });
        others.contains(self)
            || wider.any(|wider| others.contains(&wider) && wider.host.includes(&self.host))
    }
}

impl FromStr for Endpoint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if let Some((_, rest)) = text.split_once("://") {
            let host = rest.split(['/', '?', '#']).next().unwrap_or(rest);
            refuse!("`{text}` is a URL; give only the host, `{host}`");
        }
        if text.parse::<ipnet::IpNet>().is_ok() || text.matches(':').count() > 1 {
            return Err(address(text));
        }
        if let Some((host, _)) = text.split_once('/') {
            refuse!(
                "`{text}` has a path; give only the host, `{host}`, and put the path in `paths`"
            );
        }
        let (host, port) = match text.split_once(':') {
            Some((host, port)) => (host, parse_port(port)?),
            None => (text, HTTPS),
        };
        Ok(Self { host: host.parse()?, port })
    }
}

pub(super) fn parse_port(text: &str) -> Result<u16, Invalid> {
    let port = text.parse().map(NonZeroU16::get);
    port.map_err(|_| Invalid(format!("`{text}` is not a port; give a number from 1 to 65535")))
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            HTTPS => self.host.fmt(f),
            port => write!(f, "{}:{port}", self.host),
        }
    }
}
