//! The names and bytes of a backup's three kinds of object: head, map and pack.

use serde::{Deserialize, Serialize};

use crate::bundle::{Key, Lock, seal, unseal};
use crate::error::{Error, Result};

pub(super) const VERSION: u32 = 1;
/// The folder of every series' heads.
pub(super) const HEADS: &str = "heads";
/// The most bytes of tar in a pack.
pub(super) const PACK: usize = 8 << 20;
pub(super) const MAX_LABEL: usize = 512;
/// The most heads that one list reads.
pub(super) const MAX_BACKUPS: usize = 1 << 15;
pub(super) const MAX_PACKS: usize = 1 << 19;
pub(super) const MAX_EXTENTS: usize = 1 << 20;
pub(crate) const MAX_MAP: usize = MAX_PACKS * size_of::<Name>() + sealed(MAX_EXTENTS * EXTENT);

const MAP_MAGIC: &[u8] = b"arcbmap1";
const EXTENT: usize = 12;

/// Of a series or a pack.
pub(super) type Name = [u8; 16];

/// The most that sealing makes of `length` bytes.
pub(super) const fn sealed(length: usize) -> usize {
    length + length / 128 + (128 << 10)
}

pub(super) fn shorten(hash: [u8; 32]) -> Name {
    std::array::from_fn(|at| hash[at])
}

pub(super) fn pack_path(series: Name, pack: Name) -> String {
    format!("{}/pack-{}", hex::encode(series), hex::encode(pack))
}

pub(super) fn pack_name(path: &str) -> Option<Name> {
    hex::FromHex::from_hex(path.split_once("/pack-")?.1).ok()
}

/// A backup, as its head's name gives it. These sort by series, and then oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub(super) series: Name,
    pub(super) number: u32,
    pub(super) id: [u8; 8],
}

impl Place {
    pub(super) fn parse(path: &str) -> Option<Self> {
        let mut fields = path.strip_prefix(HEADS)?.strip_prefix('/')?.split('-');
        let place = Self {
            series: hex::FromHex::from_hex(fields.next()?).ok()?,
            number: fields.next()?.parse().ok()?,
            id: hex::FromHex::from_hex(fields.next()?).ok()?,
        };
        (place.head() == path).then_some(place)
    }

    pub(super) fn id_of_map(path: &str) -> Option<[u8; 8]> {
        hex::FromHex::from_hex(path.split_once("/map-")?.1).ok()
    }

    pub(super) fn head(&self) -> String {
        format!("{HEADS}/{}-{}-{}", hex::encode(self.series), self.number, hex::encode(self.id))
    }

    pub(super) fn map(&self) -> String {
        format!("{}/map-{}", hex::encode(self.series), hex::encode(self.id))
    }
}

/// All that a list shows of a backup. Its being there says that the rest is.
#[derive(Serialize, Deserialize)]
pub(super) struct Head {
    pub(super) arc_backup: u32,
    /// Since 1970.
    pub(super) microseconds: u64,
    pub(super) bytes: u64,
    pub(super) label: String,
}

impl Head {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self> {
        let malformed = |_| Error::damaged("it is malformed");
        // The version is read alone, since a later format may change all the rest.
        let value: serde_json::Value = serde_json::from_slice(bytes).map_err(malformed)?;
        match value["arc_backup"].as_u64().and_then(|version| u32::try_from(version).ok()) {
            Some(VERSION) => match serde_json::from_value::<Self>(value).map_err(malformed)? {
                head if head.label.len() <= MAX_LABEL => Ok(head),
                _ => Err(Error::damaged("its label is too long")),
            },
            Some(found) if found > VERSION => {
                Err(Error::Newer { what: "a backup".into(), found, known: VERSION })
            }
            _ => Err(Error::damaged("it has no version")),
        }
    }
}

/// Some of the bytes that a pack unseals to.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    /// A place in a list of packs.
    pub(super) pack: u32,
    pub(super) offset: u32,
    pub(super) length: u32,
}

impl Extent {
    /// Big-endian, so that the bytes sort as the numbers do.
    pub(super) fn encode(self) -> [u8; EXTENT] {
        let fields = [self.pack, self.offset, self.length].map(u32::to_be_bytes);
        std::array::from_fn(|at| fields.as_flattened()[at])
    }

    pub(super) fn decode(bytes: &[u8; EXTENT]) -> Self {
        let field = |at: usize| u32::from_be_bytes(bytes.as_chunks().0[at]);
        Self { pack: field(0), offset: field(1), length: field(2) }
    }
}

/// How to put the tar together.
pub(super) struct Map<'a> {
    /// In the order of first use. Not encrypted, so that pruning needs no key.
    pub(super) packs: &'a [Name],
    sealed_extents: &'a [u8],
}

impl<'a> Map<'a> {
    pub(super) fn encode(packs: &[Name], extents: &[Extent], lock: &Lock) -> Result<Vec<u8>> {
        let extents: Vec<u8> = extents.iter().flat_map(|extent| extent.encode()).collect();
        let count = narrow(packs.len())?.to_be_bytes();
        let check = blake3::hash(packs.as_flattened());
        Ok([MAP_MAGIC, &count, packs.as_flattened(), check.as_bytes(), &seal(&extents, lock)?]
            .concat())
    }

    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self> {
        let split = || {
            let (count, rest) = bytes.strip_prefix(MAP_MAGIC)?.split_first_chunk()?;
            let count = Some(u32::from_be_bytes(*count) as usize).filter(|n| *n <= MAX_PACKS)?;
            let (packs, rest) = rest.split_at_checked(count * size_of::<Name>())?;
            let (check, sealed_extents) = rest.split_first_chunk::<32>()?;
            (blake3::hash(packs) == *check)
                .then_some(Self { packs: packs.as_chunks().0, sealed_extents })
        };
        split().ok_or_else(|| Error::damaged("its list of packs is malformed"))
    }

    /// Each is inside a pack's bounds, and of a pack that was used before or is the next.
    pub(super) fn extents(&self, key: &Key) -> Result<Vec<Extent>> {
        let bytes = unseal(self.sealed_extents, key, MAX_EXTENTS * EXTENT)?;
        let (extents, rest) = bytes.as_chunks();
        let extents: Vec<_> = extents.iter().map(Extent::decode).collect();
        let used = extents.iter().try_fold(0, |used, &Extent { pack, offset, length }| {
            let fits = length > 0 && u64::from(offset) + u64::from(length) <= PACK as u64;
            (fits && pack <= used).then(|| used.max(pack + 1))
        });
        if !rest.is_empty() || used.map(|used| used as usize) != Some(self.packs.len()) {
            return Err(Error::damaged("its extents are malformed"));
        }
        Ok(extents)
    }
}

pub(super) fn narrow(number: usize) -> Result<u32> {
    u32::try_from(number).map_err(|_| too_large())
}

pub(super) fn too_large() -> Error {
    Error::Limit("the backup has too many pieces".into())
}

/// Names the object in a fault of its bytes, in place of the words for a bundle.
pub(super) fn in_object(path: &str) -> impl Fn(Error) -> Error {
    move |error| match error {
        Error::Damaged(why) => Error::damaged(format!("the object {path}: {why}")),
        Error::CutShort | Error::NotABundle => {
            Error::damaged(format!("the object {path} is cut short, or not arc's"))
        }
        other => other,
    }
}
