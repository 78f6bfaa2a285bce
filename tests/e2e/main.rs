//! Drives the real binary against real Vault. `scripts/test` installs what this needs.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a test fails by panicking"
)]

mod check;
mod onboard;
mod run;
mod sandbox;
mod scripts;
