//! Backups to a folder: what comes back, what is sent, and what pruning keeps.

use std::fs;
use std::path::{Path, PathBuf};

use arc_exports::backup::{self, Listed, Series, Target, Written};
use arc_exports::bundle::{self, Size, Unpacked};
use arc_exports::{Error, Result, remove_tree};
use serde_json::json;

use crate::bundle::{KNOWN, key, part, sign};
use crate::refused;
use crate::trees::{Scratch, describe, noise, plant_sample};

const MIB: u64 = 1 << 20;

/// A folder of backups, and the writer of one series in it.
pub(crate) struct Shelf {
    pub scratch: Scratch,
    pub target: Target,
    pub secret: &'static str,
    /// The seeds of the keys to encrypt to.
    pub readers: Vec<u8>,
}

#[test]
fn every_kind_of_entry_comes_back() {
    let shelf = Shelf::new();
    let source = shelf.scratch.at("source");
    plant_sample(&source);
    let written = shelf.write(&source).unwrap();
    assert_eq!((written.sent, written.stored), (shelf.bytes(), shelf.bytes()));
    let [listed] = &shelf.list()[..] else { panic!("not one backup") };
    assert_eq!((&listed.id, listed.label.as_str()), (&written.id, "one"));
    shelf.assert_holds(listed, &source);
}

#[test]
fn only_changes_are_sent_and_each_backup_is_whole() {
    let shelf = Shelf::new();
    // Over one pack, and changed in the middle of one, which a reader then needs twice.
    let mut big = noise(1, 9 << 20);
    let source = shelf.scratch.tree("source", &[("big", &big)]);
    assert!(shelf.write(&source).unwrap().sent > 9 * MIB);
    let before = describe(&source);
    big.splice(4 << 20..4 << 20, *b"inserted");
    fs::write(source.join("big"), big).unwrap();
    let second = shelf.write(&source).unwrap();
    assert!(second.sent < 2 * MIB && second.stored > 9 * MIB, "{second:?}");
    assert!(shelf.write(&source).unwrap().sent < MIB / 16);

    let all = shelf.list();
    assert_eq!(all[1].id, second.id);
    shelf.assert_holds(&all[0], &source);
    restore(&shelf.scratch, &shelf.target, &all[2]).unwrap();
    assert_eq!(describe(&shelf.scratch.at("staging/disks/main")), before);
}

#[test]
fn what_the_writer_cannot_count_on_is_sent_again() {
    let mut shelf = Shelf::new();
    let source = shelf.scratch.tree("source", &[("a", &noise(1, 1 << 20))]);
    shelf.write(&source).unwrap();
    let spoilers: [fn(&mut Shelf); 4] = [
        |shelf| shelf.objects("pack-").iter().for_each(|pack| fs::remove_file(pack).unwrap()),
        |shelf| shelf.objects("pack-").iter().for_each(|pack| fs::write(pack, "cut").unwrap()),
        |shelf| fs::write(shelf.scratch.at("one"), noise(2, 500)).unwrap(),
        |shelf| shelf.readers.push(2),
    ];
    for spoil in spoilers {
        spoil(&mut shelf);
        assert!(shelf.write(&source).unwrap().sent > MIB);
        shelf.assert_holds(&shelf.list()[0], &source);
    }
    let listing = backup::list(&shelf.target, &key(2)).unwrap();
    assert_eq!((listing.backups.len(), listing.foreign), (1, 4));
}

#[test]
fn pruning_frees_space_and_touches_no_other_series() {
    let mut shelf = Shelf::new();
    let other = shelf.scratch.tree("other", &[("a", b"other")]);
    shelf.write(&other).unwrap();
    let others = shelf.bytes();
    shelf.secret = "two";
    let source = shelf.scratch.tree("source", &[("a", &noise(1, 1 << 20))]);
    shelf.write(&source).unwrap();
    fs::write(source.join("a"), noise(2, 1 << 20)).unwrap();
    shelf.write(&source).unwrap();
    let last = shelf.write(&source).unwrap();
    for object in shelf.objects(&last.id) {
        fs::write(object.with_added_extension("draft"), "left by a kill").unwrap();
    }

    assert_eq!(shelf.prune(1).unwrap(), 2);
    assert_eq!(shelf.bytes(), others + last.stored);
    let all = shelf.list();
    assert_eq!(all.len(), 2);
    shelf.assert_holds(&all[0], &source);
    shelf.assert_holds(&all[1], &other);
}

