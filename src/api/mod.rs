//! The wire types of the HTTP API, shared by the server and the client.

mod activity;
mod audit;
mod credentials;
mod operations;
mod problem;
mod registry;
mod revocations;
mod runs;
mod schema;
mod search;

pub use operations::{Decision, Operation};
pub use problem::{Code, Problem};

pub(crate) use activity::*;
pub(crate) use audit::*;
pub(crate) use credentials::*;
pub(crate) use operations::*;
pub(crate) use registry::*;
pub(crate) use revocations::*;
pub(crate) use runs::*;
pub(crate) use search::*;

pub(crate) const MAX_BODY_BYTES: usize = 1 << 20;
/// For a submission, which lists up to 20,000 files, and for a batch of audit lines.
pub(crate) const MAX_BULK_BODY_BYTES: usize = 8 << 20;
/// The most rows that one call lists.
pub(crate) const MAX_PAGE: u32 = 1000;
