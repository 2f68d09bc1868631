//! The system calls that find and describe host files without opening them.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{
    self, AtFlags, FileType, Mode, OFlags, ResolveFlags, Statx, StatxAttributes, StatxFlags,
    StatxTimestamp, Timespec,
};

use crate::provider::{Form, Identity, Moment, Stat};

/// Names a file without opening it, which for a pipe or a device would have effects.
pub(super) const NAME_ONLY: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

const WANTED: StatxFlags =
    StatxFlags::BASIC_STATS.union(StatxFlags::BTIME).union(StatxFlags::MNT_ID);

/// Refusing mount points also keeps the server from asking itself, where a folder holds its mount.
pub(super) fn beneath(folder: impl AsFd, relative: &[u8]) -> rustix::io::Result<OwnedFd> {
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    fs::openat2(folder, relative, NAME_ONLY, Mode::empty(), resolve)
}

/// A path to exactly this file, for the calls that take no `O_PATH` descriptor.
pub(super) fn through_proc(file: impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}

pub(super) fn stat(file: impl AsFd) -> io::Result<Stat> {
    Ok(convert(&statx(file)?))
}

pub(super) fn statx(file: impl AsFd) -> io::Result<Statx> {
    Ok(fs::statx(file, c"", AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW, WANTED)?)
}

/// Of one name. Whatever is mounted on it is asked nothing, since that may be this very server.
pub(super) fn stat_unless_mounted(folder: impl AsFd, name: &[u8]) -> io::Result<Option<Stat>> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT | AtFlags::STATX_DONT_SYNC;
    let raw = fs::statx(folder, name, flags, WANTED)?;
    Ok((!raw.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)).then(|| convert(&raw)))
}

pub(super) fn convert(raw: &Statx) -> Stat {
    let device = fs::makedev(raw.stx_dev_major, raw.stx_dev_minor);
    // Inode numbers are reused at once, so the birth time is part of an identity. An overlay, which
    // has an anonymous device, gives a file a new one when it is first changed.
    let born = raw.stx_mask & StatxFlags::BTIME.bits() != 0 && raw.stx_dev_major != 0;
    let birth =
        raw.stx_btime.tv_sec.cast_unsigned().rotate_left(30) ^ u64::from(raw.stx_btime.tv_nsec);
    let form = match FileType::from_raw_mode(raw.stx_mode.into()) {
        FileType::RegularFile => Form::File,
        FileType::Directory => Form::Folder,
        FileType::Symlink => Form::Symlink,
        FileType::Fifo => Form::Pipe,
        FileType::Socket => Form::Socket,
        FileType::BlockDevice => Form::BlockDevice,
        FileType::CharacterDevice | FileType::Unknown => Form::CharacterDevice,
    };
    Stat {
        identity: Identity([device, raw.stx_ino, if born { birth } else { 0 }]),
        form,
        mode: u32::from(raw.stx_mode) & 0o7777,
        links: raw.stx_nlink,
        size: raw.stx_size,
        blocks: raw.stx_blocks,
        accessed: time(raw.stx_atime),
        modified: time(raw.stx_mtime),
        changed: time(raw.stx_ctime),
    }
}

pub(super) fn timespec(moment: Option<Moment>) -> Timespec {
    let nanoseconds = |span: Duration| span.as_nanos().cast_signed();
    let since = match moment {
        None => return Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
        Some(Moment::Now) => return Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW },
        Some(Moment::At(time)) => time
            .duration_since(UNIX_EPOCH)
            .map_or_else(|before| -nanoseconds(before.duration()), nanoseconds),
    };
    Timespec {
        tv_sec: since.div_euclid(1_000_000_000).try_into().unwrap_or_default(),
        tv_nsec: since.rem_euclid(1_000_000_000).try_into().unwrap_or_default(),
    }
}

fn time(stamp: StatxTimestamp) -> SystemTime {
    let seconds = Duration::from_secs(stamp.tv_sec.unsigned_abs());
    let whole = if stamp.tv_sec < 0 {
        UNIX_EPOCH.checked_sub(seconds)
    } else {
        UNIX_EPOCH.checked_add(seconds)
    };
    whole
        .and_then(|whole| whole.checked_add(Duration::from_nanos(stamp.tv_nsec.into())))
        .unwrap_or(UNIX_EPOCH)
}
