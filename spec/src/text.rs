//! Any bytes as a JSON string without loss, and any string as safe text on a terminal.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::str::FromStr;

use crate::{Invalid, ensure, stored_as_string};

/// Bytes, such as a file name or an argument, in their stored spelling.
///
/// UTF-8 stands as it is. Any other byte is `\xHH`, and a backslash that would read as the start
/// of such an escape is `\x5c`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Text(String);

impl Text {
    /// Spells `bytes`.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut text = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            let mut rest = chunk.valid();
            while let Some(at) = rest.find('\\') {
                text.push_str(&rest[..at]);
                text.push_str(if escaped(&rest.as_bytes()[at..]).is_some() {
                    "\\x5c"
                } else {
                    "\\"
                });
                rest = &rest[at + 1..];
            }
            text.push_str(rest);
            for byte in chunk.invalid() {
                let _ = write!(text, "\\x{byte:02x}");
            }
        }
        Self(text)
    }

    /// The bytes that were spelled.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.0.len());
        let mut rest = self.0.as_bytes();
        while let Some(&first) = rest.first() {
            let (byte, length) = escaped(rest).map_or((first, 1), |byte| (byte, 4));
            bytes.push(byte);
            rest = &rest[length..];
        }
        bytes
    }

    /// The stored spelling.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// `text` with each character that could move the cursor, recolour or reorder a line escaped.
pub fn printable(text: &str) -> Cow<'_, str> {
    let unsafe_char = |c: char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(unsafe_char) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if unsafe_char(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    Cow::Owned(safe)
}

/// The byte that an escape at the start of `text` stands for.
fn escaped(text: &[u8]) -> Option<u8> {
    let [b'\\', b'x', high, low, ..] = *text else { return None };
    let byte = crate::digest::hex_byte(high, low)?;
    (byte >= 0x80 || byte == b'\\').then_some(byte)
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromStr for Text {
    type Err = Invalid;

    /// Takes only the one spelling of any bytes, so that equal names compare equal.
    fn from_str(spelling: &str) -> Result<Self, Invalid> {
        let text = Self(spelling.to_owned());
        ensure!(
            !spelling.contains('\\') || Self::from_bytes(&text.to_bytes()) == text,
            "{spelling:?} has an escape where none belongs"
        );
        Ok(text)
    }
}

stored_as_string!(Text);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_string_has_one_spelling() {
        for (bytes, spelling) in [
            (&b"plain\n\x1b"[..], "plain\n\x1b"),
            (b"a\\b\\x1b", "a\\b\\x1b"),
            (b"caf\xe9", "caf\\xe9"),
            (b"caf\\xe9", "caf\\x5cxe9"),
            (b"\\\xff\\x5c", "\\\\xff\\x5cx5c"),
        ] {
            assert_eq!(Text::from_bytes(bytes).as_str(), spelling);
            assert_eq!(spelling.parse::<Text>().unwrap().to_bytes(), bytes);
        }
        assert!("caf\\xc3\\xa9".parse::<Text>().is_err());
        assert!("a\\x5cb".parse::<Text>().is_err());
    }

    #[test]
    fn control_characters_print_as_text() {
        assert_eq!(printable("é\n\x1b[2J\u{202e}\u{9b}"), "é\\n\\u{1b}[2J\\u{202e}\\u{9b}");
    }
}
