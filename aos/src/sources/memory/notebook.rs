//! A computer's notes, as plain files. Only its keeper changes them, so it keeps their list in memory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::{Bound, ControlFlow};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use arc_afs::provider::{Edit, Form, New, Rename, Stat};
use arc_afs::records::{About, Named};
use arc_afs::{Folder, Path, Provider};
use parking_lot::Mutex;

use crate::{Context, Result, Store, files};

const MAX_NOTE: usize = 1 << 20;
const MAX_BYTES: u64 = 32 << 20;
/// The most notes and folders.
const MAX_NAMES: usize = 10_000;
const MAX_PATH: usize = 1024;
const MAX_DEPTH: usize = 16;

/// Every world of a computer shares one, so that the limits hold for them all.
static OPEN: Mutex<Vec<Weak<Notebook>>> = Mutex::new(Vec::new());

pub(super) struct Notebook {
    folder: PathBuf,
    /// Read at first use.
    contents: Mutex<Option<Contents>>,
}

struct Contents {
    /// The folder above the notes. They may have come in a bundle, and this follows no link.
    files: Folder,
    /// Each name, with a number that no other version of any note has had.
    names: BTreeMap<Path, (Stat, i64)>,
    editions: i64,
    /// The length of all the notes.
    bytes: u64,
}

/// Copies a computer's notes to the new folder `to`, as they are at one moment. Returns whether it
/// has any.
pub fn copy_notes(store: &Store, to: &std::path::Path) -> Result<bool> {
    let folder = store.notes();
    let copy = |contents: &mut Contents| {
        for (path, (stat, _)) in &contents.names {
            let place = to.join(std::ffi::OsStr::from_bytes(&path.as_bytes()[1..]));
            if stat.form == Form::Folder {
                fs::create_dir(place)?;
            } else {
                let mut file = File::create_new(place)?;
                io::Write::write_all(&mut file, &contents.read(path)?)?;
                file.set_modified(stat.modified)?;
            }
        }
        Ok(true)
    };
    if !folder.exists() {
        return Ok(false);
    }
    files::make_folder(to)?;
    Notebook { folder, contents: Mutex::default() }.change(copy).cannot("copy", "its notes")
}

pub(super) fn check_path(path: &Path) -> io::Result<()> {
    if path.as_bytes().len() > MAX_PATH || path.names().count() > MAX_DEPTH {
        let reason = format!("a note's path has at most {MAX_DEPTH} names and {MAX_PATH} bytes");
        return Err(io::Error::new(ErrorKind::InvalidFilename, reason));
    }
    Ok(())
}

impl Notebook {
    pub(super) fn of(store: &Store) -> Arc<Self> {
        let (folder, mut open) = (store.notes(), OPEN.lock());
        open.retain(|notebook| notebook.strong_count() > 0);
        let known = open.iter().filter_map(Weak::upgrade).find(|it| it.folder == folder);
        known.unwrap_or_else(|| {
            let notebook = Arc::new(Self { folder, contents: Mutex::default() });
            open.push(Arc::downgrade(&notebook));
            notebook
        })
    }

    pub(super) fn about(&self, path: &Path) -> io::Result<About> {
        self.with(|it| Ok(about(&it.names.get(path).ok_or(ErrorKind::NotFound)?.0)))
    }

    pub(super) fn get(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.with(|contents| contents.read(path))
    }

    pub(super) fn children(&self, folder: &Path) -> io::Result<Vec<Named>> {
        let child = |(path, (stat, _)): (&Path, &(Stat, i64))| {
            path.split().filter(|(above, _)| above == folder).map(|it| (it.1.into(), about(stat)))
        };
        self.with(|contents| Ok(contents.beneath(folder).filter_map(child).collect()))
    }

    /// Each note, with a number that changes when it does.
    pub(super) fn editions(&self) -> io::Result<BTreeMap<Path, i64>> {
        self.with(|contents| {
            let notes = contents.names.iter().filter(|(_, (stat, _))| stat.form == Form::File);
            Ok(notes.map(|(path, (_, edition))| (path.clone(), *edition)).collect())
        })
    }

    pub(super) fn check_room(&self, path: &Path, length: usize) -> io::Result<()> {
        self.with(|contents| contents.check_room(path, length))
    }

    pub(super) fn put(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.change(|contents| {
            contents.check_room(path, bytes.len())?;
            let draft = Path::root().child(b"draft").ok_or(ErrorKind::InvalidInput)?;
            // There is one only if a keeper died here.
            _ = contents.files.remove(&draft, false);
            let file = contents.files.make(&draft, New::File(0o644))?.object;
            file.edit(Edit::Write(0, bytes))?;
            file.sync(false)?;
            contents.files.rename(&draft, &place(path)?, Rename::Replace)?;
            contents.add(path.clone(), file.stat()?);
            contents.sync_above(path)
        })
    }

    pub(super) fn make_folder(&self, path: &Path) -> io::Result<()> {
        self.change(|contents| {
            contents.check_room(path, 0)?;
            let made = contents.files.make(&place(path)?, New::Folder(0o755))?;
            contents.add(path.clone(), made.stat);
            contents.sync_above(path)
        })
    }

    pub(super) fn delete(&self, path: &Path, is_folder: bool) -> io::Result<()> {
        self.change(|contents| {
            contents.files.remove(&place(path)?, is_folder)?;
            contents.forget(path);
            contents.sync_above(path)
        })
    }

