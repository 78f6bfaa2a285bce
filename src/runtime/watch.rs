//! Listening for the broker's order to stop.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use crate::api::RunOrder;
use crate::client::Client;
use crate::ledger::RunId;

const RETRY: Duration = Duration::from_millis(100);

/// Returns why the run must stop. A broker that cannot be heard might be ordering just that.
pub async fn until_stopped(client: &Client, run: &RunId, grace: Duration) -> String {
    let mut deadline = Instant::now() + grace;
    loop {
        // An answer is due within a quarter of the grace period. After half, try a new connection.
        let patience = deadline.min(Instant::now() + grace / 2);
        let trouble = match timeout_at(patience, client.watch_run(run)).await {
            Ok(Ok(RunOrder::Continue)) => {
                deadline = Instant::now() + grace;
                continue;
            }
            Ok(Ok(RunOrder::Stop { cause })) => return cause,
            Ok(Err(problem)) if !problem.is_transient() => return problem.detail,
            Ok(Err(problem)) => problem.detail,
            Err(_) => "it does not answer".into(),
        };
        if Instant::now() >= deadline {
            let grace = humantime::format_duration(grace);
            return format!("the broker has been out of reach for {grace}: {trouble}");
        }
        sleep(RETRY).await;
    }
}
