//! Between the world's types and the protocol's.

use std::io::ErrorKind;
use std::time::{Duration, UNIX_EPOCH};

use fuser::{Errno, FallocateFlags, FileAttr, FileType, INodeNo, RenameFlags, TimeOrNow};

use crate::error::{Error, Result};
use crate::provider::{Edit, Extent, Form, Moment, Rename};
use crate::world::Attributes;
use crate::{Refusal, World};

/// How long a kernel may trust a name or attributes. Host edits must show within a second.
const LIFETIME: Duration = Duration::from_millis(750);

/// The same where the world will say when they change. It bounds how late the few edits show that
/// inotify misses.
pub(super) const WATCHED_LIFETIME: Duration = Duration::from_secs(300);

pub(super) const BLOCK: u32 = 4096;

/// Whom everything belongs to.
#[derive(Debug, Clone, Copy)]
pub(super) struct Owner {
    pub(super) uid: u32,
    pub(super) gid: u32,
}

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(Refusal::Absent) | Error::Missing => Self::ENOENT,
            Error::Refused(Refusal::ReadOnly) | Error::Fixed => Self::EROFS,
            Error::Refused(Refusal::Across) => Self::EXDEV,
            Error::Refused(Refusal::Pinned) | Error::Ungranted | Error::LeadsOut => Self::EACCES,
            Error::Refused(Refusal::Budget) => Self::EDQUOT,
            Error::Refused(Refusal::Unrecorded) | Error::Closed | Error::Unclosed => Self::EIO,
            Error::Stale => Self::ESTALE,
            Error::Privileged => Self::EPERM,
            Error::NotFolder => Self::ENOTDIR,
            Error::Invalid => Self::EINVAL,
            Error::TooLong => Self::ENAMETOOLONG,
            Error::TooLarge => Self::EFBIG,
            Error::TooMany => Self::ENFILE,
            Error::Provider(error) => {
                match (error.raw_os_error().map(Self::from_i32), error.kind()) {
                    // The kernel would take this to hold for every mount, and stop asking.
                    (Some(Self::ENOSYS), _) => Self::EOPNOTSUPP,
                    (Some(errno), _) => errno,
                    (None, ErrorKind::NotFound) => Self::ENOENT,
                    (None, ErrorKind::PermissionDenied) => Self::EACCES,
                    (None, ErrorKind::InvalidInput | ErrorKind::InvalidData) => Self::EINVAL,
                    (None, ErrorKind::ReadOnlyFilesystem) => Self::EROFS,
                    (None, ErrorKind::AlreadyExists) => Self::EEXIST,
                    (None, ErrorKind::DirectoryNotEmpty) => Self::ENOTEMPTY,
                    (None, ErrorKind::IsADirectory) => Self::EISDIR,
                    (None, ErrorKind::NotADirectory) => Self::ENOTDIR,
                    (None, ErrorKind::InvalidFilename) => Self::ENAMETOOLONG,
                    (None, ErrorKind::CrossesDevices) => Self::EXDEV,
                    (None, ErrorKind::FileTooLarge) => Self::EFBIG,
                    (None, ErrorKind::StorageFull) => Self::ENOSPC,
                    (None, ErrorKind::QuotaExceeded) => Self::EDQUOT,
                    (None, ErrorKind::ResourceBusy) => Self::EBUSY,
                    (None, ErrorKind::StaleNetworkFileHandle) => Self::ESTALE,
                    (None, ErrorKind::Unsupported) => Self::EOPNOTSUPP,
                    (None, ErrorKind::TimedOut) => Self::ETIMEDOUT,
                    (None, ErrorKind::Interrupted) => Self::EINTR,
                    (None, _) => Self::EIO,
                }
            }
        }
    }
}

pub(super) fn lifetime(world: &World, attributes: &Attributes) -> Duration {
    match attributes.lasting {
        true if world.vouches_for(attributes) => WATCHED_LIFETIME,
        true => LIFETIME,
        false => Duration::ZERO,
    }
}

pub(super) fn name_lifetime(world: &World) -> Duration {
    if world.vouches_for_names() { WATCHED_LIFETIME } else { LIFETIME }
}

/// What stands for a missing name that a kernel may keep.
pub(super) const NOTHING: FileAttr = FileAttr {
    ino: INodeNo(0),
    size: 0,
    blocks: 0,
    atime: UNIX_EPOCH,
    mtime: UNIX_EPOCH,
    ctime: UNIX_EPOCH,
    crtime: UNIX_EPOCH,
    kind: FileType::RegularFile,
    perm: 0,
    nlink: 0,
    uid: 0,
    gid: 0,
    rdev: 0,
    blksize: 0,
    flags: 0,
};

pub(super) fn attr(Attributes { node, stat, .. }: &Attributes, owner: Owner) -> FileAttr {
    FileAttr {
        ino: INodeNo(node.0),
        size: stat.size,
        blocks: stat.blocks,
        atime: stat.accessed,
        mtime: stat.modified,
        ctime: stat.changed,
        crtime: stat.changed,
        kind: match stat.form {
            Form::File => FileType::RegularFile,
            Form::Folder => FileType::Directory,
            Form::Symlink => FileType::Symlink,
            Form::Pipe => FileType::NamedPipe,
            Form::Socket => FileType::Socket,
            Form::CharacterDevice => FileType::CharDevice,
            Form::BlockDevice => FileType::BlockDevice,
        },
        perm: (stat.mode & 0o7777) as u16,
        nlink: stat.links,
        uid: owner.uid,
        gid: owner.gid,
        rdev: 0,
        blksize: BLOCK,
        flags: 0,
    }
}

pub(super) fn moment(time: TimeOrNow) -> Moment {
    match time {
        TimeOrNow::Now => Moment::Now,
        TimeOrNow::SpecificTime(time) => Moment::At(time),
    }
}

pub(super) fn rename(flags: RenameFlags) -> Result<Rename> {
    match flags {
        RenameFlags::RENAME_NOREPLACE => Ok(Rename::Keep),
        RenameFlags::RENAME_EXCHANGE => Ok(Rename::Exchange),
        _ if flags.is_empty() => Ok(Rename::Replace),
        // A whiteout is a device.
        _ => Err(Error::Invalid),
    }
}

pub(super) fn allocation(offset: u64, length: u64, mode: i32) -> Result<Edit<'static>> {
    let flags = FallocateFlags::from_bits_retain(mode);
    let keep_size = flags.contains(FallocateFlags::FALLOC_FL_KEEP_SIZE);
    let extent = Extent { offset, length, keep_size };
    match flags - FallocateFlags::FALLOC_FL_KEEP_SIZE {
        FallocateFlags::FALLOC_FL_PUNCH_HOLE => Ok(Edit::Punch(extent)),
        FallocateFlags::FALLOC_FL_ZERO_RANGE => Ok(Edit::Zero(extent)),
        rest if rest.is_empty() => Ok(Edit::Reserve(extent)),
        _ => Err(Error::Invalid),
    }
}
