//! Writes proofs from a log.

use std::collections::BTreeSet;

use arc_spec::proof::{self, Head, Header, Index, MAX_PAYLOADS};
use arc_spec::{Digest, Entry};

use super::{History, Lines, damaged};
use crate::{Error, Result};

/// The index of one log, which follows it as it grows.
#[derive(Default)]
pub struct Indexed {
    index: Index,
    /// The bytes of the log that it covers.
    length: u64,
}

impl Indexed {
    /// The index of exactly `history`, which is no older than at the call before.
    pub fn of(&mut self, history: &History) -> Result<&Index> {
        let mut lines = Lines::open(&history.store, self.length)?;
        while self.length < history.length() {
            let unreadable = |reason: String| damaged(&history.store, reason);
            let line = lines.next_line()?.ok_or_else(|| unreadable("it is cut short".into()))?;
            self.index.push(line).map_err(|reason| unreadable(reason.to_string()))?;
            self.length = lines.offset();
        }
        Ok(&self.index)
    }
}

impl History {
    /// Writes a proof of the `chosen` entries, or with none of the whole history, under `head`.
    /// It ends with these `payloads`.
    pub fn prove(
        &self,
        chosen: &BTreeSet<u64>,
        head: Head,
        payloads: &[Digest],
        mut write: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        if let Some(seq) = chosen.last().filter(|seq| **seq >= self.state.size()) {
            return Err(Error::input(format!("there is no entry {seq}")).fix("see `arc log`"));
        }
        let count = (!chosen.is_empty()).then_some(chosen.len() as u64);
        write(Header::new(&self.state, count, payloads.to_vec()).to_line().as_bytes())?;
        if chosen.is_empty() {
            self.each_line(|line| write(line).and_then(|()| write(b"\n")))?;
            write(proof::trailer(&self.state, head).as_bytes())?;
        } else {
            let mut indexed = Indexed::default();
            let index = indexed.of(self)?;
            write(index.opening(head).map_err(Error::failed)?.as_bytes())?;
            self.each_chosen(chosen, |seq, line| {
                let audit = index.audit(seq).map_err(Error::failed)?;
                write(&[line, b"\n", audit.as_bytes()].concat())
            })?;
        }
        payloads.iter().try_for_each(|hash| {
            let bytes = self.payload(*hash).ok_or_else(|| {
                let path = self.store.kept(*hash);
                Error::failed(format!("{} is damaged", path.display())).fix("delete it")
            })?;
            proof::payload(&bytes).try_for_each(|line| write(line.as_bytes()))
        })
    }

    /// The hashes of the payloads that were kept for the `chosen` entries, or with none for all.
    pub fn kept(&self, chosen: &BTreeSet<u64>) -> Result<Vec<Digest>> {
        let mut kept = BTreeSet::new();
        self.each_chosen(chosen, |_, line| {
            let entry = Entry::parse(line).map_err(Error::failed)?;
            kept.extend(entry.payloads().filter(|hash| self.store.kept(*hash).exists()));
            if kept.len() > MAX_PAYLOADS {
                let cause = format!("a proof discloses at most {MAX_PAYLOADS} payloads");
                return Err(Error::input(cause).fix("choose fewer entries"));
            }
            Ok(())
        })?;
        Ok(kept.into_iter().collect())
    }

    /// A payload that was kept, if it is still what the log says.
    pub fn payload(&self, hash: Digest) -> Option<Vec<u8>> {
        std::fs::read(self.store.kept(hash)).ok().filter(|bytes| Digest::of(bytes) == hash)
    }

    fn each_chosen(
        &self,
        chosen: &BTreeSet<u64>,
        mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut numbers = 0..;
        self.each_line(|line| {
            let seq = numbers.next().filter(|seq| chosen.is_empty() || chosen.contains(seq));
            seq.map_or(Ok(()), |seq| visit(seq, line))
        })
    }
}
