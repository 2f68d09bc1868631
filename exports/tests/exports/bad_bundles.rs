//! Bundles that are correctly encrypted, with tars that our writer would never make.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;

use arc_exports::bundle::{Unpacked, identity_from_seed};
use arc_exports::{Error, Result};
use serde_json::{Value, json};
use tar::EntryType::{self, Char, Directory, GNULongName, Link, Regular, Symlink};

use crate::bundle::{pack, unpack};
use crate::refused;
use crate::trees::{Scratch, noise, plant_sample};

#[test]
fn a_tar_from_another_writer_is_accepted() {
    let tar = Tar::disk().file("disks/a/f").link(Link, "disks/a/g", "disks/a/f");
    let tar = tar.device(Char, 0, 0);
    assert_eq!(tar.open().unwrap().signature, "signed");
}

#[test]
fn other_files_are_not_bundles() {
    let scratch = Scratch::new();
    let tar = Tar::bare().file("other").bytes();
    let others =
        [vec![], noise(1, 999), encrypt(b""), encrypt(b"a letter"), seal(b"text"), seal(&tar)];
    for bytes in others {
        refused!(unpack(&scratch, &bytes[..]), Error::NotABundle);
    }
}

#[test]
fn a_newer_format_is_named() {
    let tar = Tar::bare().data("arc-bundle.json", br#"{"arc_bundle":2,"size":"other"}"#);
    refused!(tar.open(), Error::Newer { found: 2, known: 1, .. });
}

#[test]
fn nothing_lands_outside() {
    let outside = Scratch::new();
    let folder = outside.tree("victim", &[("file", b"mine")]);
    let folder = folder.to_str().unwrap();
    let file = format!("{folder}/file");
    let linked = || Tar::disk().link(Symlink, "disks/a/l", folder);
    for tar in [
        Tar::disk().file("disks/a/../x"),
        Tar::disk().file("disks/a//x"),
        Tar::disk().file("disks/a/x\0y"),
        Tar::disk().file("disks/ab"),
        Tar::disk().file("disks/a/no/parent"),
        Tar::disk().file(&file),
        Tar::new().file("unlabelled"),
        Tar::new().part("disks/../../x").file("disks/../../x"),
        Tar::new().part(&file).file(&file),
        Tar::new().part("disks/a").link(Symlink, "disks/a", folder),
        Tar::new().part("disks/a").file("disks/a").file("disks/a/x"),
        linked().file("disks/a/l/new"),
        linked().link(Link, "disks/a/m", "disks/a/l/file"),
        Tar::disk().link(Link, "disks/a/h", &file),
        Tar::disk().link(Link, "disks/a/h", "disks/a/../../../x"),
        Tar::disk().link(Link, "disks/a/h", "disks/a/later"),
        Tar::disk().link(Link, "disks/a/h", "disks/a"),
        Tar::disk().part("disks/b").folder("disks/b").link(Link, "disks/b/h", "disks/a/f"),
    ] {
        refused!(tar.open(), Error::Outside(_));
    }
    for tar in [
        linked().folder("disks/a/l").file("disks/a/l/new"),
        linked().part("disks/a/l/new").file("disks/a/l/new"),
        Tar::disk().link(Symlink, "disks/a/l", &file).file("disks/a/l"),
    ] {
        refused!(tar.open(), Error::Damaged(_));
    }
    assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
    assert_eq!(fs::read(&file).unwrap(), b"mine");
    assert_eq!(fs::metadata(&file).unwrap().nlink(), 1);
}

#[test]
fn repeats_devices_and_set_id_files_are_refused() {
    for tar in [
        Tar::disk().file("disks/a/f").file("disks/a/f"),
        Tar::disk().file("disks/a/g").file("disks/a/f"),
        Tar::disk().file("disks/a/f").link(Link, "disks/a/g", "disks/a/f").file("disks/a/g"),
        Tar::disk().folder("disks/a"),
        Tar::disk().part("disks/a").folder("disks/a"),
        Tar::disk().device(Char, 1, 3),
        Tar::disk().device(Char, 0, 1),
        Tar::disk().device(EntryType::Block, 0, 0),
        Tar::disk().entry(GNULongName, "disks/a/x", 0o666, b"name"),
        Tar::disk().entry(Regular, "disks/a/su", 0o4755, b""),
        Tar::disk().entry(Regular, "disks/a/sg", 0o2755, b""),
        Tar::disk().record("SCHILY.xattr.security.capability", "x").file("disks/a/f"),
        Tar::disk().record("SCHILY.acl.access", "x").file("disks/a/f"),
        Tar::disk().record("path", "disks/a/other").file("disks/a/f"),
        Tar::disk().link(Symlink, "disks/a/l", ""),
    ] {
        refused!(tar.open(), Error::Damaged(_));
    }
}

#[test]
fn the_declared_size_binds() {
    let many = (0..500).fold(Tar::disk(), |tar, n| tar.folder(&format!("disks/a/{n:03}")));
    refused!(many.open(), Error::PastDeclaredSize);
    refused!(Tar::disk().data("disks/a/f", &[0; 10_001]).open(), Error::PastDeclaredSize);
    refused!(Tar::disk().sparse(10_001, "0\n", b"").open(), Error::PastDeclaredSize);
    Tar::disk().sparse(10_000, "1\n9999\n1\n", b"x").open().unwrap();
    for map in ["1\n10000\n1\n", "2\n5\n1\n0\n0\n", "1\n0\n2\n", "1\n18446744073709551615\n1\n"] {
        refused!(Tar::disk().sparse(10_000, map, b"x").open(), Error::Damaged(_));
    }
}

#[test]
fn headers_depth_and_windows_are_bounded() {
    let deep =
        (1..=257).fold(Tar::disk(), |tar, n| tar.folder(&format!("disks/a{}", "/d".repeat(n))));
    for tar in [
        deep,
        Tar::disk().file(&format!("disks/a/{}", "n".repeat(256))),
        Tar::disk().record("SCHILY.xattr.user.a", &"x".repeat(1 << 20)).file("disks/a/f"),
        Tar::disk().sparse(10, "9999999999\n", b""),
        Tar::disk().data("arc-manifest.json", &vec![b' '; (1 << 20) + 1]),
    ] {
        refused!(tar.open(), Error::Limit(_));
    }
    let scratch = Scratch::new();
    let mut wide = zstd::Encoder::new(Vec::new(), 1).unwrap();
    wide.window_log(26).unwrap();
    wide.write_all(&Tar::disk().finish(|_| ())).unwrap();
    refused!(unpack(&scratch, &encrypt(&wide.finish().unwrap())[..]), Error::Damaged(_));
    let endless = [&b"age-encryption.org/v1\n"[..], &b"-> a\n\n".repeat(20_000)].concat();
    refused!(unpack(&scratch, &endless[..]), Error::Damaged(_));
}

#[test]
fn the_manifest_must_match_and_come_last() {
    let whole = || Tar::disk().data("disks/a/f", b"original");
    let mut swapped = whole().finish(|_| ());
    let at = swapped.windows(8).position(|text| text == b"original").unwrap();
    swapped[at] = b'O';
    for tar in [
        swapped,
        whole().finish(|manifest| manifest["parts"] = json!([])),
        whole().finish(|manifest| manifest["parts"][0]["version"] = json!(2)),
        whole().finish(|manifest| manifest["arc_bundle"] = json!(2)),
        whole().bytes(),
        [whole().finish(|_| ()), whole().bytes()].concat(),
    ] {
        refused!(unpack(&Scratch::new(), &seal(&tar)[..]), Error::Damaged(_));
    }
}

#[test]
fn no_change_to_the_tar_passes_or_panics() {
    let scratch = Scratch::new();
    plant_sample(&scratch.at("source"));
    let identity: age::pq::Identity = identity_from_seed(&[1; 32]).0.parse().unwrap();
    let packed = age::decrypt(&identity, &pack(&scratch.at("source"))).unwrap();
    let tar = zstd::decode_all(&packed[..]).unwrap();
    let manifest = tar.windows(17).position(|text| text == b"arc-manifest.json").unwrap();
    let places = (0..manifest).filter(|at| tar[*at] != 0).step_by(23);
    for (at, flip) in places.zip(noise(1, tar.len())) {
        let mut altered = tar.clone();
        altered[at] ^= 1 << (flip % 8);
        assert!(unpack(&scratch, &seal(&altered)[..]).is_err(), "byte {at}");
    }
}

/// A tar written by the `tar` crate, which declares 10,000 bytes and 300 entries.
struct Tar {
    builder: tar::Builder<Vec<u8>>,
    /// For the next entry.
    records: Vec<(String, String)>,
    parts: Vec<Value>,
}

impl Tar {
    fn bare() -> Self {
        Self { builder: tar::Builder::new(Vec::new()), records: Vec::new(), parts: Vec::new() }
    }

    fn new() -> Self {
        let opening = br#"{"arc_bundle":1,"size":{"bytes":10000,"entries":300}}"#;
        Self::bare().data("arc-bundle.json", opening)
    }

    fn disk() -> Self {
        Self::new().part("disks/a").folder("disks/a")
    }

    fn part(mut self, name: &str) -> Self {
        let part = json!({"name": name, "version": 1, "required": true});
        self.parts.push(part.clone());
        self.record("comment", &part.to_string())
    }

    fn record(mut self, key: &str, value: &str) -> Self {
        self.records.push((key.into(), value.into()));
        self
    }

    fn folder(self, path: &str) -> Self {
        self.entry(Directory, path, 0o755, b"")
    }

    fn file(self, path: &str) -> Self {
        self.data(path, b"theirs")
    }

    fn data(self, path: &str, data: &[u8]) -> Self {
        self.entry(Regular, path, 0o644, data)
    }

    fn link(self, kind: EntryType, path: &str, target: &str) -> Self {
        self.record("linkpath", target).entry(kind, path, 0o777, b"")
    }

    fn device(mut self, kind: EntryType, major: u32, minor: u32) -> Self {
        let mut header = tar::Header::new_ustar();
        header.set_entry_type(kind);
        header.set_mode(0);
        header.set_size(0);
        header.set_device_major(major).and_then(|()| header.set_device_minor(minor)).unwrap();
        self.builder.append_data(&mut header, "disks/a/node", &b""[..]).unwrap();
        self
    }

    fn sparse(self, length: u64, map: &str, data: &[u8]) -> Self {
        let mut stored = map.as_bytes().to_vec();
        stored.resize(512, 0);
        stored.extend(data);
        self.record("GNU.sparse.major", "1")
            .record("GNU.sparse.minor", "0")
            .record("GNU.sparse.name", "disks/a/sparse")
            .record("GNU.sparse.realsize", &length.to_string())
            .data("unused", &stored)
    }

    fn entry(mut self, kind: EntryType, path: &str, mode: u32, data: &[u8]) -> Self {
        self = self.record("path", path);
        let records = std::mem::take(&mut self.records);
        let mut text = String::new();
        for (key, value) in records {
            text += &format!("{:08} {key}={value}\n", key.len() + value.len() + 11);
        }
        for (kind, data) in [(EntryType::XHeader, text.as_bytes()), (kind, data)] {
            let mut header = tar::Header::new_ustar();
            header.set_entry_type(kind);
            header.set_mode(mode);
            header.set_size(data.len() as u64);
            header.set_cksum();
            self.builder.append(&header, data).unwrap();
        }
        self
    }

    fn bytes(self) -> Vec<u8> {
        self.builder.into_inner().unwrap()
    }

    fn finish(self, edit: impl FnOnce(&mut Value)) -> Vec<u8> {
        let hash = blake3::hash(self.builder.get_ref()).to_string();
        let mut manifest =
            json!({"arc_bundle": 1, "parts": self.parts, "blake3": hash, "about": 0});
        edit(&mut manifest);
        let tar = self.data("arc-manifest.json", manifest.to_string().as_bytes());
        tar.data("arc-manifest.sig", b"signed").bytes()
    }

    fn open(self) -> Result<Unpacked> {
        unpack(&Scratch::new(), &seal(&self.finish(|_| ()))[..])
    }
}

fn seal(tar: &[u8]) -> Vec<u8> {
    encrypt(&zstd::encode_all(tar, 1).unwrap())
}

fn encrypt(bytes: &[u8]) -> Vec<u8> {
    let recipient: age::pq::Recipient = identity_from_seed(&[1; 32]).1.parse().unwrap();
    age::encrypt(&recipient, bytes).unwrap()
}
