//! The ledger's lasting format: events, the Merkle log over them, and signed checkpoints.
//! `docs/ledger.md` specifies it. Nothing here does I/O.

mod checkpoint;
mod credential;
mod entry;
mod event;
mod finding;
mod ids;
mod line;
mod operation;
mod receipt;
mod run;
mod tree;
mod verify;

pub use operation::{Decision, FileHashes, OperationId, OperationOutcome};

// For the tests of the binary.
#[doc(hidden)]
pub use checkpoint::SigningKey;

pub(crate) use checkpoint::{Checkpoint, Excerpt, PublicKey, Seal};
pub(crate) use credential::{CredentialState, Ending, Source, VaultCall};
pub(crate) use entry::{Actor, Entry, Subject};
pub(crate) use event::Event;
pub(crate) use finding::FindingKind;
pub(crate) use ids::{
    Accessor, CredentialId, FindingId, Label, Reason, RequestId, RevocationId, RunId,
};
pub(crate) use line::{closing_line, entry_line};
pub(crate) use receipt::{
    Evidence, Item, ItemKind, Origin, Proof, Receipt, Revocation, RevocationState, Target,
};
pub(crate) use run::{Block, BlockKind, RunEvent, RunOutcome};
pub(crate) use tree::{Frontier, HashLocation, inclusion_path};
pub(crate) use verify::{Tampering, Verified, Verifier};
