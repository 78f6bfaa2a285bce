//! Whether a reviewer may approve a version.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{KeyName, Refusal};
use crate::manifest::{Signer, SkillId};
use crate::time::Timestamp;

/// A version's signature, which may have come later than the version and from another caller.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signed {
    pub signer: Signer,
    pub sent_by: KeyName,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rejection {
    pub by: KeyName,
    pub at: Timestamp,
    pub reason: String,
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "by `{}` at {}: {}", self.by, self.at, self.reason)
    }
}

/// The facts about a version that bear on approving it.
pub struct Review<'a> {
    pub skill_id: &'a SkillId,
    pub submitter: &'a KeyName,
    pub signed: Option<&'a Signed>,
    pub rejection: Option<&'a Rejection>,
    /// Why it needs a second identity; empty if it does not.
    pub reasons: &'a [String],
    pub skill_locked: bool,
    pub version_locked: bool,
}

/// An allowed approval, with what the ledger must say about it.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Verdict {
    /// It needed a second identity and did not have one, which only `dev` allows.
    pub self_reviewed: bool,
    pub reinstates: bool,
}

impl Review<'_> {
    pub fn decide(
        &self,
        reviewer: &KeyName,
        reinstate: bool,
        allow_self_review: bool,
    ) -> Result<Verdict, Refusal> {
        if self.skill_locked && !reinstate {
            return Err(Refusal::SkillRevoked(self.skill_id.clone()));
        }
        if self.version_locked && !reinstate {
            return Err(Refusal::VersionRevoked(self.skill_id.clone()));
        }
        if let Some(rejection) = self.rejection.filter(|_| !reinstate) {
            return Err(Refusal::VersionRejected(self.skill_id.clone(), rejection.clone()));
        }
        let had_a_hand = reviewer == self.submitter
            || self.signed.is_some_and(|signed| signed.sent_by == *reviewer);
        let self_reviewed = !self.reasons.is_empty() && had_a_hand;
        if self_reviewed && !allow_self_review {
            return Err(Refusal::ElevatedReviewRequired {
                submitter: reviewer.clone(),
                reasons: self.reasons.join("; "),
            });
        }
        Ok(Verdict {
            self_reviewed,
            reinstates: self.skill_locked || self.version_locked || self.rejection.is_some(),
        })
    }
}
