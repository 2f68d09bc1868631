//! Hiding an upstream's echo of a secret.
//!
//! Each byte of an echo becomes an asterisk. Lengths stay as they were, and so does any framing
//! inside the body, such as gRPC's.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use bytes::Bytes;
use hyper::HeaderMap;
use hyper::header::HeaderValue;
use memchr::memmem;
use zeroize::Zeroizing;

use crate::headers::remove_where;
use crate::path::{LOWER_HEX, UPPER_HEX, percent_encode};

/// The forms in which secrets may come back.
#[derive(Default)]
pub(crate) struct Echoes(Vec<Zeroizing<Vec<u8>>>);

/// Scrubs a stream, wherever it is split.
pub(crate) struct Scrubber<'a> {
    echoes: &'a Echoes,
    /// The end of the stream so far, which could begin an echo.
    held: Zeroizing<Vec<u8>>,
    /// Those of them that have not been released, with any echo that overlaps them hidden.
    held_masked: Zeroizing<Vec<u8>>,
}

impl Echoes {
    /// Adds every form of `secret`.
    pub(crate) fn add(&mut self, secret: &str) {
        let bytes = secret.as_bytes();
        self.add_exact(bytes.to_vec());
        // Header names arrive in lower case.
        self.add_exact(bytes.to_ascii_lowercase());
        self.add_escaped(secret);
        for engine in [STANDARD, URL_SAFE] {
            self.add_exact(engine.encode(bytes).into_bytes());
            for offset in 0..3 {
                let shifted = Zeroizing::new([&[0; 2][..offset], bytes].concat());
                let encoded = Zeroizing::new(engine.encode(&shifted));
                // Only the characters that do not depend on the secret's neighbours.
                let core = encoded.get((offset * 8).div_ceil(6)..shifted.len() * 8 / 6);
                if let Some(core) = core.filter(|core| core.len() >= 4) {
                    self.add_exact(core.into());
                    self.add_escaped(core);
                }
            }
        }
    }

    pub(crate) fn add_exact(&mut self, form: Vec<u8>) {
        let form = Zeroizing::new(form);
        if !form.is_empty() && !self.0.contains(&form) {
            self.0.push(form);
        }
    }

    /// Scrubs something that is complete in itself.
    pub(crate) fn scrub(&self, bytes: Bytes) -> Bytes {
        if !self.occur_in(&bytes) {
            return bytes;
        }
        let mut masked = bytes.to_vec();
        self.mask(&bytes, &mut masked);
        masked.into()
    }

    pub(crate) fn scrub_headers(&self, headers: &mut HeaderMap) {
        remove_where(headers, |name| self.occur_in(name.as_ref()));
        for value in headers.values_mut().filter(|value| self.occur_in(value.as_bytes())) {
            let masked = self.scrub(Bytes::copy_from_slice(value.as_bytes()));
            *value =
                HeaderValue::from_maybe_shared(masked).unwrap_or(HeaderValue::from_static("*"));
        }
    }

    /// Adds what URL and JSON encoders make of `text`. They differ in what they leave alone.
    fn add_escaped(&mut self, text: &str) {
        if text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) {
            return;
        }
        for kept in [&b""[..], b"/", b"!'()*"] {
            self.add_exact(percent_encode(text.as_bytes(), kept, UPPER_HEX));
        }
        self.add_exact(percent_encode(text.as_bytes(), b"", LOWER_HEX));
        // The usual encoders, then PHP's, Go's, Gson's and .NET's.
        for (also, upper) in
            [("", false), ("/", false), ("<>&", false), ("<>&='", false), ("<>&+'`\"", true)]
        {
            self.add_exact(json_escape(text, also, upper, true));
        }
        self.add_exact(json_escape(text, "", false, false));
    }

    fn occur_in(&self, bytes: &[u8]) -> bool {
        self.0.iter().any(|form| form.len() <= bytes.len() && memmem::find(bytes, form).is_some())
    }

    /// Hides in `masked` every byte that belongs to an echo in `bytes`, even if echoes overlap.
    fn mask(&self, bytes: &[u8], masked: &mut [u8]) {
        for form in &self.0 {
            let finder = memmem::Finder::new(form.as_slice());
            let mut from = 0;
            while let Some(found) = finder.find(&bytes[from..]) {
                masked[from + found..][..form.len()].fill(b'*');
                from += found + 1;
            }
        }
    }

    /// Where the longest end of `bytes` starts that more bytes could turn into an echo.
    fn undecided(&self, bytes: &[u8]) -> usize {
        let start = |form: &Zeroizing<Vec<u8>>| {
            let from = bytes.len().saturating_sub(form.len() - 1);
            let starts = memchr::memchr_iter(form[0], &bytes[from..]);
            starts.map(|at| from + at).find(|&at| form.starts_with(&bytes[at..]))
        };
        self.0.iter().filter_map(start).min().unwrap_or(bytes.len())
    }
}

impl<'a> Scrubber<'a> {
    pub(crate) fn new(echoes: &'a Echoes) -> Self {
        Self { echoes, held: Zeroizing::default(), held_masked: Zeroizing::default() }
    }

    /// Returns all that can be released now.
    pub(crate) fn push(&mut self, chunk: Bytes) -> Bytes {
        let released = self.held.len() - self.held_masked.len();
        let (raw, masked) = if self.held.is_empty() {
            (chunk.clone(), self.echoes.scrub(chunk))
        } else {
            let raw = [&self.held[..], &chunk].concat();
            let mut masked = [&self.held[..released], &self.held_masked, &chunk].concat();
            self.echoes.mask(&raw, &mut masked);
            (raw.into(), masked.into())
        };
        let undecided = self.echoes.undecided(&raw);
        // What is hidden already goes out now, or the split would tell how the secret ends.
        let mut end = undecided.max(released);
        end += masked[end..].iter().take_while(|&&byte| byte == b'*').count();
        self.held = Zeroizing::new(raw[undecided..].to_vec());
        self.held_masked = Zeroizing::new(masked[end..].to_vec());
        masked.slice(released..end)
    }

    /// Returns what was held back. Only for a stream that ended properly.
    pub(crate) fn finish(self) -> Bytes {
        Bytes::copy_from_slice(&self.held_masked)
    }
}

fn json_escape(text: &str, also: &str, upper: bool, ascii: bool) -> Vec<u8> {
    let digits = if upper { UPPER_HEX } else { LOWER_HEX };
    let mut escaped = Vec::with_capacity(text.len() * 6);
    for character in text.chars() {
        let chosen = also.contains(character);
        match character {
            '/' if chosen => escaped.extend(b"\\/"),
            '"' if !chosen => escaped.extend(b"\\\""),
            '\\' => escaped.extend(b"\\\\"),
            '\t' => escaped.extend(b"\\t"),
            _ if chosen || ascii && !character.is_ascii() => {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    escaped.extend(b"\\u");
                    escaped.extend([12, 8, 4, 0].map(|bit| digits[usize::from(*unit >> bit & 15)]));
                }
            }
            _ => escaped.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    escaped
}
