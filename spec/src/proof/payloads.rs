//! The payloads that a proof discloses, after all its other lines.

use std::io::BufRead;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::Error;
use super::lines::{Lines, on_line, read_exact, to_line};
use crate::{Digest, Invalid};

/// The most payloads in a proof.
pub const MAX_PAYLOADS: usize = 10_000;
/// The most bytes in one.
pub(crate) const MAX_PAYLOAD: usize = 16 << 20;
/// The bytes in each line of one but the last.
const PIECE: usize = 512 << 10;

#[derive(Serialize, Deserialize)]
struct Piece {
    payload: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    more: bool,
}

/// The lines that disclose `bytes`, which are not empty, each with its newline.
pub fn payload(bytes: &[u8]) -> impl Iterator<Item = String> {
    bytes.chunks(PIECE).enumerate().map(|(index, piece)| {
        let more = (index + 1) * PIECE < bytes.len();
        to_line(&Piece { payload: BASE64_STANDARD.encode(piece), more }) + "\n"
    })
}

/// Reads the payload that must have this hash.
pub(super) fn read(lines: &mut Lines<impl BufRead>, hash: Digest) -> Result<Vec<u8>, Error> {
    let (mut bytes, first) = (Vec::new(), on_line(lines.number + 1));
    loop {
        let Piece { payload, more } =
            read_exact(lines.next(None)?, "a piece of a payload").map_err(on_line(lines.number))?;
        let piece = BASE64_STANDARD.decode(payload).unwrap_or_default();
        let fits = (if more { PIECE } else { 1 }..=PIECE).contains(&piece.len());
        bytes.extend(piece);
        if !fits || bytes.len() > MAX_PAYLOAD || (!more && Digest::of(&bytes) != hash) {
            return Err(first(Invalid::new(format!("this is not the payload {hash}"))).into());
        }
        if !more {
            return Ok(bytes);
        }
    }
}
