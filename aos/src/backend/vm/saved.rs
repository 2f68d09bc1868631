//! The files of a machine that hibernates. They are a cache, of use on this host alone.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use arc_guest::setup::RawPath;
use serde::{Deserialize, Serialize};

use super::initramfs::Initramfs;
use super::kernel::Kernel;
use super::relay::MAX_HELD;
use super::shape::Shape;
use super::{processor, refusal};
use crate::backend::{Plan, Refusal};
use crate::files;

/// Written last. It carries the format's version.
const RECORD: &str = "machine.json";
const MEMORY: &str = "machine.memory";
/// The file server's tables.
const TABLES: &str = "machine.tables";
/// Frames that the machine has not been sent.
const UNSENT: &str = "machine.unsent";

const START: &str = "start the computer from its disk";
const PIECE: usize = 256 << 10;

/// All that must be the same for saved memory to be of use.
#[derive(Serialize, Deserialize)]
pub(super) struct Makeup {
    /// By the names that a person would give them.
    parts: BTreeMap<String, String>,
    mebibytes: u64,
}

#[derive(Serialize, Deserialize)]
struct Record {
    makeup: Makeup,
    kills: u64,
    /// The tools' paths in the machine's scratch folders.
    shown: Vec<RawPath>,
    /// The BLAKE3 hash of each other file, so that none needs to be synced.
    hashes: BTreeMap<String, String>,
}

/// A folder that is being written.
pub(super) struct Draft {
    folder: PathBuf,
    hashes: BTreeMap<String, String>,
}

/// A folder that is being read.
pub(super) struct Saved {
    folder: PathBuf,
    record: Record,
}

impl Makeup {
    pub(super) fn of(
        plan: &Plan,
        shape: &Shape,
        program: &Path,
        kernel: &Kernel,
        initramfs: &Initramfs,
    ) -> io::Result<Self> {
        let stamp = |path: &Path| path.metadata().map(|f| format!("{} {}", f.len(), f.mtime()));
        let image = plan.outfit.image.as_ref().map_or("host", |image| &image.digest);
        let parts = [
            ("QEMU", stamp(program)?),
            ("the kernel", stamp(&kernel.path)?),
            ("arc or a kernel module", initramfs.hash().to_string()),
            ("the processor", format!("{:?} {}", plan.outfit.accel, processor::model())),
            ("a limit", format!("{} {:?}", shape.cores, shape.limits)),
            ("the image", image.into()),
        ];
        let parts = parts.map(|(name, value)| (name.into(), value)).into();
        Ok(Self { parts, mebibytes: shape.mebibytes })
    }
}

impl Draft {
    pub(super) fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), hashes: BTreeMap::new() }
    }

    pub(super) fn tables(&self) -> Result<File, Refusal> {
        self.create(TABLES).map_err(unwritten)
    }

    /// Stores what `save` copies. That comes from QEMU, which is not trusted to stop.
    pub(super) fn memory(
        &mut self,
        makeup: &Makeup,
        save: impl FnOnce(&mut dyn FnMut(&[u8]) -> io::Result<()>) -> io::Result<()>,
    ) -> Result<(), Refusal> {
        let most = (makeup.mebibytes + makeup.mebibytes / 16 + 64) << 20;
        let (mut file, mut hasher) =
            (self.create(MEMORY).map_err(unwritten)?, blake3::Hasher::new());
        let saved = save(&mut |bytes| match hasher.update(bytes).count() {
            length if length > most => Err(io::Error::other("it is larger than the machine")),
            _ => file.write_all(bytes),
        });
        self.hashes.insert(MEMORY.into(), hasher.finalize().to_string());
        saved.map_err(unwritten)
    }

    pub(super) fn finish(
        mut self,
        makeup: Makeup,
        kills: u64,
        shown: Vec<RawPath>,
        unsent: &[u8],
    ) -> Result<(), Refusal> {
        self.create(UNSENT).and_then(|mut file| file.write_all(unsent)).map_err(unwritten)?;
        for name in [TABLES, UNSENT] {
            self.hashes.insert(name.into(), hash(&self.folder.join(name)).map_err(unwritten)?);
        }
        let record = Record { makeup, kills, shown, hashes: self.hashes };
        files::save(&self.folder.join(RECORD), &record).map_err(unwritten)
    }

    fn create(&self, name: &str) -> io::Result<File> {
        files::options().create_new(true).open(self.folder.join(name))
    }
}

impl Saved {
    /// Refuses what was saved by a machine of another makeup.
    pub(super) fn open(folder: &Path, now: &Makeup) -> Result<Self, Refusal> {
        let record = files::load::<Record>(&folder.join(RECORD)).map_err(unread)?;
        let record = record.ok_or_else(|| unread("it is incomplete"))?;
        match now.parts.iter().find(|(name, value)| record.makeup.parts.get(*name) != Some(value)) {
            Some((name, _)) => {
                Err(refusal(format!("{name} has changed since the memory was saved"), START))
            }
            None => Ok(Self { folder: folder.into(), record }),
        }
    }

    pub(super) fn kills(&self) -> u64 {
        self.record.kills
    }

    pub(super) fn shown(&self) -> &[RawPath] {
        &self.record.shown
    }

    /// It is unchecked, so that QEMU can load it while [`Self::check_memory`] runs.
    pub(super) fn memory(&self) -> Result<File, Refusal> {
        File::open(self.folder.join(MEMORY)).map_err(unread)
    }

    pub(super) fn check_memory(&self) -> Result<(), Refusal> {
        self.checked(MEMORY).map(drop)
    }

    pub(super) fn tables(&self) -> Result<File, Refusal> {
        self.checked(TABLES)
    }

    pub(super) fn unsent(&self) -> Result<Vec<u8>, Refusal> {
        let mut frames = Vec::new();
        self.checked(UNSENT)?.take(MAX_HELD as u64).read_to_end(&mut frames).map_err(unread)?;
        Ok(frames)
    }

    fn checked(&self, name: &str) -> Result<File, Refusal> {
        let path = self.folder.join(name);
        if self.record.hashes.get(name) != Some(&hash(&path).map_err(unread)?) {
            return Err(unread(format!("{name} is damaged")));
        }
        File::open(path).map_err(unread)
    }
}

fn hash(path: &Path) -> io::Result<String> {
    let (mut file, mut hasher) =
        (io::BufReader::with_capacity(PIECE, File::open(path)?), blake3::Hasher::new());
    io::copy(&mut file, &mut hasher).map(|_| hasher.finalize().to_string())
}

fn unwritten(error: impl std::fmt::Display) -> Refusal {
    refusal(
        format!("cannot save the memory: {error}"),
        "make room on that disk, or stop the computer",
    )
}

fn unread(error: impl std::fmt::Display) -> Refusal {
    refusal(format!("cannot read the saved memory: {error}"), START)
}
