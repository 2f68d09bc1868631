//! Reads a stream that nobody vouches for.
//!
//! No path in it is ever looked up. Each entry is one name in a folder that an earlier entry opened,
//! so neither `..` nor a link can lead anywhere.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use rustix::fs::{AtFlags, Mode, OFlags, Timespec, Timestamps, UTIME_OMIT, openat};
use rustix::io::Errno;
use tar::{EntryType, Header};

use super::{BLOCK, CONTENTS, MAX_DEPTH, MAX_PATH, about, invalid, padding, parent};

/// Writes the stream into `dest` if that is a folder, and otherwise as `dest`.
///
/// If `name` is given, the stream's top-level name must be that: see [`super::top_name`]. Files and
/// links that are in the way are replaced, and folders are merged and keep their modes. After an
/// error, what was already written stays.
pub fn unpack(mut input: impl Read, dest: &Path, name: Option<&OsStr>) -> io::Result<()> {
    let first = Entry::read(&mut input)?.ok_or_else(|| invalid("the archive is empty"))?;
    let [top] = first.names.as_slice() else { return Err(out_of_place(&first)) };
    if name.is_some_and(|name| name != top) {
        return Err(about(top.as_ref(), invalid("this is not what was asked for")));
    }
    let (dir, name) = destination(dest, top, first.kind).map_err(|error| about(dest, error))?;
    let mut open = Vec::new();
    open.extend(write(&mut input, &dir, name, &first).map_err(|error| about(dest, error))?);

    while let Some(entry) = Entry::read(&mut input)? {
        let Some((name, parents)) = entry.names.split_last() else { continue };
        while open.len() > parents.len() {
            open.pop().map(Folder::close).transpose()?;
        }
        let Some(folder) = open.last().filter(|folder| folder.entry.names == parents) else {
            return Err(out_of_place(&entry));
        };
        let written = write(&mut input, &folder.dir, name, &entry);
        open.extend(written.map_err(|error| about(&entry.path(), error))?);
    }
    open.into_iter().rev().try_for_each(Folder::close)
}

#[derive(Clone)]
struct Entry {
    kind: EntryType,
    names: Vec<OsString>,
    target: PathBuf,
    size: u64,
    mode: Mode,
    times: Timestamps,
}

/// A folder whose contents are still to come.
struct Folder {
    dir: Dir,
    entry: Entry,
    created: bool,
}

impl Entry {
    /// Reads the next entry's headers, or the mark that ends the stream.
    fn read(input: &mut impl Read) -> io::Result<Option<Self>> {
        let (mut path, mut target) = (None, None);
        let header = loop {
            let Some(header) = read_header(input)? else {
                let clean = path.is_none() && target.is_none() && read_header(input)?.is_none();
                return if clean { Ok(None) } else { Err(invalid("the archive is damaged")) };
            };
            match header.entry_type() {
                EntryType::GNULongName if path.is_none() => path = Some(long(input, &header)?),
                EntryType::GNULongLink if target.is_none() => target = Some(long(input, &header)?),
                EntryType::Regular => break header,
                EntryType::Directory | EntryType::Symlink if size(&header)? == 0 => break header,
                _ => return Err(invalid("the archive holds more than files, folders and links")),
            }
        };
        let path = path.unwrap_or_else(|| header.path_bytes().into_owned());
        let target = target.or_else(|| header.link_name_bytes().map(Vec::from)).unwrap_or_default();
        let seconds = header.mtime().map_err(damaged)?.try_into().unwrap_or(i64::MAX);
        Ok(Some(Self {
            kind: header.entry_type(),
            names: names(&path)?,
            target: OsStr::from_bytes(&target).into(),
            size: size(&header)?,
            mode: Mode::from_raw_mode(header.mode().map_err(damaged)? & 0o777),
            times: Timestamps {
                last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
                last_modification: Timespec { tv_sec: seconds, tv_nsec: 0 },
            },
        }))
    }

    fn path(&self) -> PathBuf {
        self.names.iter().collect()
    }

    fn stamp(&self, file: impl std::os::fd::AsFd) -> io::Result<()> {
        rustix::fs::futimens(&file, &self.times)?;
        Ok(rustix::fs::fchmod(&file, self.mode)?)
    }
}

impl Folder {
    /// The mode comes last, as it may forbid writing.
    fn close(self) -> io::Result<()> {
        let stamped = if self.created { self.entry.stamp(&self.dir) } else { Ok(()) };
        stamped.map_err(|error| about(&self.entry.path(), error))
    }
}

