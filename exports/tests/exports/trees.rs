//! Trees to test with, and a description of one that shares no code with the crate.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, Uid, XattrFlags};

/// A temporary folder that can be removed whatever modes are in it.
pub(crate) struct Scratch(PathBuf);

impl Scratch {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap().keep())
    }

    pub(crate) fn at(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Makes a folder of files.
    pub(crate) fn tree(&self, name: &str, files: &[(&str, &[u8])]) -> PathBuf {
        let top = self.at(name);
        fs::create_dir_all(&top).unwrap();
        for (path, bytes) in files {
            fs::create_dir_all(top.join(path).parent().unwrap()).unwrap();
            fs::write(top.join(path), bytes).unwrap();
        }
        top
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        arc_exports::remove_tree(&self.0).unwrap();
    }
}

/// Bytes that do not compress.
pub(crate) fn noise(seed: u8, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(&[seed]).finalize_xof().fill(&mut bytes);
    bytes
}

/// Runs `test` where modes bind, which for root means a thread that has become `nobody`.
pub(crate) fn unprivileged(test: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        scope.spawn(|| {
            if rustix::process::geteuid().is_root() {
                rustix::thread::set_thread_uid(Uid::from_raw(65534)).unwrap();
            }
            test();
        });
    });
}

/// Runs `test` on random trees, each at `source` in its own scratch folder.
pub(crate) fn for_random_trees(test: impl Fn(&Scratch, &Path) + Sync) {
    unprivileged(|| {
        let seed = RngSeed::Fixed(1);
        let config =
            Config { cases: 40, rng_seed: seed, failure_persistence: None, ..<_>::default() };
        let result = TestRunner::new(config).run(&prop::collection::vec(node(), 0..24), |nodes| {
            let scratch = Scratch::new();
            plant(&scratch.at("source"), &nodes);
            test(&scratch, &scratch.at("source"));
            Ok(())
        });
        result.unwrap();
    });
}

/// One of each thing that a tree keeps, the same on every run.
pub(crate) fn plant_sample(top: &Path) {
    let node = |parent, name: &[u8], kind, mode| Node {
        parent,
        name: name.to_vec(),
        kind,
        mode,
        time: (1_700_000_000, 123_456_789),
        attribute: None,
    };
    let file = |text: &[u8]| Kind::File(vec![(0, text.to_vec())], 0);
    let attribute = Some((b"a=b%c".to_vec(), b"one\n\0two".to_vec()));
    let nodes = [
        node(0, b"bin", Kind::Folder, 0o2750),
        node(1, b"run", file(b"#!/bin/sh\n"), 0o755),
        node(0, b"empty", Kind::Folder, 0o500),
        Node { attribute, ..node(0, b"notes.txt", file(b"hello\n"), 0o644) },
        node(0, b"same", Kind::HardLink(0), 0o755),
        node(0, b"away", Kind::Symlink(b"../../nowhere".to_vec()), 0),
        node(0, b"pipe", Kind::Fifo, 0o600),
        node(0, b"sparse", Kind::File(vec![(1 << 20, b"middle".to_vec())], 1 << 20), 0o600),
        Node { time: (-2, 250_000_000), ..node(0, b"odd \xff\n", file(b""), 0) },
        node(0, &[b'n'; 200], file(b"long"), 0o444),
    ];
    plant(top, &nodes);
}

/// Everything that a tree should keep, by path.
pub(crate) fn describe(top: &Path) -> BTreeMap<PathBuf, String> {
    let mut found = BTreeMap::new();
    describe_into(top, Path::new(""), &mut found, &mut HashMap::new());
    found
}

pub(crate) fn whiteout(path: &Path) {
    rustix::fs::mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), 0).unwrap();
}

pub(crate) fn set_time(path: &Path, (tv_sec, tv_nsec): (i64, i64)) {
    let time = Timespec { tv_sec, tv_nsec };
    let times = Timestamps { last_access: time, last_modification: time };
    rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW).unwrap();
}

pub(crate) fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[derive(Clone, Debug)]
struct Node {
    /// One of the folders so far.
    parent: usize,
    name: Vec<u8>,
    kind: Kind,
    mode: u32,
    time: (i64, i64),
    attribute: Option<(Vec<u8>, Vec<u8>)>,
}

#[derive(Clone, Debug)]
enum Kind {
    Folder,
    /// Stretches of a hole and then data, and a last hole.
    File(Vec<(u64, Vec<u8>)>, u64),
    Symlink(Vec<u8>),
    /// To one of the other entries so far.
    HardLink(usize),
    Fifo,
    Whiteout,
}

