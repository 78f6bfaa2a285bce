//! Putting what audit lines say into the ledger. To read a line again changes nothing.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::attribute::{Batch, Fact};
use super::record_gap;
use crate::api::{Finding, Ingested, NodeCoverage};
use crate::broker::{Broker, Result};
use crate::ledger::{
    Actor, CredentialId, CredentialState, Ending, Event, FindingKind, Label, Source, VaultCall,
};
use crate::manifest::VaultPath;
use crate::policy::ApprovalName;
use crate::store::{Credential, Lease, Tx};
use crate::time::Timestamp;
use crate::vault::audit::Deed;

/// Vault's clock and ours may differ by this much before a use seems to come after an end.
const CLOCK_SLACK: Duration = Duration::from_secs(2);
const FACTS_PER_TURN: usize = 100;

impl Broker {
    /// The bookmark and the coverage move last, so a crash on the way only means reading again.
    pub(super) async fn record_lines(
        &self,
        actor: Actor,
        node: &Label,
        batch: Batch,
        bookmark: Option<String>,
    ) -> Result<Ingested> {
        let Batch { lines, unreadable, span, marks, aliases, facts, drift } = batch;
        let mut ingested = Ingested { lines, unreadable, ..Ingested::default() };
        let mut tx = self.store.begin().await?;
        tx.add_aliases(&aliases).await?;
        for (n, (request_id, time, fact)) in facts.into_iter().enumerate() {
            if n % FACTS_PER_TURN == FACTS_PER_TURN - 1 {
                tx.commit().await?;
                tx = self.store.begin().await?;
            }
            if let Fact::Token { id, deed: Deed::Preflight | Deed::Call { .. }, .. } = &fact {
                self.strangers.forget(id);
            }
            let source = Source { node: node.clone(), request_id, time };
            ingested.count(Line { tx: &mut tx, actor: &actor, source }.record(fact).await?);
        }
        let mut claimed = tx.claimed::<(Source, Deed)>(&Vec::from_iter(aliases.keys())).await?;
        // Within one millisecond, a token's end comes before the attempts that it made fail.
        claimed.sort_by_key(|(_, (source, deed))| (source.time, matches!(deed, Deed::Call { .. })));
        for (id, (source, deed)) in claimed {
            let fact = Fact::Token { id, deed, is_spent: false };
            let is_new = Line { tx: &mut tx, actor: &actor, source }.record(fact).await?;
            ingested.count(is_new.filter(|&is_new| is_new));
        }
        // After the uses, so that the receipt lists what was read through the edit.
        if !drift.is_empty() {
            tx.commit().await?;
            self.cut_for_drift(drift.into_iter().map(|(name, it)| (name, vec![it])).collect())
                .await?;
            tx = self.store.begin().await?;
        }
        for sent_at in &marks {
            tx.note_mark(*sent_at, true).await?;
        }
        let (first_entry_at, last_entry_at) = span.unwrap_or((Timestamp::now(), Timestamp::now()));
        if unreadable > 0 {
            let cause = format!("{unreadable} lines are not audit lines in JSON");
            record_gap(&mut tx, node, first_entry_at, last_entry_at, &cause).await?;
        }
        if lines > 0 {
            let complete_until = marks.into_iter().max();
            tx.extend_coverage(&NodeCoverage {
                node: node.clone(),
                first_entry_at,
                last_entry_at,
                complete_until,
            })
            .await?;
            self.has_log.store(true, Ordering::Relaxed);
        }
        if let Some(bookmark) = bookmark {
            tx.move_bookmark(node, &bookmark).await?;
        }
        tx.commit().await.map(|()| ingested)
    }
}

impl Ingested {
    fn count(&mut self, is_new: Option<bool>) {
        self.recorded += u64::from(is_new == Some(true));
        self.duplicates += u64::from(is_new == Some(false));
    }
}

struct Line<'a> {
    tx: &'a mut Tx,
    actor: &'a Actor,
    source: Source,
}

