//! A root folder, as an image of one layer. The same files, modes and times give the same digest.

use std::collections::hash_map::{Entry, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use tar::{EntryType, Header};

use super::Origin;
use crate::digest::Hashed;
use crate::error::At;
use crate::oci::{self, Platform};
use crate::unpack::MAX_DEPTH;
use crate::{Digest, Error, Result};

/// ELF's numbers for architectures, with OCI's names.
const MACHINES: [(u16, &str); 7] = [
    (3, "386"),
    (21, "ppc64le"),
    (22, "s390x"),
    (40, "arm"),
    (62, "amd64"),
    (183, "arm64"),
    (243, "riscv64"),
];

pub(super) struct Packed {
    manifest: Vec<u8>,
    config: Vec<u8>,
    layer: PathBuf,
}

struct Packer<'a> {
    top: &'a Path,
    layer: &'a Path,
    tar: tar::Builder<Hashed<BufWriter<File>>>,
    /// The first name of each file that has several.
    linked: HashMap<(u64, u64), PathBuf>,
    /// Those of the programs in its `bin` folders.
    architectures: Vec<&'static str>,
}

pub(super) fn pack(top: &Path, scratch: &Path) -> Result<Packed> {
    let folder = fs::open(top, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).named(top)?;
    let layer = scratch.join("folder.tar");
    let out = Hashed::new(BufWriter::with_capacity(1 << 18, File::create_new(&layer).at(&layer)?));
    let (tar, linked) = (tar::Builder::new(out), HashMap::new());
    let mut packer = Packer { top, layer: &layer, tar, linked, architectures: Vec::new() };
    packer.folder(folder.as_fd(), Path::new(""))?;
    let native = oci::architecture();
    if let Some(other) = packer.architectures.first()
        && !packer.architectures.contains(&native)
    {
        return Err(Platform::foreign([&Platform::linux(other)]));
    }
    let mut out = packer.tar.into_inner().at(&layer)?;
    out.flush().at(&layer)?;
    let (digest, size) = out.finish();
    let rootfs = format!(r#"{{"type":"layers","diff_ids":["{digest}"]}}"#);
    let config = format!(r#"{{"architecture":"{native}","os":"linux","rootfs":{rootfs}}}"#);
    let manifest = oci::manifest(config.as_bytes(), &[(digest, size)]);
    Ok(Packed { manifest, config: config.into(), layer })
}

impl Origin for Packed {
    fn top(&mut self) -> Result<Vec<u8>> {
        Ok(self.manifest.clone())
    }

    fn blob(&mut self, digest: &Digest) -> Result<Box<dyn Read + '_>> {
        if *digest == Digest::of(&self.config) {
            return Ok(Box::new(self.config.as_slice()));
        }
        Ok(Box::new(File::open(&self.layer).at(&self.layer)?))
    }
}

impl Packer<'_> {
    fn folder(&mut self, folder: BorrowedFd<'_>, path: &Path) -> Result<()> {
        if path.iter().count() >= MAX_DEPTH {
            return Err(Error::Limit(format!("its folders are more than {MAX_DEPTH} deep")));
        }
        let list = fs::Dir::read_from(folder).and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name().to_owned())).collect::<Result<Vec<_>, _>>()
        });
        let mut names = list.named(self.top.join(path))?;
        names.sort();
        let names = names.iter().map(|name| OsStr::from_bytes(name.to_bytes()));
        names
            .filter(|name| *name != "." && *name != "..")
            .try_for_each(|name| self.entry(folder, name, &path.join(name)))
    }

    /// No link is followed, even one that takes a file's place meanwhile.
    fn entry(&mut self, parent: BorrowedFd<'_>, name: &OsStr, path: &Path) -> Result<()> {
        let shown = self.top.join(path);
        let stat = fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW).named(&shown)?;
        let open = || {
            let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
            fs::openat(parent, name, flags, Mode::empty()).map(File::from).named(&shown)
        };
        let header = |kind, size| {
            let mut header = Header::new_gnu();
            header.set_entry_type(kind);
            header.set_size(size);
            header.set_mode(stat.st_mode & 0o1777);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(stat.st_mtime.try_into().unwrap_or(0));
            header
        };
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => {
                let mut header = header(EntryType::Directory, 0);
                self.tar.append_data(&mut header, path, io::empty()).at(self.layer)?;
                // What a kernel or a running system has put there is no part of an image.
                let is_kernels = ["dev", "proc", "sys"].iter().any(|name| path == Path::new(name));
                if is_kernels { Ok(()) } else { self.folder(open()?.as_fd(), path) }
            }
            FileType::Symlink => {
                let target = fs::readlinkat(parent, name, []).named(&shown)?;
                let target = OsStr::from_bytes(target.to_bytes());
                self.tar
                    .append_link(&mut header(EntryType::Symlink, 0), path, target)
                    .at(self.layer)
            }
            FileType::RegularFile => {
                if stat.st_nlink > 1 {
                    match self.linked.entry((stat.st_dev, stat.st_ino)) {
                        Entry::Vacant(first) => drop(first.insert(path.into())),
                        Entry::Occupied(first) => {
                            let mut header = header(EntryType::Link, 0);
                            return (self.tar.append_link(&mut header, path, first.get()))
                                .at(self.layer);
                        }
                    }
                }
                let (file, size) = (open()?, stat.st_size.unsigned_abs());
                if ["bin", "usr/bin"].iter().any(|bin| path.parent() == Some(bin.as_ref())) {
                    self.architectures.extend(architecture(&file));
                }
                let mut content = file.take(size);
                let mut header = header(EntryType::Regular, size);
                self.tar.append_data(&mut header, path, &mut content).at(self.layer)?;
                match content.limit() {
                    0 => Ok(()),
                    _ => Err(io::Error::other("it shrank meanwhile")).named(&shown),
                }
            }
            _ => Ok(()),
        }
    }
}

fn architecture(program: &File) -> Option<&'static str> {
    let mut start = [0; 20];
    program.read_exact_at(&mut start, 0).ok().filter(|()| start.starts_with(b"\x7fELF"))?;
    let read = if start[5] == 2 { u16::from_be_bytes } else { u16::from_le_bytes };
    let number = read([start[18], start[19]]);
    MACHINES.iter().find(|(known, _)| *known == number).map(|(_, name)| *name)
}
