//! Cuts a tar into chunks, and sends those that the target lacks, in packs.

use std::collections::HashMap;

use fastcdc::v2020::FastCDC;

use super::Target;
use super::cache::{Draft, Known, Pack};
use super::format::{Extent, MAX_EXTENTS, MAX_PACKS, Name, PACK};
use super::format::{narrow, pack_path, shorten, too_large};
use crate::bundle::{Lock, Sink, seal};
use crate::error::{Error, Result};
use crate::random;
use crate::transfers::Transfers;

/// The least, usual and most bytes in a chunk. A reader never learns where the cuts were.
const CHUNK: (usize, usize, usize) = (32 << 10, 128 << 10, 512 << 10);

/// Where new packs go, and how.
#[derive(Clone, Copy)]
pub(super) struct Route<'a> {
    pub(super) target: &'a Target,
    pub(super) series: Name,
    pub(super) lock: &'a Lock,
    /// Keys the IDs of chunks, so that nobody can make two that collide.
    pub(super) key: &'a [u8; 32],
}

/// A tar that is all in the target.
pub(super) struct Sent {
    /// In the order of first use.
    pub(super) packs: Vec<Pack>,
    pub(super) extents: Vec<Extent>,
    pub(super) cache: Draft,
    /// The length of the new objects.
    pub(super) bytes: u64,
}

pub(super) struct Cutter<'scope, 'env> {
    route: Route<'env>,
    known: Known,
    /// Each gives a pack's place and the length of its object.
    uploads: Transfers<'scope, 'env, (u32, usize)>,
    sent: Sent,
    /// The places in `sent.packs` of older packs.
    reused: HashMap<Name, u32>,
    /// The last chunk that was found, as `known` has it.
    found: Extent,
    uncut: Vec<u8>,
    /// The place and the bytes of the pack that is being filled.
    filling: Option<(u32, Vec<u8>)>,
    finished: bool,
}

impl<'scope, 'env> Cutter<'scope, 'env> {
    pub(super) fn new(
        scope: &'scope std::thread::Scope<'scope, 'env>,
        route: Route<'env>,
        known: Known,
        cache: Draft,
    ) -> Self {
        Self {
            route,
            known,
            uploads: Transfers::new(scope),
            sent: Sent { packs: Vec::new(), extents: Vec::new(), cache, bytes: 0 },
            reused: HashMap::new(),
            found: Extent { pack: 0, offset: 0, length: 0 },
            uncut: Vec::new(),
            filling: None,
            finished: false,
        }
    }

    pub(super) fn into_sent(self) -> Result<Sent> {
        let unfinished = || Error::Invalid("the backup's writer was not finished".into());
        self.finished.then_some(self.sent).ok_or_else(unfinished)
    }

    /// Cuts chunks while `least` bytes are held. A cut is final once a largest chunk is in view.
    fn cut(&mut self, least: usize) -> Result<()> {
        let mut held = std::mem::take(&mut self.uncut);
        let mut rest = held.as_slice();
        while rest.len() >= least {
            let first = FastCDC::new(rest, CHUNK.0, CHUNK.1, CHUNK.2).next();
            let chunk;
            (chunk, rest) = rest.split_at(first.map_or(rest.len(), |chunk| chunk.length));
            self.chunk(chunk)?;
        }
        held.drain(..held.len() - rest.len());
        self.uncut = held;
        Ok(())
    }

    fn chunk(&mut self, bytes: &[u8]) -> Result<()> {
        let id = shorten(blake3::keyed_hash(self.route.key, bytes).into());
        let length = narrow(bytes.len())?;
        let following =
            Extent { offset: self.found.offset + self.found.length, length, ..self.found };
        let extent = match self.known.find(id, following) {
            Some((found, pack)) => {
                self.found = found;
                let place = self.reused.get(&pack.name).copied();
                let place = place.map_or_else(|| self.list(pack), Ok)?;
                self.reused.insert(pack.name, place);
                Extent { pack: place, ..found }
            }
            None => self.pack(bytes)?,
        };
        let is_full = self.sent.extents.len() == MAX_EXTENTS;
        match self.sent.extents.last_mut() {
            Some(last)
                if (last.pack, last.offset + last.length) == (extent.pack, extent.offset) =>
            {
                last.length += extent.length;
            }
            _ if is_full => return Err(too_large()),
            _ => self.sent.extents.push(extent),
        }
        self.sent.cache.add(id, extent)
    }

    fn list(&mut self, pack: Pack) -> Result<u32> {
        if self.sent.packs.len() == MAX_PACKS {
            return Err(too_large());
        }
        self.sent.packs.push(pack);
        narrow(self.sent.packs.len() - 1)
    }

    fn pack(&mut self, bytes: &[u8]) -> Result<Extent> {
        if self.filling.as_ref().is_some_and(|(_, plain)| plain.len() + bytes.len() > PACK) {
            self.upload()?;
        }
        let (pack, mut plain) = match self.filling.take() {
            Some(filling) => filling,
            None => (
                self.list(Pack { name: random()?, plain: 0, stored: 0 })?,
                Vec::with_capacity(PACK),
            ),
        };
        let extent = Extent { pack, offset: narrow(plain.len())?, length: narrow(bytes.len())? };
        plain.extend_from_slice(bytes);
        self.filling = Some((pack, plain));
        Ok(extent)
    }

    fn upload(&mut self) -> Result<()> {
        let Some((place, plain)) = self.filling.take() else { return Ok(()) };
        if self.uploads.is_full() {
            self.await_upload()?;
        }
        let (pack, Route { target, series, lock, .. }) =
            (&mut self.sent.packs[place as usize], self.route);
        pack.plain = narrow(plain.len())?;
        let path = pack_path(series, pack.name);
        self.uploads.start(move || {
            let sealed = seal(&plain, lock)?;
            drop(plain);
            let length = sealed.len();
            target.put(&path, sealed).map(|()| (place, length))
        })
    }

    /// Returns false if there was none.
    fn await_upload(&mut self) -> Result<bool> {
        let Some((place, length)) = self.uploads.oldest()? else { return Ok(false) };
        self.sent.packs[place as usize].stored = narrow(length)?;
        self.sent.bytes += length as u64;
        Ok(true)
    }
}

impl Sink for &mut Cutter<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.uncut.extend_from_slice(bytes);
        // Waiting for more than a chunk means that fewer bytes are moved up after each cut.
        if self.uncut.len() >= 4 * CHUNK.2 { self.cut(CHUNK.2) } else { Ok(()) }
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let cutter = *self;
        cutter.cut(1)?;
        cutter.upload()?;
        while cutter.await_upload()? {}
        cutter.finished = true;
        Ok(())
    }
}
