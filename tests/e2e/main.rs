//! Drives the real binary against real Vault. `scripts/test` installs what this needs.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a test fails by panicking"
)]

mod broker;
mod check;
mod console;
mod deploy;
mod gate;
mod layout;
mod manual;
mod onboard;
mod production;
mod run;
mod sandbox;
mod scripts;
#[allow(dead_code, unused_imports, reason = "tests for some of it are still to come")]
mod support;
mod token_file;
