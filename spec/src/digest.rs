//! BLAKE3 hashes, stored as lower-case hex.

use std::fmt;
use std::str::FromStr;

use crate::{Invalid, stored_as_string};

/// A BLAKE3 hash. The default, all zeros, is the `prev` of a first entry.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    /// Hashes `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }
}

/// Reads two hex digits. Upper case is refused, so that a value has one spelling.
pub(crate) fn hex_byte(high: u8, low: u8) -> Option<u8> {
    let digit = |c: u8| match c {
        b'0'..=b'9' => Some(c - b'0'),
        b'a'..=b'f' => Some(c - b'a' + 10),
        _ => None,
    };
    Some(digit(high)? << 4 | digit(low)?)
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&blake3::Hash::from(self.0).to_hex())
    }
}

impl FromStr for Digest {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = || Invalid::new("a hash is 64 lower-case hex digits");
        let digits: &[u8; 64] = text.as_bytes().try_into().map_err(|_| invalid())?;
        // A hash's digits are random, so a branch for each would mostly be mispredicted.
        let is_digit =
            |digit: &u8| (digit.wrapping_sub(b'0') < 10) | (digit.wrapping_sub(b'a') < 6);
        let value = |digit: u8| (digit & 0xf) + 9 * (digit >> 6);
        let hash =
            || std::array::from_fn(|at| value(digits[2 * at]) << 4 | value(digits[2 * at + 1]));
        let is_hex = digits.iter().fold(true, |all, digit| all & is_digit(digit));
        is_hex.then(hash).map(Self).ok_or_else(invalid)
    }
}

stored_as_string!(Digest);
