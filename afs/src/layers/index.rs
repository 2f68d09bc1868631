//! What a git index stages. Even `git status` rewrites the file, to refresh the attributes that it
//! caches, and that is no edit of the owner's.

use super::repository;
use crate::Path;
use crate::provider::{Form, Found};

/// The largest index that is read.
const MAX_SIZE: u64 = 64 << 20;
const SIGNATURE: &[u8] = b"DIRC";
/// How many bytes of attributes start an entry. Only the mode among them is staged.
const ATTRIBUTES: usize = 40;
const MODE: std::ops::Range<usize> = 24..28;
/// The flag of an entry that has two more bytes of flags.
const EXTENDED: u8 = 0x40;

/// Whether `path` is the index of a repository, or of one of its worktrees or submodules.
pub(super) fn is_index(path: &Path) -> bool {
    path.as_bytes().ends_with(b"/index") && repository(path).is_some()
}

/// The hash of the names, modes, objects and flags in `found`, if it is an index that has all of
/// its entries.
pub(super) fn staged(Found { object, stat }: &Found) -> Option<[u8; 32]> {
    let may_be = stat.form == Form::File && (1..=MAX_SIZE).contains(&stat.size);
    if !may_be || object.read(0, SIGNATURE.len()).ok()? != SIGNATURE {
        return None;
    }
    let bytes = object.read(0, stat.size.try_into().ok()?).ok()?;
    // It does not say whether its objects are named by SHA-1 or SHA-256.
    [20, 32].into_iter().find_map(|width| entries(&bytes, width))
}

fn entries(bytes: &[u8], width: usize) -> Option<[u8; 32]> {
    let mut rest = bytes.get(SIGNATURE.len()..bytes.len().checked_sub(width)?)?;
    let version = number(&mut rest).filter(|version| (2..=4).contains(version))?;
    let mut hasher = blake3::Hasher::new();
    for _ in 0..number(&mut rest)? {
        let start = rest;
        hasher.update(&rest.split_off(..ATTRIBUTES)?[MODE]);
        let is_extended = rest.split_off(..width + 2)?[width] & EXTENDED != 0;
        rest.split_off(..if is_extended { 2 } else { 0 })?;
        if version == 4 {
            // How much of the name before is dropped, seven bits to a byte.
            let last = rest.iter().position(|byte| byte & 0x80 == 0)?;
            rest = &rest[last + 1..];
        }
        rest = &rest[rest.iter().position(|byte| *byte == 0)? + 1..];
        let length = start.len() - rest.len();
        hasher.update(&start[ATTRIBUTES..length]);
        if version < 4 {
            rest.split_off(..length.next_multiple_of(8) - length)?;
        }
    }
    // An extension is only a cache if its name starts with a capital.
    while !rest.is_empty() {
        rest.split_off(..4).filter(|name| name[0].is_ascii_uppercase())?;
        let length = number(&mut rest)?;
        rest.split_off(..length as usize)?;
    }
    Some(hasher.finalize().into())
}

fn number(rest: &mut &[u8]) -> Option<u32> {
    Some(u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?))
}
