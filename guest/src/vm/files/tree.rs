//! The nodes that the kernel knows, each by its folder and its name, and a cache of descriptors.
//!
//! Every step down is one name from a folder's descriptor, and follows no symbolic link.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use arc_guest::relay::SCRATCH;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::{Errno, Result};
use serde::{Deserialize, Serialize};

pub(super) const ROOT: u64 = 1;

/// The machine has its own of these. The jail's show as empty.
const SEALED: [&[u8]; 4] = [b"dev", b"proc", b"sys", b"world"];
const MAX_NODES: usize = 1 << 21;
const MAX_DEPTH: usize = 4096;
/// Of folders, and again of files.
const MAX_CACHED: usize = 256;
const MAX_NAMELESS: usize = 1 << 14;

/// A folder's node, and a name in it.
pub(super) type Place = (u64, Vec<u8>);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Node {
    /// `None` for the root, and once it has been removed.
    pub(super) place: Option<Place>,
    pub(super) mode: u32,
    /// The inode number that programs see. The host's changes with a copy.
    pub(super) number: u64,
    /// The host's device and inode, when it was last looked at.
    pub(super) identity: (u64, u64),
    references: u64,
    /// How many nodes have their place in it. The kernel may forget a folder and keep a node within,
    /// for a watch or a Landlock rule, and must then find the same node again.
    children: u32,
}

pub(super) struct Tree {
    pub(super) nodes: HashMap<u64, Node>,
    pub(super) names: HashMap<Place, u64>,
    pub(super) next: u64,
    /// Removed files that the kernel still knows, each with whether it can be written.
    pub(super) nameless: HashMap<u64, (Rc<File>, bool)>,
    root: Rc<OwnedFd>,
    spill: PathBuf,
    folders: HashMap<u64, Rc<OwnedFd>>,
    files: HashMap<u64, (Rc<File>, bool)>,
    /// In the order in which they were met.
    devices: Vec<u64>,
    /// The jail's own [`SCRATCH`], which is the host's memory.
    scratch: Vec<u64>,
}

impl Node {
    pub(super) fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }
}

impl Tree {
    pub(super) fn new(root: &Path, spill: &Path) -> io::Result<Self> {
        let scratch = SCRATCH.iter().filter_map(|path| fs::stat(root.join(&path[1..])).ok());
        let scratch = scratch.map(|stat| stat.st_dev).collect();
        let root = fs::open(root, OFlags::PATH | OFlags::DIRECTORY, Mode::empty())?;
        let Stat { st_mode: mode, st_dev, st_ino: number, .. } = fs::fstat(&root)?;
        let top = Node {
            place: None,
            mode,
            number,
            identity: (st_dev, number),
            references: 1,
            children: 0,
        };
        Ok(Self {
            nodes: [(ROOT, top)].into(),
            names: HashMap::new(),
            next: ROOT + 1,
            nameless: HashMap::new(),
            root: root.into(),
            spill: spill.into(),
            folders: HashMap::new(),
            files: HashMap::new(),
            devices: vec![st_dev],
            scratch,
        })
    }

    pub(super) fn node(&self, node: u64) -> Result<&Node> {
        self.nodes.get(&node).ok_or(Errno::STALE)
    }

