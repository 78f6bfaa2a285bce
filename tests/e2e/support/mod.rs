//! Real Vault, a real database and the real binary, each on loopback and gone when dropped.

mod broker;
mod http;
mod postgres;
mod process;
mod proxy;
mod reports;
mod terminal;
mod vault;
mod world;

use std::time::{Duration, Instant};

pub use broker::Broker;
pub use http::{Api, Reply};
pub use postgres::Postgres;
pub use process::{Outcome, Process, Run};
pub use proxy::{Fault, Proxy};
pub use reports::{block, report};
pub use terminal::Terminal;
pub use vault::Vault;
pub use world::{Options, Skill, World};

pub const BINARY: &str = env!("CARGO_BIN_EXE_skillkey");

/// Waits for `check` to give a value. The limit is generous, since the machine may be loaded.
#[track_caller]
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let (deadline, mut pause) =
        (Instant::now() + Duration::from_secs(90), Duration::from_millis(10));
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(200));
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[track_caller]
pub fn text(value: &serde_json::Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).to_owned()
}
