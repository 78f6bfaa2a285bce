//! What a manifest becomes in Vault, and every allow or deny. Nothing here does I/O.

mod address;
mod caller;
mod denied;
mod egress;
mod grant;
mod issuance;
mod names;
mod operation;
mod refusal;
mod relay;
mod review;

pub use address::judge_address;
pub use caller::{Action, Caller, KeyName, Role, SkillGlob};
pub use denied::Denied;
pub use egress::{Route, judge_name};
pub use grant::{Grant, PolicyDocument, RoleSettings};
pub use issuance::{Approval, ApprovalState, Narrowing, Standing, Terms};
pub use names::{ApprovalName, Prefix};
pub use operation::{
    Access, Call, Denial, Follow, MAX_PATH_BYTES, Mandate, Object, Ruling, Tool, may_cover,
    undeclared, without_dots,
};
pub use refusal::Refusal;
pub use relay::{RelayedCall, VaultAccess};
pub use review::{Rejection, Review, Signed, Verdict};
