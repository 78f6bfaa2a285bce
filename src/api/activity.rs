//! Issuances, uses and blocks over time.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::manifest::SkillId;
use crate::time::Timestamp;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ActivityQuery {
    /// If absent, every skill that the caller may see.
    pub skill_id: Option<SkillId>,
    pub window: Window,
}

/// How far back to look.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[derive(Serialize, Deserialize, JsonSchema, strum::Display, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Window {
    Hour,
    #[default]
    Day,
    Week,
    Month,
}

impl Window {
    /// How many intervals it has, and the length of each.
    pub fn intervals(self) -> (u32, Duration) {
        match self {
            Self::Hour => (60, Duration::from_mins(1)),
            Self::Day => (24, Duration::from_hours(1)),
            Self::Week => (42, Duration::from_hours(4)),
            Self::Month => (30, Duration::from_hours(24)),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    pub issued: u64,
    /// Calls that Vault allowed, and requests into which a supervisor put a secret.
    pub used: u64,
    /// What the broker, Vault or the sandbox refused.
    pub blocked: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        self.issued = self.issued.saturating_add(more.issued);
        self.used = self.used.saturating_add(more.used);
        self.blocked = self.blocked.saturating_add(more.blocked);
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Interval {
    pub starts_at: Timestamp,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Activity {
    pub window: Window,
    /// Oldest first, without gaps. The last is the one under way.
    pub intervals: Vec<Interval>,
    /// Over the whole window, for each skill that has any.
    pub skills: BTreeMap<SkillId, Counts>,
}
