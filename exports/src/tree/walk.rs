//! Reads a tree that may be hostile. Every name is opened from its folder's descriptor.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, FileType, SeekFrom, Stat};
use rustix::io::Errno;
use rustix::path::Arg;

use super::open::Opened;
use super::{Attributes, Entry, Kind, MAX_ATTRIBUTES, MAX_DEPTH, MAX_NAME, Meta, as_path};
use crate::error::{At, Error, Result};

/// Calls `visit` for each entry in order. A file comes unopened, and without its attributes.
pub(crate) fn walk(
    top: &Path,
    exclude: &[PathBuf],
    visit: impl FnMut(Entry, Option<Unopened<'_>>) -> Result<()>,
) -> Result<()> {
    let exclude: Vec<_> = exclude.iter().map(|path| relative(path)).collect::<Result<_>>()?;
    let choose = |path: &Path, _: &Stat| Ok(exclude.iter().all(|skip| skip.as_os_str() != path));
    Walk::run(top, &Opened::folder(CWD, top).at(top)?, &choose, visit)
}

/// Says whether an entry belongs in a tree, given its path from the top. Nothing beneath a folder
/// that is left out is read.
pub type Choose<'a> = &'a dyn Fn(&Path, &Stat) -> io::Result<bool>;

/// As [`walk`], of the entries that `choose` takes. The top must be one, and may be a file.
pub(crate) fn walk_chosen(
    top: &Path,
    choose: Choose<'_>,
    mut visit: impl FnMut(Entry, Option<Unopened<'_>>) -> Result<()>,
) -> Result<()> {
    let stat = fs::lstat(top).at(top)?;
    if !choose(Path::new(""), &stat).at(top)? {
        return Err(Error::Changed(top.to_owned()));
    }
    if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
        return Walk::run(top, &Opened::folder(CWD, top).at(top)?, choose, visit);
    }
    let name = top.as_cow_c_str().at(top)?;
    let kind = Kind::File(stat.st_size.cast_unsigned());
    let entry = Entry { path: Vec::new(), meta: meta_of(&stat, &kind), kind };
    visit(entry, Some(Unopened { stat: &stat, folder: CWD, name: &name, path: top }))
}

/// A regular file that the walk has found.
pub(crate) struct Unopened<'a> {
    pub(crate) stat: &'a Stat,
    folder: BorrowedFd<'a>,
    name: &'a CStr,
    path: &'a Path,
}

impl Unopened<'_> {
    pub(crate) fn open(&self) -> Result<(Source, Attributes)> {
        let opened = Opened::file(self.folder, self.name).at(self.path)?;
        let identity = |stat: &Stat| (stat.st_dev, stat.st_ino, stat.st_mode);
        if identity(&opened.stat) != identity(self.stat) {
            return Err(Error::Changed(self.path.to_owned()));
        }
        let attributes = attributes(&opened.file, self.path)?;
        let length = self.stat.st_size.cast_unsigned();
        Ok((Source { file: opened.file, path: self.path.to_owned(), length }, attributes))
    }
}

/// An open regular file, read up to the length that the walk saw.
pub(crate) struct Source {
    pub(crate) file: File,
    pub(crate) path: PathBuf,
    pub(crate) length: u64,
}

impl Source {
    pub(crate) fn read(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        match self.file.read_exact_at(buffer, offset) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Err(Error::Changed(self.path.clone()))
            }
            result => result.at(&self.path),
        }
    }

    /// The next range at or after `offset` that is not a hole.
    pub(crate) fn data_from(&self, offset: u64) -> Result<Option<Range<u64>>> {
        // Too small to hold a hole worth two system calls.
        if self.length <= 4096 || offset >= self.length {
            return Ok((offset < self.length).then_some(offset..self.length));
        }
        let start = match fs::seek(&self.file, SeekFrom::Data(offset)) {
            Ok(start) if start < self.length => start,
            Ok(_) | Err(Errno::NXIO) => return Ok(None),
            Err(Errno::INVAL) => return Ok(Some(offset..self.length)),
            Err(errno) => return Err(errno).at(&self.path),
        };
        let end = fs::seek(&self.file, SeekFrom::Hole(start)).at(&self.path)?;
        if end <= start {
            return Err(Error::Changed(self.path.clone()));
        }
        Ok(Some(start..end.min(self.length)))
    }
}

struct Walk<'a> {
    top: &'a Path,
    choose: Choose<'a>,
    visit: &'a mut dyn FnMut(Entry, Option<Unopened<'_>>) -> Result<()>,
    links: Links,
}

