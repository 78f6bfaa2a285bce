//! Comparing Vault's live tokens with the ledger's open credentials.
//!
//! Both change while we look. So a token is a stray only if it is live after the database has said
//! that it should not be, and is missing only if it was open before Vault's list was made.

use std::collections::{HashMap, HashSet};

use crate::api::Finding;
use crate::broker::{Broker, Result};
use crate::ledger::{Accessor, Actor, CredentialState, Ending, FindingKind, Subject};
use crate::time::Timestamp;
use crate::vault::{Found, LiveToken, for_each};

impl Broker {
    /// Returns how many of the ledger's tokens are live.
    pub(super) async fn census(&self, count_uses: bool) -> Result<u64> {
        let open = self.store.read().open_accessors().await?;
        let listed = self.revoke_strays(&open).await?;
        let (live, missing): (HashMap<_, _>, HashMap<_, _>) =
            open.into_iter().partition(|(accessor, _)| listed.contains(accessor));
        self.end_missing(missing.into_keys().collect()).await?;
        let live_tokens = live.len() as u64;
        if count_uses {
            self.count_uses(live).await?;
        }
        Ok(live_tokens)
    }

    /// Judges each token in Vault that is not `open`, and returns the accessors of all.
    pub(in crate::broker) async fn revoke_strays(
        &self,
        open: &HashMap<Accessor, u32>,
    ) -> Result<HashSet<Accessor>> {
        let known = self.foreign_tokens.lock().await.clone();
        let is_unknown = |it: &Accessor| !open.contains_key(it) && !known.contains(it);
        let listed = self.vault.accessors(is_unknown, self.settings.timing.mint_time).await?;
        let mut foreign = self.foreign_tokens.lock().await;
        foreign.retain(|accessor| listed.contains(accessor));
        // Another census may have had the lock meanwhile.
        let unknown = listed.iter().filter(|it| is_unknown(it) && !foreign.contains(*it));
        let unknown = Vec::from_iter(unknown.cloned());
        let looked_up = for_each(unknown, |accessor| async move {
            self.vault.look_up(&self.settings.prefix, &accessor).await.map(|it| (accessor, it))
        });
        for (accessor, found) in looked_up.await? {
            match found {
                Found::Ours(token) => self.judge(token).await?,
                Found::Foreign => drop(foreign.insert(accessor)),
                Found::Nothing => {}
            }
        }
        Ok(listed)
    }

    /// Takes a token under one of our roles that was not open when the census began.
    async fn judge(&self, token: LiveToken) -> Result<()> {
        let claimed = match &token.claimed_id {
            Some(id) => self.store.read().credential(id).await?,
            None => None,
        };
        let claimed = claimed.filter(|it| token.may_be_of(&it.approval, it.accessor.as_ref()));
        let LiveToken { accessor, approval, .. } = token;
        let finding = match claimed {
            // Being issued now, or soon to be given up.
            Some(credential) if !credential.has_ended() => return Ok(()),
            // A mint whose answer was lost, or a release under way: expected, and ours to end.
            Some(credential) if credential.dead_at.is_none() => {
                let was_live = self.vault.revoke_token(&accessor).await?;
                let mut tx = self.store.begin().await?;
                tx.attach_token(&credential.credential_id, &accessor).await?;
                tx.bury(
                    &crate::store::Credential { accessor: Some(accessor), ..credential },
                    was_live,
                )
                .await?;
                return tx.commit().await;
            }
            Some(credential) => {
                let detail =
                    format!("it is {}, but its token {accessor} was live", credential.state);
                Finding::new(FindingKind::RevokedButLive, credential.subject(), detail)
            }
            None => {
                let detail = format!(
                    "token {accessor} was minted through role {approval}, and not for any credential in the ledger"
                );
                Finding::new(FindingKind::UnknownToken, Subject::skill(approval.skill_id()), detail)
            }
        };
        if self.vault.our_token(&self.settings.prefix, &accessor).await?.is_some() {
            self.raise_anew(&accessor, finding.repaired("the token is revoked")).await?;
            self.vault.revoke_token(&accessor).await?;
        }
        Ok(())
    }

    async fn end_missing(&self, missing: Vec<Accessor>) -> Result<()> {
        if missing.is_empty() {
            return Ok(());
        }
        // The log knows the usual causes: the last use, and revocation by the token's holder.
        self.adopt_notes().await?;
        self.read_log().await?;
        for accessors in missing.chunks(200) {
            let mut tx = self.store.begin().await?;
            for accessor in accessors {
                let Some(credential) = tx.credential_with(accessor).await? else { continue };
                let view = tx.credential_view(&credential.credential_id).await?;
                // Vault ends a token a moment before our clock does.
                let has_time_left = credential.expires_at.remaining() > crate::vault::TIMEOUT;
                if has_time_left && view.is_some_and(|view| view.state == CredentialState::Active) {
                    let (ending, now) =
                        (Ending::inferred("Vault no longer has its token"), Some(Timestamp::now()));
                    tx.end_credential(
                        Actor::broker(),
                        &credential,
                        CredentialState::EndedUnknown,
                        ending,
                        now,
                    )
                    .await?;
                }
            }
            tx.commit().await?;
        }
        Ok(())
    }

    /// `live` has the uses that each token was given.
    async fn count_uses(&self, live: HashMap<Accessor, u32>) -> Result<()> {
        let counted = for_each(live, |(accessor, given)| async move {
            let token = self.vault.our_token(&self.settings.prefix, &accessor).await;
            token.map(|token| {
                (accessor, token.map_or(0, |token| given.saturating_sub(token.uses_left)))
            })
        });
        let used: Vec<_> = counted.await?.into_iter().filter(|(_, uses)| *uses > 0).collect();
        let counted_at = Timestamp::now();
        for chunk in used.chunks(500) {
            let mut tx = self.store.begin().await?;
            for (accessor, uses) in chunk {
                tx.count_uses(accessor, *uses, counted_at).await?;
            }
            tx.commit().await?;
        }
        Ok(())
    }
}
