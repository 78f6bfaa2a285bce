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

pub use checkpoint::{Checkpoint, Excerpt, PublicKey, Seal, SigningKey};
pub use credential::{CredentialState, Ending, Source, VaultCall};
pub use entry::{Actor, Entry, Subject};
pub use event::Event;
pub use finding::FindingKind;
pub use ids::{Accessor, CredentialId, FindingId, Label, Reason, RequestId, RevocationId, RunId};
pub use line::{closing_line, entry_line};
pub use operation::{FileHashes, OperationId, OperationOutcome};
pub use receipt::{
    Evidence, Item, ItemKind, Origin, Proof, Receipt, Revocation, RevocationState, Target,
};
pub use run::{Block, BlockKind, RunEvent, RunOutcome};
pub use tree::{Frontier, HashLocation, inclusion_path};
pub use verify::{Tampering, Verified, Verifier};
