//! Bundles that the writer makes, whole or spoilt on the way.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use arc_exports::bundle::{self, Key, Lock, Part, Size, Unpacked, Writer};
use arc_exports::{Error, Result, tree_root};
use serde_json::json;

use crate::refused;
use crate::trees::{Scratch, describe, for_random_trees, noise};

pub(crate) const KNOWN: &[(&str, u32)] = &[("log.jsonl", 1), ("disks/", 2)];

#[test]
fn random_trees_come_back_the_same() {
    for_random_trees(|scratch, source| {
        let unpacked = unpack(scratch, &pack(source)[..]).unwrap();
        let back = scratch.at("staging/disks/main");
        assert_eq!(describe(&back), describe(source));
        assert_eq!(tree_root(&back, &[]).unwrap(), tree_root(source, &[]).unwrap());
        assert_eq!(fs::read(scratch.at("staging/log.jsonl")).unwrap(), b"{}\n");
        assert_eq!(unpacked.parts, [part("log.jsonl".to_owned()), part("disks/main".to_owned())]);
        assert_eq!(unpacked.about, json!({"name": "sample"}));
        assert_eq!(unpacked.signature, sign(&unpacked.manifest));
    });
}

#[test]
fn holes_stay_holes_and_progress_reaches_the_end() {
    let scratch = Scratch::new();
    let source = scratch.tree("source", &[("dense", &noise(1, 600_000))]);
    File::create(source.join("vast")).unwrap().write_all_at(b"end", 1 << 40).unwrap();
    let size = bundle::measure(&source, &[]).unwrap();
    assert_eq!(size, Size { bytes: (1 << 40) + 600_003, entries: 3 });

    let (mut bytes, mut out, mut back) = (Vec::new(), Vec::new(), Vec::new());
    let mut writer = Writer::new(&mut bytes, &lock(), size, |n, all| out.push((n, all))).unwrap();
    writer.tree(part("disks/main"), &source, &[]).unwrap();
    writer.finish(json!(null), sign).unwrap();
    let (staging, progress) = (scratch.at("staging"), |n, all| back.push((n, all)));
    bundle::unpack(&bytes[..], |_| Some(key(1)), &staging, KNOWN, progress).unwrap();
    assert!(staging.join("disks/main/vast").metadata().unwrap().blocks() < 64);
    for steps in [out, back] {
        assert!(steps.is_sorted() && steps.ends_with(&[(size.bytes, size.bytes)]));
    }
}

#[test]
fn any_recipient_opens_it_and_no_other_key() {
    let (identity, recipient) = bundle::new_identity();
    assert_eq!(bundle::recipient_of(&identity).unwrap(), recipient);
    refused!(bundle::recipient_of(&recipient), Error::Invalid(_));
    let bytes = empty(&Lock::Recipients(vec![bundle::identity_from_seed(&[1; 32]).1, recipient]));
    unpack_with(&bytes, Some(key(1)), false).unwrap();
    unpack_with(&bytes, Some(Key::Identities(vec![identity])), false).unwrap();
    refused!(unpack_with(&bytes, Some(key(2)), false), Error::NotForTheseKeys);
    refused!(unpack_with(&bytes, None, false), Error::NotForTheseKeys);
    for lock in [Lock::Recipients(vec![]), Lock::Passphrase(String::new().into())] {
        refused!(Writer::new(io::sink(), &lock, Size::default(), |_, _| ()), Error::Invalid(_));
    }
}

#[test]
fn a_passphrase_opens_it_with_bounded_work() {
    let phrase = |text: &str| Some(Key::Passphrase(text.to_owned().into()));
    let mut bytes = empty(&Lock::Passphrase("made up".to_owned().into()));
    unpack_with(&bytes, phrase("made up"), true).unwrap();
    refused!(unpack_with(&bytes, phrase("other"), true), Error::WrongPassphrase);
    refused!(unpack_with(&bytes, Some(key(1)), true), Error::NotForTheseKeys);
    let factor = bytes.windows(4).position(|text| text == b" 16\n").unwrap();
    bytes[factor + 1] = b'4';
    refused!(unpack_with(&bytes, phrase("made up"), true), Error::Limit(_));
}

