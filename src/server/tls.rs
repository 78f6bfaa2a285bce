//! The broker's certificate, taken up again whenever its files change.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::manifest::Digest;
use crate::secret::{read_private, read_secret};
use crate::telemetry::METRICS;
use crate::text::Invalid;

const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsFiles {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

pub struct Certificate {
    acceptor: TlsAcceptor,
    /// Of the chain's file.
    digest: Digest,
}

impl Certificate {
    pub(super) fn acceptor(&self) -> TlsAcceptor {
        self.acceptor.clone()
    }
}

impl TlsFiles {
    pub fn load(&self) -> Result<Certificate, Invalid> {
        let (cert_file, key_file) = (self.cert_file.display(), self.key_file.display());
        let (pem, key) = (read_secret(&self.cert_file)?, read_private(&self.key_file)?);
        let pem = pem.expose().as_bytes();
        let chain = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
        let chain = (chain.filter(|chain| !chain.is_empty()))
            .ok_or_else(|| Invalid(format!("{cert_file} is not a chain of PEM certificates")))?;
        let key = PrivateKeyDer::from_pem_slice(key.expose().as_bytes())
            .map_err(|_| Invalid(format!("{key_file} holds no unencrypted PEM private key")))?;
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        let mut config = config.map_err(|error| {
            Invalid(format!("{cert_file} and {key_file} are not a usable pair: {error}"))
        })?;
        config.alpn_protocols = vec![b"http/1.1".into()];
        Ok(Certificate { acceptor: Arc::new(config).into(), digest: Digest::of(pem) })
    }

    /// While the files are half written or wrong, the last good certificate serves on.
    pub fn follow(self) -> Result<watch::Receiver<Certificate>, Invalid> {
        let (current, receiver) = watch::channel(self.load()?);
        std::thread::spawn(move || {
            while !current.is_closed() {
                std::thread::sleep(LOOK_EVERY);
                let outcome = self.load_unless(&current.borrow().digest);
                METRICS.note_health("certificate", &outcome);
                if let Ok(Some(certificate)) = outcome {
                    current.send_replace(certificate);
                    tracing::info!("serving a new certificate");
                }
            }
        });
        Ok(receiver)
    }

    fn load_unless(&self, known: &Digest) -> Result<Option<Certificate>, Invalid> {
        let is_new = Digest::of(read_secret(&self.cert_file)?.expose().as_bytes()) != *known;
        is_new.then(|| self.load()).transpose()
    }
}
