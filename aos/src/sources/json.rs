//! Bounds JSON before it is parsed. Parsed, two bytes of it can take hundreds.

use serde::de::{DeserializeOwned, Error};

const MAX_VALUES: usize = 250_000;
/// Less than the parser's own limit, so that nothing which passes is too deep for that.
const MAX_DEPTH: usize = 100;

/// Measures one text, as its bytes go by. It does not check that they are JSON.
#[derive(Default)]
pub(super) struct Gauge {
    values: usize,
    depth: usize,
    in_string: bool,
    is_escaped: bool,
}

impl Gauge {
    /// The error completes "it has".
    pub(super) fn take(&mut self, bytes: &[u8]) -> Result<(), String> {
        for byte in bytes {
            match (self.in_string, byte) {
                _ if self.is_escaped => self.is_escaped = false,
                (true, b'\\') => self.is_escaped = true,
                (_, b'"') => self.in_string = !self.in_string,
                (false, b',') => self.values += 1,
                (false, b'[' | b'{') => {
                    (self.values, self.depth) = (self.values + 1, self.depth + 1);
                    if self.depth > MAX_DEPTH {
                        return Err(format!("more than {MAX_DEPTH} levels"));
                    }
                }
                (false, b']' | b'}') => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
        }
        if self.values > MAX_VALUES {
            Err(format!("more than {MAX_VALUES} values"))
        } else {
            Ok(())
        }
    }
}

pub(super) fn parse<T: DeserializeOwned>(text: &[u8]) -> serde_json::Result<T> {
    Gauge::default().take(text).map_err(|excess| Error::custom(format!("it has {excess}")))?;
    serde_json::from_slice(text)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn values_and_levels_are_counted_outside_strings_only() {
        let list = |count| format!("[{}]", vec!["0"; count].join(","));
        let nest = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        let passes = |text: &str| parse::<Value>(text.as_bytes()).is_ok();
        assert!(passes(&list(MAX_VALUES)) && !passes(&list(MAX_VALUES + 1)));
        assert!(passes(&nest(MAX_DEPTH)) && !passes(&nest(MAX_DEPTH + 1)));
        assert!(passes(&format!("[{0},{0}]", nest(MAX_DEPTH - 1))));
        assert!(passes(&format!(r#""\"{}""#, list(MAX_VALUES + 1))));
        assert!(!passes(&format!(r#"["\\",{}]"#, list(MAX_VALUES))));
    }
}
