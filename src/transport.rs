//! The HTTP client that carries our tokens, to the broker and to Vault alike.

use std::time::Duration;

use reqwest::{Certificate, redirect};
use url::{Host, Url};

use crate::secret::Secret;
use crate::text::{Invalid, root_cause};

/// Follows no redirect and uses no proxy from the environment: either would show a token to a
/// party that the operator did not name.
pub fn http_client(address: &Url, ca_pem: Option<&str>) -> Result<reqwest::Client, Invalid> {
    let builder = reqwest::Client::builder()
        .redirect(redirect::Policy::none())
        .no_proxy()
        .connect_timeout(Duration::from_secs(3));
    let builder = match (address.scheme(), ca_pem) {
        ("https", None) => builder,
        ("https", Some(pem)) => {
            let roots = Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
            if roots.is_empty() {
                return Err(Invalid(format!("the CA file for {address} holds no PEM certificate")));
            }
            builder.tls_certs_only(roots)
        }
        // Without roots to load, a command starts several milliseconds sooner.
        ("http", _) if is_loopback(address) => builder.tls_certs_only([]),
        _ => {
            return Err(Invalid(format!(
                "{address} would carry tokens in the clear: use https://, or http:// on loopback"
            )));
        }
    };
    builder.build().map_err(|error| Invalid(format!("cannot set up TLS: {}", root_cause(&error))))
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
    let token = Secret::from(variable(name, hint)?);
    if !token.fits_a_header() {
        return Err(Invalid(format!("{name} holds characters that no token has")));
    }
    Ok(token)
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
        let accepted = |url: &str| http_client(&url.parse().unwrap(), None).is_ok();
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
