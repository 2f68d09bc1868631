//! Finds and hashes the program that a command names, off the main thread.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};
use std::{mem, thread};

use arc_guest::protocol::{Executable, Failure, GUEST_PROGRAM, Slot, Spawn};
use arc_guest::setup::{GUEST_PATH, WORLD};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd};
use rustix::fs::{Access, Mode, OFlags};

const MAX_HASHED: u64 = 1 << 30;
const MAX_CACHED: usize = 1024;
/// A file that changed more recently than this could change again within one tick of its clock.
const SETTLED: Duration = Duration::from_secs(2);
/// Where `execvp` looks when there is no `PATH`.
const DEFAULT_PATH: &[u8] = b"/bin:/usr/bin";

/// A command that is ready for `execve`.
pub(super) struct Program {
    pub(super) path: CString,
    pub(super) arguments: Vec<CString>,
    pub(super) environment: Vec<CString>,
    pub(super) workdir: CString,
}

pub(super) type Found = Result<(Program, Executable), Failure>;

pub(super) struct Finder(Arc<Shared>);

struct Shared {
    wake: OwnedFd,
    found: Mutex<Vec<(Slot, Found)>>,
    hashes: Mutex<BTreeMap<Version, [u8; 32]>>,
}

/// Device, inode and size, then the times of modification and change.
type Version = ([u64; 3], [i64; 4]);

impl Finder {
    pub(super) fn new() -> io::Result<Self> {
        let wake = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self(Arc::new(Shared { wake, found: Mutex::default(), hashes: Mutex::default() })))
    }

    pub(super) fn interest(&self) -> PollFd<'_> {
        PollFd::new(&self.0.wake, PollFlags::IN)
    }

    /// Starts looking. The answer comes from [`Self::take`].
    pub(super) fn find(&self, slot: Slot, spawn: Spawn) -> Result<(), Failure> {
        let shared = Arc::clone(&self.0);
        let thread = thread::Builder::new().spawn(move || {
            let found = shared.prepare(&spawn);
            lock(&shared.found).push((slot, found));
            // This fails only when the counter is full, and then the loop is awake.
            let _ = rustix::io::write(&shared.wake, &1u64.to_ne_bytes());
        });
        thread.map(drop).map_err(|error| cannot_start(&error))
    }

    pub(super) fn take(&self) -> Vec<(Slot, Found)> {
        let _ = rustix::io::read(&self.0.wake, &mut [0; 8]);
        mem::take(&mut lock(&self.0.found))
    }
}

/// The failure of a run for which the sandbox had no process, thread or descriptor.
pub(super) fn cannot_start(error: &io::Error) -> Failure {
    let reason = match error.kind() {
        io::ErrorKind::WouldBlock => "the sandbox is at its limit of processes".into(),
        _ => format!("cannot start a process: {error}"),
    };
    Failure { status: 125, reason }
}

/// A failure about a name, which is shortened so that the message always fits a frame.
pub(super) fn failure(status: u8, name: &[u8], problem: &str) -> Failure {
    let name = String::from_utf8_lossy(name.get(..1024).unwrap_or(name));
    Failure { status, reason: format!("{name}: {problem}") }
}

impl Shared {
    fn prepare(&self, spawn: &Spawn) -> Found {
        let name = spawn.command.first().map_or(&[][..], |name| name);
        let text = |bytes: &[u8]| {
            let problem = "an argument, a variable or the working folder holds a zero byte";
            CString::new(bytes).map_err(|_| failure(125, name, problem))
        };
        let variables = spawn.env.iter().map(|(key, value)| [key, &b"="[..], value].concat());
        let environment = variables.map(|pair| text(&pair)).collect::<Result<_, _>>()?;
        let arguments = spawn.command.iter().map(|word| text(word)).collect::<Result<_, _>>()?;
        let workdir = text(&spawn.workdir)?;

        // The dot makes this fail unless it is a folder that can be entered.
        let folder = Path::new("/").join(OsStr::from_bytes(&spawn.workdir));
        fs::metadata(folder.join(".")).map_err(|error| {
            failure(125, &spawn.workdir, &format!("cannot start in this folder: {error}"))
        })?;
        let search = spawn.env.iter().find(|(key, _)| key.as_slice() == b"PATH");
        let path = locate(name, search.map_or(DEFAULT_PATH, |(_, value)| value), &folder)?;
        let bytes = path.as_os_str().as_bytes();
        let executable = Executable { path: bytes.to_vec().into(), hash: self.hash(&path).ok() };
        Ok((Program { path: text(bytes)?, arguments, environment, workdir }, executable))
    }