/// The folder and the name that the top-level entry gets.
fn destination<'a>(
    dest: &'a Path,
    top: &'a OsStr,
    kind: EntryType,
) -> io::Result<(Dir, &'a OsStr)> {
    let open = |path| Dir::open_ambient_dir(path, ambient_authority());
    if top == CONTENTS && !kind.is_dir() {
        return Err(invalid("the archive is damaged"));
    }
    if fs::symlink_metadata(dest).is_ok_and(|stat| stat.is_dir()) {
        return Ok((open(dest)?, top));
    }
    if dest.is_dir() {
        return Err(invalid("it is a link to a folder; end it with a slash to copy into that"));
    }
    let name = super::top_name(dest);
    if !kind.is_dir() && (name == CONTENTS || dest.as_os_str().as_bytes().ends_with(b"/")) {
        return Err(io::Error::new(io::ErrorKind::NotFound, "no such folder"));
    }
    Ok((open(parent(dest))?, dest.file_name().ok_or(Errno::NOENT)?))
}

fn write(
    input: &mut impl Read,
    dir: &Dir,
    name: &OsStr,
    entry: &Entry,
) -> io::Result<Option<Folder>> {
    let mut existing = match dir.symlink_metadata(name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        stat => Some(stat?),
    };
    if let Some(stat) = &existing {
        if !stat.is_symlink() && stat.is_dir() != entry.kind.is_dir() {
            return Err(if stat.is_dir() { Errno::ISDIR } else { Errno::NOTDIR }.into());
        }
        // A file is written in place where it can be, since it may be a mount of its own.
        let reusable = stat.is_file() && entry.kind.is_file() && !stat.permissions().readonly();
        if !stat.is_dir() && !reusable {
            dir.remove_file(name)?;
            existing = None;
        }
    }
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    match entry.kind {
        EntryType::Directory => {
            if existing.is_none() {
                rustix::fs::mkdirat(dir, name, Mode::RWXU)?;
            }
            let dir = Dir::from(openat(dir, name, flags | OFlags::DIRECTORY, Mode::empty())?);
            return Ok(Some(Folder { dir, entry: entry.clone(), created: existing.is_none() }));
        }
        EntryType::Symlink => {
            dir.symlink_contents(&entry.target, name)?;
            rustix::fs::utimensat(dir, name, &entry.times, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        _ => {
            let flags = flags | OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC;
            let mut file = File::from(openat(dir, name, flags, Mode::RUSR | Mode::WUSR)?);
            if io::copy(&mut input.take(entry.size), &mut file)? != entry.size {
                return Err(cut_short());
            }
            fill(input, &mut [0; BLOCK][..padding(entry.size)])?;
            entry.stamp(&file)?;
        }
    }
    Ok(None)
}

/// Splits a path, in which only the first name may be a dot.
fn names(path: &[u8]) -> io::Result<Vec<OsString>> {
    let parts = path.strip_suffix(b"/").unwrap_or(path).split(|byte| *byte == b'/');
    let names: Vec<OsString> = parts.map(|name| OsStr::from_bytes(name).into()).collect();
    let plain = |(index, name): (usize, &OsString)| {
        !name.is_empty() && name != ".." && (index == 0 || name != ".")
    };
    if names.len() > MAX_DEPTH || !names.iter().enumerate().all(plain) {
        let reason = "the path is absolute, too deep, or has a `.` or `..`";
        return Err(about(OsStr::from_bytes(path).as_ref(), invalid(reason)));
    }
    Ok(names)
}

/// The next header, or `None` for a block of zeroes.
fn read_header(input: &mut impl Read) -> io::Result<Option<Header>> {
    let mut header = Header::new_old();
    fill(input, header.as_mut_bytes())?;
    if header.as_bytes() == &[0; BLOCK] {
        return Ok(None);
    }
    let claimed = header.cksum().map_err(damaged)?;
    header.set_cksum();
    if header.cksum().map_err(damaged)? != claimed {
        return Err(invalid("the archive is damaged"));
    }
    Ok(Some(header))
}

/// Reads the name that follows a long-name header.
fn long(input: &mut impl Read, header: &Header) -> io::Result<Vec<u8>> {
    let size = size(header)?;
    let length = usize::try_from(size).ok().filter(|length| *length <= MAX_PATH + 1);
    let length = length.ok_or_else(|| invalid("a name in the archive is too long"))?;
    let mut name = vec![0; length + padding(size)];
    fill(input, &mut name)?;
    name.truncate(name[..length].iter().position(|byte| *byte == 0).unwrap_or(length));
    Ok(name)
}

fn size(header: &Header) -> io::Result<u64> {
    header.entry_size().map_err(damaged)
}

fn fill(input: &mut impl Read, buffer: &mut [u8]) -> io::Result<()> {
    input.read_exact(buffer).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => cut_short(),
        _ => error,
    })
}

/// The `tar` crate's own messages quote the header's bytes as they are.
fn damaged(_: io::Error) -> io::Error {
    invalid("the archive is damaged")
}

fn cut_short() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the archive is cut short")
}

fn out_of_place(entry: &Entry) -> io::Error {
    about(&entry.path(), invalid("this is not inside the folder being copied"))
}