    /// Gives the kernel one more reference to what a name leads to.
    pub(super) fn look_up(&mut self, parent: u64, name: &[u8]) -> Result<(u64, Stat)> {
        let mut stat = fs::statat(self.folder(parent)?, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let (place, kind) = ((parent, name.to_vec()), FileType::from_raw_mode(stat.st_mode));
        let known = self.names.get(&place).copied();
        let id = match known.filter(|id| self.node(*id).is_ok_and(|node| node.kind() == kind)) {
            Some(id) => id,
            None => self.add(place, &stat)?,
        };
        let node = self.nodes.get_mut(&id).ok_or(Errno::STALE)?;
        node.references = node.references.saturating_add(1);
        node.identity = (stat.st_dev, stat.st_ino);
        stat.st_ino = node.number;
        Ok((id, stat))
    }

    pub(super) fn forget(&mut self, id: u64, count: u64) {
        let Some(node) = self.nodes.get_mut(&id).filter(|_| id != ROOT) else { return };
        node.references = node.references.saturating_sub(count);
        self.prune(id);
    }

    pub(super) fn stat(&mut self, id: u64) -> Result<Stat> {
        let Node { place, mode, number, .. } = self.node(id)?.clone();
        let stat = match (place, self.nameless.get(&id)) {
            (Some((parent, name)), _) => {
                fs::statat(self.folder(parent)?, name, AtFlags::SYMLINK_NOFOLLOW)?
            }
            (None, Some((file, _))) => fs::fstat(file)?,
            (None, None) => {
                // A removed folder or pipe, which has nothing left to tell but its kind.
                let mut stat = fs::fstat(&self.root)?;
                if id != ROOT {
                    (stat.st_mode, stat.st_nlink, stat.st_size) = (mode, 0, 0);
                }
                stat
            }
        };
        Ok(with_number(stat, number))
    }

    /// The inode number to show for one of the host's, among several filesystems.
    pub(super) fn number(&mut self, device: u64, inode: u64) -> u64 {
        let index = self.devices.iter().position(|met| *met == device).unwrap_or_else(|| {
            self.devices.push(device);
            self.devices.len() - 1
        });
        inode ^ (index as u64) << 44
    }

    /// The folder that holds a node, and its name there.
    pub(super) fn place(&mut self, id: u64) -> Result<(Rc<OwnedFd>, Vec<u8>)> {
        match self.node(id)?.place.clone() {
            Some((parent, name)) => Ok((self.folder(parent)?, name)),
            None if id == ROOT => Ok((self.root.clone(), b".".to_vec())),
            None => Err(Errno::NOENT),
        }
    }

    /// A descriptor from which to name a folder's entries.
    pub(super) fn folder(&mut self, id: u64) -> Result<Rc<OwnedFd>> {
        let (mut steps, mut at) = (Vec::new(), id);
        let mut folder = loop {
            if let Some(open) = self.folders.get(&at).or((at == ROOT).then_some(&self.root)) {
                break open.clone();
            }
            let (parent, name) = self.node(at)?.place.as_ref().ok_or(Errno::NOENT)?;
            if steps.len() == MAX_DEPTH || (*parent == ROOT && SEALED.contains(&name.as_slice())) {
                return Err(Errno::NOENT);
            }
            steps.push(name);
            at = *parent;
        };
        if steps.is_empty() {
            return Ok(folder);
        }
        for name in steps.into_iter().rev() {
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW;
            folder = fs::openat(folder, name.as_slice(), flags, Mode::empty())?.into();
        }
        cache(&mut self.folders, id, folder.clone());
        Ok(folder)
    }

    /// As [`Self::folder`], for one in which to make something.
    pub(super) fn room(&mut self, id: u64) -> Result<Rc<OwnedFd>> {
        let folder = self.folder(id)?;
        if self.scratch.contains(&fs::fstat(&folder)?.st_dev) {
            Err(Errno::ROFS)
        } else {
            Ok(folder)
        }
    }

    pub(super) fn open_folder(&mut self, id: u64) -> Result<OwnedFd> {
        fs::openat(self.folder(id)?, ".", OFlags::RDONLY | OFlags::DIRECTORY, Mode::empty())
    }

    /// A descriptor for a regular file's content.
    pub(super) fn open(&mut self, id: u64, write: bool) -> Result<Rc<File>> {
        match (self.nameless.get(&id), self.files.get(&id)) {
            (Some((file, writable)), _) | (_, Some((file, writable))) if *writable || !write => {
                Ok(file.clone())
            }
            (Some((file, _)), _) => {
                let (file, mode) = (file.clone(), self.stat(id)?.st_mode);
                let errno = |error| Errno::from_io_error(&error).unwrap_or(Errno::IO);
                fs::seek(&file, fs::SeekFrom::Start(0))?;
                self.keep_copy(id, &*file, mode).map_err(errno)
            }
            (None, _) if self.node(id)?.kind() != FileType::RegularFile => Err(Errno::BADF),
            (None, _) => {
                let (folder, name) = self.place(id)?;
                let file = Rc::new(open_regular(&folder, &name, write)?);
                cache(&mut self.files, id, (file.clone(), write));
                Ok(file)
            }
        }
    }

    /// Makes `content` that of a file with no name.
    pub(super) fn keep_copy(
        &mut self,
        id: u64,
        mut content: impl Read,
        mode: u32,
    ) -> io::Result<Rc<File>> {
        let (flags, mode) = (OFlags::TMPFILE | OFlags::RDWR, Mode::from_raw_mode(mode));
        let copy = Rc::new(File::from(fs::open(&self.spill, flags, mode)?));
        io::copy(&mut content, &mut &*copy)?;
        self.nameless.insert(id, (copy.clone(), true));
        Ok(copy)
    }

    /// Runs `remove`, which takes away what is at `place`. A program may still have that open.
    pub(super) fn removing(
        &mut self,
        place: &Place,
        remove: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if self.nameless.len() >= MAX_NAMELESS {
            return Err(Errno::NFILE);
        }
        let held = self.names.get(place).copied().and_then(|id| {
            self.open(id, false).ok()?;
            Some((id, self.files.get(&id)?.clone()))
        });
        remove()?;
        self.detach(place);
        self.nameless.extend(held);
        Ok(())
    }

    /// Parts a name from its node, and returns the node.
    pub(super) fn detach(&mut self, place: &Place) -> Option<u64> {
        let id = self.unname(place)?;
        self.prune(place.0);
        Some(id)
    }

    pub(super) fn attach(&mut self, id: u64, place: Place) {
        if let Some(node) = self.nodes.get_mut(&id) {
            node.place = Some(place.clone());
            self.nodes.entry(place.0).and_modify(|parent| parent.children += 1);
            self.names.insert(place, id);
        }
    }

    /// Lets go of every descriptor that a name can bring back.
    pub(super) fn close_all(&mut self) {
        self.folders.clear();
        self.files.clear();
    }

    fn unname(&mut self, place: &Place) -> Option<u64> {
        let id = self.names.remove(place)?;
        self.folders.remove(&id);
        self.files.remove(&id);
        self.nodes
            .entry(place.0)
            .and_modify(|parent| parent.children = parent.children.saturating_sub(1));
        self.nodes.get_mut(&id)?.place = None;
        Some(id)
    }

    /// Drops a node that nothing needs, and then each such folder above it.
    fn prune(&mut self, mut id: u64) {
        while self.node(id).is_ok_and(|node| node.references == 0 && node.children == 0) {
            self.nameless.remove(&id);
            let Some(place) = self.nodes.remove(&id).and_then(|node| node.place) else { return };
            self.unname(&place);
            id = place.0;
        }
    }

    fn add(&mut self, place: Place, stat: &Stat) -> Result<u64> {
        if self.nodes.len() >= MAX_NODES {
            return Err(Errno::NFILE);
        }
        let (id, identity) = (self.next, (stat.st_dev, stat.st_ino));
        let number = self.number(stat.st_dev, stat.st_ino);
        self.next += 1;
        self.nodes.insert(
            id,
            Node { place: None, mode: stat.st_mode, number, identity, references: 0, children: 0 },
        );
        self.detach(&place);
        self.attach(id, place);
        Ok(id)
    }
}

fn with_number(mut stat: Stat, number: u64) -> Stat {
    stat.st_ino = number;
    stat
}

fn cache<T>(cached: &mut HashMap<u64, T>, id: u64, descriptor: T) {
    if cached.len() >= MAX_CACHED {
        cached.clear();
    }
    cached.insert(id, descriptor);
}

/// A program may have opened the file before its mode forbade that. Its owner can always lift that.
fn open_regular(folder: &OwnedFd, name: &[u8], write: bool) -> Result<File> {
    let mode = fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode;
    if FileType::from_raw_mode(mode) != FileType::RegularFile {
        return Err(Errno::STALE);
    }
    let access = if write { OFlags::RDWR } else { OFlags::RDONLY };
    let open =
        || fs::openat(folder, name, access | OFlags::NOFOLLOW | OFlags::NONBLOCK, Mode::empty());
    let set = |mode| fs::chmodat(folder, name, Mode::from_raw_mode(mode), AtFlags::empty());
    match open() {
        Err(Errno::ACCESS) if set(mode | 0o600).is_ok() => {
            let opened = open();
            set(mode).and(opened)
        }
        opened => opened,
    }
    .map(File::from)
}
