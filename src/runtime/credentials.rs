//! A run's credentials: put to use at the start, and followed by fresh ones under `--for`.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::journal::Journal;
use super::relay::Relay;
use super::sandbox::Spec;
use super::secrets::{self, Fetched, StandIns, Unavailable};
use super::vault::Vault;
use crate::api::{RunCredentials, RunStarted};
use crate::client::Client;
use crate::ledger::RunId;
use crate::manifest::{SecretBinding, Skill};
use crate::policy::{Denied, RelayedCall, VaultAccess};
use crate::sync::lock;
use crate::time::Timestamp;

/// How long before its end a credential is followed by the next, at most.
const OVERLAP: Duration = Duration::from_secs(30);
const LAST_PATIENCE: Duration = Duration::from_secs(3);

/// `is_refreshed` says whether the run has `--for`.
pub(super) fn ttl_is_over(whose: &str, is_refreshed: bool) -> Denied {
    let over = format!("{whose} `ttl` is over");
    if is_refreshed {
        return Denied::new(over + ", and `--for` has ended or got no fresh credentials");
    }
    Denied::new(over).unless("--for DURATION")
}

pub struct Credentials {
    pub relay: Option<Arc<Relay>>,
    pub stand_ins: Arc<StandIns>,
    bindings: Vec<SecretBinding>,
    vault: Arc<Vault>,
    journal: Arc<Journal>,
    term: Mutex<Term>,
}

#[derive(Clone)]
struct Term {
    credentials: RunCredentials,
    /// By this machine's clock, which may differ from the broker's, and never late.
    began: Timestamp,
    length: Duration,
}

impl Term {
    fn new(credentials: RunCredentials, asked_at: Timestamp) -> Self {
        let both = credentials.skill.iter().chain(&credentials.supervisor);
        let seconds = both.map(|credential| credential.lease_duration).min().unwrap_or(u32::MAX);
        Self { credentials, began: asked_at, length: Duration::from_secs(seconds.into()) }
    }

    fn ends(&self) -> Timestamp {
        self.began + self.length
    }
}

impl Credentials {
    pub fn new(
        Skill { id, manifest, .. }: &Skill,
        started: &RunStarted,
        asked_at: Timestamp,
        is_refreshed: bool,
        journal: &Arc<Journal>,
    ) -> Self {
        let term = Term::new(started.credentials.clone(), asked_at);
        let vault = Arc::new(Vault::new(started.vault.clone(), journal.clone()));
        let relay = started.credentials.skill.clone().map(|credential| {
            let (grants, rules) = (manifest.credentials.vault.clone(), started.rules.clone());
            let access = VaultAccess { skill_id: id.clone(), grants, rules };
            Arc::new(Relay::new(
                access,
                credential,
                term.ends(),
                is_refreshed,
                vault.clone(),
                journal.clone(),
            ))
        });
        let uses = manifest.limits(&started.rules).uses;
        let stand_ins = Arc::new(StandIns::new(uses, term.ends(), is_refreshed, journal.clone()));
        let (bindings, journal) = (manifest.credentials.secrets.clone(), journal.clone());
        Self { relay, stand_ins, bindings, vault, journal, term: Mutex::new(term) }
    }

    /// Gives the sandbox its secrets or their stand-ins, and its token for a relay at `address`.
    pub async fn equip(
        &self,
        spec: &mut Spec<'_>,
        address: SocketAddr,
        is_refreshed: bool,
    ) -> Result<(), Unavailable> {
        if let Some(relay) = &self.relay {
            spec.env.push(("VAULT_ADDR".into(), format!("http://{address}").into()));
            spec.env.push(("VAULT_TOKEN".into(), relay.token()));
            spec.tcp.push(address);
        }
        for fetched in self.fetch(|_| true).await? {
            let binding = fetched.binding;
            if binding.has_stand_in() {
                secrets::deliver(spec, binding, &self.stand_ins.add(fetched));
                continue;
            }
            if is_refreshed && fetched.lease.is_some() {
                self.journal.warn(format_args!(
                    "--for cannot replace the dynamic secret from {}, which the skill holds \
                     itself; it ends with the first `ttl`",
                    binding.path
                ));
            }
            self.journal.never_record(&fetched.value);
            secrets::deliver(spec, binding, &fetched.value);
        }
        self.stand_ins.end_at(lock(&self.term).ends());
        Ok(())
    }

    async fn fetch(
        &self,
        is_wanted: fn(&&SecretBinding) -> bool,
    ) -> Result<Vec<Fetched<'_>>, Unavailable> {
        let credential = lock(&self.term).credentials.supervisor.clone();
        let Some(credential) = credential else { return Ok(Vec::new()) };
        let bindings: Vec<_> = self.bindings.iter().filter(is_wanted).collect();
        let fetched = secrets::fetch(&self.vault, &credential, &bindings).await?;
        // A lease that ends before its token must be replaced that much sooner.
        let swapped = fetched.iter().filter(|it| it.binding.has_stand_in());
        let mut term = lock(&self.term);
        term.length = swapped.filter_map(|it| it.lease).fold(term.length, Duration::min);
        Ok(fetched)
    }

    /// Returns once the credentials reach to `until`, or the broker refuses more.
    pub async fn keep_fresh(&self, client: &Client, run: &RunId, until: Timestamp) {
        let mut term = lock(&self.term).clone();
        while term.ends() < until {
            let overlap = OVERLAP.min(term.length / 3);
            sleep((term.ends() - overlap).remaining()).await;
            let asked_at = Timestamp::now();
            let trouble = match client.refresh_run(run).await {
                Ok(credentials) => match self.take_up(Term::new(credentials, asked_at)).await {
                    Ok(()) => {
                        term = lock(&self.term).clone();
                        continue;
                    }
                    Err(unavailable) => unavailable.to_string(),
                },
                Err(problem) if problem.is_transient() => problem.detail,
                Err(refusal) => {
                    return self.journal.warn(format_args!("no more fresh credentials: {refusal}"));
                }
            };
            self.journal.warn(format_args!("no fresh credentials yet: {trouble}"));
            sleep(overlap / 3).await;
        }
    }

    async fn take_up(&self, term: Term) -> Result<(), Unavailable> {
        let ends = term.ends();
        if let Some((relay, credential)) = self.relay.as_ref().zip(term.credentials.skill.clone()) {
            relay.renew(credential, ends);
        }
        *lock(&self.term) = term;
        let fetched = self.fetch(|binding| binding.has_stand_in()).await?;
        self.stand_ins.renew(fetched, lock(&self.term).ends());
        Ok(())
    }

    /// For when the broker cannot. It releases whatever this misses once the grace period is over.
    pub async fn revoke_at_vault(&self) {
        let RunCredentials { skill, supervisor } = lock(&self.term).credentials.clone();
        let call = RelayedCall::revoke_self();
        let calls = skill.iter().chain(&supervisor).map(|it| self.vault.call(it, &call, None));
        let _ = timeout(LAST_PATIENCE, join_all(calls)).await;
    }
}
