//! Hashes a payload as it passes, and stores it under its hash if its mount says `keep`.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use arc_spec::Digest;

use crate::{Context, Result, Store, ambient, files};

/// The largest payload that is stored. A larger one is only hashed.
const MAX_KEPT: u64 = 16 << 20;

pub(crate) struct Body {
    hasher: blake3::Hasher,
    store: Option<Store>,
    draft: Option<(PathBuf, File)>,
}

impl Body {
    /// An empty payload, to be kept if there is a `store`.
    pub(crate) fn new(store: Option<&Store>) -> Self {
        Self { hasher: blake3::Hasher::new(), store: store.cloned(), draft: None }
    }

    pub(crate) fn len(&self) -> u64 {
        self.hasher.count()
    }

    /// Adds bytes. If they were to be kept and cannot be, they must not go on.
    pub(crate) fn add(&mut self, bytes: &[u8]) -> Result<()> {
        if let Some(store) =
            self.store.as_ref().filter(|_| self.len() + bytes.len() as u64 <= MAX_KEPT)
        {
            let (path, file) = match &mut self.draft {
                Some(draft) => draft,
                none => none.insert(start(store)?),
            };
            file.write_all(bytes).cannot("write", path.display())?;
        }
        self.hasher.update(bytes);
        Ok(())
    }

    /// Its hash, unless it is empty.
    pub(crate) fn digest(&self) -> Option<Digest> {
        (self.len() > 0).then(|| Digest(self.hasher.finalize().into()))
    }

    /// Stores it, if it is to be kept.
    pub(crate) fn finish(&self) -> Result<()> {
        match (&self.store, &self.draft, self.digest()) {
            (Some(store), Some((draft, _)), Some(digest)) if self.len() <= MAX_KEPT => {
                fs::rename(draft, store.kept(digest)).cannot("write", draft.display())
            }
            _ => Ok(()),
        }
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        self.draft.iter().for_each(|(draft, _)| drop(fs::remove_file(draft)));
    }
}

fn start(store: &Store) -> Result<(PathBuf, File)> {
    let path =
        store.kept(Digest::default()).with_file_name(format!(".draft-{}", ambient::new_id()?));
    path.parent().map_or(Ok(()), files::make_folder)?;
    let file = files::options().create_new(true).open(&path).cannot("write", path.display())?;
    Ok((path, file))
}
