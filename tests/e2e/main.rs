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
#[cfg(target_os = "linux")]
mod oversize;
mod production;
mod run;
mod sandbox;
mod scripts;
mod support;
mod token_file;
