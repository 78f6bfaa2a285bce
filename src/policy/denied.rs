//! The answer to something that a running skill may not do.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub struct Denied {
    pub reason: String,
    /// The manifest entry or the option that would allow it, if any would.
    pub allow_with: Option<String>,
}

impl Denied {
    pub fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), allow_with: None }
    }

    pub fn unless(self, allow_with: impl Into<String>) -> Self {
        Self { allow_with: Some(allow_with.into()), ..self }
    }
}

impl fmt::Display for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)?;
        self.allow_with.iter().try_for_each(|entry| write!(f, "; to allow it, add `{entry}`"))
    }
}

impl std::error::Error for Denied {}
