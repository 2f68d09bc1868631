//! Instants, stored as RFC 3339 in UTC with microseconds.

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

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

    /// Reads exactly what `Display` writes, of the years 0 to 9999.
    pub(crate) fn from_stored(text: &str) -> Option<Self> {
        const FORM: &[u8; 27] = b"0000-00-00T00:00:00.000000Z";
        let text: &[u8; 27] = text.as_bytes().try_into().ok()?;
        let fits =
            |(byte, form): (&u8, &u8)| byte == form || *form == b'0' && byte.is_ascii_digit();
        text.iter().zip(FORM).all(fits).then_some(())?;
        let number = |from: usize, to: usize| {
            text[from..to].iter().fold(0, |sum, digit| sum * 10 + i32::from(digit - b'0'))
        };
        let [month, day, hour, minute, second] =
            [5, 8, 11, 14, 17].map(|at| i8::try_from(number(at, at + 2)).unwrap_or(-1));
        let (year, nanos) = (number(0, 4).try_into().ok()?, number(20, 26) * 1000);
        let time = DateTime::new(year, month, day, hour, minute, second, nanos).ok()?;
        Offset::UTC.to_timestamp(time).ok().map(Self)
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
