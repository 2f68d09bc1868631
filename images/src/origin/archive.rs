//! Reads the files of a tar archive in place.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use tar::EntryType;

use crate::error::{At, reason};
use crate::unpack::{self, Allowance, Budget, Packing};
use crate::{Error, Result};

const MAX_FILES: usize = 1 << 16;
const MAX_NAME: usize = 1024;
const MAX_LINKS: usize = 8;

pub(super) struct Archive {
    file: File,
    members: HashMap<PathBuf, Member>,
}

enum Member {
    File {
        start: u64,
        size: u64,
    },
    /// `docker save` writes a repeated layer as a link.
    Link(PathBuf),
}

impl Archive {
    pub(super) fn open(mut file: File, scratch: &Path) -> Result<Self> {
        if Packing::of(&file).map_err(corrupt)? != Packing::Plain {
            let path = scratch.join("archive");
            let mut budget = Budget::for_packed(file.metadata().map_err(corrupt)?.len());
            let mut plain = File::create_new(&path).at(&path)?;
            let from = unpack::decompress(file).map_err(corrupt)?;
            unpack::copy(from, &mut plain, &path, corrupt, |count| budget.spend(count))?;
            file = File::open(&path).at(&path)?;
        }
        let (members, allowance) = (&mut HashMap::new(), Allowance::default());
        let mut archive = tar::Archive::new(allowance.over(&file));
        let mut entries = archive.entries_with_seek().map_err(corrupt)?;
        while let Some(entry) = allowance.header(|| entries.next()) {
            let entry = entry.map_err(corrupt)?;
            let path = plain(&entry.path().map_err(corrupt)?);
            let target = entry.link_name().map_err(corrupt)?.unwrap_or_default();
            if members.len() >= MAX_FILES
                || path.as_os_str().len().max(target.as_os_str().len()) > MAX_NAME
            {
                return Err(Error::Limit("the archive has too many files, or long names".into()));
            }
            let member = match entry.header().entry_type() {
                EntryType::Regular => {
                    Member::File { start: entry.raw_file_position(), size: entry.size() }
                }
                EntryType::Symlink => Member::Link(plain(&path.with_file_name("").join(target))),
                EntryType::Link => Member::Link(plain(&target)),
                _ => continue,
            };
            members.insert(path, member);
        }
        Ok(Self { members: std::mem::take(members), file })
    }

    /// Only one of the results may be read at a time.
    pub(super) fn file(&self, path: &str) -> Option<impl Read + use<'_>> {
        let mut member = self.members.get(&plain(path.as_ref()))?;
        for _ in 0..MAX_LINKS {
            match member {
                Member::Link(target) => member = self.members.get(target)?,
                Member::File { start, size } => {
                    (&self.file).seek(SeekFrom::Start(*start)).ok()?;
                    return Some((&self.file).take(*size));
                }
            }
        }
        None
    }
}

/// A member's name, without `.` and `..`.
fn plain(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => plain.push(name),
            Component::ParentDir => drop(plain.pop()),
            _ => {}
        }
    }
    plain
}

fn corrupt(error: io::Error) -> Error {
    Error::Corrupt(format!("it is not a whole tar file: {:.100}", reason(error)))
}
