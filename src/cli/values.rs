//! Parsers for values that several commands take.

use std::num::NonZeroU32;

use crate::manifest::Ttl;
use crate::text::Invalid;

/// A duration such as `10m`, or a bare number of seconds.
pub fn seconds(text: &str) -> Result<NonZeroU32, Invalid> {
    let seconds = text.parse::<Ttl>().ok().and_then(|ttl| NonZeroU32::new(ttl.seconds()));
    seconds.ok_or_else(|| {
        Invalid("give whole seconds above zero, or a duration such as 10m or 30d".into())
    })
}