impl Line<'_> {
    /// For a call by one of our tokens, returns whether it was new.
    async fn record(mut self, fact: Fact) -> Result<Option<bool>> {
        match fact {
            Fact::Token { deed: Deed::Preflight, .. } => {}
            Fact::Token { id, deed, is_spent } => {
                let Some(credential) = self.tx.credential(&id).await? else { return Ok(None) };
                let is_new = self.deed(&credential, deed).await?;
                if is_spent {
                    self.end(
                        &credential,
                        CredentialState::Exhausted,
                        Ending::inferred("that was its last use"),
                    )
                    .await?;
                }
                return Ok(is_new);
            }
            Fact::Unclaimed(hashes, deed) => {
                self.tx.forget_old_unclaimed().await?;
                for hash in hashes {
                    self.tx
                        .keep_unclaimed(&hash, &self.source.request_id, &(&self.source, &deed))
                        .await?;
                }
            }
            Fact::Minted { approval, claim, by } => self.mint(&approval, claim, &by).await?,
            Fact::DeviceEnabled { before } => {
                let Source { node, time, .. } = &self.source;
                let known = self.tx.coverage().await?.nodes.into_iter().find(|it| it.node == *node);
                if let Some(from) =
                    before.or(known.map(|it| it.last_entry_at)).filter(|from| from < time)
                {
                    record_gap(self.tx, node, from, *time, "its audit device was disabled").await?;
                }
            }
            Fact::RoleRevoked { approval, by } => {
                let cause = format!("{by} revoked all tokens of its role in Vault");
                for credential in self.tx.credentials_alive_at(&approval, self.source.time).await? {
                    self.end(&credential, CredentialState::Revoked, Ending::because(&cause))
                        .await?;
                }
            }
        }
        Ok(None)
    }

    /// Anyone with the broker's Vault access can mint as it does, so its policy alone proves nothing.
    async fn mint(
        &mut self,
        approval: &ApprovalName,
        claim: Option<CredentialId>,
        by: &str,
    ) -> Result<()> {
        let Source { request_id, time, .. } = &self.source;
        if let Some(id) = claim
            && self.tx.see_mint(&id, approval, request_id).await?
        {
            return Ok(());
        }
        // The patrol reports an approval that the ledger lacks once, and not for each token.
        if let Some(known) = self.tx.approval(approval).await? {
            let detail = format!(
                "{by} minted a token through role {approval} at {time}, for no credential in the ledger"
            );
            self.tx
                .raise(request_id, Finding::new(FindingKind::UnknownToken, known.subject(), detail))
                .await?;
        }
        Ok(())
    }

    async fn deed(&mut self, credential: &Credential, deed: Deed) -> Result<Option<bool>> {
        match deed {
            Deed::Preflight => {}
            Deed::Call { path, operation, allowed, uses_left } => {
                let is_new = self.tx.count_request(&self.source.request_id).await?;
                if is_new {
                    let call = VaultCall { path, operation, allowed, source: self.source.clone() };
                    self.call(credential, call, uses_left).await?;
                }
                return Ok(Some(is_new));
            }
            Deed::Leased { path, lease_id, valid_until } => {
                let lease_key = lease_id.clone().unwrap_or_else(|| self.source.request_id.clone());
                let lease = Lease { lease_key, path, lease_id, valid_until, gone_at: None };
                self.tx.add_lease(self.actor.clone(), credential, lease).await?;
            }
            Deed::RevokedItself => {
                self.end(
                    credential,
                    CredentialState::Released,
                    Ending::because("its token revoked itself"),
                )
                .await?;
            }
            Deed::RevokedBy(by) => {
                let ending = Ending::because(format!("{by} revoked its token in Vault"));
                self.end(credential, CredentialState::Revoked, ending).await?;
            }
        }
        Ok(None)
    }

    async fn call(
        &mut self,
        credential: &Credential,
        call: VaultCall,
        uses_left: Option<u32>,
    ) -> Result<()> {
        // Of several calls with one use left, all but the last spent none.
        let is_last = credential.state == CredentialState::Exhausted && uses_left == Some(1);
        let is_late = !is_last
            && credential.dead_at.is_some_and(|dead_at| dead_at + CLOCK_SLACK < self.source.time);
        if call.allowed && is_stray_read(credential, &call) {
            self.tx.add_stray_read(credential, &call.path).await?;
        }
        if is_late && call.allowed {
            let detail = format!(
                "it was {}, yet Vault let it {} {} at {}",
                credential.state, call.operation, call.path, call.source.time
            );
            let finding =
                Finding::new(FindingKind::UseAfterRevocation, credential.subject(), detail);
            self.tx.raise(&credential.credential_id, finding).await?;
        }
        let event = match uses_left {
            Some(_) if is_late => Event::AttemptAfterEnd(call),
            Some(_) if call.path.starts_with("auth/token/renew") => Event::RenewalAttempted(call),
            Some(_) => Event::CredentialUsed(call),
            None => Event::AttemptAfterEnd(call),
        };
        self.tx.record(self.actor.clone(), credential.subject(), event);
        let Some(uses_left) = uses_left else { return Ok(()) };
        let counted =
            if uses_left == 0 { 0 } else { credential.num_uses.saturating_sub(uses_left - 1) };
        self.tx.see_use(&credential.credential_id, counted).await
    }

    /// The log's word replaces what was only inferred from a clock or from a token's absence.
    async fn end(
        &mut self,
        credential: &Credential,
        state: CredentialState,
        ending: Ending,
    ) -> Result<()> {
        use CredentialState::{Active, EndedUnknown, Expired};
        let time = self.source.time;
        if matches!(credential.state, Active | EndedUnknown | Expired)
            && time < credential.expires_at
        {
            let ending = Ending { source: Some(self.source.clone()), ..ending };
            self.tx
                .end_credential(self.actor.clone(), credential, state, ending, Some(time))
                .await?;
        }
        Ok(())
    }
}

fn is_stray_read(credential: &Credential, VaultCall { path, operation, .. }: &VaultCall) -> bool {
    operation == "read"
        && path.parse::<VaultPath>().is_ok()
        && !credential.scope.iter().any(|granted| granted.covers(path))
}
