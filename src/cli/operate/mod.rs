//! The commands that install, start and diagnose the broker.

pub mod dev;
pub mod doctor;
mod draft;
pub mod files;
pub mod serve;
pub mod setup;
