//! The files of an index. Three only grow, and the head says how much of them counts.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::PathBuf;

use arc_spec::why::Account;
use arc_spec::{Digest, State};
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use super::SEGMENT;
use super::paths::KEYS;
use crate::{Context, Error, Result, Store, files};

/// An index that another version of arc made is made anew.
const HEADER: &str = concat!("arc index ", env!("CARGO_PKG_VERSION"), " ");
const NAMES: [&str; 3] = ["marks", "keys", "notes"];
const MARK: usize = 48;
/// Before each note are its length and its hash.
const FRAME: usize = 4 + 32;

pub(super) struct Files {
    /// Their folder, and the lock on it, unless they are in memory.
    place: Option<(PathBuf, File)>,
    marks: File,
    /// What each entry is about.
    pub keys: File,
    /// Accounts, and their long lists.
    notes: File,
    pub head: Head,
    /// The state after the last segment, as JSON.
    state: String,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Head {
    pub segments: u64,
    /// How many bytes of notes count.
    notes: u64,
    /// The entries that tell of keys and leases.
    pub lineage: Vec<u64>,
}

/// What is known of a segment.
pub(super) struct Mark {
    /// Where it ends in the log.
    pub end: u64,
    /// The place of the account after it.
    pub account: u64,
    pub root: [u8; 32],
}

impl Files {
    /// Opens those of `store`, or starts them `anew`, and locks them.
    pub(super) fn open(store: &Store, anew: bool) -> Result<Self> {
        let folder = store.folder().join("index");
        let open = || {
            // This fails if the computer has just been removed, and must not make its folder again.
            let _ = fs::DirBuilder::new().mode(0o700).create(&folder);
            let lock = File::open(&folder)?;
            lock.lock()?;
            let mut text = String::new();
            let _ = File::open(folder.join("head")).and_then(|mut it| it.read_to_string(&mut text));
            let stored = parse_head(&text).filter(|_| !anew);
            if stored.is_none() {
                // Whoever still reads them keeps the old ones.
                ["head"].iter().chain(&NAMES).for_each(|it| drop(fs::remove_file(folder.join(it))));
            }
            let (head, state) = stored.unwrap_or_default();
            let [marks, keys, notes] =
                NAMES.map(|name| files::options().read(true).create(true).open(folder.join(name)));
            let place = Some((folder.clone(), lock));
            io::Result::Ok(Self { place, marks: marks?, keys: keys?, notes: notes?, head, state })
        };
        open().and_then(Self::whole).cannot("open", folder.display())
    }

    pub(super) fn in_memory() -> Result<Self> {
        let make = |name| memfd_create(name, MemfdFlags::CLOEXEC).map_err(io::Error::from);
        let [marks, keys, notes] = NAMES.map(|name| make(name).cannot("make", "an index"));
        let (marks, keys, notes) = (marks?.into(), keys?.into(), notes?.into());
        Ok(Self { place: None, marks, keys, notes, head: Head::default(), state: String::new() })
    }

    /// What counts by now never changes, so it can be read with no lock.
    pub(super) fn unlock(&mut self) {
        self.place = None;
    }

    /// Those of the first `count` segments.
    pub(super) fn marks(&self, count: u64) -> Result<Vec<Mark>> {
        self.marks_from(0, count)
    }

    /// The last segment's, with the state after it, if there is one.
    pub(super) fn last(&self) -> Result<Option<(Mark, State)>> {
        let Some(last) = self.head.segments.checked_sub(1) else { return Ok(None) };
        let state = serde_json::from_str(&self.state).map_err(Error::failed)?;
        Ok(self.marks_from(last, 1)?.pop().map(|mark| (mark, state)))
    }

    /// The account after a segment, asked about the later entry `seq`.
    pub(super) fn account(&self, mark: &Mark, seq: u64) -> Result<Account> {
        let account = self.note(mark.account).and_then(|note| Account::load(&note, seq));
        account.map_err(|error| {
            Error::failed(format!("the log's index is damaged: {error}"))
                .fix("delete the folder `index` of the computer, which is then made anew")
        })
    }

