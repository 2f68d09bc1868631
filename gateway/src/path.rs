//! What a request's path may mean to an upstream.

use crate::Refusal;

/// The paths that must all be granted.
#[derive(Debug, Default)]
pub(crate) struct Readings {
    pub(crate) normal: Vec<u8>,
    pub(crate) others: Vec<Vec<u8>>,
}

/// Normalises a path with no query. Refuses one whose dot segments servers resolve differently.
pub(crate) fn read(raw: &str) -> Result<Readings, Refusal> {
    if !raw.starts_with('/') {
        return Err(Refusal::bad_request("The path must start with a slash."));
    }
    let decoded = percent_decode(raw.as_bytes());
    let segments: Vec<&[u8]> = split(&decoded).collect();
    if decoded.contains(&0) {
        return Err(ambiguous("a NUL"));
    }
    if segments.iter().any(|segment| !is_dots(segment) && hides_dots(segment)) {
        return Err(ambiguous("a disguised dot segment"));
    }

    let mut others = Vec::new();
    if let Some(first) = segments.iter().position(|segment| is_dots(segment)) {
        let written = || raw.as_bytes().split(|&byte| byte == b'/');
        if written().count() != segments.len() || raw.contains("//") || decoded.contains(&b';') {
            return Err(ambiguous("dot segments beside an unusual separator"));
        }
        let plain = written().filter(|segment| is_dots(segment)).count();
        if plain != 0 && plain != segments.iter().filter(|segment| is_dots(segment)).count() {
            return Err(ambiguous("both plain and encoded dot segments"));
        }
        // A server that resolves nothing routes by what comes first.
        others.push(resolve(segments[..first].iter().copied()));
    } else if decoded.contains(&b';') {
        others.push(resolve(segments.iter().copied().map(without_parameters)));
        // Servlets drop parameters before they decode, and so any encoded slash in them.
        let stripped: Vec<_> =
            raw.as_bytes().split(|&b| b == b'/').map(without_parameters).collect();
        others.push(resolve(split(&percent_decode(&stripped.join(&b'/')))));
    }
    let normal = resolve(segments.into_iter());
    others.dedup();
    others.retain(|other| *other != normal);
    Ok(Readings { normal, others })
}

/// Decodes once. A stray `%` stands for itself.
pub(crate) fn percent_decode(mut text: &[u8]) -> Vec<u8> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16).and_then(|d| u8::try_from(d).ok());
    let mut decoded = Vec::with_capacity(text.len());
    while let [first, rest @ ..] = text {
        if let [b'%', high, low, after @ ..] = text
            && let (Some(high), Some(low)) = (digit(high), digit(low))
        {
            decoded.push(high << 4 | low);
            text = after;
        } else {
            decoded.push(*first);
            text = rest;
        }
    }
    decoded
}

/// Encodes all but the unreserved characters and those in `kept`.
pub(crate) fn percent_encode(text: &[u8], kept: &[u8], digits: &[u8; 16]) -> Vec<u8> {
    let mut encoded = Vec::with_capacity(text.len() * 3);
    for byte in text {
        if byte.is_ascii_alphanumeric() || b"-._~".contains(byte) || kept.contains(byte) {
            encoded.push(*byte);
        } else {
            encoded.extend([b'%', digits[usize::from(byte >> 4)], digits[usize::from(byte & 15)]]);
        }
    }
    encoded
}

pub(crate) const UPPER_HEX: &[u8; 16] = b"0123456789ABCDEF";
pub(crate) const LOWER_HEX: &[u8; 16] = b"0123456789abcdef";

fn split(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|byte| matches!(byte, b'/' | b'\\'))
}

fn is_dots(segment: &[u8]) -> bool {
    matches!(segment, b"." | b"..")
}

fn without_parameters(segment: &[u8]) -> &[u8] {
    segment.split(|&byte| byte == b';').next().unwrap_or(segment)
}

/// Whether more decoding, or a lax parser, would find a dot segment here.
fn hides_dots(segment: &[u8]) -> bool {
    let mut text = segment.to_vec();
    for _ in 0..4 {
        let decoded = percent_decode(&text);
        if decoded.len() == text.len() {
            let overlong = |pair: &[u8]| matches!(pair, [0xc0, 0xae | 0xaf] | [0xc1, 0x9c]);
            let wide = |escape: &[u8]| escape.eq_ignore_ascii_case(b"%u002e");
            // URL parsers drop tabs and line ends, and Windows drops final spaces.
            text.retain(|&byte| byte > b' ');
            let ends_path = |byte: &u8| matches!(byte, b';' | b'?' | b'#');
            return text.windows(2).any(overlong)
                || text.windows(6).any(wide)
                || split(&text).any(|part| part.split(ends_path).next().is_some_and(is_dots));
        }
        text = decoded;
    }
    true
}

fn resolve<'a>(segments: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut kept = Vec::new();
    for segment in segments {
        match segment {
            b"" | b"." => {}
            b".." => drop(kept.pop()),
            _ => kept.push(segment),
        }
    }
    let mut path = kept.join(&b'/');
    path.insert(0, b'/');
    path
}

fn ambiguous(what: &str) -> Refusal {
    let message = format!("The path has {what}, which servers read differently. Write it plainly.");
    Refusal::own(400, "ambiguous_path", message)
}
