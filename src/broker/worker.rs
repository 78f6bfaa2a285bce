//! What the broker does of its own accord. Every replica does all of it: each job reads what is
//! unfinished from the database and is safe to repeat, so recovery from a crash is the usual path.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::reconcile::Depth;
use super::{Broker, Result, Timing};
use crate::telemetry::METRICS;

/// Bounds how long a revocation through another replica takes to reach a supervisor.
const ORDER_POLL: Duration = Duration::from_millis(100);
const LOG_POLL: Duration = Duration::from_millis(250);
const TICK: Duration = Duration::from_secs(1);

/// The jobs run apart, so that a slow one delays no other.
pub(super) fn start(broker: &Arc<Broker>) {
    let Timing { patrol_every, reconcile_every, .. } = broker.settings.timing;
    macro_rules! repeat {
        ($name:literal, |$broker:ident| $job:expr, $pause:expr) => {{
            let $broker = broker.clone();
            tokio::spawn(async move {
                loop {
                    METRICS.note_health($name, &$job.await);
                    $pause.await;
                }
            });
        }};
    }
    repeat!("stop orders", |broker| broker.pass_on_stop_orders(), sleep(ORDER_POLL));
    repeat!("revocations", |broker| broker.advance_revocations(), broker.revocation_or_tick());
    repeat!("audit log", |broker| broker.read_log(), sleep(LOG_POLL));
    repeat!("introductions", |broker| broker.introduce_strangers(), sleep(LOG_POLL));
    repeat!("expiry", |broker| broker.end_what_has_lapsed(), sleep(TICK));
    repeat!("clean-up", |broker| broker.clean_up(), sleep(TICK));
    repeat!("lost tokens", |broker| broker.seek_lost_tokens(), sleep(TICK));
    repeat!("rules", |broker| broker.follow_rules(), sleep(TICK / 2));
    repeat!("summaries", |broker| broker.summarise(), sleep(5 * TICK));
    repeat!("patrol", |broker| broker.patrol(), sleep(patrol_every));
    repeat!(
        "reconciliation",
        |broker| async { broker.compare(Depth::Routine).await.map(drop) },
        sleep(reconcile_every)
    );
}

impl Broker {
    async fn revocation_or_tick(&self) {
        let _ = tokio::time::timeout(TICK, self.revocations_await.notified()).await;
    }

    async fn end_what_has_lapsed(&self) -> Result<()> {
        // The log may know of an earlier end.
        self.glance_at_log().await;
        self.end_lapsed_credentials().await?;
        self.end_lapsed_approvals().await?;
        self.end_lost_runs().await
    }

    async fn clean_up(&self) -> Result<()> {
        let settled = self.settle_leftovers().await;
        let cleared = self.clear_spent_approvals().await;
        settled.and(cleared).and(self.follow_leases().await)
    }

    async fn patrol(&self) -> Result<()> {
        let adopted = self.adopt_notes().await;
        adopted.and(self.erase_revenants().await)
    }
}
