//! What a manifest becomes in Vault, and every allow or deny. Nothing here does I/O.

mod caller;
mod grant;
mod issuance;
mod names;
mod refusal;
mod review;

pub use caller::{Action, Caller, KeyName, Role, SkillGlob};
pub use grant::{Grant, PolicyDocument, RoleSettings};
pub use issuance::{Approval, ApprovalState, Narrowing, Standing, Terms};
pub use names::{ApprovalName, Prefix};
pub use refusal::Refusal;
pub use review::{Review, Verdict};