    pub(super) fn note(&self, place: u64) -> io::Result<Vec<u8>> {
        let mut frame = [0; FRAME];
        self.notes.read_exact_at(&mut frame, place)?;
        let length = u32::from_le_bytes([frame[0], frame[1], frame[2], frame[3]]);
        let mut note = vec![0; u64::from(length).min(self.head.notes).try_into().unwrap_or(0)];
        self.notes.read_exact_at(&mut note, place + FRAME as u64)?;
        if Digest::of(&note).0 == frame[4..] {
            Ok(note)
        } else {
            Err(io::ErrorKind::InvalidData.into())
        }
    }

    pub(super) fn add_note(&mut self, note: &[u8]) -> io::Result<u64> {
        let length = u32::try_from(note.len()).map_err(io::Error::other)?.to_le_bytes();
        let (place, framed) = (self.head.notes, [&length[..], &Digest::of(note).0, note].concat());
        self.notes.write_all_at(&framed, place)?;
        self.head.notes += framed.len() as u64;
        Ok(place)
    }

    pub(super) fn add_segment(&mut self, mark: &Mark, keys: &[u8]) -> io::Result<()> {
        let number = self.head.segments;
        self.keys.write_all_at(keys, number * keys.len() as u64)?;
        let bytes = [&mark.end.to_le_bytes()[..], &mark.account.to_le_bytes(), &mark.root].concat();
        self.marks.write_all_at(&bytes, number * MARK as u64)?;
        self.head.segments += 1;
        Ok(())
    }

    /// Makes what was added count. `state` is that after the last segment.
    pub(super) fn commit(&mut self, state: &State) -> Result<()> {
        self.state = serde_json::to_string(state).map_err(Error::failed)?;
        let Some((folder, _)) = &self.place else { return Ok(()) };
        // Keys that a power cut had zeroed would hide entries, and nothing would notice.
        for file in [&self.marks, &self.keys, &self.notes] {
            file.sync_data().cannot("sync", folder.display())?;
        }
        let body = format!("{}\n{}", serde_json::json!(self.head), self.state);
        let text = format!("{HEADER}{}\n{body}", Digest::of(body.as_bytes()));
        files::write(&folder.join("head"), text.as_bytes())
    }

    /// Refuses files that have lost their ends.
    fn whole(self) -> io::Result<Self> {
        let Head { segments, notes, .. } = self.head;
        let needed = [segments * MARK as u64, segments * SEGMENT * KEYS as u64, notes];
        for (file, needed) in [&self.marks, &self.keys, &self.notes].into_iter().zip(needed) {
            if file.metadata()?.len() < needed {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(self)
    }

    fn marks_from(&self, first: u64, count: u64) -> Result<Vec<Mark>> {
        let mut bytes = vec![0; usize::try_from(count).unwrap_or_default() * MARK];
        self.marks.read_exact_at(&mut bytes, first * MARK as u64).cannot("read", "the index")?;
        let mark = |bytes: &[u8]| {
            let (end, rest) = bytes.split_first_chunk()?;
            let (account, root) = rest.split_first_chunk()?;
            let (end, account) = (u64::from_le_bytes(*end), u64::from_le_bytes(*account));
            Some(Mark { end, account, root: root.try_into().ok()? })
        };
        Ok(bytes.chunks(MARK).filter_map(mark).collect())
    }
}

fn parse_head(text: &str) -> Option<(Head, String)> {
    let (hash, body) = text.strip_prefix(HEADER)?.split_once('\n')?;
    let is_whole = hash.parse() == Ok(Digest::of(body.as_bytes()));
    let (head, state) = body.split_once('\n').filter(|_| is_whole)?;
    Some((serde_json::from_str(head).ok()?, state.into()))
}
