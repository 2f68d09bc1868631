//! OCI layouts, and the older form of `docker save`, in a folder or a tar file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, Mode, OFlags, ResolveFlags};
use serde::Deserialize;

use super::archive::Archive;
use super::{MAX_LAYERS, Origin};
use crate::digest::Hashed;
use crate::error::At;
use crate::oci::{self, Descriptor, Document};
use crate::{Digest, Error, Result};

enum Files {
    Folder(OwnedFd),
    Archive(Archive),
}

struct Layout {
    files: Files,
    top: Vec<u8>,
    /// The blobs that are not filed under their digests.
    paths: BTreeMap<Digest, String>,
}

/// One image in the `manifest.json` of `docker save`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Vec<String>,
}

pub(super) fn open(
    path: &Path,
    tag: Option<&str>,
    pinned: Option<Digest>,
    scratch: &Path,
) -> Result<Box<dyn Origin>> {
    let top = fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).named(path)?;
    let files = if path.is_dir() {
        Files::Folder(top)
    } else {
        Files::Archive(Archive::open(top.into(), scratch)?)
    };
    let mut layout = Layout { files, top: Vec::new(), paths: BTreeMap::new() };
    let index = layout.files.open("index.json").ok().map(|file| oci::read(file, "index.json"));
    let is_saved = layout.files.open("manifest.json").is_ok();
    // Docker 25 leaves an image that has no tag out of its index.
    let is_empty = |index: &[u8]| {
        oci::parse::<Document>(index, "index.json").is_ok_and(|index| index.manifests.is_none())
    };
    layout.top = match index.transpose()? {
        Some(index) if !(is_saved && is_empty(&index)) => Layout::indexed(&index, tag, pinned)?,
        _ if is_saved => layout.saved(tag)?,
        _ => {
            let cause = format!("{} has no index.json and no manifest.json", path.display());
            return Err(Error::NotAnImage(cause));
        }
    };
    Ok(Box::new(layout))
}

impl Origin for Layout {
    fn top(&mut self) -> Result<Vec<u8>> {
        Ok(self.top.clone())
    }

    fn blob(&mut self, digest: &Digest) -> Result<Box<dyn Read + '_>> {
        let filed = format!("blobs/sha256/{}", digest.hex());
        self.files.open(self.paths.get(digest).unwrap_or(&filed))
    }
}

impl Layout {
    /// The layout's index, cut down to the one image that is meant.
    fn indexed(bytes: &[u8], tag: Option<&str>, pinned: Option<Digest>) -> Result<Vec<u8>> {
        let all = oci::parse::<Document>(bytes, "index.json")?.manifests.unwrap_or_default();
        let is_pinned = |entry: &Descriptor| Some(entry.digest) == pinned;
        let has_pinned = all.iter().any(is_pinned);
        let is_meant = |entry: &Descriptor| match tag {
            _ if has_pinned => is_pinned(entry),
            Some(tag) => entry.tags().any(|name| is_tagged(name, tag)),
            None => !entry.is_referrer(),
        };
        let meant: Vec<&Descriptor> = all.iter().filter(|entry| is_meant(entry)).collect();
        // Entries that differ in their platforms alone are one image.
        let images: BTreeSet<_> = meant
            .iter()
            .map(|it| it.platform.as_ref().map_or(Ok(it.digest), |_| Err(it.tags().last())))
            .collect();
        if images.len() != 1 {
            return Err(unclear(tag, all.iter().filter_map(|entry| entry.tags().last())));
        }
        let mut index: serde_json::Value = oci::parse(bytes, "index.json")?;
        if let Some(entries) = index.get_mut("manifests").and_then(|it| it.as_array_mut()) {
            let mut keep = all.iter().map(is_meant);
            entries.retain(|_| keep.next() == Some(true));
        }
        Ok(index.to_string().into())
    }

    /// A manifest for one of the images that `docker save` wrote.
    fn saved(&mut self, tag: Option<&str>) -> Result<Vec<u8>> {
        let bytes = oci::read(self.files.open("manifest.json")?, "manifest.json")?;
        let all: Vec<Saved> = oci::parse(&bytes, "manifest.json")?;
        let is_meant = |image: &&Saved| {
            tag.is_none_or(|tag| image.repo_tags.iter().flatten().any(|name| is_tagged(name, tag)))
        };
        let [image] = all.iter().filter(is_meant).collect::<Vec<_>>()[..] else {
            let tags = all.iter().flat_map(|image| &image.repo_tags).flatten();
            return Err(unclear(tag, tags.map(String::as_str)));
        };
        let config = oci::read(self.files.open(&image.config)?, "the configuration")?;
        let digest = Digest::of(&config);
        // The file's name is the only digest that this form has for it.
        let stem = Path::new(&image.config).file_stem().unwrap_or_default().to_string_lossy();
        if format!("sha256:{stem}").parse::<Digest>().is_ok_and(|named| named != digest) {
            return Err(Error::Corrupt(format!("{stem}.json is corrupt: its digest is {digest}")));
        }
        self.paths.insert(digest, image.config.clone());
        let mut layers = Vec::new();
        for path in image.layers.iter().take(MAX_LAYERS + 1) {
            let mut layer = Hashed::new(self.files.open(path)?);
            io::copy(&mut layer, &mut io::sink()).named(path)?;
            let (digest, size) = layer.finish();
            self.paths.insert(digest, path.clone());
            layers.push((digest, size));
        }
        Ok(oci::manifest(&config, &layers))
    }
}

impl Files {
    /// Opens a regular file, and nothing outside the layout.
    fn open(&self, path: &str) -> Result<Box<dyn Read + '_>> {
        let missing = || Error::Corrupt(format!("it has no file {path:.200}"));
        match self {
            Self::Archive(archive) => Ok(Box::new(archive.file(path).ok_or_else(missing)?)),
            Self::Folder(top) => {
                let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
                let file = match fs::openat2(top, path, flags, Mode::empty(), ResolveFlags::BENEATH)
                {
                    Err(rustix::io::Errno::NOENT | rustix::io::Errno::XDEV) => Err(missing()),
                    opened => opened.map(File::from).named(path),
                }?;
                let is_regular = file.metadata().named(path)?.is_file();
                if is_regular { Ok(Box::new(file)) } else { Err(missing()) }
            }
        }
    }
}

/// Whether `name`, which may be a whole reference, is meant by `tag`.
fn is_tagged(name: &str, tag: &str) -> bool {
    name.strip_suffix(tag).is_some_and(|rest| rest.is_empty() || rest.ends_with([':', '/']))
}

fn unclear<'a>(tag: Option<&str>, tags: impl Iterator<Item = &'a str>) -> Error {
    let tags = tags.take(12).collect::<Vec<_>>().join(", ");
    let tags =
        if tags.is_empty() { "it has no tags".into() } else { format!("it has {tags:.600}") };
    Error::NotAnImage(match tag {
        Some(tag) => format!("it does not hold exactly one image tagged {tag}; {tags}"),
        None => format!("it does not hold exactly one image, so add :TAG to its path; {tags}"),
    })
}