#[test]
fn a_backup_that_is_not_finished_is_not_listed() {
    let shelf = Shelf::new();
    let series = Series { target: &shelf.target, secret: b"one", cache: &shelf.scratch.at("one") };
    let write = |label: &str| {
        series.write(
            &shelf.recipients(),
            label,
            Size::of_file(1),
            |_, _| (),
            |mut writer| writer.bytes(part("log.jsonl"), b"x"),
        )
    };
    refused!(write(""), Error::Invalid(_));
    refused!(write(&"x".repeat(513)), Error::Limit(_));
    assert!(shelf.list().is_empty());
}

/// Restores to `staging`, and checks that a failure leaves nothing there.
pub(crate) fn restore(scratch: &Scratch, target: &Target, backup: &Listed) -> Result<Unpacked> {
    let staging = scratch.at("staging");
    remove_tree(&staging).unwrap();
    backup::restore(target, backup, &key(1), &staging, KNOWN, |_, _| ())
        .inspect_err(|_| assert_eq!(fs::read_dir(&staging).unwrap().count(), 0))
}

impl Shelf {
    pub(crate) fn new() -> Self {
        let scratch = Scratch::new();
        let target = Target::open(scratch.at("target").to_str().unwrap(), || unreachable!());
        Self { scratch, target: target.unwrap(), secret: "one", readers: vec![1] }
    }

    pub(crate) fn write(&self, source: &Path) -> Result<Written> {
        let size = bundle::measure(source, &[])?;
        self.series(|series| {
            series.write(
                &self.recipients(),
                self.secret,
                size,
                |_, _| (),
                |mut writer| {
                    writer.tree(part("disks/main"), source, &[])?;
                    writer.finish(json!(null), sign)
                },
            )
        })
    }

    pub(crate) fn prune(&self, keep: usize) -> Result<usize> {
        self.series(|series| series.prune(keep))
    }

    pub(crate) fn list(&self) -> Vec<Listed> {
        let listing = backup::list(&self.target, &key(1)).unwrap();
        assert!(listing.unreadable.is_empty(), "{listing:?}");
        listing.backups
    }

    /// The files whose paths in the target have `word`.
    pub(crate) fn objects(&self, word: &str) -> Vec<PathBuf> {
        let top = self.scratch.at("target");
        let inside = |folder: &Path| fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
        let has_word =
            |path: &PathBuf| path.strip_prefix(&top).unwrap().to_str().unwrap().contains(word);
        inside(&top).flat_map(|folder| inside(&folder)).filter(has_word).collect()
    }

    pub(crate) fn recipients(&self) -> Vec<String> {
        self.readers.iter().map(|seed| bundle::identity_from_seed(&[*seed; 32]).1).collect()
    }

    fn bytes(&self) -> u64 {
        self.objects("").iter().map(|path| path.metadata().unwrap().len()).sum()
    }

    fn assert_holds(&self, backup: &Listed, source: &Path) {
        let unpacked = restore(&self.scratch, &self.target, backup).unwrap();
        assert_eq!(unpacked.signature, sign(&unpacked.manifest));
        assert_eq!(describe(&self.scratch.at("staging/disks/main")), describe(source));
    }

    fn series<T>(&self, act: impl FnOnce(Series<'_>) -> T) -> T {
        let (secret, cache) = (self.secret.as_bytes(), &self.scratch.at(self.secret));
        act(Series { target: &self.target, secret, cache })
    }
}
