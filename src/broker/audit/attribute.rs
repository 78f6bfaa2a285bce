//! Working out which credential or approval each audit line is about. This may ask Vault, so it
//! is done before anything is written.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::broker::{Broker, Result};
use crate::ledger::{CredentialId, FindingKind, Label};
use crate::policy::ApprovalName;
use crate::time::Timestamp;
use crate::vault::Drift;
use crate::vault::audit::{self, Deed, Edit, Logged, Sighting, Trace};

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
    Token(CredentialId, Deed),
    MintedByOther { approval: ApprovalName, by: String },
    RoleRevoked { approval: ApprovalName, by: String },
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
            batch.span = Some(
                batch.span.map_or((time, time), |(first, last)| (first.min(time), last.max(time))),
            );
            let fact = match sighting {
                None => None,
                Some(Sighting::Mark { sent_at }) => {
                    batch.marks.push(sent_at);
                    None
                }
                Some(Sighting::Minted { credential_id, hashes }) => {
                    batch
                        .aliases
                        .extend(hashes.into_iter().map(|hash| (hash, credential_id.clone())));
                    None
                }
                Some(Sighting::Edited(edit)) => {
                    batch.drift.extend(self.judge_edit(edit, time).await?);
                    None
                }
                Some(Sighting::Token(trace, deed)) => {
                    let owner = self.owner(trace, &mut known, &mut batch.aliases).await?;
                    owner.map(|credential_id| Fact::Token(credential_id, deed))
                }
                Some(Sighting::MintedByOther { approval, by }) => {
                    Some(Fact::MintedByOther { approval, by })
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
        Trace { hashes, claim }: Trace,
        stored: &mut HashMap<String, Option<CredentialId>>,
        new: &mut HashMap<String, CredentialId>,
    ) -> Result<Option<CredentialId>> {
        let mut owner = hashes.iter().find_map(|hash| new.get(hash).cloned());
        for hash in &hashes {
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
                self.store.read().credential(&claim).await?.and_then(|it| it.accessor)
            && self
                .vault
                .logged_forms(accessor.as_str())
                .await?
                .iter()
                .any(|form| hashes.contains(form))
        {
            owner = Some(claim);
        }
        if let Some(owner) = &owner {
            let unstored =
                hashes.into_iter().filter(|hash| stored.get(hash).is_none_or(Option::is_none));
            new.extend(unstored.map(|hash| (hash, owner.clone())));
        }
        Ok(owner)
    }

    /// To write the approved text again is no drift, whenever Vault's clock says that it was.
    async fn judge_edit(
        &self,
        edit: Edit,
        time: Timestamp,
    ) -> Result<Option<(ApprovalName, Drift)>> {
        let Edit { approval: name, policy, body, by } = edit;
        let approval = self.store.read().approval(&name).await?;
        let Some(approval) = approval.filter(|it| it.approved_at.is_some_and(|at| at < time))
        else {
            return Ok(None);
        };
        let (kind, object, approved) = match &policy {
            None => (FindingKind::RoleDrift, format!("role {name}"), json!(approval.grant.role)),
            Some(policy) => {
                let ours = approval.grant.policies.iter().find(|ours| ours.name == *policy);
                let text = ours.map(|ours| &ours.text);
                (
                    FindingKind::PolicyDrift,
                    format!("policy {policy}"),
                    json!({"policy": text, "rules": text, "name": policy}),
                )
            }
        };
        let verb = match &body {
            Some(body) if self.logs_as(&approved, body).await? => return Ok(None),
            Some(_) => "edited",
            None => "deleted",
        };
        let detail = format!("{object} was {verb} by {by} at {time}, as the audit log shows");
        Ok(Some((name, Drift { kind, absent: body.is_none(), detail })))
    }

    /// Whether each value in a logged request is the one in `ours`. Vault hashes numbers as text.
    async fn logs_as(&self, ours: &Value, logged: &Value) -> Result<bool> {
        let mut pairs = vec![(ours, logged)];
        while let Some(pair) = pairs.pop() {
            match pair {
                (ours, logged) if ours == logged => {}
                // Vault will not hash an empty text for us. Only `path_suffix` is one, and it grants nothing.
                (Value::String(ours), Value::String(_)) if ours.is_empty() => {}
                (Value::Object(ours), Value::Object(logged)) => {
                    pairs.extend(
                        logged
                            .iter()
                            .map(|(key, value)| (ours.get(key).unwrap_or(&Value::Null), value)),
                    );
                }
                (Value::Array(ours), Value::Array(logged)) if ours.len() == logged.len() => {
                    pairs.extend(ours.iter().zip(logged));
                }
                (ours @ (Value::String(_) | Value::Number(_)), Value::String(logged)) => {
                    let text = ours.as_str().map_or_else(|| ours.to_string(), String::from);
                    if !self.vault.logged_forms(&text).await?.contains(logged) {
                        return Ok(false);
                    }
                }
                _ => return Ok(false),
            }
        }
        Ok(true)
    }
}
