//! Writes a stream.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cap_std::ambient_authority;
use cap_std::fs::{Dir, Metadata, MetadataExt};
use rustix::fs::{Mode, OFlags, openat};
use tar::{EntryType, Header};

use super::{BLOCK, CONTENTS, MAX_DEPTH, MAX_PATH, about, invalid, padding, parent, top_name};

/// Writes `path` to `out`, or only its contents if it ends in `/.`.
///
/// Sockets, pipes and devices within a folder are left out. Hard links become separate files.
pub fn pack(path: &Path, mut out: impl Write) -> io::Result<()> {
    let name = top_name(path);
    let folder = if name == CONTENTS { path } else { parent(path) };
    let dir = Dir::open_ambient_dir(folder, ambient_authority()).map_err(|e| about(path, e))?;
    add(&mut out, &dir, name, Path::new(name), 0)?;
    out.write_all(&[0; 2 * BLOCK])?;
    out.flush()
}

fn add(out: &mut dyn Write, dir: &Dir, name: &OsStr, path: &Path, depth: usize) -> io::Result<()> {
    let Some(folder) = add_one(out, dir, name, path, depth).map_err(|e| about(path, e))? else {
        return Ok(());
    };
    let names = folder.entries().and_then(|all| all.map(|entry| Ok(entry?.file_name())).collect());
    let mut names: Vec<_> = names.map_err(|error| about(path, error))?;
    names.sort_unstable();
    names.iter().try_for_each(|name| add(out, &folder, name, &path.join(name), depth + 1))
}

/// Writes one entry, and returns it if it is a folder.
fn add_one(
    out: &mut dyn Write,
    dir: &Dir,
    name: &OsStr,
    path: &Path,
    depth: usize,
) -> io::Result<Option<Dir>> {
    if depth >= MAX_DEPTH {
        return Err(invalid("folders are nested too deeply"));
    }
    let stat = dir.symlink_metadata(name)?;
    if stat.is_symlink() {
        let target = dir.read_link_contents(name)?;
        return header(out, EntryType::Symlink, path, &target, &stat).map(|()| None);
    }
    if !stat.is_dir() && !stat.is_file() {
        return if depth == 0 { Err(invalid("not a file, a folder or a link")) } else { Ok(None) };
    }
    // The name may mean something else by now, so go by what was opened.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(openat(dir, name, flags, Mode::empty())?);
    let stat = Metadata::from_file(&file)?;
    if stat.is_dir() {
        header(out, EntryType::Directory, path, Path::new(""), &stat)?;
        return Ok(Some(Dir::from_std_file(file)));
    }
    header(out, EntryType::Regular, path, Path::new(""), &stat)?;
    if io::copy(&mut file.take(stat.len()), out)? != stat.len() {
        return Err(invalid("it shrank while it was being copied"));
    }
    out.write_all(&[0; BLOCK][..padding(stat.len())]).map(|()| None)
}

/// The names are set as bytes, since the `tar` crate would tidy them.
fn header(
    out: &mut dyn Write,
    kind: EntryType,
    path: &Path,
    target: &Path,
    stat: &Metadata,
) -> io::Result<()> {
    let mut header = Header::new_gnu();
    let fields = header.as_old_mut();
    name_field(out, &mut fields.name, EntryType::GNULongName, path)?;
    name_field(out, &mut fields.linkname, EntryType::GNULongLink, target)?;
    header.set_mode(stat.mode() & 0o777);
    header.set_mtime(stat.mtime().try_into().unwrap_or(0));
    finish(out, header, kind, if kind.is_file() { stat.len() } else { 0 })
}

fn name_field(
    out: &mut dyn Write,
    field: &mut [u8],
    long: EntryType,
    name: &Path,
) -> io::Result<()> {
    let name = name.as_os_str().as_bytes();
    if name.len() > MAX_PATH {
        return Err(invalid("the path is too long"));
    }
    field.iter_mut().zip(name).for_each(|(place, byte)| *place = *byte);
    if name.len() > field.len() {
        let size = name.len() as u64 + 1;
        let mut header = Header::new_gnu();
        header.set_path("@LongLink")?;
        finish(out, header, long, size)?;
        out.write_all(name)?;
        out.write_all(&[0; BLOCK][..=padding(size)])?;
    }
    Ok(())
}

fn finish(out: &mut dyn Write, mut header: Header, kind: EntryType, size: u64) -> io::Result<()> {
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_cksum();
    out.write_all(header.as_bytes())
}
