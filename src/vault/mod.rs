//! The broker's and the commands' Vault calls. No type of vaultrs leaves this module: several print
//! tokens in `Debug`.

pub mod audit;
mod error;
mod install;
mod login;
mod notes;
mod objects;
mod session;
mod system;
mod tokens;

use futures_util::{StreamExt, TryStreamExt, stream};

pub use error::VaultError;
pub use install::{BrokerRole, ServiceAccount};
pub use login::Login;
pub use objects::{Drift, Inventory};
pub use session::{TIMEOUT, Vault};
pub use system::{Mounts, Recall};
pub use tokens::{Found, LiveToken, MINT_TIME, MintedToken};

type Result<T> = std::result::Result<T, VaultError>;

/// How many calls one job has in flight.
const PARALLEL_CALLS: usize = 16;

/// Makes a call for each item, several at a time, and stops at the first failure.
pub async fn for_each<I, T, E, F>(
    items: impl IntoIterator<Item = I>,
    call: impl FnMut(I) -> F,
) -> std::result::Result<Vec<T>, E>
where
    F: Future<Output = std::result::Result<T, E>>,
{
    stream::iter(items).map(call).buffer_unordered(PARALLEL_CALLS).try_collect().await
}
