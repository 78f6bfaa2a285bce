//! What probes and metrics ask of the broker.

use std::time::{Duration, Instant};

use tokio::sync::Mutex;
use tokio::time::timeout;

use super::{Broker, Result};
use crate::ledger::{RevocationState, Target};
use crate::telemetry::{METRICS, Vitals};
use crate::time::Timestamp;

/// Well within the ten seconds after which Prometheus gives up on all the metrics.
const VITALS_PATIENCE: Duration = Duration::from_secs(5);

/// A check that many may ask for. Those who ask at the same time share one.
pub(super) struct Check<T> {
    /// With when it ended.
    last: Mutex<Option<(Result<T>, Instant)>>,
}

impl<T: Clone> Check<T> {
    pub fn new() -> Self {
        Self { last: Mutex::default() }
    }

    async fn share(&self, check: impl Future<Output = Result<T>>) -> Result<T> {
        let asked = Instant::now();
        let mut last = self.last.lock().await;
        match last.as_ref().filter(|(_, ended)| asked < *ended) {
            Some((outcome, _)) => outcome.clone(),
            None => last.insert((check.await, Instant::now())).0.clone(),
        }
    }
}

impl Broker {
    /// Whether the database and Vault both answer.
    pub async fn ready(&self) -> Result<()> {
        let check = async {
            self.store.read().entry(0).await?;
            self.vault.whoami().await?;
            Ok(())
        };
        self.readiness.share(check).await
    }

    /// In the OpenMetrics text format. While the database is down, its figures are left out.
    pub async fn metrics(&self) -> String {
        let vitals = timeout(VITALS_PATIENCE, self.vitals.share(self.read_vitals())).await;
        let vitals = vitals.ok().and_then(Result::ok);
        METRICS.render(self.limiter.issuances.waiting(), vitals)
    }

    async fn read_vitals(&self) -> Result<Vitals> {
        let (mut db, now) = (self.store.read(), Timestamp::now());
        let (live, unfinished) =
            (db.live_credentials(&Target::All).await?, db.unfinished_receipts().await?);
        let longest_wait_for = |state: RevocationState| {
            let waiting = unfinished.iter().filter(|receipt| receipt.state < state);
            waiting.map(|it| now.since(it.revocation.ordered_at)).max().unwrap_or(Duration::ZERO)
        };
        let cap = self.settings.limits.live_credentials_per_skill.get();
        Ok(Vitals {
            live_credentials: live.values().sum(),
            fullest_skill: live.values().max().map_or(0.0, |most| *most as f64 / f64::from(cap)),
            open_findings: db.open_findings().await?.open_findings,
            ledger_entries: db.tree().await?.size(),
            uncut: longest_wait_for(RevocationState::Cut),
            incomplete: longest_wait_for(RevocationState::Complete),
            audit_lag: db.coverage().await?.complete_until().map(|until| now.since(until)),
        })
    }
}
