//! A private CA, a JWT signer, and a small server that stands in for an issuer or for Kubernetes.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode, Uri};
use bytes::Bytes;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use skillkey::secret::random_hex;
use tokio::runtime::{Builder, Runtime};

/// Replaces the file at once, and only its owner may read it.
pub fn write_private(path: &Path, content: &str) {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap()).unwrap();
    file.write_all(content.as_bytes()).unwrap();
    file.persist(path).unwrap();
}

/// Writes `ca.pem`, and `cert.pem` and `key.pem` for the host, to a new folder.
pub fn make_certificates(folder: &Path, host: &str) {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, random_hex::<8>());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let leaf = CertificateParams::new([host.into()]).unwrap().signed_by(&key, &ca).unwrap();
    fs::create_dir_all(folder).unwrap();
    for (name, pem) in [("ca", ca.pem()), ("cert", leaf.pem()), ("key", key.serialize_pem())] {
        write_private(&folder.join(format!("{name}.pem")), &pem);
    }
}

pub struct Signer {
    pub header: Header,
    pub key: EncodingKey,
}

impl Signer {
    pub fn ecdsa(id: &str) -> Self {
        let key = EncodingKey::from_ec_der(
            &KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_der(),
        );
        Self::new(id, Algorithm::ES256, key)
    }

    pub fn rsa(id: &str) -> Self {
        let make = "openssl genrsa 2048 | openssl rsa -traditional -outform DER";
        let der = Command::new("sh").args(["-c", make]).output().unwrap().stdout;
        Self::new(id, Algorithm::RS256, EncodingKey::from_rsa_der(&der))
    }

    pub fn new(id: &str, algorithm: Algorithm, key: EncodingKey) -> Self {
        Self { header: Header { kid: Some(id.into()), ..Header::new(algorithm) }, key }
    }

    pub fn jwk(&self) -> Value {
        let mut jwk = Jwk::from_encoding_key(&self.key, self.header.alg).unwrap();
        jwk.common.key_id = self.header.kid.clone();
        json!(jwk)
    }

    pub fn sign(&self, claims: &Value) -> String {
        jsonwebtoken::encode(&self.header, claims, &self.key).unwrap()
    }
}

pub struct Stub {
    pub address: String,
    _runtime: Runtime,
}

impl Stub {
    /// `answer` gets the path, the headers and the body. Its `None` is a 503.
    pub fn start(
        answer: impl Fn(&str, &HeaderMap, Value) -> Option<Value> + Send + Sync + 'static,
    ) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, answer) =
            (format!("http://{}", listener.local_addr().unwrap()), Arc::new(answer));
        let handler = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let reply =
                answer(uri.path(), &headers, serde_json::from_slice(&body).unwrap_or_default());
            reply.map(axum::Json).ok_or(StatusCode::SERVICE_UNAVAILABLE)
        };
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(handler)).into_future());
        Self { address, _runtime: runtime }
    }
}
