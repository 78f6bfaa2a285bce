//! The ledger's lasting format: events, the Merkle log over them, and signed checkpoints.
//! `docs/ledger.md` specifies it. Nothing here does I/O.

mod checkpoint;
mod event;
mod ids;
mod line;
mod operation;
mod receipt;
mod tree;
mod verify;

pub use checkpoint::{Checkpoint, Excerpt, PublicKey, Seal, SigningKey};
pub use event::{
    Actor, Block, BlockKind, CredentialState, Ending, Entry, Event, FindingKind, RunEvent,
    RunOutcome, Source, Subject, VaultCall,
};
pub use ids::{Accessor, CredentialId, FindingId, Label, Reason, RequestId, RevocationId, RunId};
pub use line::{closing_line, entry_line};
pub use operation::{FileHashes, OperationId, OperationOutcome};
pub use receipt::{
    Evidence, Item, ItemKind, Origin, Proof, Receipt, Revocation, RevocationState, Target,
};
pub use tree::{Frontier, HashLocation, inclusion_path};
pub use verify::{Tampering, Verified, Verifier};
