//! Which certificates the supervisor trusts, and which the sandbox does.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ServerConfig};

use super::authority::Authority;
use super::{java, verifier};
use crate::manifest::HostName;
use crate::runtime::sandbox::Spec;
use crate::secret::read_small;
use crate::text::{Invalid, without_bom};

/// Where Debian, Red Hat, SUSE and Alpine keep their roots.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const BUNDLE: &str = "/skillkey/ca-bundle.pem";
/// For the clients that bring their own roots and take these in their place.
const BUNDLE_VARIABLES: &str = "SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE AWS_CA_BUNDLE \
    GIT_SSL_CAINFO PIP_CERT CARGO_HTTP_CAINFO GRPC_DEFAULT_SSL_ROOTS_FILE_PATH HTTPLIB2_CA_CERTS";
const ADDED: &str = "/skillkey/ca-added.pem";
/// For those that add these to their own.
const ADDED_VARIABLES: &str = "NODE_EXTRA_CA_CERTS DENO_CERT";

/// The certificates in a PEM file. A key beside them is left behind.
#[derive(Clone, Debug)]
pub struct Roots {
    pub path: PathBuf,
    certificates: Vec<CertificateDer<'static>>,
}

impl FromStr for Roots {
    type Err = Invalid;

    fn from_str(path: &str) -> Result<Self, Invalid> {
        let text = read_small(path.as_ref())?;
        let text = without_bom(&text);
        let certificates: Vec<_> =
            CertificateDer::pem_slice_iter(text)
                .collect::<Result<_, _>>()
                .map_err(|error| Invalid(format!("{path} is not valid PEM: {error}")))?;
        if certificates.is_empty() {
            return Err(Invalid(format!("{path} holds no PEM certificate")));
        }
        Ok(Self { path: path.into(), certificates })
    }
}

pub(super) struct Trust {
    system_bundle: Option<&'static Path>,
    operators: Vec<CertificateDer<'static>>,
    authority: Option<Authority>,
    /// Made at the first need, because parsing the system's roots takes milliseconds.
    upstream: OnceLock<Result<ClientConfig, String>>,
}

impl Trust {
    pub fn new(roots: &[Roots], has_hosts: bool, opens_tls: bool) -> Result<Self, Invalid> {
        let system_bundle = SYSTEM_BUNDLES.map(Path::new).into_iter().find(|path| path.exists());
        let from_env = std::env::var("SSL_CERT_FILE")
            .ok()
            .filter(|path| has_hosts && !path.is_empty() && Some(Path::new(path)) != system_bundle);
        let from_env = (from_env.map(|path| path.parse::<Roots>()).transpose())
            .map_err(|error| Invalid(format!("SSL_CERT_FILE: {error}")))?;
        let operators =
            roots.iter().chain(&from_env).flat_map(|it| &it.certificates).cloned().collect();
        let authority = (opens_tls.then(Authority::new).transpose())
            .map_err(|error| Invalid(format!("cannot make the run's CA: {error}")))?;
        Ok(Self { system_bundle, operators, authority, upstream: OnceLock::new() })
    }

    fn system_roots(&self) -> String {
        self.system_bundle.and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default()
    }

    /// A tunnelled client checks the server for itself, so it gets the operator's roots too.
    pub fn equip(&self, spec: &mut Spec) {
        let added = self.authority.iter().map(Authority::certificate).chain(&self.operators);
        let added: Vec<_> = added.collect();
        if added.is_empty() {
            return;
        }
        spec.public_files.extend(java::store_with(&added));
        let added: String = added.into_iter().map(pem).collect();
        let bundle = format!("{added}{}", self.system_roots());
        spec.public_files
            .extend(self.system_bundle.map(|path| (path.into(), bundle.clone().into())));
        for (path, text, names) in
            [(BUNDLE, bundle, BUNDLE_VARIABLES), (ADDED, added, ADDED_VARIABLES)]
        {
            spec.public_files.push((path.into(), text.into()));
            spec.env.extend(names.split(' ').map(|name| (name.into(), path.to_owned().into())));
        }
    }

    /// For our connection to the real host, whose certificate is always verified.
    pub fn towards_server(&self, protocols: Vec<Vec<u8>>) -> Result<Arc<ClientConfig>, String> {
        let config = self.upstream.get_or_init(|| {
            let system = self.system_roots();
            let system = CertificateDer::pem_slice_iter(system.as_bytes()).flatten();
            verifier::client_config(system, &self.operators)
                .map_err(|error| format!("cannot verify any certificate: {error}"))
        });
        let mut config = config.clone()?;
        config.alpn_protocols = protocols;
        Ok(Arc::new(config))
    }

    /// For passing as `name` to the skill.
    pub fn towards_client(
        &self,
        name: &HostName,
        protocol: Option<&[u8]>,
    ) -> Result<Arc<ServerConfig>, String> {
        let authority = self.authority.as_ref().ok_or("the run has no CA")?;
        let mut config = (authority.server_config(name))
            .map_err(|error| format!("cannot make a certificate: {error}"))?;
        config.alpn_protocols = protocol.into_iter().map(Vec::from).collect();
        Ok(Arc::new(config))
    }
}

fn pem(certificate: &CertificateDer) -> String {
    let lines: String = certificate.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::EnvName;

    #[test]
    fn no_manifest_can_set_a_variable_that_names_the_roots() {
        for name in BUNDLE_VARIABLES.split(' ').chain(ADDED_VARIABLES.split(' ')) {
            assert!(name.parse::<EnvName>().unwrap().is_reserved(), "{name}");
        }
    }
}
