//! How the broker comes by its Vault token, and by the next one.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};

use super::session::{Call, Options};
use super::{Result, Vault, VaultError};
use crate::secret::{Secret, read_secret};
use crate::telemetry::METRICS;

/// Before a token file is read again, or a login is tried again while the old token still works.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

/// Files are read at each login, so whatever rotates them needs no restart.
pub enum Login {
    Token(Secret),
    /// Kept fresh by Vault Agent.
    TokenFile(PathBuf),
    AppRole {
        mount: String,
        role_id: String,
        secret_id_file: PathBuf,
    },
    Kubernetes {
        mount: String,
        role: String,
        jwt_file: PathBuf,
    },
}

pub(super) enum Session {
    None,
    Open { token: Arc<Secret>, renew_at: Instant },
    Failed { error: VaultError, at: Instant },
}

impl Vault {
    /// `dead` is a token that Vault has just refused.
    pub(super) async fn token(&self, dead: Option<&Arc<Secret>>) -> Result<Arc<Secret>> {
        let asked = Instant::now();
        let mut session = self.session.lock().await;
        match &mut *session {
            Session::Open { token, renew_at } if !dead.is_some_and(|it| Arc::ptr_eq(it, token)) => {
                let token = token.clone();
                if asked < *renew_at {
                    return Ok(token);
                }
                // The old token still works, so a slow or failing login holds up nobody else.
                *renew_at = asked + LOOK_AGAIN;
                drop(session);
                let Ok((token, renew_at)) = self.log_in().await else { return Ok(token) };
                *self.session.lock().await = Session::Open { token: token.clone(), renew_at };
                Ok(token)
            }
            // Those who waited for a login share its failure, so that timeouts do not add up.
            Session::Failed { error, at } if asked < *at => Err(error.clone()),
            _ => {
                let outcome = self.log_in().await;
                *session = match outcome.clone() {
                    Ok((token, renew_at)) => Session::Open { token, renew_at },
                    Err(error) => Session::Failed { error, at: Instant::now() },
                };
                outcome.map(|(token, _)| token)
            }
        }
    }

    /// Returns a token, and when to get the next.
    async fn log_in(&self) -> Result<(Arc<Secret>, Instant)> {
        let began = Instant::now();
        let outcome = self.present_credentials().await;
        METRICS.note_health("Vault login", &outcome);
        let (token, good_for) = outcome.map_err(|error| VaultError::Login(Box::new(error)))?;
        Ok((Arc::new(token), began + good_for))
    }

    async fn present_credentials(&self) -> Result<(Secret, Duration)> {
        let read = |file: &Path| read_secret(file).map_err(VaultError::NoCredential);
        match &self.login {
            Login::Token(token) => Ok((token.clone(), LOOK_AGAIN)),
            Login::TokenFile(file) => {
                let token = crate::transport::read_token(file).map_err(VaultError::NoCredential)?;
                Ok((token, LOOK_AGAIN))
            }
            Login::AppRole { mount, role_id, secret_id_file } => {
                let secret_id = read(secret_id_file)?;
                self.exchange(mount, json!({"role_id": role_id, "secret_id": secret_id.expose()}))
                    .await
            }
            Login::Kubernetes { mount, role, jwt_file } => {
                self.exchange(mount, json!({"role": role, "jwt": read(jwt_file)?.expose()})).await
            }
        }
    }

    async fn exchange(&self, mount: &str, credentials: Value) -> Result<(Secret, Duration)> {
        #[derive(Deserialize)]
        struct LoggedIn {
            auth: Auth,
        }
        #[derive(Deserialize)]
        struct Auth {
            client_token: Secret,
            lease_duration: u32,
        }
        let call = Call::post(format!("auth/{}/login", mount.trim_matches('/')), credentials);
        let reply = self.send(&call, &String::new().into(), Options::default()).await?;
        let LoggedIn { auth } = reply.parse()?;
        // Zero stands for no expiry.
        let seconds = if auth.lease_duration == 0 { u32::MAX } else { auth.lease_duration };
        Ok((auth.client_token, Duration::from_secs(seconds.into()) / 2))
    }
}
