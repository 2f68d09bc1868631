//! Opening a source, and refusing those that must not be granted.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use cap_std::fs::Dir;
use rustix::fs::{self, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::private::Private;
use super::sys;
use crate::provider::Form;

/// File systems whose files are controls of the kernel or views of processes, such as this one.
const KERNEL_FILE_SYSTEMS: [(u32, &str); 15] = [
    (0x0000_9fa0, "proc"),
    (0x6265_6572, "sysfs"),
    (0x0027_e0eb, "cgroup"),
    (0x6367_7270, "cgroup2"),
    (0x6462_6720, "debugfs"),
    (0x7472_6163, "tracefs"),
    (0x7363_6673, "securityfs"),
    (0x6265_6570, "configfs"),
    (0x0000_1cd1, "devpts"),
    (0xcafe_4a11, "bpf"),
    (0xde5e_81e4, "efivarfs"),
    (0x6165_676c, "pstore"),
    (0xf97c_ff8c, "selinuxfs"),
    (0x4249_4e4d, "binfmt_misc"),
    (0x6573_5543, "fusectl"),
];
/// File systems that only this kernel changes: ext4, XFS, Btrfs, tmpfs, F2FS, ZFS, bcachefs, overlay.
const LOCAL_FILE_SYSTEMS: [u32; 8] = [
    0x0000_ef53,
    0x5846_5342,
    0x9123_683e,
    0x0102_1994,
    0xf2f5_2010,
    0x2fc1_2fc1,
    0xca45_1a4e,
    0x794c_7630,
];
const FUSE: u32 = 0x6573_5546;

/// The folder to serve, and the one name in it if the source is a file.
pub(super) fn open(source: &Path, private: &Private) -> io::Result<(Dir, Option<Vec<u8>>)> {
    if !source.is_absolute() || source.components().any(|part| part == Component::ParentDir) {
        return Err(refuse(source, "is not a canonical path"));
    }
    let found = find(source)?;
    check_file_system(source, &found)?;
    for ancestor in source.ancestors() {
        if private.is(sys::stat(find(ancestor)?)?.identity) {
            return Err(refuse(source, "is part of arc's own state, which holds its keys"));
        }
    }
    match (sys::stat(&found)?.form, source.parent().zip(source.file_name())) {
        (Form::Folder, _) => Ok((Dir::from(found), None)),
        (Form::File, Some((parent, name))) => {
            let parent = find(parent)?;
            if matches!(sys::beneath(&parent, name.as_bytes()), Err(Errno::XDEV)) {
                return Err(refuse(source, "is a file that is itself a mount point"));
            }
            Ok((Dir::from(parent), Some(name.as_bytes().to_vec())))
        }
        _ => Err(refuse(source, "is neither a folder nor a regular file")),
    }
}

pub(super) fn is_local(folder: impl AsFd) -> io::Result<bool> {
    let magic = magic(folder)?;
    Ok(LOCAL_FILE_SYSTEMS.iter().any(|own| magic == (*own).into()))
}

fn magic(file: impl AsFd) -> io::Result<i128> {
    Ok(i128::from(fs::fstatfs(file)?.f_type) & 0xffff_ffff)
}

fn find(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    fs::openat2(fs::CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).map_err(|errno| {
        match errno {
            Errno::LOOP => refuse(path, "now leads through a symbolic link"),
            Errno::NOSYS => refuse(path, "cannot be served without openat2, new in Linux 5.6"),
            _ => io::Error::new(errno.kind(), format!("cannot open {path:?}: {errno}")),
        }
    })
}

fn check_file_system(source: &Path, found: &OwnedFd) -> io::Result<()> {
    let magic = magic(found)?;
    if let Some((_, name)) = KERNEL_FILE_SYSTEMS.iter().find(|(own, _)| magic == (*own).into()) {
        return Err(refuse(source, &format!("is on {name}, whose files control the kernel")));
    }
    // A server that reads through its own mount waits for itself.
    if magic == FUSE.into() && is_world(sys::statx(found)?.stx_mnt_id)? {
        return Err(refuse(source, "is inside a mounted world"));
    }
    Ok(())
}

fn is_world(mount: u64) -> io::Result<bool> {
    let table = std::fs::read("/proc/self/mountinfo")?;
    let (start, kind) = (format!("{mount} "), format!(" - fuse {} ", crate::fuse::SOURCE_NAME));
    Ok(String::from_utf8_lossy(&table)
        .lines()
        .any(|line| line.starts_with(&start) && line.contains(&kind)))
}

fn refuse(source: &Path, cause: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, format!("{source:?} {cause}"))
}
