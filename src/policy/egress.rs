//! Which names, connections and requests a manifest lets out.

use std::fmt;
use std::num::NonZeroU16;

use percent_encoding::percent_decode_str;

use super::Denied;
use crate::manifest::{HTTPS, HostName, HostRule, Manifest, Method, PathPattern};

/// Servers take these in place of the request's own method or path.
const OVERRIDES: [&str; 5] = [
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// Servers take these parameters of a query in place of the method.
const QUERY_OVERRIDES: [&str; 3] = ["-method", "-httpmethod", "$httpmethod"];

/// CGI and its heirs read `-` and `_` alike, and PHP also `.`.
fn is_among(name: &str, known: &[&str]) -> bool {
    let fold = |byte: u8| if b"_.".contains(&byte) { b'-' } else { byte.to_ascii_lowercase() };
    known.iter().any(|it| it.len() == name.len() && name.bytes().map(fold).eq(it.bytes()))
}

fn overriding(name: &str) -> Denied {
    Denied::new(format!("`{name}` would get round the host's rules"))
}

/// Judges a name that the skill looks up, before its port is known.
pub fn judge_name(manifest: &Manifest, name: &str) -> Result<HostName, Denied> {
    let name: HostName = name.parse().map_err(|_| Denied::new("it is not a host name"))?;
    if manifest.network.allow.iter().any(|rule| rule.host.matches(&name)) {
        return Ok(name);
    }
    Err(Denied::new("the manifest does not allow this host").unless(entry(&name)))
}

fn entry(rule: impl fmt::Display) -> String {
    format!("network.allow: [{rule}]")
}

/// A host and port that the manifest allows. Nothing is looked up or dialled without one.
#[derive(Clone, Debug)]
pub struct Route {
    name: HostName,
    port: u16,
    /// A request must pass one of these, unless there are none.
    limits: Vec<HostRule>,
    gets_secrets: bool,
}

impl Route {
    pub fn judge(manifest: &Manifest, name: HostName, port: u16) -> Result<Self, Denied> {
        let rules = manifest.network.allow.iter().filter(|rule| rule.matches(&name, port));
        let limits = rules.cloned().collect();
        let mut hosts = manifest.credentials.secrets.iter().flat_map(|secret| &secret.hosts);
        let gets_secrets = hosts.any(|host| host.matches(&name, port));
        let mut route = Self { name, port, limits, gets_secrets };
        if route.limits.is_empty() {
            return Err(Denied::new("the manifest does not allow this port").unless(entry(route)));
        }
        if !route.limits.iter().all(limits_requests) {
            route.limits.clear();
        }
        Ok(route)
    }

    /// Whether any of the manifest's routes can need opening.
    pub fn any_is_opened(manifest: &Manifest) -> bool {
        manifest.network.allow.iter().any(limits_requests)
            || manifest.credentials.secrets.iter().any(|secret| secret.has_stand_in())
    }

    pub fn name(&self) -> &HostName {
        &self.name
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Whether each request must be read, so that TLS cannot just be passed through.
    pub fn is_opened(&self) -> bool {
        self.gets_secrets || !self.limits.is_empty()
    }

    /// One address often serves many sites, and this name picks among them.
    pub fn judge_server_name(&self, server_name: Option<&str>) -> Result<(), Denied> {
        match server_name {
            Some(name) if self.is_named(name) => Ok(()),
            Some(name) => Err(Denied::new(format!("the TLS handshake names `{name}` instead"))),
            None => Err(Denied::new("the TLS handshake names no server (SNI)")),
        }
    }

    /// Judges a `Host` header or its like, and returns the spelling to send.
    pub fn judge_authority(&self, authority: &str) -> Result<String, Denied> {
        let is_port = |port: &str| port.parse().map(NonZeroU16::get) == Ok(self.port);
        match authority.split_once(':') {
            None if self.is_named(authority) => Ok(self.name.to_string()),
            Some((name, port)) if self.is_named(name) && is_port(port) => {
                Ok(format!("{}:{}", self.name, self.port))
            }
            _ => Err(Denied::new(format!("the request is addressed to `{authority}` instead"))),
        }
    }

    fn is_named(&self, name: &str) -> bool {
        name == self.name.as_str() || name.parse().as_ref() == Ok(&self.name)
    }

    /// Takes the path as it will be sent, without its query, and header names in lower case.
    pub fn judge_request<'a>(
        &self,
        method: &str,
        path: &str,
        mut header_names: impl Iterator<Item = &'a str>,
        has_body: bool,
    ) -> Result<(), Denied> {
        if method.eq_ignore_ascii_case("CONNECT") {
            return Err(Denied::new("it asks for a tunnel to another host"));
        }
        if self.limits.is_empty() {
            return Ok(());
        }
        if !self.limits.iter().any(|rule| rule.allows(method, path)) {
            return Err(self.refuse(method, path));
        }
        if let Some(name) = header_names.find(|name| is_among(name, &OVERRIDES)) {
            return Err(overriding(name));
        }
        // A server that leaves such a body unread takes it for the next request.
        if has_body && matches!(method, "GET" | "HEAD") {
            return Err(Denied::new(format!("a {method} with a body could hide another request")));
        }
        Ok(())
    }

    pub fn judge_query(&self, query: &str) -> Result<(), Denied> {
        if self.limits.is_empty() {
            return Ok(());
        }
        for parameter in query.split(['&', ';']) {
            let parameter = percent_decode_str(parameter).decode_utf8_lossy();
            let name = parameter.split(['=', '[', '\0']).next().unwrap_or_default();
            let name = name.trim_start_matches([' ', '+']);
            if is_among(name, &QUERY_OVERRIDES) || is_among(name, &OVERRIDES) {
                return Err(overriding(name));
            }
        }
        Ok(())
    }

    fn refuse(&self, method: &str, path: &str) -> Denied {
        let any_path = "/*".parse::<PathPattern>();
        if !any_path.is_ok_and(|pattern| pattern.matches(path)) {
            return Denied::new("a server could take this path for another");
        }
        let denied = Denied::new("the manifest does not allow this method and path");
        match (method.parse::<Method>(), path.parse::<PathPattern>()) {
            (Ok(known), Ok(path)) if known.as_str() == method => denied.unless(entry(
                format_args!(r#"{{host: {self}, methods: [{method}], paths: ["{path}"]}}"#),
            )),
            _ => denied.unless(entry(self)),
        }
    }
}

fn limits_requests(rule: &HostRule) -> bool {
    !rule.methods.is_empty() || !rule.paths.is_empty()
}

/// As in a manifest.
impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            HTTPS => self.name.fmt(f),
            port => write!(f, "{}:{port}", self.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn manifest() -> Manifest {
        let manifest = serde_json::json!({
            "network": {"allow": [
                {"host": "plain.test"},
                {"host": "*.ok.test"},
                {"host": "wide.ok.test", "methods": ["GET"]},
                {"host": "git.test", "port": 8443, "methods": ["GET"], "paths": ["/acme/*"]},
                {"host": "git.test", "port": 8443, "methods": ["POST"], "paths": ["/hook"]},
            ]},
            "credentials": {"secrets": [{"path": "kv/a", "field": "k", "hosts": ["api.ok.test"]}]},
        });
        serde_json::from_value(manifest).unwrap()
    }

    fn route(name: &str, port: u16) -> Result<Route, Denied> {
        Route::judge(&manifest(), judge_name(&manifest(), name)?, port)
    }

    #[test]
    fn a_name_is_allowed_however_it_is_spelled_and_only_on_its_port() {
        for name in ["plain.test", "PLAIN.test.", "a.b.ok.test"] {
            assert!(route(name, 443).is_ok() && route(name, 80).is_err(), "{name}");
        }
        for name in [
            "ok.test",
            "xok.test",
            "plain.test.evil.test",
            "evil.test\0.ok.test",
            "evil.test%00.ok.test",
            "evil.test\r\n.ok.test",
            "127.0.0.1",
            "",
        ] {
            assert!(route(name, 443).is_err(), "{name:?}");
        }
        assert!(judge_name(&Manifest::default(), "plain.test").is_err());
    }

    #[test]
    fn only_secrets_and_rules_open_a_route() {
        let is_opened = |name, port| route(name, port).unwrap().is_opened();
        assert!(is_opened("API.ok.test", 443) && is_opened("git.test", 8443));
        assert!(!is_opened("plain.test", 443) && !is_opened("wide.ok.test", 443));
    }

    #[test]
    fn a_request_must_pass_one_rule_whole() {
        let git = route("git.test", 8443).unwrap();
        let judge = |method, path| git.judge_request(method, path, [].into_iter(), false);
        assert!(judge("GET", "/acme/x").is_ok() && judge("POST", "/hook").is_ok());
        assert!(judge("GET", "/hook").is_err() && judge("get", "/acme/x").is_err());
        assert_eq!(judge("GET", "/acme/../x").unwrap_err().allow_with, None);
        assert_eq!(
            judge("POST", "/acme/x").unwrap_err().allow_with.unwrap(),
            r#"network.allow: [{host: git.test:8443, methods: [POST], paths: ["/acme/x"]}]"#
        );
    }

    #[test]
    fn a_request_names_the_host_it_goes_to() {
        let git = route("git.test", 8443).unwrap();
        assert_eq!(git.judge_authority("GIT.test.:8443").unwrap(), "git.test:8443");
        for other in
            ["evil.test", "git.test:443", "git.test@evil.test", "git.test:8443@evil.test", ""]
        {
            assert!(git.judge_authority(other).is_err(), "{other}");
        }
    }
}