    pub(super) fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change(|contents| {
            let mut moved = Vec::new();
            let top = contents.names.get_key_value(from);
            for (old, (stat, _)) in top.into_iter().chain(contents.beneath(from)) {
                let new = old.rebase(from, to).ok_or(ErrorKind::InvalidFilename)?;
                check_path(&new)?;
                moved.push((old.clone(), new, *stat));
            }
            contents.files.rename(&place(from)?, &place(to)?, Rename::Replace)?;
            moved.iter().for_each(|(old, ..)| contents.forget(old));
            moved.into_iter().for_each(|(_, new, stat)| contents.add(new, stat));
            contents.sync_above(to)
        })
    }

    /// Holds the lock that keeps a change and a copy apart.
    fn change<T>(&self, act: impl FnOnce(&mut Contents) -> io::Result<T>) -> io::Result<T> {
        files::make_folder(&self.folder).map_err(|_| unusable())?;
        let lock = File::open(&self.folder)?;
        lock.lock()?;
        self.with(act)
    }

    fn with<T>(&self, act: impl FnOnce(&mut Contents) -> io::Result<T>) -> io::Result<T> {
        let mut kept = self.contents.lock();
        let contents = match &mut *kept {
            Some(contents) => contents,
            none => none.insert(Contents::load(&self.folder)?),
        };
        act(contents)
    }
}

impl Contents {
    fn load(folder: &std::path::Path) -> io::Result<Self> {
        files::make_folder(folder).map_err(|_| unusable())?;
        let files = Folder::open(folder.parent().ok_or_else(unusable)?, &[]);
        let files = files.map_err(|_| unusable())?;
        let mut contents = Self { files, names: BTreeMap::new(), editions: 0, bytes: 0 };
        let mut unlisted = vec![Path::root()];
        while let Some(folder) = unlisted.pop() {
            contents.files.find(&place(&folder)?)?.object.list(0, &mut |entry| {
                let is_note = entry.stat.form == Form::File && entry.stat.size <= MAX_NOTE as u64;
                let is_usable = |path: &Path| check_path(path).is_ok() && !super::is_tool(path);
                match folder.child(entry.name).filter(is_usable) {
                    Some(path) if is_note => contents.add(path, entry.stat),
                    Some(path) if entry.stat.form == Form::Folder => {
                        contents.add(path.clone(), entry.stat);
                        unlisted.push(path);
                    }
                    _ => {}
                }
                let is_over = contents.names.len() > MAX_NAMES;
                if is_over { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
        }
        if contents.names.len() > MAX_NAMES || contents.bytes > MAX_BYTES {
            return Err(full());
        }
        Ok(contents)
    }

    fn add(&mut self, path: Path, stat: Stat) {
        self.forget(&path);
        self.editions += 1;
        self.bytes += length(&stat);
        self.names.insert(path, (stat, self.editions));
    }

    fn forget(&mut self, path: &Path) {
        self.bytes -= self.names.remove(path).map_or(0, |(stat, _)| length(&stat));
    }

    /// The names at any depth in `folder`. They sort together, right after its path and a slash.
    fn beneath(&self, folder: &Path) -> impl Iterator<Item = (&Path, &(Stat, i64))> {
        let start = [folder.as_bytes(), if folder.is_root() { b"" } else { b"/" }].concat();
        let rest = self.names.range::<[u8], _>((Bound::Excluded(&start[..]), Bound::Unbounded));
        rest.take_while(move |(path, _)| path.as_bytes().starts_with(&start))
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.names.get(path).filter(|it| it.0.form == Form::File).ok_or(ErrorKind::NotFound)?;
        self.files.find(&place(path)?)?.object.read(0, MAX_NOTE)
    }

    fn check_room(&self, path: &Path, bytes: usize) -> io::Result<()> {
        check_path(path)?;
        if bytes > MAX_NOTE {
            let reason = format!("a note has at most {} MiB", MAX_NOTE >> 20);
            return Err(io::Error::new(ErrorKind::FileTooLarge, reason));
        }
        let old = self.names.get(path).map(|(stat, _)| length(stat));
        let is_full = self.bytes - old.unwrap_or(0) + bytes as u64 > MAX_BYTES
            || old.is_none() && self.names.len() >= MAX_NAMES;
        if is_full { Err(full()) } else { Ok(()) }
    }

    fn sync_above(&self, path: &Path) -> io::Result<()> {
        let (above, _) = path.split().ok_or(ErrorKind::InvalidInput)?;
        self.files.find(&place(&above)?)?.object.sync(false)
    }
}

/// A note's path from the folder above the notes, where drafts are written.
fn place(path: &Path) -> io::Result<Path> {
    let top = Path::root().child(Store::NOTES.as_bytes());
    Ok(top.and_then(|top| path.rebase(&Path::root(), &top)).ok_or(ErrorKind::InvalidFilename)?)
}

fn about(stat: &Stat) -> About {
    if stat.form == Form::Folder {
        return About::Folder;
    }
    About::File { size: Some(stat.size), modified: Some(stat.modified), executable: false }
}

fn length(stat: &Stat) -> u64 {
    if stat.form == Form::File { stat.size } else { 0 }
}

fn full() -> io::Error {
    let (names, size) = (MAX_NAMES, MAX_BYTES >> 20);
    let reason = format!("memory holds {names} notes and folders, and {size} MiB: delete some");
    io::Error::new(ErrorKind::StorageFull, reason)
}

/// The cause itself would name a host path.
fn unusable() -> io::Error {
    io::Error::other("the folder of the notes cannot be opened on the host")
}
