//! Keeps SQLite in the folder that was checked.
//!
//! SQLite opens a database and its journals by path, and a sandbox that can write above them could
//! swap a link into that path at any moment. So the folder is opened here, following no link, and
//! SQLite is given a path through that descriptor. It follows no link in the last name itself.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once, Weak};

use parking_lot::Mutex;
use rusqlite::ffi;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags};

const VFS: &CStr = c"arc-pinned";

/// Connections to one file share the first one's path to its `-shm`, so they share its descriptor.
static FOLDERS: Mutex<Vec<(Identity, Weak<OwnedFd>)>> = Mutex::new(Vec::new());

/// A device and an inode.
type Identity = (u64, u64);

/// A path that leads to one folder for as long as this lives.
pub(super) struct Pinned {
    pub path: PathBuf,
    _folder: Arc<OwnedFd>,
}

impl Pinned {
    pub(super) fn new(file: &Path) -> io::Result<Self> {
        let (parent, name) = file.parent().zip(file.file_name()).ok_or(io::ErrorKind::NotFound)?;
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let found = fs::openat2(fs::CWD, parent, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
        let mode = fs::statat(&found, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode;
        if FileType::from_raw_mode(mode) != FileType::RegularFile {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let identity = fs::fstat(&found).map(|stat| (stat.st_dev, stat.st_ino))?;
        let mut folders = FOLDERS.lock();
        folders.retain(|(_, folder)| folder.strong_count() > 0);
        let mut same = folders.iter().filter(|(own, _)| *own == identity);
        let folder = same.find_map(|(_, folder)| folder.upgrade()).unwrap_or_else(|| {
            let folder = Arc::new(found);
            folders.push((identity, Arc::downgrade(&folder)));
            folder
        });
        let path = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name);
        Ok(Self { path, _folder: folder })
    }
}

/// The name of a file system layer that is SQLite's usual one, but takes paths as they are. The
/// usual one would turn a pinned path back into names.
pub(super) fn vfs() -> &'static CStr {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        // SAFETY: the name is a C string, and what is found is null or lives as long as the process.
        let Some(usual) = (unsafe { ffi::sqlite3_vfs_find(c"unix".as_ptr()).as_ref() }) else {
            return;
        };
        let own = ffi::sqlite3_vfs { zName: VFS.as_ptr(), xFullPathname: Some(as_it_is), ..*usual };
        // SAFETY: it is leaked, so it outlives every connection, and only SQLite touches it now.
        unsafe { ffi::sqlite3_vfs_register(Box::leak(Box::new(own)), 0) };
    });
    VFS
}

unsafe extern "C" fn as_it_is(
    _: *mut ffi::sqlite3_vfs,
    path: *const c_char,
    room: c_int,
    out: *mut c_char,
) -> c_int {
    // SAFETY: SQLite passes a C string.
    let length = unsafe { CStr::from_ptr(path) }.count_bytes() + 1;
    if !usize::try_from(room).is_ok_and(|room| length <= room) {
        return ffi::SQLITE_CANTOPEN;
    }
    // SAFETY: `out` has `room` bytes, and `path` has `length`.
    unsafe { out.copy_from(path, length) };
    ffi::SQLITE_OK
}
