//! A hibernated sandbox as files: the backend's, and beside them the keeper's half of it.
//!
//! They are a cache. The log says whether they count, and any doubt means a boot from the disk.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use arc_afs::fuse::Conversation;
use arc_guest::protocol::{self, Slot};
use arc_spec::Digest;
use serde::{Deserialize, Serialize};

use super::guest::Leftover;
use super::net::Counts;
use super::run::SavedRun;
use crate::backend::Tool;
use crate::control::RunStatus;
use crate::{Context, Error, Result, Store, files};

/// Raised whenever anything that is saved changes.
const VERSION: u32 = 1;
const KEEPER: &str = "keeper";
const MACHINE: &str = "machine";

/// The folder of one session's saved memory.
pub struct Memory(PathBuf);

/// The keeper's half.
#[derive(Serialize, Deserialize)]
pub(super) struct Saved {
    /// The backend and the image.
    pub made_by: (String, String),
    pub tools: Vec<Tool>,
    pub runs: Vec<SavedRun>,
    pub next_slot: Slot,
    pub counts: Counts,
    pub leftover: Leftover,
    pub world: Conversation,
}

impl Memory {
    /// That of `session`. It need not exist.
    pub fn of(store: &Store, session: &str) -> Self {
        Self(store.session(session).join("memory"))
    }

    /// The runs in it, unless it cannot be read.
    pub fn runs(&self) -> Vec<RunStatus> {
        let runs = self.load().into_iter().flat_map(|saved| saved.runs);
        runs.map(|run| run.facts.about).collect()
    }

    /// Tells one hibernation from the next.
    pub fn stamp(&self) -> Option<(u64, i64, i64)> {
        let found = self.0.join(KEEPER).metadata().ok()?;
        Some((found.ino(), found.mtime(), found.mtime_nsec()))
    }

    /// Gives `other` the same files. No wake alters them, so they can be shared.
    pub fn share_with(&self, other: &Self) -> Result<()> {
        other.prepare()?;
        let machine = fs::read_dir(self.machine()).cannot("read", self.0.display())?.flatten();
        let names = machine.map(|file| PathBuf::from(MACHINE).join(file.file_name()));
        names.chain([KEEPER.into()]).try_for_each(|name| {
            fs::hard_link(self.0.join(&name), other.0.join(&name)).cannot("share", self.0.display())
        })
    }

    /// The backend's folder.
    pub(super) fn machine(&self) -> PathBuf {
        self.0.join(MACHINE)
    }

    /// Leaves nothing but an empty folder for the backend.
    pub(super) fn prepare(&self) -> Result<()> {
        self.discard();
        files::make_folder(&self.0)?;
        fs::create_dir(self.machine()).cannot("make", self.machine().display())
    }

    /// Deletes it, as far as it can. Once the log says that the session is not hibernated, what is
    /// left is never used.
    pub fn discard(&self) {
        [self.0.clone(), self.doomed()].iter().for_each(|folder| drop(fs::remove_dir_all(folder)));
    }

    /// The same, and returns before the space is free, which takes as long as a wake.
    pub(super) fn discard_soon(&self) {
        let doomed = self.doomed();
        match fs::rename(&self.0, &doomed) {
            Ok(()) => drop(tokio::task::spawn_blocking(move || fs::remove_dir_all(doomed))),
            Err(_) => self.discard(),
        }
    }

    fn doomed(&self) -> PathBuf {
        self.0.with_extension("old")
    }

    /// Makes it durable, with the disk that it goes with.
    pub(super) fn store(&self, saved: &Saved) -> Result<()> {
        let body = postcard::to_stdvec(saved).map_err(Error::failed)?;
        files::write(&self.0.join(KEEPER), &[header(&body).as_bytes(), b"\n", &body].concat())?;
        let folder = fs::File::open(&self.0).cannot("open", self.0.display())?;
        rustix::fs::syncfs(folder).cannot("sync", self.0.display())
    }

    pub(super) fn load(&self) -> Result<Saved> {
        let path = self.0.join(KEEPER);
        let bytes = fs::read(&path).cannot("read", path.display())?;
        let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
        let body =
            parts.next().zip(parts.next()).filter(|(top, body)| *top == header(body).as_bytes());
        body.and_then(|(_, body)| postcard::from_bytes(body).ok())
            .ok_or_else(|| Error::failed("it is damaged, or another version of arc saved it"))
    }
}

/// The guest in the memory is that of the arc which saved it.
fn header(body: &[u8]) -> String {
    let (arc, guest) = (env!("CARGO_PKG_VERSION"), protocol::VERSION);
    format!("arc memory {VERSION} {arc} {guest} {}", Digest::of(body))
}
