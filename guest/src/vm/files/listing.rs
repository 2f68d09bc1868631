//! Lists folders in the order of their names' hashes, which serve as offsets. So a listing can be
//! taken up again at any time, whatever has been added or removed since.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hasher};
use std::rc::Rc;

use rustix::fs::{self, Dir, FileType};
use rustix::io::{Errno, Result};

use super::Server;
use super::wire::{Body, ENTRY, narrow};

const MAX_KEPT: usize = 8;
/// The length of `fuse_dirent` without its name.
const DIRENT: usize = 24;

/// The folders that were listed last, so that a long one is read once.
#[derive(Default)]
pub(super) struct Listings(VecDeque<(u64, Rc<Vec<Listed>>)>);

struct Listed {
    offset: u64,
    number: u64,
    kind: FileType,
    name: Vec<u8>,
}

impl Server {
    /// As many entries past `after` as fit in `size`. With `plus`, each is looked up too.
    pub(super) fn list(&mut self, node: u64, after: u64, size: usize, plus: bool) -> Result<Body> {
        let (all, mut body) = (self.listing(node, after == 0)?, Body::default());
        for Listed { offset, number, kind, name } in
            &all[all.partition_point(|e| e.offset <= after)..]
        {
            let length = if plus { ENTRY } else { 0 } + DIRENT + name.len().next_multiple_of(8);
            if body.0.len() + length > size {
                break;
            }
            if plus {
                let found = if is_dots(name) { Err(Errno::INVAL) } else { self.entry(node, name) };
                body = match found {
                    Ok(entry) => body.bytes(&entry.0),
                    Err(Errno::NOENT) => continue,
                    Err(_) => body.bytes(&[0; ENTRY]),
                };
            }
            let known = self.tree.names.get(&(node, name.clone()));
            let number = known.and_then(|id| self.tree.nodes.get(id)).map_or(*number, |n| n.number);
            let kind = if *kind == FileType::Unknown { 0 } else { kind.as_raw_mode() >> 12 };
            body = body.u64s(&[number, *offset]).u32s(&[narrow(name.len()), kind]);
            body = body.bytes(name).padded(8);
        }
        Ok(body)
    }

    fn listing(&mut self, node: u64, afresh: bool) -> Result<Rc<Vec<Listed>>> {
        if let Some((_, kept)) = self.listings.0.iter().find(|(id, _)| *id == node && !afresh) {
            return Ok(kept.clone());
        }
        let folder = match self.tree.open_folder(node) {
            Err(Errno::NOENT) => return Ok(Rc::default()),
            opened => opened?,
        };
        let (device, mut all) = (fs::fstat(&folder)?.st_dev, Vec::new());
        for entry in Dir::new(folder)? {
            let entry = entry?;
            let (name, number) =
                (entry.file_name().to_bytes(), self.tree.number(device, entry.ino()));
            all.push(Listed {
                offset: offset(name),
                number,
                kind: entry.file_type(),
                name: name.into(),
            });
        }
        all.sort_unstable_by_key(|listed| listed.offset);
        let all = Rc::new(all);
        self.listings.0.truncate(MAX_KEPT - 1);
        self.listings.0.push_front((node, all.clone()));
        Ok(all)
    }
}

fn is_dots(name: &[u8]) -> bool {
    name == b"." || name == b".."
}

/// Positive as an `off_t`, and with `.` and `..` first.
fn offset(name: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(name);
    if is_dots(name) { name.len() as u64 } else { (hasher.finish() >> 1).max(3) }
}