    fn hash(&self, path: &Path) -> io::Result<[u8; 32]> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        let stat = file.metadata()?;
        if !stat.is_file() || stat.len() > MAX_HASHED {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let times = [stat.mtime(), stat.mtime_nsec(), stat.ctime(), stat.ctime_nsec()];
        let version = ([stat.dev(), stat.ino(), stat.len()], times);
        if let Some(hash) = lock(&self.hashes).get(&version) {
            return Ok(*hash);
        }
        let changed = Duration::from_secs(stat.ctime().try_into().unwrap_or(0));
        let settled = SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now > changed + SETTLED);
        let mut hasher = blake3::Hasher::new();
        if hasher.update_reader((&file).take(MAX_HASHED + 1))?.count() > MAX_HASHED {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let hash = hasher.finalize().into();
        // The world's attributes may lag behind the host's files.
        let real = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
        if settled && real.is_ok_and(|real| !real.starts_with(WORLD)) {
            let mut hashes = lock(&self.hashes);
            if hashes.len() >= MAX_CACHED {
                hashes.clear();
            }
            hashes.insert(version, hash);
        }
        Ok(hash)
    }
}

/// Searches as `execvp` does: a file that cannot be executed counts only if no later one can.
fn locate(name: &[u8], search: &[u8], workdir: &Path) -> Result<PathBuf, Failure> {
    if name == GUEST_PROGRAM.as_bytes() {
        // In a virtual machine, init's own file is outside what Landlock allows.
        let own = "/proc/self/exe";
        return Ok(if fs::File::open(own).is_ok() { own } else { GUEST_PATH }.into());
    }
    let bare = !name.contains(&b'/');
    let mut best = failure(127, name, if bare { "command not found" } else { "no such file" });
    for folder in (if bare { search } else { b"" }).split(|byte| *byte == b':') {
        let path = workdir.join(OsStr::from_bytes(folder)).join(OsStr::from_bytes(name));
        let problem = match fs::metadata(&path) {
            Ok(stat) if stat.is_file() => match rustix::fs::access(&path, Access::EXEC_OK) {
                Ok(()) => return Ok(path.components().collect()),
                Err(_) => "not executable",
            },
            Ok(_) if !bare => "not a file",
            Err(error) if !bare && error.kind() == io::ErrorKind::PermissionDenied => {
                "permission denied"
            }
            _ => continue,
        };
        best = failure(126, name, problem);
    }
    Err(best)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn the_search_passes_over_what_cannot_be_executed() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        for (folder, mode) in [("plain", 0o644), ("runs", 0o755)] {
            fs::create_dir(root.join(folder)).unwrap();
            let file = File::create(root.join(folder).join("x")).unwrap();
            file.set_permissions(fs::Permissions::from_mode(mode)).unwrap();
        }
        let find = |name: &str, search: &str| {
            locate(name.as_bytes(), search.as_bytes(), root).map_err(|failure| failure.status)
        };
        assert_eq!(find("x", "none:plain:runs"), Ok(root.join("runs/x")));
        assert_eq!(find("./runs/x", "plain"), Ok(root.join("runs/x")));
        assert_eq!(find("x", "plain"), Err(126));
        assert_eq!(find("./runs", ""), Err(126));
        assert_eq!(find("y", "plain:runs"), Err(127));
        assert_eq!(find("", "runs"), Err(127));
    }
}
