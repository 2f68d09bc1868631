//! Instants, stored as RFC 3339 in UTC with microseconds.

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use jiff::Timestamp;

use crate::{Invalid, stored_as_string};

/// An instant.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(Timestamp);

impl Time {
    /// The instant `seconds` after the Unix epoch, or the nearest one that can be written.
    pub fn from_seconds(seconds: i64) -> Self {
        let limit = if seconds < 0 { Timestamp::MIN } else { Timestamp::MAX };
        Self(Timestamp::from_second(seconds).unwrap_or(limit))
    }

    /// Whole seconds since the Unix epoch.
    pub fn seconds(self) -> i64 {
        self.0.as_second()
    }

    /// The same instant, for arithmetic and formatting.
    pub fn timestamp(self) -> Timestamp {
        self.0
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        let micros = Timestamp::try_from(time).unwrap_or_default().as_microsecond();
        Self(Timestamp::from_microsecond(micros).unwrap_or_default())
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.6}", self.0)
    }
}

impl FromStr for Time {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.parse()
            .map(Self)
            .map_err(|_| Invalid::new(format!("{text:?} is not an RFC 3339 time")))
    }
}

stored_as_string!(Time);
