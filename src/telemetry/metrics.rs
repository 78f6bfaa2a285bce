//! Prometheus metrics. No label's value is a caller's to choose, so the series stay few.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus_client::encoding::{EncodeLabelSet, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

const SECONDS: [f64; 11] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0];

type OneLabel<V> = [(&'static str, V); 1];

pub struct Metrics {
    requests: Family<Answer, Counter>,
    request_seconds: Family<Route, Histogram>,
    vault_calls: Family<OneLabel<&'static str>, Counter>,
    vault_seconds: Histogram,
    failing: Family<OneLabel<String>, Gauge>,
    pub(super) log_lines_dropped: Counter,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
pub struct Route {
    pub method: String,
    /// With placeholders, such as `/v1/credentials/{id}`.
    pub route: String,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
pub struct Answer {
    pub status: u16,
    /// The problem's, or empty.
    pub code: String,
    #[prometheus(flatten)]
    pub route: Route,
}

/// What the database says at the time of a scrape, and so the same on every replica.
#[derive(Clone)]
pub struct Vitals {
    pub live_credentials: u64,
    /// Of the skill that has the most, as a share of the cap.
    pub fullest_skill: f64,
    pub open_findings: u64,
    pub ledger_entries: u64,
    /// How long the oldest revocation that is not yet cut has waited.
    pub uncut: Duration,
    pub incomplete: Duration,
    /// `None` if no audit log has been read.
    pub audit_lag: Option<Duration>,
}

impl Metrics {
    fn new() -> Self {
        Self {
            requests: Family::default(),
            request_seconds: Family::new_with_constructor(|| Histogram::new(SECONDS)),
            vault_calls: Family::default(),
            vault_seconds: Histogram::new(SECONDS),
            failing: Family::default(),
            log_lines_dropped: Counter::default(),
        }
    }

    pub fn count_request(&self, answer: &Answer, took: Duration) {
        self.requests.get_or_create(answer).inc();
        self.request_seconds.get_or_create(&answer.route).observe(took.as_secs_f64());
    }

    pub fn count_vault_call(&self, outcome: &'static str, took: Duration) {
        self.vault_calls.get_or_create(&[("outcome", outcome)]).inc();
        self.vault_seconds.observe(took.as_secs_f64());
    }

    /// Logs when a task starts and stops failing, not at each attempt.
    pub fn note_health<T, E: std::fmt::Display>(&self, task: &str, outcome: &Result<T, E>) {
        let failing = self.failing.get_or_create(&[("task", task.to_owned())]).clone();
        match (failing.set(outcome.is_err().into()), outcome) {
            (0, Err(why)) => tracing::warn!(task, detail = why.to_string(), "failing; will retry"),
            (1, Ok(_)) => tracing::info!(task, "working again"),
            _ => {}
        }
    }

    /// In the OpenMetrics text format.
    pub fn render(&self, issuances_waiting: usize, vitals: Option<Vitals>) -> String {
        let mut all = Registry::with_prefix("skillkey");
        all.register("requests", "Requests answered", self.requests.clone());
        all.register("request_seconds", "Time to answer", self.request_seconds.clone());
        all.register("vault_calls", "Calls to Vault", self.vault_calls.clone());
        all.register("vault_call_seconds", "Time that Vault took", self.vault_seconds.clone());
        let waiting = ConstGauge::new(issuances_waiting as i64);
        all.register("issuances_waiting", "Waiting for a turn", waiting);
        all.register("task_failing", "1 if its last attempt failed", self.failing.clone());
        all.register("log_lines_dropped", "Lines not read in time", self.log_lines_dropped.clone());
        let mut gauge = |name, help, value: f64| all.register(name, help, ConstGauge::new(value));
        if let Some(it) = vitals {
            gauge("live_credentials", "Credentials that are active", it.live_credentials as f64);
            gauge("fullest_skill_ratio", "Most of any one skill, over the cap", it.fullest_skill);
            gauge("open_findings", "Findings not yet acknowledged", it.open_findings as f64);
            gauge("ledger_entries", "Size of the ledger", it.ledger_entries as f64);
            gauge("revocation_uncut_seconds", "Longest wait for a cut", it.uncut.as_secs_f64());
            let incomplete = it.incomplete.as_secs_f64();
            gauge("revocation_incomplete_seconds", "Longest wait for a sweep", incomplete);
            if let Some(lag) = it.audit_lag {
                gauge("audit_lag_seconds", "Since the audit log was complete", lag.as_secs_f64());
            }
        }
        let mut page = String::new();
        // Writing to a string cannot fail.
        let _ = text::encode(&mut page, &all);
        page
    }
}
