//! Whether a reviewer may approve a version.

use super::{KeyName, Refusal};
use crate::manifest::SkillId;

/// The facts about a version that bear on approving it.
pub struct Review<'a> {
    pub skill_id: &'a SkillId,
    pub submitter: &'a KeyName,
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
        let self_reviewed = !self.reasons.is_empty() && reviewer == self.submitter;
        if self_reviewed && !allow_self_review {
            return Err(Refusal::ElevatedReviewRequired {
                submitter: self.submitter.clone(),
                reasons: self.reasons.join("; "),
            });
        }
        Ok(Verdict { self_reviewed, reinstates: self.skill_locked || self.version_locked })
    }
}
