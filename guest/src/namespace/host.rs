//! Takes read-only copies of host mounts, in a mount namespace that is a private copy of the host's.
//!
//! Covers go on before a tree is copied, so a sandbox never sees it uncovered, even for a moment.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use arc_guest::setup::{Fault, Item, RawPath, Stage, WRITABLE};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MoveMountFlags, OpenTreeFlags,
};

use super::Context;
use crate::sys;

pub(super) const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
pub(super) const NO_SUID: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID;
pub(super) const NO_DEVICES: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NODEV;
pub(super) const NO_FLAGS: MountAttrFlags = MountAttrFlags::empty();

/// A folder that every host has, and that no item lies in.
const SPARE: &str = "/dev/pts";

/// For each item that comes from the host, a detached mount of it. All of an image is writable.
pub(super) fn take(
    items: &[Item],
    covers: &[RawPath],
    in_image: bool,
) -> Result<Vec<Option<OwnedFd>>, Fault> {
    let null = open("/dev/null").at(Stage::Root, "open /dev/null")?;
    let flags = READ_ONLY | NO_SUID | NO_DEVICES;
    open("/")
        .and_then(|root| sys::set_mount_flags(root.as_fd(), flags, NO_FLAGS, true))
        .at(Stage::Root, "make the host's mounts read-only")?;
    for item in items {
        let path = item.path();
        let amid_writable = in_image || WRITABLE.iter().any(|top| path.starts_with(top));
        if matches!(item, Item::Host(_)) && amid_writable {
            insulate(path).on(Stage::Item, "show", path)?;
        }
    }
    for path in covers.iter().map(RawPath::get) {
        cover(path, &null).on(Stage::Item, "hide", path)?;
    }
    let take = |item: &Item| match item {
        Item::Host(path) => source(path.get()).map(Some).on(Stage::Item, "show", path.get()),
        Item::Link(..) | Item::File(..) | Item::Extended(..) => Ok(None),
    };
    items.iter().map(take).collect()
}

/// Opens a path without reading it. A link on the way is an error: one put in a tool's place must
/// not bring in whatever it points to.
pub(super) fn open(path: impl AsRef<Path>) -> io::Result<OwnedFd> {
    let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
    Ok(rustix::fs::openat2(CWD, path.as_ref(), flags, Mode::empty(), resolve)?)
}

/// A detached copy of the mount at `place`, with those beneath it if `recursive`.
pub(super) fn copy(place: impl AsFd, recursive: bool) -> io::Result<OwnedFd> {
    let mut flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    flags.set(OpenTreeFlags::AT_RECURSIVE, recursive);
    Ok(mount::open_tree(place, c"", flags)?)
}

pub(super) fn attach(tree: &OwnedFd, place: &OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(tree, c"", place, c"", flags)?)
}

/// Shows `source` at `place`, read-only.
pub(super) fn bind(source: &OwnedFd, place: &OwnedFd) -> io::Result<()> {
    let tree = copy(source, false)?;
    sys::set_mount_flags(tree.as_fd(), READ_ONLY, NO_FLAGS, false)?;
    attach(&tree, place)
}

pub(super) fn kind(fd: &OwnedFd) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(fd)?.st_mode))
}

/// Makes whatever is at `path` look empty: a folder by an empty one, anything else by `null`.
pub(super) fn cover(path: &Path, null: &OwnedFd) -> io::Result<()> {
    let place = match open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        place => place?,
    };
    if kind(&place)? == FileType::Directory {
        return attach(&new_mount("tmpfs", &[("mode", "555")])?, &place);
    }
    let null = copy(null, false)?;
    sys::set_mount_flags(null.as_fd(), NO_FLAGS, NO_DEVICES, false)?;
    attach(&null, &place)
}

fn source(path: &Path) -> io::Result<OwnedFd> {
    let place = open(path)?;
    match kind(&place)? {
        FileType::Directory | FileType::RegularFile => copy(place, true),
        _ => Err(io::Error::other("it is neither a file nor a folder")),
    }
}

/// Puts an overlay over a folder. Landlock allows sockets and pipes everywhere beneath a writable
/// folder, but seen through an overlay they are no longer the host's.
fn insulate(path: &Path) -> io::Result<()> {
    let place = open(path)?;
    if kind(&place)? != FileType::Directory {
        return Ok(());
    }
    // An overlay with no upper layer needs two lower ones. The dot saves quoting the path.
    mount::mount("tmpfs", SPARE, "tmpfs", MountFlags::RDONLY, None)?;
    rustix::process::fchdir(&place)?;
    let overlay = new_mount("overlay", &[("lowerdir", &format!(".:{SPARE}"))]).map_err(|error| {
        match Errno::from_io_error(&error) {
            Some(Errno::INVAL | Errno::NODEV) => io::Error::other(
                "a folder in an image, /tmp, /var/tmp or /home/agent needs overlayfs, and no mount in it",
            ),
            _ => error,
        }
    })?;
    attach(&overlay, &place)
}

fn new_mount(filesystem: &str, options: &[(&str, &str)]) -> io::Result<OwnedFd> {
    let context = mount::fsopen(filesystem, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in options {
        mount::fsconfig_set_string(&context, *key, *value)?;
    }
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, READ_ONLY | NO_SUID | NO_DEVICES)?)
}
