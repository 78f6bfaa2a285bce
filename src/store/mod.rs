//! The only SQL. Each query is written once and runs on SQLite and PostgreSQL.
//!
//! [`Db`] has the queries that read, and a [`Tx`] adds those that write.

mod audit;
mod connect;
mod credentials;
mod findings;
mod holdings;
mod keys;
mod leases;
mod ledger;
mod memory;
mod operations;
mod pool;
mod rarity;
mod registry;
mod revocations;
mod runs;
mod selection;
mod sessions;
mod sql;
mod summaries;
mod unclaimed;
mod value;
mod writer;

pub use audit::Coverage;
pub use connect::{Location, Store};
pub use credentials::{Credential, Token};
pub use leases::Lease;
use ledger::StoredEntry;
pub use operations::StoredOperation;
pub use registry::StoredVersion;
pub use runs::Run;
pub use selection::Selection;
pub use sql::Db;
pub use summaries::{Summary, Topic};
pub use writer::Tx;

type Result<T> = std::result::Result<T, crate::api::Problem>;
