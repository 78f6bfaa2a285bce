//! A web server on loopback, with its own CA, that remembers what it was asked.
//!
//! It speaks HTTP/1.1 and HTTP/2, with or without TLS, on one port. The routes are in `site`.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::service::service_fn;
use hyper::{HeaderMap, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::Notify;
use tokio_rustls::TlsAcceptor;

use super::site;

/// The name of the CA, which a client sees only if its TLS is tunnelled.
pub const ISSUER: &str = "the test's own CA";

pub struct Server {
    pub address: SocketAddr,
    /// The CA's certificate.
    pub ca: PathBuf,
    shared: Arc<Shared>,
    _runtime: Runtime,
}

pub(super) struct Shared {
    pub seen: Mutex<Vec<Seen>>,
    pub open: AtomicUsize,
    /// Lets a stream send its next message.
    pub next: Notify,
    /// Holds the repositories that `/git/` serves.
    pub folder: TempDir,
}

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    /// The path and query.
    pub target: String,
    pub version: Version,
    pub headers: HeaderMap,
}

impl Seen {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// `user:password`.
    pub fn basic_login(&self) -> String {
        let encoded = self.header("authorization").strip_prefix("Basic ").unwrap();
        String::from_utf8(STANDARD.decode(encoded).unwrap()).unwrap()
    }
}

impl Server {
    /// Its certificate is for `api.test`, `other.test` and the names just below `ok.test`.
    pub fn start() -> Self {
        Self::with_certificate(|_| {})
    }

    /// With `is_ca` set, the certificate signs itself and is the server's `ca`.
    pub fn with_certificate(change: impl FnOnce(&mut CertificateParams)) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, ISSUER);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let names = ["api.test", "other.test", "*.ok.test"].map(String::from);
        let mut params = CertificateParams::new(names).unwrap();
        params.use_authority_key_identifier_extension = true;
        change(&mut params);
        let key = KeyPair::generate().unwrap();
        let (certificate, root) = if params.is_ca == IsCa::NoCa {
            (params.signed_by(&key, &ca).unwrap(), ca.pem())
        } else {
            let certificate = params.self_signed(&key).unwrap();
            (certificate.clone(), certificate.pem())
        };
        let provider = rustls::crypto::aws_lc_rs::default_provider().into();
        let mut config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], key.into())
            .unwrap();
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];

        let folder = TempDir::new().unwrap();
        let ca = folder.path().join("ca.pem");
        fs::write(&ca, root).unwrap();
        let (seen, open, next) = Default::default();
        let shared = Arc::new(Shared { seen, open, next, folder });
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn(accept(listener, Arc::new(config).into(), shared.clone()));
        Self { address, ca, shared, _runtime: runtime }
    }

    /// The options with which `skillkey run` trusts this server, and finds it behind each of its
    /// names on ports 80, 443 and 8443.
    pub fn options(&self) -> Vec<String> {
        let mut options = self.pins();
        options.push(format!("--upstream-ca={}", self.ca.display()));
        options
    }

    pub fn pins(&self) -> Vec<String> {
        let pins =
            |host| [80, 443, 8443].map(|port| format!("--resolve={host}:{port}:{}", self.address));
        ["api.test", "other.test", "ok.test", "*.ok.test"].into_iter().flat_map(pins).collect()
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.shared.seen.lock().unwrap().clone()
    }

    /// Each request so far, as `METHOD target`.
    pub fn requests(&self) -> Vec<String> {
        self.seen().iter().map(|seen| format!("{} {}", seen.method, seen.target)).collect()
    }

    /// Not counting WebSockets.
    pub fn open_connections(&self) -> usize {
        self.shared.open.load(Ordering::SeqCst)
    }

    pub fn send_next_message(&self) {
        self.shared.next.notify_one();
    }

    pub fn folder(&self) -> &std::path::Path {
        self.shared.folder.path()
    }
}

async fn accept(listener: TcpListener, tls: TlsAcceptor, shared: Arc<Shared>) {
    while let Ok((stream, _)) = listener.accept().await {
        let (tls, shared) = (tls.clone(), shared.clone());
        shared.open.fetch_add(1, Ordering::SeqCst);
        tokio::spawn(async move {
            let mut first = [0];
            let _ = (stream.set_nodelay(true), stream.peek(&mut first).await);
            if first != [0x16] {
                serve(stream, &shared).await;
            } else if let Ok(stream) = tls.accept(stream).await {
                serve(stream, &shared).await;
            }
            shared.open.fetch_sub(1, Ordering::SeqCst);
        });
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, shared: &Arc<Shared>) {
    let service = service_fn(|request| site::answer(request, shared.clone()));
    let builder = auto::Builder::new(TokioExecutor::new());
    let _ = builder.serve_connection_with_upgrades(TokioIo::new(stream), service).await;
}
