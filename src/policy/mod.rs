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
pub use denied::Denied;
pub use operation::{Denial, Object, Tool};

pub(crate) use caller::{Action, Caller, KeyName, Role, SkillGlob};
pub(crate) use egress::{Route, judge_name};
pub(crate) use grant::{Grant, RoleSettings};
pub(crate) use issuance::{Approval, ApprovalState, Narrowing, Standing, Terms};
pub(crate) use names::{ApprovalName, Prefix};
pub(crate) use operation::{
    Access, Call, MAX_PATH_BYTES, Machine, Mandate, Ruling, may_cover, undeclared, without_dots,
};
pub(crate) use refusal::Refusal;
pub(crate) use relay::{RelayedCall, VaultAccess, vault_url};
pub(crate) use review::{Rejection, Review, Signed, Verdict};
