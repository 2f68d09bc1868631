//! Adds an image to the store.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Image, Progress, RECORD, Record, Store, Turn, load, make_folder};
use crate::digest::Hashed;
use crate::error::{At, reason};
use crate::oci::{self, Descriptor};
use crate::origin::{self, Found, Origin, Web};
use crate::unpack::{self, Budget, MAX_IMAGE};
use crate::{Digest, Error, Reference, Result};

const LAYER_RECORD: &str = "layer.json";
/// The most bytes of variables, well within what a program can be started with.
const MAX_ENV: usize = 64 << 10;

/// How to add an image.
pub struct Adding<'a> {
    /// The digest that it must have.
    pub pinned: Option<Digest>,
    /// Whether the reference is to be one of its names.
    pub named: bool,
    /// The user and the group of its files. An overlay lets only their owner change them.
    pub owner: (u32, u32),
    /// Hears how far it has come.
    pub progress: &'a mut dyn FnMut(Progress),
}

#[derive(Serialize, Deserialize)]
struct Layer {
    /// The digest of its tar stream.
    diff_id: Digest,
    packed: u64,
    unpacked: u64,
}

struct Installer<'a, 'b> {
    store: &'a Store,
    turn: &'a Turn,
    origin: &'a mut dyn Origin,
    how: Adding<'b>,
    budget: Budget,
    done: u64,
    total: u64,
}

impl Store {
    /// Fetches, checks and unpacks whatever the store lacks of an image.
    pub fn add(
        &self,
        reference: &Reference,
        how: Adding<'_>,
        web: Option<&mut dyn Web>,
    ) -> Result<Image> {
        let turn = self.take_turn(how.progress)?;
        let origin = &mut *origin::open(reference, how.pinned, &turn.scratch, web)?;
        let found = origin::find(origin)?;
        let digest = found.digest;
        if let Some(pinned) = how.pinned.filter(|pinned| *pinned != digest) {
            return Err(Error::Corrupt(format!("its digest is {digest}, and not {pinned}")));
        }
        let name = how.named.then(|| reference.to_string());
        let (budget, done, total) = (Budget::for_packed(packed(&found.layers)?), 0, 0);
        let mut record = Installer { store: self, turn: &turn, origin, how, budget, done, total }
            .image(found)?;
        if let Some(name) = name.filter(|name| !record.names.contains(name)) {
            for (other, mut record) in self.records()? {
                if record.names.remove(&name) {
                    turn.save(&self.manifest(&other).join(RECORD), &record)?;
                }
            }
            record.names.insert(name);
            turn.save(&self.manifest(&digest).join(RECORD), &record)?;
        }
        Ok(self.image(digest, record))
    }

    fn whole_layer(&self, digest: &Digest) -> Result<Option<Layer>> {
        let folder = self.layer(digest);
        let is_whole = folder.join("root").is_dir() && folder.join("blob").is_file();
        Ok(load(&folder.join(LAYER_RECORD))?.filter(|_| is_whole))
    }
}

