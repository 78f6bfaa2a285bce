//! What a running broker tells its operator: log lines and metrics.

mod log;
mod metrics;

pub use log::{Log, LogSettings};
pub use metrics::{Answer, METRICS, Route, Vitals};

use crate::ledger::RequestId;

tokio::task_local! {
    /// Of the request that this task answers. It goes with each call to Vault.
    pub static REQUEST_ID: RequestId;
}