#[test]
fn a_cut_is_told_from_a_change() {
    let scratch = Scratch::new();
    let bytes = pack(&scratch.tree("source", &[("a", &noise(1, 140_000))]));
    let mac = bytes.windows(4).position(|text| text == b"\n---").unwrap();
    let (payload, end) = (mac + 49 + 16, bytes.len());
    let chunk = payload + 65552;
    for at in [5, 30, mac, payload - 3, payload, payload + 9, chunk, chunk + 99, end - 16, end - 1]
    {
        refused!(unpack(&scratch, &bytes[..at]), Error::CutShort);
    }
    for at in [mac + 9, payload - 3, payload, chunk + 99, end - 5000, end - 1] {
        let mut altered = bytes.clone();
        altered[at] ^= 1;
        refused!(unpack(&scratch, &altered[..]), Error::Damaged(_));
    }
    assert!(unpack(&scratch, bytes.as_slice().chain(&b"more"[..])).is_err());
}

#[test]
fn a_failing_stream_is_reported_as_itself() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(ErrorKind::ConnectionReset.into())
        }
    }
    let scratch = Scratch::new();
    let source = scratch.tree("source", &[("a", &noise(1, 140_000))]);
    let bytes = pack(&source);
    for at in [0, 100, 3000, 100_000, bytes.len()] {
        let result = unpack(&scratch, bytes[..at].chain(Broken));
        refused!(result, Error::Io { error, .. } if error.kind() == ErrorKind::ConnectionReset);
    }
    for room in [0, 3000, 100_000, bytes.len() - 5000] {
        let mut out = vec![0; room];
        refused!(write(out.as_mut_slice(), &source), Error::Io { .. });
        assert!(unpack(&scratch, &out[..]).is_err());
    }
}

#[test]
fn a_writer_that_failed_cannot_finish() {
    type Step = fn(&mut Writer<'_>) -> Result<()>;
    let fails = |step: Step| {
        let (mut bytes, size) = (Vec::new(), Size { bytes: 9, entries: 2 });
        let mut writer = Writer::new(&mut bytes, &lock(), size, |_, _| ()).unwrap();
        writer.bytes(part("disks/a"), b"1").unwrap();
        let result = step(&mut writer);
        refused!(writer.finish(json!(null), sign), Error::Invalid(_));
        refused!(unpack(&Scratch::new(), &bytes[..]), Error::CutShort);
        result
    };
    refused!(fails(|it| it.bytes(part("b"), b"123456789")), Error::PastDeclaredSize);
    refused!(fails(|it| it.file(part("b"), &b"1"[..], 2)), Error::Changed(_));
    refused!(fails(|it| it.bytes(part("disks"), b"")), Error::Invalid(_));
    refused!(fails(|it| it.bytes(part("arc-manifest.json"), b"")), Error::Invalid(_));
    refused!(fails(|it| it.bytes(part("../b"), b"")), Error::Outside(_));
}

#[test]
fn parts_that_are_unknown_or_newer_are_refused_unless_optional() {
    let with = |name, version, required| {
        let (scratch, mut bytes) = (Scratch::new(), Vec::new());
        let mut writer = Writer::new(&mut bytes, &lock(), Size::of_file(1), |_, _| ()).unwrap();
        writer.bytes(Part { name, version, required }, b"x").unwrap();
        writer.finish(json!(null), sign).unwrap();
        let Unpacked { parts, skipped, .. } = unpack(&scratch, &bytes[..])?;
        Ok::<_, Error>((parts.len(), skipped.len(), scratch.at("staging").join(name).exists()))
    };
    refused!(with("log.jsonl2", 1, true), Error::UnknownPart(name) if name == "log.jsonl2");
    refused!(with("disks/a", 3, true), Error::Newer { found: 3, known: 2, .. });
    assert_eq!(with("disks/a", 2, false).unwrap(), (1, 0, true));
    assert_eq!(with("disks/a", 3, false).unwrap(), (0, 1, false));
    assert_eq!(with("later", 1, false).unwrap(), (0, 1, false));
}

#[test]
fn a_part_holds_only_what_is_chosen_and_may_be_one_file() {
    let scratch = Scratch::new();
    let source = scratch.tree("source", &[("a/hidden", b"1"), ("kept", b"22")]);
    fs::hard_link(source.join("a/hidden"), source.join("link")).unwrap();
    let choose = |path: &Path, _: &_| Ok(path != "a");
    let size = bundle::measure_chosen(&source, &choose).unwrap();
    assert_eq!(size, Size { bytes: 3, entries: 3 });
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, &lock(), size + Size::of_file(2), |_, _| ()).unwrap();
    writer.chosen(part("disks/folder"), &source, &choose).unwrap();
    writer.chosen(part("disks/file"), &source.join("kept"), &choose).unwrap();
    writer.finish(json!(null), sign).unwrap();
    unpack(&scratch, &bytes[..]).unwrap();
    let back = |path| scratch.at("staging/disks").join(path);
    assert_eq!(
        (back("folder/a").exists(), fs::read(back("folder/link")).unwrap()),
        (false, b"1".into())
    );
    assert_eq!(describe(&back("file")), describe(&source.join("kept")));
    refused!(bundle::measure_chosen(&source, &|_, _| Ok(false)), Error::Changed(_));
}

