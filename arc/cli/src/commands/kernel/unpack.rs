//! Undoes the compression of a kernel and its modules.

use std::fs;
use std::path::Path;
use std::process::Command;

use arc_aos::{Context as _, Error, Result};

const ELF: &[u8] = b"\x7fELF";
const GZIP: &[u8] = b"\x1f\x8b";
/// The legacy frame, which is the one that Linux uses. Debian uses it, and does not install `lz4`.
const LZ4: &[u8] = b"\x02\x21\x4c\x18";
const PROGRAMS: [(&[u8], &str); 3] =
    [(GZIP, "gzip"), (b"\xfd7zXZ", "xz"), (b"\x28\xb5\x2f\xfd", "zstd")];
const MAX_UNPACKED: usize = 1 << 30;

/// The ELF file within a `bzImage`. `scratch` is a folder to work in.
pub(super) fn kernel(path: &Path, scratch: &Path) -> Result<Vec<u8>> {
    let image = fs::read(path).cannot("read", path.display())?;
    let packed = scratch.join("payload");
    fs::write(&packed, payload(&image).ok_or_else(unknown)?).cannot("write", packed.display())?;
    file(&packed)
}

/// An ELF file, however it is compressed.
pub(super) fn file(path: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(path).cannot("read", path.display())?;
    let unpacked = match PROGRAMS.iter().find(|(magic, _)| bytes.starts_with(magic)) {
        Some((_, program)) => Some(super::run(Command::new(program).arg("-dc").arg(path))?),
        None if bytes.starts_with(LZ4) => lz4(&bytes),
        None => Some(bytes),
    };
    unpacked.filter(|bytes| bytes.starts_with(ELF)).ok_or_else(unknown)
}

/// The offsets are those of Linux's x86 boot protocol.
fn payload(image: &[u8]) -> Option<&[u8]> {
    image.get(0x202..)?.starts_with(b"HdrS").then_some(())?;
    let start = (usize::from(image[0x1f1]) + 1) * 512 + number(image.get(0x248..)?)?;
    let payload = image.get(start..)?.get(..number(image.get(0x24c..)?)?)?;
    // The unpacked size comes last. Only gzip takes that as its own.
    payload.get(..payload.len().checked_sub(if payload.starts_with(GZIP) { 0 } else { 4 })?)
}

fn lz4(frame: &[u8]) -> Option<Vec<u8>> {
    let (mut rest, mut out) = (frame.strip_prefix(LZ4)?, Vec::new());
    while !rest.is_empty() {
        let size = number(rest.split_off(..4)?)?;
        let mut block = rest.split_off(..size)?;
        while let Some(token) = block.split_off_first() {
            let literals = length(token >> 4, &mut block)?;
            out.extend_from_slice(block.split_off(..literals)?);
            let Some(&[low, high]) = block.split_off(..2) else { break };
            let distance = usize::from(u16::from_le_bytes([low, high]));
            let start = out.len().checked_sub(distance).filter(|_| distance > 0)?;
            let end = Some(out.len() + length(token & 15, &mut block)? + 4)
                .filter(|end| *end <= MAX_UNPACKED)?;
            // A match may run on into its own copy.
            while out.len() < end {
                out.extend_from_within(start..out.len().min(start + end - out.len()));
            }
        }
    }
    Some(out)
}

fn length(nibble: u8, block: &mut &[u8]) -> Option<usize> {
    let (mut total, mut goes_on) = (usize::from(nibble), nibble == 15);
    while goes_on {
        let byte = *block.split_off_first()?;
        (total, goes_on) = (total + usize::from(byte), byte == 255);
    }
    Some(total)
}

fn number(bytes: &[u8]) -> Option<usize> {
    u32::from_le_bytes(*bytes.first_chunk()?).try_into().ok()
}

fn unknown() -> Error {
    Error::failed("the package's kernel is not an x86-64 one in a form that arc can unpack")
        .fix(format!("name another with `--package`, {}", super::OTHERWISE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_match_may_overlap_itself_and_may_not_reach_before_the_start() {
        let frame =
            |distance| [LZ4, &[8, 0, 0, 0, 0x2f, b'a', b'b', distance, 0, 2, 0x10, b'!']].concat();
        assert_eq!(lz4(&frame(2)).unwrap(), format!("{}a!", "ab".repeat(11)).as_bytes());
        assert_eq!([lz4(&frame(0)), lz4(&frame(3)), lz4(&frame(2)[..12])], [None, None, None]);
    }
}
