//! Each way to be refused, with what to do about it.

use std::time::Duration;

use super::{Action, KeyName, Rejection};
use crate::manifest::{Distrust, ManifestHash, SkillId, in_days};
use crate::time::Timestamp;

/// The variant's name in snake case is the stable `code` of the API.
#[derive(Clone, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr)]
#[cfg_attr(test, derive(strum::VariantNames))]
#[strum(serialize_all = "snake_case")]
pub enum Refusal {
    #[error("the roles of key `{0}` do not allow it to {1}")]
    #[strum(serialize = "role_not_allowed")]
    Role(KeyName, Action),
    #[error("key `{0}` is limited to certain skills and may not act on {1}")]
    #[strum(serialize = "skill_not_allowed")]
    Skill(KeyName, String),
    #[error("the JWT of `{0}` is valid, but no rule in the broker's configuration gives it a role")]
    IdentityNotMapped(KeyName),
    #[error("no skill `{0}` has been submitted")]
    UnknownSkill(SkillId),
    #[error(
        "skill `{0}` has no version with hash {1}: a change to any file or to the manifest needs \
         a new submission and approval"
    )]
    UnknownVersion(SkillId, ManifestHash),
    #[error("this version of `{0}` is submitted but not approved")]
    VersionPending(SkillId),
    #[error("this version of `{0}` was rejected {1}")]
    VersionRejected(SkillId, Rejection),
    #[error("a newer version of `{0}` has been approved in place of this one")]
    VersionSuperseded(SkillId),
    #[error("the approval of this version of `{0}` expired at {1}; approve it again")]
    ApprovalExpired(SkillId, Timestamp),
    #[error("skill `{0}` is revoked; coming back takes `skillkey approve --reinstate`")]
    SkillRevoked(SkillId),
    #[error("this version of `{0}` is revoked; coming back takes `skillkey approve --reinstate`")]
    VersionRevoked(SkillId),
    #[error("the credential was revoked or replaced while it was being issued")]
    CredentialWithdrawn,
    #[error("this version no longer fits the operator's rules: {0}")]
    RulesViolated(String),
    #[error("the operator's rules refuse this workspace: {0}")]
    WorkspaceNotAllowed(String),
    #[error("the operator's rules allow an approval of at most {}", in_days(*.0))]
    ApprovalTooLong(Duration),
    #[error(transparent)]
    SignatureRequired(Distrust),
    #[error(transparent)]
    SignerNotTrusted(Distrust),
    #[error(transparent)]
    SignerWithdrawn(Distrust),
    #[error("another key has signed this version since it was reviewed; approve it again")]
    SignerChanged,
    #[error("{0}")]
    ScopeExceeded(String),
    #[error("key `{0}` proposed this operation, so another must approve and verify it")]
    OwnOperation(KeyName),
    #[error("another key proposed this operation")]
    NotProposer,
    #[error("{0}")]
    OperationDenied(String),
    #[error("{0}")]
    OperationExpired(String),
    #[error(
        "`{submitter}` submitted this version, and another reviewer must approve it: {reasons}"
    )]
    ElevatedReviewRequired { submitter: KeyName, reasons: String },
}

impl From<Distrust> for Refusal {
    fn from(distrust: Distrust) -> Self {
        match distrust {
            Distrust::Unsigned => Self::SignatureRequired(distrust),
            Distrust::Foreign(_) => Self::SignerNotTrusted(distrust),
            Distrust::Withdrawn(_) => Self::SignerWithdrawn(distrust),
        }
    }
}

impl Refusal {
    pub fn code(&self) -> &'static str {
        self.into()
    }
}