#[test]
fn staging_must_be_empty() {
    let scratch = Scratch::new();
    let staging = scratch.tree("staging", &[("mine", b"x")]);
    let result = bundle::unpack(&empty(&lock())[..], |_| Some(key(1)), &staging, KNOWN, |_, _| ());
    refused!(result, Error::Invalid(_));
    assert!(staging.join("mine").exists());
}

pub(crate) fn pack(source: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes, source).unwrap();
    bytes
}

/// Unpacks to `staging`, and checks that a failure leaves nothing there.
pub(crate) fn unpack(scratch: &Scratch, input: impl Read + Send) -> Result<Unpacked> {
    let staging = scratch.at("staging");
    bundle::unpack(input, |_| Some(key(1)), &staging, KNOWN, |_, _| ())
        .inspect_err(|_| assert_eq!(fs::read_dir(&staging).unwrap().count(), 0))
}

pub(crate) fn sign(manifest: &[u8]) -> String {
    blake3::hash(manifest).to_string()
}

fn write(out: impl io::Write + Send, source: &Path) -> Result<()> {
    let size = bundle::measure(source, &[])? + Size::of_file(3);
    let mut writer = Writer::new(out, &lock(), size, |_, _| ())?;
    writer.bytes(part("log.jsonl"), b"{}\n")?;
    writer.tree(part("disks/main"), source, &[])?;
    writer.finish(json!({"name": "sample"}), sign)
}

fn empty(lock: &Lock) -> Vec<u8> {
    let mut bytes = Vec::new();
    let writer = Writer::new(&mut bytes, lock, Size::default(), |_, _| ()).unwrap();
    writer.finish(json!(null), sign).unwrap();
    bytes
}

fn unpack_with(bytes: &[u8], key: Option<Key>, passphrase: bool) -> Result<Unpacked> {
    let keys = |wanted| {
        assert_eq!(wanted, passphrase);
        key
    };
    bundle::unpack(bytes, keys, &Scratch::new().at("staging"), KNOWN, |_, _| ())
}

pub(crate) fn part<Name>(name: Name) -> Part<Name> {
    Part { name, version: 1, required: true }
}

fn lock() -> Lock {
    Lock::Recipients(vec![bundle::identity_from_seed(&[1; 32]).1])
}

pub(crate) fn key(seed: u8) -> Key {
    Key::Identities(vec![bundle::identity_from_seed(&[seed; 32]).0])
}
