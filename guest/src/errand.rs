//! Works on files for a client that has no shell to count on. See [`arc_guest::files`].

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use arc_guest::files::{Change, Entry, Report};
use arc_guest::protocol::{self, MAX_CHUNK};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{getgid, getuid};

const CHANGES: [(ReadFlags, Change); 5] = [
    (ReadFlags::CREATE.union(ReadFlags::MOVED_TO), Change::Created),
    (ReadFlags::MODIFY, Change::Written),
    (ReadFlags::DELETE, Change::Removed),
    (ReadFlags::MOVED_FROM, Change::Renamed),
    (ReadFlags::ATTRIB, Change::Amended),
];

/// Standard output, which as `Stdout` would be flushed at each newline in the data.
struct Out(File);

/// The folders that are watched, each with its number and how many levels it stands for.
struct Watched(OwnedFd, Vec<(i32, PathBuf, u32)>);

pub(crate) fn run(words: &[OsString]) -> io::Result<()> {
    let mut out = Out(io::stdout().as_fd().try_clone_to_owned()?.into());
    out.obey(words).inspect_err(|error| {
        let _ = out.send(&Report::Failed(error.raw_os_error().unwrap_or(libc::EIO)));
    })
}

impl Out {
    fn obey(&mut self, words: &[OsString]) -> io::Result<()> {
        let [verb, path, rest @ ..] = words else { return Err(Errno::INVAL.into()) };
        let path = Path::new(path);
        let depth = |word: &OsStr| word.to_str().and_then(|word| word.parse().ok()).unwrap_or(1);
        match (verb.as_bytes(), rest) {
            (b"stat", []) => self.describe(path),
            (b"make", []) => {
                if fs::metadata(path).is_ok_and(|found| !found.is_dir()) {
                    return Err(Errno::NOTDIR.into());
                }
                make_parent(path)?;
                fs::create_dir(path).and_then(|()| self.describe(path))
            }
            (b"move", [to]) => {
                fs::symlink_metadata(path)?;
                make_parent(to.as_ref())?;
                relocate(path, to.as_ref()).and_then(|()| self.describe(to.as_ref()))
            }
            (b"remove", []) => remove(path),
            (b"list", [levels]) => self.list(path, depth(levels)),
            (b"read", []) => self.read(path),
            (b"write", []) => make_parent(path).and_then(|()| write(&mut io::stdin(), path)),
            (b"watch", [levels]) => self.watch(path, depth(levels)),
            _ => Err(Errno::INVAL.into()),
        }
    }

    fn send(&mut self, report: &Report) -> io::Result<()> {
        self.0.write_all(&protocol::encode(report)?)
    }

    fn describe(&mut self, path: &Path) -> io::Result<()> {
        let own = fs::symlink_metadata(path)?;
        let target = own.is_symlink().then(|| fs::read_link(path)).transpose()?;
        let found = target.as_ref().and_then(|_| fs::metadata(path).ok()).unwrap_or(own);
        self.send(&Report::Entry(Entry {
            path: path.to_string_lossy().into(),
            mode: found.mode(),
            size: found.len(),
            owners: [(found.uid(), getuid().as_raw()), (found.gid(), getgid().as_raw())]
                .map(|(id, own)| (id != own).then_some(id)),
            modified: [found.mtime(), found.mtime_nsec()],
            target: target.map(|target| target.to_string_lossy().into()),
        }))
    }

    fn list(&mut self, folder: &Path, levels: u32) -> io::Result<()> {
        for entry in fs::read_dir(folder)? {
            let (is_folder, path) = entry.map(|entry| (is_folder(&entry), entry.path()))?;
            let mut listed = self.describe(&path);
            if is_folder && levels > 1 {
                listed = listed.and_then(|()| self.list(&path, levels - 1));
            }
            // What has gone meanwhile, or is closed to the agent, does not hide the rest.
            use io::ErrorKind::{NotFound, PermissionDenied};
            if listed.as_ref().is_err_and(|e| !matches!(e.kind(), NotFound | PermissionDenied)) {
                return listed;
            }
        }
        Ok(())
    }

    fn read(&mut self, path: &Path) -> io::Result<()> {
        // A refusal comes at the first read, and can be told only before the bytes begin.
        let (mut file, mut start) = (open(path, OFlags::RDONLY)?, [0; 4096]);
        let length = file.read(&mut start)?;
        self.describe(path)?;
        let copied = self.0.write_all(&start[..length]).and_then(|()| copy(&mut file, &mut self.0));
        if copied.is_err() {
            // A report would pass for more of the file.
            std::process::exit(1);
        }
        Ok(())
    }

