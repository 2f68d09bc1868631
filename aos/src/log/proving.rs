//! Writes proofs from a log.

use std::collections::BTreeSet;

use arc_spec::proof::{self, Head, Header, MAX_PAYLOADS};
use arc_spec::{Digest, Entry};

use super::History;
use crate::{Error, Result};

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
            let index = self.index()?;
            write(proof::opening(&index.lineage()?, head).map_err(Error::failed)?.as_bytes())?;
            for seq in chosen {
                let line = index.line(*seq)?;
                let audit = proof::audit(&index, *seq).map_err(Error::failed)?;
                write(&[&line[..], b"\n", audit.as_bytes()].concat())?;
            }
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
        self.each_chosen(chosen, |line| {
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
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        if chosen.is_empty() {
            return self.each_line(visit);
        }
        let index = self.index()?;
        chosen.iter().try_for_each(|seq| visit(&index.line(*seq)?))
    }
}
