//! skillkey gives each approved version of an agent's skill its own short-lived Vault identity.
//!
//! Modules depend only on those listed after them in `docs/architecture.md`.

pub mod cli;
pub mod manifest;
pub mod runtime;
pub mod secret;
pub mod text;