fn node() -> impl Strategy<Value = Node> {
    use prop::collection::vec;
    let hole = || prop_oneof![3 => Just(0), 1 => 0..300_000u64];
    let length = prop_oneof![8 => 0..2000usize, 1 => 0..150_000usize];
    let data = (0..4u8, length)
        .prop_map(|(seed, length)| if seed == 0 { vec![0; length] } else { noise(seed, length) });
    let kind = prop_oneof![
        3 => Just(Kind::Folder),
        4 => (vec((hole(), data), 0..3), hole()).prop_map(|(data, end)| Kind::File(data, end)),
        1 => vec(1..=255u8, 1..200).prop_map(Kind::Symlink),
        2 => (0..99usize).prop_map(Kind::HardLink),
        1 => Just(Kind::Fifo),
        1 => Just(Kind::Whiteout),
    ];
    let name = prop_oneof![
        3 => "[a. -]{1,3}".prop_map(String::into_bytes),
        1 => vec((1..=255u8).prop_filter("a slash", |byte| *byte != b'/'), 1..=255),
    ];
    let mode = prop_oneof![Just(0), 0..0o10000u32];
    let time = (-2_000_000_000..2_000_000_000i64, prop_oneof![Just(0), 0..1_000_000_000i64]);
    let attribute = ("[a=%3D25\n]{1,6}".prop_map(String::into_bytes), vec(any::<u8>(), 0..200));
    (0..99usize, name, kind, mode, time, prop::option::of(attribute)).prop_map(
        |(parent, name, kind, mode, time, attribute)| Node {
            parent,
            name,
            kind,
            mode,
            time,
            attribute,
        },
    )
}

fn plant(top: &Path, nodes: &[Node]) {
    fs::create_dir(top).unwrap();
    let (mut folders, mut others, mut made) = (vec![top.to_owned()], Vec::new(), Vec::new());
    for node in nodes {
        let path = folders[node.parent % folders.len()].join(OsStr::from_bytes(&node.name));
        if path.symlink_metadata().is_ok() {
            continue;
        }
        match &node.kind {
            Kind::Folder => fs::create_dir(&path).unwrap(),
            Kind::File(stretches, last) => {
                let (file, mut end) = (File::create(&path).unwrap(), 0);
                for (hole, data) in stretches {
                    file.write_all_at(data, end + hole).unwrap();
                    end += hole + data.len() as u64;
                }
                file.set_len(end + last).unwrap();
            }
            Kind::Symlink(target) => symlink(OsStr::from_bytes(target), &path).unwrap(),
            Kind::HardLink(_) if others.is_empty() => continue,
            Kind::HardLink(other) => fs::hard_link(&others[other % others.len()], &path).unwrap(),
            Kind::Fifo => rustix::fs::mknodat(CWD, &path, FileType::Fifo, Mode::RUSR, 0).unwrap(),
            Kind::Whiteout => whiteout(&path),
        }
        if let (Some((name, value)), Kind::Folder | Kind::File(..)) = (&node.attribute, &node.kind)
        {
            let name = [b"user.", name.as_slice()].concat();
            rustix::fs::setxattr(&path, name, value, XattrFlags::empty()).unwrap();
        }
        if matches!(node.kind, Kind::Folder) { &mut folders } else { &mut others }
            .push(path.clone());
        made.push((path, node));
    }
    for (path, node) in made.iter().rev() {
        set_time(path, node.time);
        if !path.is_symlink() {
            set_mode(path, node.mode);
        }
    }
    set_time(top, (1_700_000_000, 0));
    set_mode(top, 0o755);
}

fn describe_into(
    path: &Path,
    name: &Path,
    found: &mut BTreeMap<PathBuf, String>,
    inodes: &mut HashMap<u64, PathBuf>,
) {
    let stat = path.symlink_metadata().unwrap();
    let mode = if stat.is_dir() { stat.mode() } else { stat.mode() & !0o6000 };
    let first = inodes.entry(stat.ino()).or_insert_with(|| name.to_owned());
    let mut text = format!("{mode:o} {}.{} {first:?}", stat.mtime(), stat.mtime_nsec());
    if stat.is_symlink() {
        text += &format!(" {:?}", fs::read_link(path).unwrap());
    } else if stat.file_type().is_char_device() {
        text = format!("{mode:o} {}.{} device {}", stat.mtime(), stat.mtime_nsec(), stat.rdev());
    } else if !stat.file_type().is_fifo() {
        set_mode(path, 0o700);
        let (mut list, mut value) = ([0; 4096], [0; 4096]);
        let length = rustix::fs::listxattr(path, &mut list).unwrap();
        for key in list[..length].split(|byte| *byte == 0).filter(|key| key.starts_with(b"user.")) {
            let length = rustix::fs::getxattr(path, key, &mut value).unwrap();
            text += &format!(" {}={}", key.escape_ascii(), value[..length].escape_ascii());
        }
        if stat.is_dir() {
            let children = fs::read_dir(path).unwrap().map(|child| child.unwrap().file_name());
            for child in children.collect::<std::collections::BTreeSet<_>>() {
                describe_into(&path.join(&child), &name.join(&child), found, inodes);
            }
        } else {
            text += &format!(" {}", blake3::hash(&fs::read(path).unwrap()));
        }
        set_mode(path, stat.mode());
    }
    found.insert(name.to_owned(), text);
}
