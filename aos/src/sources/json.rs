//! Bounds JSON before it is parsed. Parsed, two bytes of it can take hundreds.

use serde::de::{DeserializeOwned, Error};

const MAX_VALUES: usize = 250_000;
/// Less than the parser's own limit, so that nothing which passes is too deep for that.
const MAX_DEPTH: usize = 100;

/// Says what `text` has too much of, if anything. It does not check that it is JSON.
pub(super) fn measure(text: &[u8]) -> Result<(), String> {
    let (mut values, mut depth, mut in_string, mut is_escaped) = (0, 0_usize, false, false);
    for byte in text {
        match (in_string, byte) {
            _ if is_escaped => is_escaped = false,
            (true, b'\\') => is_escaped = true,
            (_, b'"') => in_string = !in_string,
            (false, b',') => values += 1,
            (false, b'[' | b'{') if depth == MAX_DEPTH => {
                return Err(format!("more than {MAX_DEPTH} levels"));
            }
            (false, b'[' | b'{') => (values, depth) = (values + 1, depth + 1),
            (false, b']' | b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    if values > MAX_VALUES { Err(format!("more than {MAX_VALUES} values")) } else { Ok(()) }
}

pub(super) fn parse<T: DeserializeOwned>(text: &[u8]) -> serde_json::Result<T> {
    measure(text).map_err(|excess| Error::custom(format!("it is too large, with {excess}")))?;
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
