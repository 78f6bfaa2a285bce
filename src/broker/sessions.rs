//! The console's sessions. The database keeps the caller's token, sealed under a key that only the
//! browser has. Each request opens it and authenticates it again, so a session works on every
//! replica and ends the moment that its token does.

use std::time::Duration;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use super::keys::digest;
use super::{Broker, Result};
use crate::api::Code;
use crate::policy::{Action, Caller};
use crate::secret::{Secret, random_hex};
use crate::time::Timestamp;

const LIFETIME: Duration = Duration::from_hours(8);

impl Broker {
    /// Returns the session's key, for the cookie.
    pub async fn open_session(&self, token: &Secret) -> Result<Secret> {
        self.authenticate(token, None).await?.require(Action::ReadRegistry)?;
        let key = Secret::from(random_hex::<32>());
        let sealed = seal(&key, token).ok_or_else(|| Code::Internal.because("sealing failed"))?;
        let mut tx = self.store.begin().await?;
        tx.add_session(&digest(&key), &sealed, Timestamp::now() + LIFETIME).await?;
        tx.commit().await.map(|()| key)
    }

    pub async fn resume_session(&self, key: &Secret, wanted: Action) -> Result<Caller> {
        let turn = self.limiter.lookup_turn(Some(wanted)).await;
        let sealed = self.store.read().sealed_token(&digest(key)).await?;
        drop(turn);
        let token = sealed.and_then(|sealed| unseal(key, &sealed));
        let ended = || Code::Unauthenticated.because("your session has ended");
        self.authenticate(&token.ok_or_else(ended)?, Some(wanted)).await
    }

    pub async fn close_session(&self, key: &Secret) -> Result<()> {
        let mut tx = self.store.begin().await?;
        tx.remove_session(&digest(key)).await?;
        tx.commit().await
    }
}

/// Each key seals one message, so the nonce can be fixed.
fn cipher(key: &Secret) -> Option<(LessSafeKey, Nonce)> {
    let key = UnboundKey::new(&AES_256_GCM, &hex::decode(key.expose()).ok()?).ok()?;
    Some((LessSafeKey::new(key), Nonce::assume_unique_for_key([0; NONCE_LEN])))
}

fn seal(key: &Secret, token: &Secret) -> Option<String> {
    let ((cipher, nonce), mut bytes) = (cipher(key)?, token.expose().as_bytes().to_vec());
    cipher.seal_in_place_append_tag(nonce, Aad::empty(), &mut bytes).ok()?;
    Some(hex::encode(bytes))
}

fn unseal(key: &Secret, sealed: &str) -> Option<Secret> {
    let ((cipher, nonce), mut bytes) = (cipher(key)?, hex::decode(sealed).ok()?);
    let length = cipher.open_in_place(nonce, Aad::empty(), &mut bytes).ok()?.len();
    bytes.truncate(length);
    String::from_utf8(bytes).ok().map(Secret::from)
}
