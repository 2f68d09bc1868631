//! The images of one home.
//!
//! `layers/HEX/` holds a layer's `blob`, its unpacked `root/` and `layer.json`. `manifests/HEX/`
//! holds `image.json` and the image's OCI `layout/`, whose layers are hard links. Each of these
//! folders is built in `scratch/`, synced and renamed, and an image only after its layers. One
//! process at a time changes the store, and reading takes no lock.

mod install;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::install::Adding;
use crate::error::At;
use crate::oci::{self, Platform};
use crate::{Digest, Error, Result};

const VERSION: u32 = 1;
const RECORD: &str = "image.json";

/// A folder of images. Nothing is written in it until one is added.
#[derive(Debug, Clone)]
pub struct Store {
    folder: PathBuf,
}

/// An image that is whole.
#[derive(Debug, Clone, PartialEq)]
pub struct Image {
    /// That of its manifest.
    pub digest: Digest,
    /// The references that last led to it.
    pub names: BTreeSet<String>,
    /// The lower folders of its overlay, lowest first.
    pub layers: Vec<PathBuf>,
    /// Its variables.
    pub env: BTreeMap<String, String>,
    /// About how many bytes it takes, with layers that others share.
    pub size: u64,
    /// An OCI layout of it alone.
    pub layout: PathBuf,
}

/// How far adding an image has come.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Progress {
    /// Another process is changing the store.
    Waiting,
    /// Layers are being copied and unpacked.
    Layers {
        /// Packed bytes so far.
        done: u64,
        /// Packed bytes that the store lacked.
        total: u64,
    },
}

#[derive(Serialize, Deserialize)]
struct Record {
    names: BTreeSet<String>,
    architecture: String,
    /// All that the manifest lists.
    layers: BTreeSet<Digest>,
    /// Those that show, lowest first.
    shown: Vec<Digest>,
    env: BTreeMap<String, String>,
    size: u64,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    value: T,
}

/// The right to change the store, with an empty folder to build in.
struct Turn {
    scratch: PathBuf,
    _lock: File,
}

impl Store {
    /// The store in `folder`, which need not exist.
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into() }
    }

    /// The image with this digest, if all of it is here.
    pub fn get(&self, digest: &Digest) -> Result<Option<Image>> {
        let Some(record) = self.record(digest)? else { return Ok(None) };
        let platform = Platform::linux(&record.architecture);
        if !platform.is_native() {
            return Err(Platform::foreign([&platform]));
        }
        let image = self.image(*digest, record);
        Ok(image.layers.iter().all(|layer| layer.is_dir()).then_some(image))
    }

    /// Every image that has a record.
    pub fn list(&self) -> Result<Vec<Image>> {
        let records = self.records()?.into_iter();
        Ok(records.map(|(digest, record)| self.image(digest, record)).collect())
    }

    /// Deletes these images, and every layer that no other has.
    pub fn remove(&self, digests: &[Digest]) -> Result<()> {
        let turn = self.take_turn(&mut |_| ())?;
        digests.iter().try_for_each(|digest| turn.discard(&self.manifest(digest)))?;
        let needed: BTreeSet<Digest> =
            self.records()?.into_iter().flat_map(|(_, record)| record.layers).collect();
        let all = digests_in(&self.folder.join("layers"))?;
        all.difference(&needed).try_for_each(|digest| turn.discard(&self.layer(digest)))
    }

    fn image(&self, digest: Digest, record: Record) -> Image {
        let Record { names, shown, env, size, .. } = record;
        let layers = shown.iter().map(|layer| self.layer(layer).join("root")).collect();
        let layout = self.manifest(&digest).join("layout");
        Image { digest, names, layers, env, size, layout }
    }

    fn record(&self, digest: &Digest) -> Result<Option<Record>> {
        load(&self.manifest(digest).join(RECORD))
    }

    fn records(&self) -> Result<Vec<(Digest, Record)>> {
        let read = |digest| Ok(self.record(&digest)?.map(|record| (digest, record)));
        let all = digests_in(&self.folder.join("manifests"))?;
        all.into_iter().filter_map(|digest| read(digest).transpose()).collect()
    }

    fn manifest(&self, digest: &Digest) -> PathBuf {
        self.folder.join("manifests").join(digest.hex())
    }

    fn layer(&self, digest: &Digest) -> PathBuf {
        self.folder.join("layers").join(digest.hex())
    }

    fn take_turn(&self, progress: &mut dyn FnMut(Progress)) -> Result<Turn> {
        for name in ["layers", "manifests"] {
            make_folder(&self.folder.join(name))?;
        }
        let lock = File::open(&self.folder).at(&self.folder)?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            progress(Progress::Waiting);
        }
        lock.lock().at(&self.folder)?;
        // What is there was left by a process that was killed.
        let scratch = self.folder.join("scratch");
        absent_or(fs::remove_dir_all(&scratch)).at(&scratch)?;
        make_folder(&scratch).map(|()| Turn { scratch, _lock: lock })
    }
}

impl Turn {
    /// Makes `folder` whole, with what `fill` puts in it, in place of what was there.
    fn build<T>(&self, folder: &Path, fill: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        let draft = self.scratch.join("draft");
        make_folder(&draft)?;
        let made = fill(&draft)?;
        // Far quicker than syncing each of many files.
        rustix::fs::syncfs(File::open(&draft).at(&draft)?).at(&draft)?;
        self.discard(folder)?;
        fs::rename(&draft, folder).at(folder)?;
        File::open(folder.with_file_name("")).and_then(|parent| parent.sync_all()).at(folder)?;
        Ok(made)
    }

    /// Deletes a folder, so that no half of it is ever seen under its name.
    fn discard(&self, folder: &Path) -> Result<()> {
        let doomed = self.scratch.join("doomed");
        absent_or(fs::rename(folder, &doomed).and_then(|()| fs::remove_dir_all(&doomed)))
            .map(drop)
            .at(folder)
    }

    fn save(&self, path: &Path, value: &impl Serialize) -> Result<()> {
        let draft = self.scratch.join("draft.json");
        let write = || {
            let mut file = File::create(&draft)?;
            file.write_all(&serde_json::to_vec(&Versioned { version: VERSION, value })?)?;
            file.sync_all().and_then(|()| fs::rename(&draft, path))
        };
        write().at(path)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // If this fails, the next turn says why.
        let _ = fs::remove_dir_all(&self.scratch);
    }
}

/// A damaged record counts as none, so that adding the image again mends it.
fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    #[derive(Deserialize)]
    struct Anything {}
    let Some(bytes) = absent_or(fs::read(path)).at(path)? else { return Ok(None) };
    if oci::parse::<Versioned<Anything>>(&bytes, "").is_ok_and(|it| it.version > VERSION) {
        return Err(Error::Newer(path.into()));
    }
    Ok(oci::parse::<Versioned<T>>(&bytes, "").ok().map(|record| record.value))
}

fn digests_in(folder: &Path) -> Result<BTreeSet<Digest>> {
    let entries = absent_or(fs::read_dir(folder)).at(folder)?.into_iter().flatten();
    let entries = entries.collect::<Result<Vec<_>, _>>().at(folder)?;
    let digest = |entry: &fs::DirEntry| format!("sha256:{}", entry.file_name().display()).parse();
    Ok(entries.iter().flat_map(digest).collect())
}

fn make_folder(path: &Path) -> Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path).at(path)
}

fn absent_or<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
