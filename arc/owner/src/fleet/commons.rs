//! What all nodes have alike besides computers: API keys, secrets for all of an owner's computers,
//! and the host keys of each other owner's home.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use arc_aos::tether::Tether;
use arc_aos::{Context, Error, ErrorKind, Result, files};
use arc_exports::replica::Tag;
use arc_spec::Digest;
use serde::{Deserialize, Serialize};

use super::Member;
use super::layout::within;
use crate::faults::Explained;

const OBJECT: &str = "commons";
const TOKENS: &str = "tokens/";

/// Files by their paths from a node's home. A revoked API key stays, with none, and so can never
/// come back from a node that missed its end.
type Files = BTreeMap<String, Option<Vec<u8>>>;

/// A node's view of them.
#[derive(Default)]
pub struct Commons {
    tag: Option<Tag>,
}

/// What each file was when this node last agreed with the store, which tells who has changed it.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Base {
    files: BTreeMap<String, Digest>,
}

impl Commons {
    /// Whether the store has changes that this node has not seen.
    pub fn is_behind(&self, member: &Member) -> Result<bool> {
        Ok(member.fleet.depot.tag(OBJECT).explained()? != self.tag)
    }

    /// Gives the store this node's changes, and this node the store's.
    pub fn merge(&mut self, member: &Member) -> Result<()> {
        let (home, depot) = (member.home.path(), &member.fleet.depot);
        let base: Base = files::load(&base_file(home))?.unwrap_or_default();
        for _ in 0..10 {
            let own = scan(home).cannot("read", home.display())?;
            let (stored, mut tag) = depot.read::<Files>(OBJECT).explained()?.unzip();
            let stored = stored.unwrap_or_default();
            let merged = merged(&base, &own, &stored);
            if merged != stored {
                let Some(new) = depot.swap(OBJECT, &merged, tag.as_deref()).explained()? else {
                    continue;
                };
                tag = Some(new);
            }
            let next = apply(home, &own, &merged)?;
            if next != base {
                files::save(&base_file(home), &next)?;
            }
            self.tag = tag;
            return Ok(());
        }
        Err(Error::new(ErrorKind::Busy, "other nodes keep changing the keys").fix("try again"))
    }
}

fn merged(base: &Base, own: &BTreeMap<String, Vec<u8>>, stored: &Files) -> Files {
    let mut merged = stored.clone();
    for path in own.keys().chain(base.files.keys()).collect::<BTreeSet<_>>() {
        let (bytes, is_token) = (own.get(path), path.starts_with(TOKENS));
        let is_changed = bytes.map(|bytes| Digest::of(bytes)).as_ref() != base.files.get(path);
        match bytes {
            _ if !is_changed => {}
            None if is_token => drop(merged.insert(path.clone(), None)),
            _ if path.contains("secrets/") => {
                merged.remove(path);
                merged.extend(bytes.map(|bytes| (path.clone(), Some(bytes.clone()))));
            }
            // The first node to make any other file decides what it is.
            Some(bytes) => drop(merged.entry(path.clone()).or_insert(Some(bytes.clone()))),
            None => {}
        }
    }
    merged
}

/// A file that has changed here since it was scanned is left for the next merge, with the base that
/// it had. Or its old bytes, should they come back, would pass for this node's change.
fn apply(home: &Path, own: &BTreeMap<String, Vec<u8>>, merged: &Files) -> Result<Base> {
    let mut base = Base::default();
    for name in own.keys().chain(merged.keys()).collect::<BTreeSet<_>>() {
        let (path, wanted) = (home.join(name), merged.get(name).and_then(Option::as_ref));
        let had = own.get(name);
        let is_left = wanted == had || fs::read(&path).ok().as_ref() != had;
        let agreed = if is_left { had } else { wanted };
        base.files.extend(agreed.map(|bytes| (name.clone(), Digest::of(bytes))));
        if is_left {
            continue;
        }
        match wanted {
            Some(bytes) => {
                files::make_folder(path.parent().unwrap_or(home))?;
                files::write(&path, bytes)?;
            }
            None => fs::remove_file(&path).cannot("remove", path.display())?,
        }
    }
    Ok(base)
}

fn scan(home: &Path) -> io::Result<BTreeMap<String, Vec<u8>>> {
    let is_secret = |name: &str| name.ends_with(".age");
    let mut names = within(home, TOKENS, |name| !name.contains('.'));
    names.extend(within(home, "secrets/", is_secret));
    for owner in within(home, "owners/", |_| true) {
        let owner = owner?;
        names.extend(
            ["home.json", "host/key", "host/age.key"].map(|it| Ok(format!("{owner}/{it}"))),
        );
        names.extend(within(home, &format!("{owner}/secrets/"), is_secret));
    }
    let mut found = BTreeMap::new();
    for name in names {
        let name = name?;
        match fs::read(home.join(&name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            bytes => drop(found.insert(name, bytes?)),
        }
    }
    Ok(found)
}

fn base_file(home: &Path) -> PathBuf {
    Tether::folder(home).join("commons.json")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_secret_that_could_not_be_replaced_does_not_overrule_the_new_one() {
        let (home, name) = (tempfile::tempdir().unwrap(), "secrets/A.age".to_owned());
        let own = [(name.clone(), b"old".to_vec())].into();
        let stored = [(name, Some(b"new".to_vec()))].into();
        // The file was scanned, and cannot be read now.
        let base = apply(home.path(), &own, &stored).unwrap();
        assert_eq!(merged(&base, &own, &stored), stored);
    }

    #[test]
    fn a_revoked_key_stays_so_and_a_new_secret_wins() {
        let paths = ["tokens/revoked", "secrets/A.age", "owners/o/host/key", "tokens/new"];
        let own = paths.map(|path| (path.to_owned(), b"own".to_vec())).into();
        let base = [("tokens/removed".to_owned(), Digest::of(b"old"))].into();
        let (old, new) = (|| Some(b"old".to_vec()), || Some(b"own".to_vec()));
        let files = |all: &[(&str, Option<Vec<u8>>)]| -> Files {
            all.iter().map(|(path, bytes)| ((*path).into(), bytes.clone())).collect()
        };
        let stored =
            [(paths[0], None), (paths[1], old()), (paths[2], old()), ("tokens/removed", old())];
        let wanted = [
            (paths[0], None),
            (paths[1], new()),
            (paths[2], old()),
            (paths[3], new()),
            ("tokens/removed", None),
        ];
        assert_eq!(merged(&Base { files: base }, &own, &files(&stored)), files(&wanted));
    }
}
