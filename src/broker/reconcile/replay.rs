//! An auditor's own reconciliation: a verified export against Vault, with no word from the broker.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use crate::api::{Conclusion, Finding, Reconciliation, Totals};
use crate::broker::Result;
use crate::ledger::{
    Accessor, CredentialId, CredentialState, Entry, Event, FindingId, FindingKind, Revocation,
    RevocationId, RevocationState, Subject,
};
use crate::policy::{ApprovalName, ApprovalState, Grant, Prefix};
use crate::time::Timestamp;
use crate::vault::{LiveToken, MINT_TIME, Vault, for_each};

/// Vault gives a token's age in whole seconds, and by its own clock.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

/// The state that a ledger's entries add up to.
#[derive(Default)]
pub struct Replay {
    prefix: Prefix,
    /// Those whose objects should be in Vault, and whether they were activated.
    standing: BTreeMap<ApprovalName, (Grant, bool)>,
    cleared: BTreeSet<ApprovalName>,
    known: BTreeSet<ApprovalName>,
    /// Every credential that is open, or whose token a snapshot could still bring back to life.
    credentials: HashMap<CredentialId, Replayed>,
    /// The last state of those that were dropped from `credentials`.
    forgotten: BTreeMap<CredentialState, u64>,
    refused: u64,
    requested: u64,
    unfinished: BTreeMap<RevocationId, Revocation>,
    findings: BTreeMap<FindingId, Finding>,
}

struct Replayed {
    subject: Subject,
    approval: ApprovalName,
    state: CredentialState,
    accessor: Option<Accessor>,
    expires_at: Timestamp,
    is_dead: bool,
}

impl Replay {
    pub fn apply(&mut self, Entry { seq, at, subject, event, .. }: Entry) {
        if seq % 50_000 == 0 {
            self.forget_before(at - Duration::from_hours(1));
        }
        let credential = subject.credential_id.as_ref().and_then(|id| self.credentials.get_mut(id));
        match (event, credential) {
            (Event::LedgerOpened { prefix, .. }, _) => self.prefix = prefix,
            (Event::ApprovalProposed { grant }, _) => {
                self.known.insert(grant.name.clone());
                self.standing.insert(grant.name.clone(), (*grant, false));
            }
            (Event::ApprovalGranted { approval, .. }, _) => {
                self.standing.entry(approval).and_modify(|(_, activated)| *activated = true);
            }
            (
                Event::ApprovalEnded {
                    approval,
                    state: ApprovalState::Revoked | ApprovalState::Abandoned,
                },
                _,
            ) => {
                self.standing.remove(&approval);
            }
            (Event::ApprovalCleared { approval }, _) => {
                self.standing.remove(&approval);
                self.cleared.insert(approval);
            }
            (Event::CredentialRefused { .. }, _) => self.refused += 1,
            (Event::CredentialRequested { approval, ttl_seconds, .. }, _) => {
                self.requested += 1;
                let (state, expires_at) =
                    (CredentialState::Pending, at + Duration::from_secs(ttl_seconds.into()));
                let new = Replayed {
                    subject: subject.clone(),
                    approval,
                    state,
                    accessor: None,
                    expires_at,
                    is_dead: false,
                };
                self.credentials.extend(subject.credential_id.map(|id| (id, new)));
            }
            (Event::CredentialIssued { accessor, expires_at, .. }, Some(credential)) => {
                credential.state = CredentialState::Active;
                (credential.accessor, credential.expires_at) = (Some(accessor), expires_at);
            }
            (Event::TokenGone { .. }, Some(credential)) => credential.is_dead = true,
            (Event::RevocationLocked(revocation), _) => {
                self.unfinished.insert(revocation.revocation_id.clone(), revocation);
            }
            (
                Event::RevocationAdvanced {
                    revocation_id, state: RevocationState::Complete, ..
                },
                _,
            ) => {
                self.unfinished.remove(&revocation_id);
            }
            (Event::FindingRaised { finding_id, finding: kind, detail, repair }, _) => {
                let finding = Finding {
                    finding_id: finding_id.clone(),
                    kind,
                    subject,
                    detail,
                    repair,
                    found_at: at,
                };
                self.findings.insert(finding_id, finding);
            }
            (Event::FindingAcknowledged { finding_id, .. }, _) => {
                drop(self.findings.remove(&finding_id))
            }
            (event, Some(credential)) => {
                credential.state = event.ending().unwrap_or(credential.state)
            }
            (_, None) => {}
        }
    }

    /// Keeps memory to the credentials of about an hour, however long the ledger is.
    fn forget_before(&mut self, time: Timestamp) {
        for (_, old) in
            self.credentials.extract_if(|_, it| it.expires_at < time && it.state.is_end())
        {
            *self.forgotten.entry(old.state).or_default() += 1;
        }
    }

