//! skillkey gives each approved version of an agent's skill its own short-lived Vault identity.
//!
//! To hold a skill to its manifest in your own process, start at [`gate`]. The other public modules
//! have only the types that it takes and returns. `docs/architecture.md` lays out the rest.

#![cfg_attr(fuzzing, no_main)]
#![cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, unused_imports, reason = "some of each module is only for `runtime`")
)]

pub mod api;
#[doc(hidden)]
pub mod cli;
pub mod client;
pub mod gate;
pub mod ledger;
pub mod manifest;
pub mod policy;
pub mod runtime;
pub mod secret;
pub mod text;
pub mod time;

mod broker;
mod config;
mod draft;
#[cfg(test)]
mod fuzz;
mod home;
mod links;
mod oidc;
mod redact;
mod server;
mod store;
mod sync;
#[cfg(target_os = "linux")]
mod sys;
mod telemetry;
mod transport;
mod vault;