    fn watch(&mut self, top: &Path, levels: u32) -> io::Result<()> {
        let mut watched = Watched(inotify::init(CreateFlags::CLOEXEC)?, Vec::new());
        watched.add(top, levels)?;
        self.describe(top)?;
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(watched.0.try_clone()?, &mut buffer);
        loop {
            let event = events.next()?;
            let flags = event.events();
            if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                return Err(Errno::NOBUFS.into());
            } else if flags.contains(ReadFlags::IGNORED) {
                watched.1.retain(|(number, ..)| *number != event.wd());
            }
            let place = watched.1.iter().rfind(|(number, ..)| *number == event.wd());
            let change = CHANGES.iter().find(|(kind, _)| flags.intersects(*kind));
            let (Some((_, folder, levels)), Some(name), Some((_, change))) =
                (place, event.file_name(), change)
            else {
                continue;
            };
            let (path, below) = (folder.join(OsStr::from_bytes(name.to_bytes())), levels - 1);
            if below > 0 && flags.contains(ReadFlags::ISDIR) && matches!(change, Change::Created) {
                watched.add_if_there(&path, below)?;
            }
            let name = path.strip_prefix(top).unwrap_or(&path).to_string_lossy();
            self.send(&Report::Changed(*change, name.into()))?;
        }
    }
}

impl Watched {
    fn add(&mut self, folder: &Path, levels: u32) -> io::Result<()> {
        let kinds = CHANGES.iter().fold(0, |all, (kind, _)| all | kind.bits());
        let flags = WatchFlags::from_bits_retain(kinds) | WatchFlags::ONLYDIR;
        self.1.push((inotify::add_watch(&self.0, folder, flags)?, folder.into(), levels.max(1)));
        if levels > 1 {
            for entry in fs::read_dir(folder)?.flatten().filter(is_folder) {
                self.add_if_there(&entry.path(), levels - 1)?;
            }
        }
        Ok(())
    }

    fn add_if_there(&mut self, folder: &Path, levels: u32) -> io::Result<()> {
        match self.add(folder, levels) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            added => added,
        }
    }
}

/// The home, `/tmp` and the world are filesystems apart, between which a move is a copy.
fn relocate(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            let is_new = fs::symlink_metadata(to).is_err();
            let copied = duplicate(from, to).inspect_err(|_| drop(is_new.then(|| remove(to))));
            copied.and_then(|()| remove(from))
        }
        moved => moved,
    }
}

fn duplicate(from: &Path, to: &Path) -> io::Result<()> {
    let found = fs::symlink_metadata(from)?;
    if found.is_symlink() {
        return std::os::unix::fs::symlink(fs::read_link(from)?, to);
    } else if found.is_dir() {
        let entries = fs::read_dir(from)?.collect::<io::Result<Vec<_>>>()?;
        fs::create_dir(to)?;
        entries
            .iter()
            .try_for_each(|entry| duplicate(&entry.path(), &to.join(entry.file_name())))?;
    } else {
        write(&mut open(from, OFlags::RDONLY)?, to)?;
    }
    fs::set_permissions(to, found.permissions())
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(_) if path.is_dir() => fs::remove_dir_all(path),
        removed => removed,
    }
}

fn write(bytes: &mut dyn Read, path: &Path) -> io::Result<()> {
    let mut file = open(path, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?;
    copy(bytes, &mut file)?;
    // The world may refuse a change only now, and dropping the file would hide that.
    file.sync_data()
}

/// Opens a plain file. A pipe or a device could keep the client waiting for ever.
fn open(path: &Path, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = File::from(rustix::fs::open(path, flags, Mode::from_raw_mode(0o666))?);
    match file.metadata()? {
        found if found.is_file() => Ok(file),
        found if found.is_dir() => Err(Errno::ISDIR.into()),
        _ => Err(Errno::INVAL.into()),
    }
}

fn copy(from: &mut dyn Read, to: &mut File) -> io::Result<()> {
    let mut buffer = vec![0; MAX_CHUNK];
    while let length @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..length])?;
    }
    Ok(())
}

fn make_parent(path: &Path) -> io::Result<()> {
    match path.parent().map_or(Ok(()), fs::create_dir_all) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Err(Errno::NOTDIR.into()),
        made => made,
    }
}

fn is_folder(entry: &fs::DirEntry) -> bool {
    entry.file_type().is_ok_and(|kind| kind.is_dir())
}
