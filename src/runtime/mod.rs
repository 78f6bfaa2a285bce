//! The supervisor of one run. `supervisor` is the place to start reading.

#![cfg(target_os = "linux")]

mod bans;
mod credentials;
mod egress;
#[cfg(test)]
pub(crate) mod fuzz;
mod journal;
mod mcp;
mod open;
mod options;
mod passage;
mod relay;
pub(crate) mod sandbox;
mod secrets;
mod supervisor;
mod tasks;
mod vault;
mod watch;

use crate::redact;

pub use open::{FileOperation, FileReceipt, OpenError, Opened};

pub(crate) use mcp::longest_run;
pub(crate) use options::Options;
pub(crate) use passage::Gating;
pub(crate) use supervisor::{Job, StartError, supervise};
