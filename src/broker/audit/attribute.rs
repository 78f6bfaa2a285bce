//! Working out which credential or approval each audit line is about. This may ask Vault, so it
//! is done before anything is written.

use std::collections::HashMap;

use crate::broker::{Broker, Result};
use crate::ledger::{CredentialId, Label};
use crate::policy::ApprovalName;
use crate::time::Timestamp;
use crate::vault::Drift;
use crate::vault::audit::{self, Deed, Logged, Sighting, Trace};

#[derive(Default)]
pub struct Batch {
    pub lines: u64,
    pub unreadable: u64,
    /// The times of its earliest and latest lines.
    pub span: Option<(Timestamp, Timestamp)>,
    pub marks: Vec<Timestamp>,
    /// Hashes that were not known to stand for a credential's token.
    pub aliases: HashMap<String, CredentialId>,
    pub facts: Vec<(Label, Timestamp, Fact)>,
    pub drift: Vec<(ApprovalName, Drift)>,
}

pub enum Fact {
    Token {
        id: CredentialId,
        deed: Deed,
        is_spent: bool,
    },
    /// By or to a token with these hashes, whose owner a later line may name.
    Unclaimed(Vec<String>, Deed),
    Minted {
        approval: ApprovalName,
        claim: Option<CredentialId>,
        by: String,
    },
    /// `before` is the time of the batch's line before it.
    DeviceEnabled {
        before: Option<Timestamp>,
    },
    RoleRevoked {
        approval: ApprovalName,
        by: String,
    },
}

impl Broker {
    pub(super) async fn attribute(&self, lines: &[u8]) -> Result<Batch> {
        let (mut batch, mut known) = (Batch::default(), HashMap::new());
        for line in lines.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty())
        {
            batch.lines += 1;
            let Some(Logged { request_id, time, sighting }) =
                audit::read(line, &self.settings.prefix)
            else {
                batch.unreadable += 1;
                continue;
            };
            let before = batch.span.map(|(_, last)| last);
            batch.span = Some(
                batch.span.map_or((time, time), |(first, last)| (first.min(time), last.max(time))),
            );
            let fact = match sighting {
                None => None,
                Some(Sighting::Mark { sent_at }) => {
                    batch.marks.push(sent_at);
                    None
                }
                Some(Sighting::DeviceEnabled) => Some(Fact::DeviceEnabled { before }),
                Some(Sighting::Minted { approval, claim, hashes, by }) => {
                    batch
                        .aliases
                        .extend(hashes.into_iter().filter_map(|hash| Some((hash, claim.clone()?))));
                    Some(Fact::Minted { approval, claim, by })
                }
                Some(Sighting::Edited(edit)) => {
                    batch.drift.extend(self.judge_edit(edit, time).await?);
                    None
                }
                Some(Sighting::Token(trace, deed)) => {
                    match self.owner(&trace, &mut known, &mut batch.aliases).await? {
                        Some(id) => {
                            let is_spent = matches!(deed, Deed::Call { uses_left: Some(1), .. })
                                && !self.lives_on(&id).await?;
                            Some(Fact::Token { id, deed, is_spent })
                        }
                        // A live token's claim has been checked, and is false.
                        None if trace.claim.is_some() || matches!(deed, Deed::Preflight) => None,
                        None => Some(Fact::Unclaimed(trace.hashes, deed)),
                    }
                }
                Some(Sighting::RoleRevoked { approval, by }) => {
                    Some(Fact::RoleRevoked { approval, by })
                }
            };
            batch.facts.extend(fact.map(|fact| (request_id, time, fact)));
        }
        Ok(batch)
    }

    /// `stored` caches what the database says of a hash, and `new` gathers what it does not know.
    async fn owner(
        &self,
        Trace { hashes, claim }: &Trace,
        stored: &mut HashMap<String, Option<CredentialId>>,
        new: &mut HashMap<String, CredentialId>,
    ) -> Result<Option<CredentialId>> {
        let mut owner = hashes.iter().find_map(|hash| new.get(hash).cloned());
        for hash in hashes {
            if owner.is_some() {
                break;
            }
            if !stored.contains_key(hash) {
                stored.insert(hash.clone(), self.store.read().alias_owner(hash).await?);
            }
            owner = stored.get(hash).cloned().flatten();
        }
        // No log that we have read shows its mint, so check the claim against the accessor's hash.
        if owner.is_none()
            && let Some(claim) = claim
            && let Some(accessor) =
                self.store.read().credential(claim).await?.and_then(|it| it.accessor)
            && self
                .vault
                .logged_forms(accessor.as_str())
                .await?
                .iter()
                .any(|form| hashes.contains(form))
        {
            owner = Some(claim.clone());
        }
        if let Some(owner) = &owner {
            let unstored =
                hashes.iter().filter(|hash| stored.get(*hash).is_none_or(Option::is_none));
            new.extend(unstored.map(|hash| (hash.clone(), owner.clone())));
        }
        Ok(owner)
    }

    /// Some calls spend no use, so the one that seems to be the last may not be.
    async fn lives_on(&self, id: &CredentialId) -> Result<bool> {
        let accessor = self.store.read().credential(id).await?.and_then(|it| it.accessor);
        let Some(accessor) = accessor else { return Ok(false) };
        Ok(self.vault.our_token(&self.settings.prefix, &accessor).await?.is_some())
    }
}
