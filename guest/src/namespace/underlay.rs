//! The folder between an image and a session's layer: places to mount on, and arc's own files.
//!
//! What is here hides what the image has at the same path, a link included.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use arc_guest::setup::{Item, Layers, Patch, WRITABLE};
use rustix::fs::{Mode, OFlags, ResolveFlags, mkdirat, openat, openat2, symlinkat};
use rustix::io::Errno;

use super::host;
use super::root::{FOLDER, FOLDERS};

/// The largest file of an image that is amended.
const MAX_PATCHED: u64 = 4 << 20;

pub(super) struct Underlay {
    top: OwnedFd,
    image: OwnedFd,
    image_path: PathBuf,
}

impl Underlay {
    /// `top` is empty, and `image` shows the image alone.
    pub(super) fn new(top: &Path, image: &Path) -> io::Result<Self> {
        Ok(Self { top: host::open(top)?, image: host::open(image)?, image_path: image.into() })
    }

    /// Each item comes with whether it is a folder.
    pub(super) fn fill(&self, layers: &Layers, items: &[(&Item, bool)]) -> io::Result<()> {
        for folder in FOLDERS {
            self.folder(&Path::new("/").join(folder))?;
        }
        for (path, text) in &layers.files {
            self.create(path.get())?.write_all(text.as_bytes())?;
        }
        // An image that leaves no room for a patch goes without it. A tool with no place is refused
        // when it is mounted.
        for patch in &layers.patches {
            let _ = self.patch(patch);
        }
        for (item, is_folder) in items {
            let _ = self.make_place(item, *is_folder);
        }
        Ok(())
    }

    fn patch(&self, Patch { path, added, default }: &Patch) -> io::Result<()> {
        let path = self.resolve(path.get())?;
        let found = self.find(&path, OFlags::RDONLY | OFlags::NONBLOCK, ResolveFlags::NO_SYMLINKS);
        match (found.map(File::from), added, default) {
            (Ok(original), Some(added), _) => {
                let stat = original.metadata()?;
                if !stat.is_file() || stat.len() > MAX_PATCHED {
                    return Err(Errno::FBIG.into());
                }
                io::copy(&mut original.chain(added.as_bytes()), &mut self.create(&path)?).map(drop)
            }
            (Err(Errno::NOENT), _, Some(text)) => self.create(&path)?.write_all(text.as_bytes()),
            _ => Ok(()),
        }
    }

    fn make_place(&self, item: &Item, is_folder: bool) -> io::Result<()> {
        let path = item.path();
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        // A folder here would hide the image's link, and all that is reached through it.
        let above = self.find(parent, OFlags::PATH | OFlags::DIRECTORY, ResolveFlags::NO_SYMLINKS);
        if WRITABLE.iter().any(|top| path.starts_with(top))
            || above.is_err_and(|error| error != Errno::NOENT)
        {
            return Ok(());
        }
        match item {
            Item::Link(_, target) => Ok(symlinkat(target.get(), self.folder(parent)?, name)?),
            _ if is_folder => self.folder(path).map(drop),
            _ => self.create(path).map(drop),
        }
    }

    /// Where `path` leads in the image, whether or not its last names exist.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        match self.find(path, OFlags::PATH, ResolveFlags::NO_MAGICLINKS) {
            Ok(found) => {
                let real = fs::read_link(format!("/proc/self/fd/{}", found.as_raw_fd()))?;
                let inside = real.strip_prefix(&self.image_path).map_err(io::Error::other)?;
                Ok(Path::new("/").join(inside))
            }
            Err(error) => {
                let (parent, name) = path.parent().zip(path.file_name()).ok_or(error)?;
                Ok(self.resolve(parent)?.join(name))
            }
        }
    }

    fn find(&self, path: &Path, flags: OFlags, how: ResolveFlags) -> Result<OwnedFd, Errno> {
        let (flags, how) = (flags | OFlags::CLOEXEC, how | ResolveFlags::IN_ROOT);
        loop {
            // A rename or a mount anywhere on the host makes the kernel give up on a `..`.
            match openat2(&self.image, path, flags, Mode::empty(), how) {
                Err(Errno::AGAIN) => {}
                found => return found,
            }
        }
    }

    /// Makes a folder and those above it, through no link.
    fn folder(&self, path: &Path) -> io::Result<OwnedFd> {
        path.iter().skip(1).try_fold(self.top.try_clone()?, |parent, name| {
            match mkdirat(&parent, name, FOLDER) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(error) => return Err(error.into()),
            }
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            Ok(openat(parent, name, flags, Mode::empty())?)
        })
    }

    fn create(&self, path: &Path) -> io::Result<File> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(openat(self.folder(parent)?, name, flags, Mode::from_raw_mode(0o644))?.into())
    }
}
