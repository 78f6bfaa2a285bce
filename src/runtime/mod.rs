//! The supervisor of one run.

#[cfg(target_os = "linux")]
pub mod sandbox;
