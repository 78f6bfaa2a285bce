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

pub use activity::*;
pub use audit::*;
pub use credentials::*;
pub use operations::*;
pub use problem::{Code, Problem};
pub use registry::*;
pub use revocations::*;
pub use runs::*;
pub use search::*;

pub const MAX_BODY_BYTES: usize = 1 << 20;
/// For a submission, which lists up to 20,000 files, and for a batch of audit lines.
pub const MAX_BULK_BODY_BYTES: usize = 8 << 20;
/// The most rows that one call lists.
pub const MAX_PAGE: u32 = 1000;