    /// It reports and does not repair. `signed_at` is the time of the export's checkpoint.
    pub async fn compare(self, vault: &Vault, signed_at: Timestamp) -> Result<Reconciliation> {
        let checked_at = Timestamp::now();
        let mut findings: Vec<_> = self.findings.values().cloned().collect();
        let mut unchecked =
            vec!["uses: only Vault's own audit log can confirm the export's".to_owned()];

        let accessors = vault.accessors(|_| true, MINT_TIME).await?;
        let tokens = for_each(accessors, |accessor| {
            let prefix = &self.prefix;
            async move { vault.our_token(prefix, &accessor).await }
        });
        let tokens: Vec<_> = tokens.await?.into_iter().flatten().collect();
        let (older, newer): (Vec<_>, Vec<_>) = tokens.iter().partition(|token| {
            token.created_at + CLOCK_SLACK < signed_at
                || self.credential_of(token).is_some()
                || token.claimed_id.is_none()
        });
        findings.extend(older.into_iter().filter_map(|token| self.judge(token, signed_at)));
        let live: HashSet<_> = tokens.iter().map(|token| &token.accessor).collect();
        let gone = self.credentials.values().filter(|credential| {
            !credential.state.is_end()
                && checked_at < credential.expires_at
                && credential.accessor.as_ref().is_some_and(|it| !live.contains(it))
        });
        let gone = gone.count();

        let activated = self.standing.values().filter(|(_, activated)| *activated);
        let drift = for_each(activated, |(grant, _)| async move {
            vault.drift(grant).await.map(|drift| (grant, drift))
        })
        .await?;
        let approvals_checked = drift.len() as u64;
        for (grant, drift) in drift {
            let subject = || Subject::skill(grant.name.skill_id());
            findings.extend(
                drift.into_iter().map(|drift| Finding::new(drift.kind, subject(), drift.detail)),
            );
        }
        for name in vault.inventory(&self.prefix).await?.into_keys() {
            let (kind, fault) = match (self.known.contains(&name), self.cleared.contains(&name)) {
                (true, false) => continue,
                (true, true) => (FindingKind::RevokedButLive, "which the export says were removed"),
                (false, _) => (FindingKind::StaleApproval, "which is no approval in the export"),
            };
            findings.push(Finding::new(
                kind,
                Subject::skill(name.skill_id()),
                format!("Vault has objects of {name}, {fault}"),
            ));
        }
        findings.extend(self.unfinished.iter().map(|(id, revocation)| {
            let detail = format!("revocation {id} was not complete when the export was made");
            Finding::new(FindingKind::Unfinished, revocation.target.subject(), detail)
        }));

        for (count, what) in [
            (newer.len(), "tokens that are newer than the export"),
            (gone, "tokens that were active in the export and have gone since"),
        ] {
            unchecked.extend(
                (count > 0)
                    .then(|| format!("{count} {what}: a later export must account for them")),
            );
        }
        let in_state = |state| {
            let kept = self.credentials.values().filter(|credential| credential.state == state);
            kept.count() as u64 + self.forgotten.get(&state).unwrap_or(&0)
        };
        let open_findings = findings.len() as u64;
        Ok(Reconciliation {
            status: Conclusion::of(open_findings, &unchecked),
            findings,
            open_findings,
            unchecked,
            totals: Totals::new(self.requested + self.refused, self.refused, in_state),
            checked_at,
            live_tokens: tokens.len() as u64,
            approvals_checked,
            audit_logs: Vec::new(),
        })
    }

    fn credential_of(&self, token: &LiveToken) -> Option<&Replayed> {
        let claimed = self.credentials.get(token.claimed_id.as_ref()?);
        claimed.filter(|it| token.may_be_of(&it.approval, it.accessor.as_ref()))
    }

    fn judge(&self, token: &LiveToken, signed_at: Timestamp) -> Option<Finding> {
        let LiveToken { accessor, approval, .. } = token;
        let Some(credential) = self.credential_of(token) else {
            let detail = format!(
                "token {accessor} is live under role {approval}, and not in the export of {signed_at}"
            );
            return Some(Finding::new(
                FindingKind::UnknownToken,
                Subject::skill(approval.skill_id()),
                detail,
            ));
        };
        let (kind, fault) = match credential.state {
            CredentialState::Pending | CredentialState::Active => return None,
            _ if credential.is_dead || self.cleared.contains(approval) => {
                (FindingKind::RevokedButLive, "is live")
            }
            CredentialState::Released | CredentialState::Revoked | CredentialState::Failed => {
                (FindingKind::Unfinished, "has yet to be revoked")
            }
            _ => (FindingKind::RevokedButLive, "is live"),
        };
        let detail = format!("it is {}, but its token {accessor} {fault}", credential.state);
        Some(Finding::new(kind, credential.subject.clone(), detail))
    }
}
