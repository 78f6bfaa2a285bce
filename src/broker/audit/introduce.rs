//! The audit log names a dead token only by a hash that it shows on the token's own calls. So the
//! broker makes one call, which spends no use, with each token that has made none. Without it, an
//! attempt with a token that ended unused could not be put in its timeline.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::broker::{Broker, Result};
use crate::ledger::CredentialId;
use crate::secret::Secret;
use crate::store::Credential;
use crate::sync::lock;
use crate::vault::for_each;

const MAX_WAITING: usize = 20_000;
const AT_A_TIME: usize = 16;

/// Tokens that were issued in a rush. Most make a call of their own before their turn comes.
#[derive(Default)]
pub struct Strangers(Mutex<BTreeMap<CredentialId, Secret>>);

impl Strangers {
    pub fn forget(&self, id: &CredentialId) {
        lock(&self.0).remove(id);
    }

    /// Returns false if there is no room.
    fn add(&self, id: &CredentialId, token: &Secret) -> bool {
        let mut waiting = lock(&self.0);
        waiting.len() < MAX_WAITING && waiting.insert(id.clone(), token.clone()).is_none()
    }

    fn oldest(&self) -> Vec<Secret> {
        let mut waiting = lock(&self.0);
        std::iter::from_fn(|| Some(waiting.pop_first()?.1)).take(AT_A_TIME).collect()
    }
}

impl Broker {
    /// Never delays the issuance, nor any other that is under way.
    pub(in crate::broker) fn introduce_to_log(
        self: &Arc<Self>,
        credential: &Credential,
        token: &Secret,
    ) {
        let can_wait = || {
            self.limiter.issuances.under_way() > 1
                && self.strangers.add(&credential.credential_id, token)
        };
        if self.has_log() && !can_wait() {
            let (broker, token) = (self.clone(), token.clone());
            tokio::spawn(async move { broker.vault.introduce(&token).await });
        }
    }

    /// A few at a time while the rush lasts, and then all.
    pub(in crate::broker) async fn introduce_strangers(&self) -> Result<()> {
        loop {
            let tokens = self.strangers.oldest();
            let is_last = tokens.is_empty() || self.limiter.issuances.under_way() > 0;
            for_each(tokens, |token| async move { self.vault.introduce(&token).await }).await?;
            if is_last {
                return Ok(());
            }
        }
    }
}
