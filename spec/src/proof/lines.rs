//! The lines of a proof, and the places in it that a fault can name.

use std::io::{BufRead, Read};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Error, Fault};
use crate::{Invalid, MAX_LINE};

pub(super) struct Lines<R> {
    input: R,
    line: Vec<u8>,
    pub number: u64,
    /// Whether the file passed through Windows, going by its first line.
    crlf: bool,
}

impl<R: BufRead> Lines<R> {
    pub(super) fn new(input: R) -> Self {
        Self { input, line: Vec::new(), number: 0, crlf: false }
    }

    pub(super) fn expect_end(&mut self) -> Result<(), Error> {
        let reason = match self.input.fill_buf()? {
            [] => return Ok(()),
            [b'\n' | b'\r', ..] => "there is a blank line after the proof's last line",
            _ => "there is more after the proof's last line",
        };
        Err(on_line(self.number + 1)(Invalid::new(reason)).into())
    }

    /// The next line, on which entry `seq` belongs, without its ending.
    pub(super) fn next(&mut self, seq: Option<u64>) -> Result<&[u8], Error> {
        self.number += 1;
        self.line.clear();
        self.input.by_ref().take(MAX_LINE as u64 + 2).read_until(b'\n', &mut self.line)?;
        let mut line = &self.line[..];
        if self.number == 1 {
            self.crlf = line.ends_with(b"\r\n");
            line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        }
        let reason = match line.strip_suffix(if self.crlf { &b"\r\n"[..] } else { b"\n" }) {
            _ if self.number == 1
                && (line.starts_with(b"\xff\xfe") || line.starts_with(b"\xfe\xff")) =>
            {
                "the file was saved as UTF-16, and a proof is UTF-8"
            }
            Some([.., b' ' | b'\t']) => "the line has a space at its end",
            Some(line) => return Ok(line),
            None if self.number == 1 && line.windows(2).any(|pair| pair == b"\r{") => {
                "its lines end with a carriage return alone"
            }
            None if line.len() > MAX_LINE => "the line is longer than 1 MiB",
            None if line.ends_with(b"\n") => "the line ends otherwise than the first one",
            None if line.is_empty() => "the proof is cut short before this line",
            None => "the proof is cut short: this line has no newline at its end",
        };
        Err(Fault { line: self.number, seq, reason: Invalid::new(reason), conflict: None }.into())
    }
}

/// No signature covers a header or a trailer, so each has exactly one spelling.
pub(super) fn read_exact<T: Serialize + DeserializeOwned>(
    line: &[u8],
    what: &str,
) -> Result<T, Invalid> {
    let value = serde_json::from_slice(line).ok().filter(|value| to_line(value).as_bytes() == line);
    value.ok_or_else(|| Invalid::new(format!("it is not {what}")))
}

pub(super) fn to_line(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

pub(super) fn on_line(line: u64) -> impl Fn(Invalid) -> Fault {
    move |reason| Fault { line, seq: None, reason, conflict: None }
}

pub(super) fn at_entry(seq: u64) -> impl Fn(Invalid) -> Fault {
    move |reason| Fault { line: seq + 2, seq: Some(seq), reason, conflict: None }
}
