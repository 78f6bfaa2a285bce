//! The HTTP client that carries our tokens, to the broker and to Vault alike.

use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{Certificate, ClientBuilder, redirect};
use url::{Host, Url};

use crate::api::VaultEndpoint;
use crate::secret::{Secret, read_secret};
use crate::text::{Invalid, root_cause};

pub const TOKEN_FILE: &str = "SKILLKEY_TOKEN_FILE";
const PROXY_ENDS_TLS: &str = "SKILLKEY_PROXY_ENDS_TLS";

/// Follows no redirect and uses no proxy from the environment: either would show a token to a
/// party that the operator did not name.
pub fn http_client(
    address: &Url,
    ca_pem: Option<&str>,
    proxy_ends_tls: bool,
) -> Result<reqwest::Client, Invalid> {
    build(configure(address, ca_pem, proxy_ends_tls)?)
}

/// Each of its calls names the namespace.
pub fn vault_client(endpoint: &VaultEndpoint) -> Result<reqwest::Client, Invalid> {
    let VaultEndpoint { address, ca_pem, namespace, proxy_ends_tls } = endpoint;
    let mut headers = HeaderMap::new();
    if let Some(name) = namespace {
        let value = name.parse().map_err(|_| Invalid(format!("`{name}` is not a namespace")))?;
        headers.insert("x-vault-namespace", value);
    }
    build(configure(address, ca_pem.as_deref(), *proxy_ends_tls)?.default_headers(headers))
}

fn configure(
    address: &Url,
    ca_pem: Option<&str>,
    proxy_ends_tls: bool,
) -> Result<ClientBuilder, Invalid> {
    let builder = reqwest::Client::builder()
        .redirect(redirect::Policy::none())
        .no_proxy()
        .connect_timeout(Duration::from_secs(3))
        // Sooner than the broker would, or Vault with one that it has never seen used (10 s), so
        // that no call meets a connection as it closes.
        .pool_idle_timeout(Duration::from_secs(8));
    match (address.scheme(), ca_pem) {
        ("https", None) => Ok(builder),
        ("https", Some(pem)) => {
            let roots = Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
            if roots.is_empty() {
                return Err(Invalid(format!("the CA file for {address} holds no PEM certificate")));
            }
            Ok(builder.tls_certs_only(roots))
        }
        // Without roots to load, a command starts several milliseconds sooner.
        ("http", _) if proxy_ends_tls || is_loopback(address) => Ok(builder.tls_certs_only([])),
        _ => Err(Invalid(format!(
            "{address} would carry tokens in the clear: use https://, or http:// on loopback. If \
             a proxy encrypts them, set {PROXY_ENDS_TLS}=1, or for `serve` \
             `proxy_ends_tls = true` under [vault]"
        ))),
    }
}

fn build(builder: ClientBuilder) -> Result<reqwest::Client, Invalid> {
    builder.build().map_err(|error| Invalid(format!("cannot set up TLS: {}", root_cause(&error))))
}

/// Whether nobody on the network can read or change what is said to it.
pub fn is_private(address: &Url) -> bool {
    address.scheme() == "https" || (address.scheme() == "http" && is_loopback(address))
}

fn is_loopback(address: &Url) -> bool {
    match address.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        None => false,
    }
}

pub fn address_from_env(name: &str, hint: &str) -> Result<Url, Invalid> {
    let address = variable(name, hint)?.parse::<Url>().ok();
    address
        .filter(|url| url.has_host() && url.password().is_none())
        .ok_or_else(|| Invalid(format!("{name} is not a URL such as https://host:port")))
}

pub fn token_from_env(name: &str, hint: &str) -> Result<Secret, Invalid> {
    as_token(variable(name, hint)?.into(), name)
}

pub fn read_token(file: &Path) -> Result<Secret, Invalid> {
    as_token(read_secret(file)?, file.display())
}

fn as_token(token: Secret, source: impl std::fmt::Display) -> Result<Secret, Invalid> {
    match token.expose() {
        "" => Err(Invalid(format!("{source} is empty"))),
        _ if token.fits_a_header() => Ok(token),
        _ => Err(Invalid(format!("{source} holds characters that no token has"))),
    }
}

pub fn path_from_env(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|file| !file.is_empty()).map(PathBuf::from)
}

pub fn ca_from_env(name: &str) -> Result<Option<String>, Invalid> {
    let pem = path_from_env(name).as_deref().map(read_secret).transpose();
    Ok(pem.map_err(|why| Invalid(format!("{name}: {why}")))?.map(|pem| pem.expose().into()))
}

pub fn proxy_ends_tls_from_env() -> Result<bool, Invalid> {
    match std::env::var(PROXY_ENDS_TLS).unwrap_or_default().trim() {
        "" | "0" | "false" => Ok(false),
        "1" | "true" => Ok(true),
        _ => Err(Invalid(format!("{PROXY_ENDS_TLS} must be 1 or 0"))),
    }
}

fn variable(name: &str, hint: &str) -> Result<String, Invalid> {
    let value = std::env::var(name).unwrap_or_default().trim().to_owned();
    if value.is_empty() {
        return Err(Invalid(format!("{name} is not set: {hint}")));
    }
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_for_loopback_alone() {
        let accepted = |url: &str| http_client(&url.parse().unwrap(), None, false).is_ok();
        assert!(
            ["http://127.0.0.1:1", "http://[::1]:1", "http://localhost:1"]
                .into_iter()
                .all(accepted)
        );
        assert!(
            !["http://vault.example", "http://localhost.example", "ftp://127.0.0.1"]
                .into_iter()
                .any(accepted)
        );
    }
}
