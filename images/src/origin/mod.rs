//! The places that images come from, and the way from an index down to this machine's manifest.

mod archive;
mod folder;
mod layout;
mod registry;

use std::io::Read;
use std::path::Path;

pub use self::registry::{Answer, Web};
use crate::oci::{self, Config, Descriptor, Document, Platform};
use crate::{Digest, Error, Reference, Result};

/// The most indexes above a manifest.
const MAX_NESTING: usize = 4;
/// As in Docker.
const MAX_LAYERS: usize = 127;

/// Gives blobs, and vouches for none.
pub(crate) trait Origin {
    /// The manifest or the index that the user named.
    fn top(&mut self) -> Result<Vec<u8>>;

    /// A layer or a configuration.
    fn blob(&mut self, digest: &Digest) -> Result<Box<dyn Read + '_>>;

    /// A manifest or an index that an index names.
    fn manifest(&mut self, digest: &Digest) -> Result<Box<dyn Read + '_>> {
        self.blob(digest)
    }
}

/// An image for this machine, whose documents match their digests.
pub(crate) struct Found {
    pub digest: Digest,
    pub media_type: Option<String>,
    /// The manifest and the configuration, as they came.
    pub documents: [Vec<u8>; 2],
    pub config: Config,
    pub layers: Vec<Descriptor>,
}

/// Large files that have to be made go in `scratch`.
pub(crate) fn open<'a>(
    reference: &Reference,
    pinned: Option<Digest>,
    scratch: &Path,
    web: Option<&'a mut dyn Web>,
) -> Result<Box<dyn Origin + 'a>> {
    match (reference, reference.place(), web) {
        (Reference::Folder(path), ..) => Ok(Box::new(folder::pack(path, scratch)?)),
        (_, Some((path, tag)), _) => layout::open(path, tag, pinned, scratch),
        (Reference::Remote(remote), _, Some(web)) => {
            Ok(Box::new(registry::Registry::new(remote, pinned, web)))
        }
        _ => Err(Error::NotAnImage("no registry may be asked for it".into())),
    }
}

pub(crate) fn find(origin: &mut dyn Origin) -> Result<Found> {
    let mut bytes = origin.top()?;
    for _ in 0..=MAX_NESTING {
        let Document { media_type, manifests, config, layers } =
            oci::parse(&bytes, "the manifest")?;
        let (config, layers) = match (manifests, config) {
            (None, Some(config)) => (config, layers.unwrap_or_default()),
            (Some(manifests), None) => {
                let chosen = choose(&manifests)?;
                bytes = checked(origin.manifest(&chosen.digest)?, chosen, "the manifest")?;
                continue;
            }
            _ => return Err(Error::NotAnImage("it is neither an image nor an index".into())),
        };
        if let Some(other) = layers.iter().find(|layer| !is_layer(&layer.media_type)) {
            let kind = &other.media_type;
            return Err(Error::NotAnImage(format!("it holds {kind:.100}, which is not a layer")));
        }
        if layers.len() > MAX_LAYERS {
            return Err(Error::Limit(format!("it has more than {MAX_LAYERS} layers")));
        }
        let text = checked(origin.blob(&config.digest)?, &config, "the configuration")?;
        let config: Config = oci::parse(&text, "the configuration")?;
        if !config.platform.is_native() {
            return Err(Platform::foreign([&config.platform]));
        }
        if layers.is_empty() || config.rootfs.diff_ids.len() != layers.len() {
            let (listed, known) = (layers.len(), config.rootfs.diff_ids.len());
            return Err(Error::Corrupt(format!(
                "its manifest lists {listed} layers, and its configuration {known}"
            )));
        }
        let digest = Digest::of(&bytes);
        return Ok(Found { digest, media_type, documents: [bytes, text], config, layers });
    }
    Err(Error::Limit(format!("its indexes are nested more than {MAX_NESTING} deep")))
}

fn choose(manifests: &[Descriptor]) -> Result<&Descriptor> {
    if manifests.is_empty() {
        return Err(Error::NotAnImage("its index is empty".into()));
    }
    let rank = |manifest: &Descriptor| match &manifest.platform {
        Some(platform) => platform.is_native().then(|| u8::from(!platform.is_baseline())),
        None => Some(2),
    };
    let best = manifests.iter().filter(|it| rank(it).is_some()).min_by_key(|it| rank(it));
    best.ok_or_else(|| Platform::foreign(manifests.iter().filter_map(|it| it.platform.as_ref())))
}

fn checked(from: impl Read, descriptor: &Descriptor, what: &str) -> Result<Vec<u8>> {
    let bytes = oci::read(from, what)?;
    descriptor.check((Digest::of(&bytes), bytes.len() as u64)).map(|()| bytes)
}

fn is_layer(media_type: &str) -> bool {
    [".tar", ".tar+gzip", ".tar+zstd", ".tar.gzip", ".tar.zstd"]
        .iter()
        .any(|ending| media_type.ends_with(ending))
}