impl Walk<'_> {
    fn run(
        top: &Path,
        opened: &Opened,
        choose: Choose<'_>,
        mut visit: impl FnMut(Entry, Option<Unopened<'_>>) -> Result<()>,
    ) -> Result<()> {
        Walk { top, choose, visit: &mut visit, links: Links::default() }.folder(
            opened,
            &[],
            0,
            None,
        )
    }

    fn folder(&mut self, folder: &Opened, path: &[u8], depth: usize, id: Name) -> Result<()> {
        let shown = self.top.join(as_path(path));
        let mut meta = meta_of(&folder.stat, &Kind::Folder);
        meta.attributes = attributes(&folder.file, &shown)?;
        (self.visit)(Entry { path: path.to_vec(), kind: Kind::Folder, meta }, None)?;

        for name in folder.list().at(&shown)? {
            let separator: &[u8] = if path.is_empty() { b"" } else { b"/" };
            let path = [path, separator, name.as_bytes()].concat();
            let shown = self.top.join(as_path(&path));
            let stat = match fs::statat(&folder.file, &name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => continue,
                stat => stat.at(&shown)?,
            };
            if !(self.choose)(as_path(&path), &stat).at(&shown)? {
                continue;
            }
            if depth >= MAX_DEPTH || name.as_bytes().len() > MAX_NAME {
                return Err(Error::Limit(format!("{shown:?} is too deep, or its name too long")));
            }
            let kind = match FileType::from_raw_mode(stat.st_mode) {
                FileType::Directory => {
                    let child = Opened::folder(&folder.file, name.as_c_str()).at(&shown)?;
                    let id = self.links.name(id, name.as_bytes());
                    self.folder(&child, &path, depth + 1, id)?;
                    continue;
                }
                FileType::RegularFile => Kind::File(stat.st_size.cast_unsigned()),
                FileType::Symlink => Kind::Symlink(
                    fs::readlinkat(&folder.file, &name, Vec::new()).at(&shown)?.into_bytes(),
                ),
                FileType::Fifo => Kind::Fifo,
                FileType::CharacterDevice if stat.st_rdev == 0 => Kind::Whiteout,
                _ => continue,
            };
            let meta = meta_of(&stat, &kind);
            let kind = match kind {
                // overlayfs links whiteouts together only to save inodes.
                Kind::Whiteout => kind,
                _ => self.links.earlier(&stat, id, name.as_bytes()).map_or(kind, Kind::HardLink),
            };
            let file =
                Unopened { stat: &stat, folder: folder.file.as_fd(), name: &name, path: &shown };
            let file = matches!(kind, Kind::File(_)).then_some(file);
            (self.visit)(Entry { path, kind, meta }, file)?;
        }
        Ok(())
    }
}

/// A place in [`Links::names`]. The top has none.
type Name = Option<usize>;

/// The first path of each inode that has several.
///
/// Package managers link every file they install, so paths share their folders' names here.
#[derive(Default)]
struct Links {
    first: BTreeMap<(u64, u64), usize>,
    /// Records of the parent's place, then a name that ends in NUL.
    names: Vec<u8>,
}

impl Links {
    fn name(&mut self, parent: Name, name: &[u8]) -> Name {
        let place = self.names.len();
        self.names.extend(parent.unwrap_or(usize::MAX).to_ne_bytes());
        self.names.extend(name);
        self.names.push(0);
        Some(place)
    }

    fn earlier(&mut self, stat: &Stat, parent: Name, name: &[u8]) -> Option<Vec<u8>> {
        if stat.st_nlink < 2 {
            return None;
        }
        let inode = (stat.st_dev, stat.st_ino);
        let Some(&(mut place)) = self.first.get(&inode) else {
            let place = self.name(parent, name)?;
            self.first.insert(inode, place);
            return None;
        };
        let mut names = Vec::new();
        while let Some((parent, rest)) = self.names.get(place..).and_then(<[u8]>::split_first_chunk)
        {
            names.push(rest.split(|&byte| byte == 0).next()?);
            place = usize::from_ne_bytes(*parent);
        }
        names.reverse();
        Some(names.join(&b'/'))
    }
}

fn relative(path: &Path) -> Result<PathBuf> {
    path.components()
        .filter(|part| *part != Component::CurDir)
        .map(|part| match part {
            Component::Normal(name) => Ok(name),
            _ => Err(Error::Invalid(format!("the excluded path {path:?} is not inside the tree"))),
        })
        .collect()
}

fn meta_of(stat: &Stat, kind: &Kind) -> Meta {
    Meta {
        mode: stat.st_mode & kind.mode_mask(),
        seconds: stat.st_mtime,
        nanos: u32::try_from(stat.st_mtime_nsec).unwrap_or(0),
        attributes: Vec::new(),
    }
}

fn attributes(file: &File, path: &Path) -> Result<Attributes> {
    // The kernel's limit on both a list and a value.
    const MOST: usize = 64 << 10;
    match fs::flistxattr_query(file) {
        Ok(0) | Err(Errno::NOTSUP) => return Ok(Vec::new()),
        result => result.at(path)?,
    };
    let (mut list, mut value) = (vec![0u8; MOST], vec![0u8; MOST]);
    let length = fs::flistxattr(file, &mut list[..]).at(path)?;
    let (mut found, mut total) = (Vec::new(), 0);
    for name in list[..length].split(|&byte| byte == 0).filter(|name| name.starts_with(b"user.")) {
        let length = fs::fgetxattr(file, name, &mut value[..]).at(path)?;
        total += name.len() + length;
        if total > MAX_ATTRIBUTES {
            return Err(Error::Limit(format!("{path:?} has over 256 KiB of attributes")));
        }
        found.push((name.to_vec(), value[..length].to_vec()));
    }
    found.sort_unstable();
    Ok(found)
}
