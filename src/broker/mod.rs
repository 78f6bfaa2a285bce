//! The use cases. Each makes its intent durable, then acts on Vault, then records the outcome;
//! whatever a crash leaves between those steps, the [`worker`] finishes.

mod admit;
mod audit;
mod health;
mod issue;
mod keys;
mod ledger;
mod limits;
mod operate;
mod queue;
mod reconcile;
mod registry;
mod release;
mod revoke;
mod rules;
mod runs;
mod search;
mod sessions;
mod submit;
mod summaries;
mod worker;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Notify, watch};

use crate::api::{Code, Problem};
use crate::ledger::{Accessor, Label, RunId, SigningKey};
use crate::manifest::Rules;
use crate::oidc::{IssuerSettings, Issuers};
use crate::policy::Prefix;
use crate::store::Store;
use crate::telemetry::Vitals;
use crate::vault::Vault;

pub use audit::MAX_LINE_BYTES;
pub use keys::ensure_admin;
pub use ledger::open_ledger;
pub use limits::Limits;
pub use reconcile::Replay;
pub use revoke::revoke_directly;
pub use summaries::History;

type Result<T> = std::result::Result<T, Problem>;

pub struct Settings {
    pub prefix: Prefix,
    /// As they were at the start. `Broker::rules` has those in force.
    pub rules: Rules,
    pub rules_file: Option<PathBuf>,
    pub timing: Timing,
    pub limits: Limits,
    pub issuers: Vec<IssuerSettings>,
    pub followed_log: Option<FollowedLog>,
    /// Only `dev` sets it.
    pub allow_self_review: bool,
    /// The broker's own files, which no run may see.
    pub private_paths: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timing {
    /// How often Vault is searched for revocations made without us, and for names that are back.
    #[serde(with = "humantime_serde")]
    pub patrol_every: Duration,
    #[serde(with = "humantime_serde")]
    pub reconcile_every: Duration,
    /// How long a token that is new in Vault's list is left alone.
    #[serde(with = "humantime_serde")]
    pub mint_time: Duration,
    /// How late an audit line may be before it counts as lost.
    #[serde(with = "humantime_serde")]
    pub audit_lag: Duration,
    /// How long work may take before it is a finding.
    #[serde(with = "humantime_serde")]
    pub unfinished_after: Duration,
    /// How long a run goes on without the broker.
    #[serde(with = "humantime_serde")]
    pub run_grace: Duration,
    /// The ceiling on `run --for`.
    #[serde(with = "humantime_serde")]
    pub max_run: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            patrol_every: Duration::from_secs(5),
            reconcile_every: Duration::from_mins(1),
            mint_time: crate::vault::MINT_TIME,
            audit_lag: Duration::from_mins(2),
            unfinished_after: Duration::from_mins(2),
            run_grace: Duration::from_secs(30),
            max_run: Duration::from_hours(8),
        }
    }
}

/// A Vault node's audit file that this replica can read.
pub struct FollowedLog {
    pub file: PathBuf,
    pub node: Label,
}

pub struct Broker {
    store: Store,
    vault: Vault,
    key: SigningKey,
    settings: Settings,
    rulebook: watch::Sender<rules::Rulebook>,
    issuers: Issuers,
    limiter: limits::Limiter,
    readiness: health::Check<()>,
    vitals: health::Check<Vitals>,
    /// The server is shutting down, and waits for the calls under way.
    closing: watch::Sender<bool>,
    /// Set once Vault's notes have been read: until then the database may lack a revocation.
    caught_up: AtomicBool,
    advancing: revoke::Advancing,
    listings: revoke::Listings,
    revocations_await: Notify,
    /// Why each run that is still going must stop, for the supervisors who are waiting to hear.
    stop_orders: watch::Sender<HashMap<RunId, String>>,
    /// Tokens that are not ours, so that each is looked up once. Its lock lets one census run at a time.
    foreign_tokens: Mutex<HashSet<Accessor>>,
    read_back: Mutex<reconcile::ReadBack>,
    following: Mutex<()>,
    strangers: audit::Strangers,
    /// Some replica has read an audit line, so tokens should be made known to the log.
    has_log: AtomicBool,
}

impl Broker {
    /// Starts the worker too.
    pub async fn start(
        store: Store,
        vault: Vault,
        key: SigningKey,
        settings: Settings,
    ) -> Result<Arc<Self>> {
        if !ledger::is_open(&mut store.read(), &key, &settings.prefix).await? {
            return Err(Code::Conflict.because(
                "the database holds no ledger: restore it from a backup, or run `skillkey setup`",
            ));
        }
        let broker = Arc::new(Self {
            rulebook: watch::Sender::new(settings.rules.clone().into()),
            has_log: settings.followed_log.is_some().into(),
            issuers: Issuers::start(&settings.issuers),
            limiter: limits::Limiter::new(settings.limits),
            store,
            vault,
            key,
            settings,
            caught_up: false.into(),
            advancing: revoke::Advancing::new(),
            listings: revoke::Listings::default(),
            readiness: health::Check::new(),
            vitals: health::Check::new(),
            closing: watch::Sender::default(),
            revocations_await: Notify::new(),
            stop_orders: watch::Sender::default(),
            foreign_tokens: Mutex::default(),
            read_back: Mutex::default(),
            following: Mutex::default(),
            strangers: audit::Strangers::default(),
        });
        broker.record_rules(&broker.rules()).await?;
        worker::start(&broker);
        Ok(broker)
    }

    /// Answers the supervisors who are waiting for orders, so that they turn to another replica.
    pub fn close(&self) {
        self.closing.send_replace(true);
    }
}

fn not_found(what: impl std::fmt::Display) -> Problem {
    Code::NotFound.because(format_args!("there is no {what}"))
}
