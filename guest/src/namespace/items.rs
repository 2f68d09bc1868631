//! Adds and removes the read-only items of a root, while the agent may be running in it.
//!
//! Beneath the writable folders the agent decides what a path means, so no link is followed.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use arc_guest::setup::{Fault, Item, Stage, WRITABLE};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};

use super::Context;
use super::host::{self, NO_FLAGS, READ_ONLY};
use crate::sys;

const FOLDER: Mode = Mode::from_raw_mode(0o755);
const FILE: Mode = Mode::from_raw_mode(0o644);

pub(super) struct Editor {
    /// A writable mount of the root's own filesystem, which the sandbox has read-only.
    root: OwnedFd,
    /// In an image, what is there may be the image's or the agent's, and is never removed.
    in_image: bool,
    /// For each [`Item::Extended`]: its file, still empty, its original and its text.
    unfilled: Vec<(File, File, String)>,
}

impl Editor {
    pub(super) fn new(in_image: bool) -> Result<Self, Fault> {
        let root = host::open("/").and_then(|root| host::copy(root, false)).and_then(|root| {
            sys::set_mount_flags(root.as_fd(), NO_FLAGS, READ_ONLY, false).map(|()| root)
        });
        Ok(Self {
            root: root.at(Stage::Root, "open the sandbox's root")?,
            in_image,
            unfilled: Vec::new(),
        })
    }

    /// Adds an item. `source` is its mount, if it comes from the host.
    pub(super) fn add(&mut self, item: &Item, source: Option<OwnedFd>) -> Result<(), Fault> {
        self.try_add(item, source).on(Stage::Item, "make a place in the sandbox for", item.path())
    }

    pub(super) fn remove(&self, item: &Item) -> Result<(), Fault> {
        self.try_remove(item).on(Stage::Root, "stop showing", item.path())
    }

    /// Makes a folder, which stays writable through the descriptor alone.
    pub(super) fn folder(&self, path: &str) -> io::Result<OwnedFd> {
        let inside = Path::new(path).join("any");
        Ok(self.walk(&inside, true)?.pop().ok_or(Errno::INVAL)?.0)
    }

    /// Lets go of the root. The files that are still empty are filled by what this returns, which
    /// needs no privilege, and so can run while the keeper is busy with its own part of a start.
    pub(super) fn finish(self) -> impl FnOnce() -> Result<(), Fault> {
        let Self { unfilled, .. } = self;
        let fill = |(mut file, mut original, text): (File, File, String)| {
            io::copy(&mut original, &mut file).and_then(|_| file.write_all(text.as_bytes()))
        };
        move || unfilled.into_iter().try_for_each(fill).at(Stage::Item, "copy a file of the image")
    }

    fn try_add(&mut self, item: &Item, source: Option<OwnedFd>) -> io::Result<()> {
        let chain = self.walk(item.path(), true)?;
        let (parent, name) = chain.last().ok_or(Errno::INVAL)?;
        match (item, source) {
            (Item::Host(path), Some(tree)) => {
                allow_existing(match host::kind(&tree)? {
                    FileType::Directory => fs::mkdirat(parent, *name, FOLDER),
                    _ => fs::mknodat(parent, *name, FileType::RegularFile, FILE, 0),
                })?;
                host::attach(&tree, &host::open(path.get())?)
            }
            (Item::Host(_), None) => Err(Errno::BADF.into()),
            (Item::Link(_, target), _) => {
                // The home outlives a sandbox, so an earlier link may be there. A file is the
                // agent's own, and stays.
                if !self.is_images(item) {
                    remove_link(parent, name)?;
                }
                allow_existing(fs::symlinkat(target.get(), parent, *name))
            }
            (Item::File(_, text), _) => create(parent, name)?.write_all(text.as_bytes()),
            (Item::Extended(path, original, text), _) => {
                let mut file = create(parent, name)?;
                // What the agent could not have read is no loss to it.
                let Ok(start) = File::open(original.get()) else {
                    return file.write_all(text.as_bytes());
                };
                let place = host::open(original.get())?;
                host::attach(&host::copy(host::open(path.get())?, false)?, &place)?;
                self.unfilled.push((file, start, text.clone()));
                Ok(())
            }
        }
    }

    fn try_remove(&self, item: &Item) -> io::Result<()> {
        if let Item::Host(path) = item {
            // Through the descriptor, so that the path cannot change between the two steps.
            let place = host::open(path.get())?;
            let name = path.get().file_name().ok_or(Errno::INVAL)?;
            if host::kind(&place)? == FileType::Directory {
                rustix::process::fchdir(&place)?;
                unmount(".", UnmountFlags::DETACH)?;
            } else {
                rustix::process::fchdir(host::open(path.get().parent().ok_or(Errno::INVAL)?)?)?;
                unmount(name, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)?;
            }
        }
        if self.is_images(item) {
            return Ok(());
        }
        // The rest is tidying: nothing of the host shows any more, whatever the agent has moved.
        let chain = self.walk(item.path(), false).unwrap_or_default();
        if let Some((parent, name)) = chain.last() {
            let _ = match item {
                Item::Link(..) => remove_link(parent, name),
                _ => remove_if(parent, name, |stat| stat.st_size == 0),
            };
        }
        for (parent, name) in chain.iter().rev() {
            let _ = fs::unlinkat(parent, *name, AtFlags::REMOVEDIR);
        }
        Ok(())
    }

    fn is_images(&self, item: &Item) -> bool {
        self.in_image && !WRITABLE.iter().any(|top| item.path().starts_with(top))
    }

    /// Each name of `path` below the top of its filesystem, with the folder that holds it.
    fn walk<'a>(&self, path: &'a Path, create: bool) -> io::Result<Vec<(OwnedFd, &'a OsStr)>> {
        let writable = WRITABLE.iter().find_map(|top| Some((top, path.strip_prefix(top).ok()?)));
        let (top, rest) = match writable {
            Some((top, rest)) => (host::open(top)?, rest),
            None => (self.root.try_clone()?, path.strip_prefix("/").map_err(io::Error::other)?),
        };
        let mut names = rest.iter();
        let mut chain = vec![(top, names.next().ok_or(Errno::INVAL)?)];
        for next in names {
            let (parent, name) = &chain[chain.len() - 1];
            if create {
                allow_existing(fs::mkdirat(parent, *name, FOLDER))?;
            }
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            chain.push((fs::openat(parent, *name, flags, Mode::empty())?, next));
        }
        Ok(chain)
    }
}

fn create(parent: &OwnedFd, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(fs::openat(parent, name, flags, FILE)?.into())
}

fn remove_link(parent: &OwnedFd, name: &OsStr) -> io::Result<()> {
    remove_if(parent, name, |stat| FileType::from_raw_mode(stat.st_mode) == FileType::Symlink)
}

fn remove_if(parent: &OwnedFd, name: &OsStr, test: impl Fn(&fs::Stat) -> bool) -> io::Result<()> {
    if fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|stat| test(&stat)) {
        fs::unlinkat(parent, name, AtFlags::empty())?;
    }
    Ok(())
}

fn allow_existing(result: rustix::io::Result<()>) -> io::Result<()> {
    match result {
        Err(Errno::EXIST) => Ok(()),
        result => Ok(result?),
    }
}
