//! Instants as the ledger, the database and the API all hold them: UTC, to the millisecond.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use chrono::{DateTime, NaiveDate, NaiveTime, SecondsFormat, Utc};

use crate::text::{Invalid, serde_as_text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(i64);

serde_as_text!(Timestamp);

impl Timestamp {
    pub fn now() -> Self {
        Self(Utc::now().timestamp_millis())
    }

    pub fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    pub fn millis(self) -> i64 {
        self.0
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }

    /// The start of the interval that holds it, counting intervals of that length from 1970.
    pub fn floor(self, length: Duration) -> Self {
        Self(self.0 - self.0.rem_euclid(millis(length).max(1)))
    }

    /// Zero once it has passed.
    pub fn remaining(self) -> Duration {
        self.since(Self::now())
    }
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = DateTime::from_timestamp_millis(self.0).unwrap_or(DateTime::<Utc>::MAX_UTC);
        f.pad(&time.to_rfc3339_opts(SecondsFormat::Millis, true))
    }
}

/// Reads RFC 3339, or a date for its first instant in UTC. A time without a zone is ambiguous.
impl FromStr for Timestamp {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let midnight = |date: NaiveDate| date.and_time(NaiveTime::MIN).and_utc();
        text.parse::<DateTime<Utc>>()
            .or_else(|_| text.parse().map(midnight))
            .map(|time| Self(time.timestamp_millis()))
            .map_err(|_| {
                Invalid(format!(
                    "`{text}` is not a time: write 2027-01-31, or 2027-01-31T09:30:00Z with its zone"
                ))
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_dates_and_zoned_times_but_never_guesses_a_zone() {
        let read = |text: &str| text.parse::<Timestamp>().map(|time| time.to_string());
        assert_eq!(read("2027-01-31").unwrap(), "2027-01-31T00:00:00.000Z");
        assert_eq!(
            read("2027-01-31T10:30:00.123456789+01:00").unwrap(),
            "2027-01-31T09:30:00.123Z"
        );
        assert_eq!(read("2027-01-31 09:30:00Z").unwrap(), "2027-01-31T09:30:00.000Z");
        assert!(read("2027-01-31T09:30:00").is_err());
        assert!(read("01/02/2027").is_err());
    }
}
