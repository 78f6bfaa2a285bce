//! skillkey gives each approved version of an agent's skill its own short-lived Vault identity.
//!
//! Modules depend only on those listed after them in `docs/architecture.md`.

pub mod api;
pub mod broker;
pub mod cli;
pub mod client;
pub mod config;
pub mod draft;
pub mod gate;
mod home;
pub mod ledger;
pub mod manifest;
pub mod oidc;
pub mod policy;
mod redact;
pub mod runtime;
pub mod secret;
pub mod server;
pub mod store;
pub mod telemetry;
pub mod text;
pub mod time;
pub mod transport;
pub mod vault;