impl Installer<'_, '_> {
    fn image(mut self, found: Found) -> Result<Record> {
        let Found { digest, media_type, documents, config, layers } = found;
        let env = variables(config.config.and_then(|config| config.env).unwrap_or_default())?;
        let lacking = layers.iter().filter(|layer| !self.store.layer(&layer.digest).exists());
        self.total =
            lacking.map(|it| (it.digest, it.size)).collect::<BTreeMap<_, _>>().values().sum();
        let (mut shown, mut sizes) = (Vec::new(), BTreeMap::new());
        for (blob, diff_id) in layers.iter().zip(config.rootfs.diff_ids) {
            let Layer { packed, unpacked, .. } = self.layer(blob, diff_id)?;
            sizes.insert(blob.digest, packed + unpacked);
            // overlayfs takes no folder twice, and does not heed an opaque top.
            let hides_all = unpack::is_opaque(&self.store.layer(&blob.digest).join("root"));
            shown.retain(|lower| !hides_all && *lower != blob.digest);
            shown.push(blob.digest);
        }
        if let Some(record) = self.store.record(&digest)? {
            return Ok(record);
        }
        let record = Record {
            names: BTreeSet::new(),
            architecture: oci::architecture().into(),
            layers: sizes.keys().copied().collect(),
            shown,
            env,
            size: sizes.values().sum(),
        };
        self.turn.build(&self.store.manifest(&digest), |draft| {
            let (layout, blobs) = (draft.join("layout"), draft.join("layout/blobs/sha256"));
            make_folder(&blobs)?;
            let index = oci::index(&documents[0], media_type.as_deref()).to_string();
            fs::write(layout.join("index.json"), index).at(&layout)?;
            fs::write(layout.join("oci-layout"), r#"{"imageLayoutVersion":"1.0.0"}"#)
                .at(&layout)?;
            for document in &documents {
                fs::write(blobs.join(Digest::of(document).hex()), document).at(&blobs)?;
            }
            for layer in &record.layers {
                let blob = self.store.layer(layer).join("blob");
                fs::hard_link(&blob, blobs.join(layer.hex())).at(blob)?;
            }
            self.turn.save(&draft.join(RECORD), &record)
        })?;
        Ok(record)
    }

    fn layer(&mut self, blob: &Descriptor, diff_id: Digest) -> Result<Layer> {
        let check = |layer: Layer| {
            blob.check((blob.digest, layer.packed))?;
            if layer.diff_id != diff_id {
                return Err(Error::Corrupt(format!(
                    "the layer {} is corrupt: it unpacks to {}, and not to {diff_id}",
                    blob.digest, layer.diff_id
                )));
            }
            Ok(layer)
        };
        let (turn, folder) = (self.turn, self.store.layer(&blob.digest));
        if let Some(layer) = self.store.whole_layer(&blob.digest)? {
            return check(layer);
        }
        turn.build(&folder, |draft| {
            let path = draft.join("blob");
            self.fetch(blob, &path)?;
            // No byte is unpacked before the digest is known to match.
            let (file, before) = (File::open(&path).at(&path)?, self.budget.spent());
            let diff_id =
                unpack::layer(file, &draft.join("root"), self.how.owner, &mut self.budget)?;
            let unpacked = self.budget.spent() - before;
            let layer = check(Layer { diff_id, packed: blob.size, unpacked })?;
            turn.save(&draft.join(LAYER_RECORD), &layer).map(|()| layer)
        })
    }

    fn fetch(&mut self, blob: &Descriptor, path: &Path) -> Result<()> {
        let from = self.origin.blob(&blob.digest)?.take(blob.size + 1);
        let mut to = Hashed::new(File::create_new(path).at(path)?);
        let broken = |error| {
            Error::Corrupt(format!("cannot read the layer {}: {}", blob.digest, reason(error)))
        };
        unpack::copy(from, &mut to, path, broken, |count| {
            self.done += count;
            let (done, total) = (self.done, self.total.max(self.done));
            (self.how.progress)(Progress::Layers { done, total });
            Ok(())
        })?;
        blob.check(to.finish())
    }
}

fn packed(layers: &[Descriptor]) -> Result<u64> {
    let size = layers.iter().fold(0, |sum: u64, layer| sum.saturating_add(layer.size));
    if size > MAX_IMAGE {
        return Err(Error::Limit(format!("it is larger than {} GiB", MAX_IMAGE >> 30)));
    }
    Ok(size)
}

fn variables(list: Vec<String>) -> Result<BTreeMap<String, String>> {
    if list.iter().map(|variable| variable.len() + 1).sum::<usize>() > MAX_ENV {
        return Err(Error::Limit(format!("its variables are more than {} KiB", MAX_ENV >> 10)));
    }
    let pairs = list.iter().filter(|it| !it.contains('\0')).filter_map(|it| it.split_once('='));
    Ok(pairs.filter(|(name, _)| !name.is_empty()).map(|(k, v)| (k.into(), v.into())).collect())
}
