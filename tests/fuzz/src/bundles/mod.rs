//! Bundles and the trees in them, and the tar of `arc cp`.
//!
//! An input is a form, and then a whole bundle, a tar to seal, or lines from which to make a tar.

mod tar;

use std::io::{Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::LazyLock;

use arc_exports::bundle::{self, Key, Lock, Part, Size, Unpacked, Writer};
use arc_exports::tree_root;

use crate::input::{Input, Trickle};
use crate::scratch::Scratch;

const VECTOR: &[u8] = include_bytes!("../../../../spec/vectors/bundle-1.age");
const KNOWN: [(&str, u32); 2] = [("log.jsonl", 1), ("disks/", 1)];
/// The most bytes that are packed again. A hole of any size unpacks at once.
const MAX_REPACKED: u64 = 4 << 20;

/// The vector's identity.
static IDENTITY: LazyLock<age::pq::Identity> =
    LazyLock::new(|| bundle::identity_from_seed(&[1; 32]).0.parse().unwrap());
static RECIPIENT: LazyLock<age::pq::Recipient> = LazyLock::new(|| IDENTITY.to_public());
static KEY: LazyLock<String> = LazyLock::new(|| bundle::identity_from_seed(&[1; 32]).0.to_string());

pub(crate) fn run(input: &[u8]) -> bool {
    let (scratch, mut input) = (Scratch::new(), Input(input));
    scratch.put("outside/f", "text");
    for folder in ["in/first", "again"] {
        std::fs::create_dir_all(scratch.at(folder)).unwrap();
    }
    let (outside, staging) = (scratch.at("outside"), scratch.at("in/first"));
    scratch.sparing(&["", "in", "outside", "outside/f"], || match input.byte() % 4 {
        0 => check(&scratch, input.0),
        1 => check(&scratch, &seal(&tar::with_checksums(input.0.to_vec()))),
        2 => check(&scratch, &seal(&tar::bundle(input.0, &outside))),
        _ => arc_guest::archive::unpack(&tar::plain(input.0, &outside)[..], &staging, None).is_ok(),
    })
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let mut plain = Vec::new();
    let opened = age::Decryptor::new(VECTOR).unwrap().decrypt([&*IDENTITY as _].into_iter());
    zstd::Decoder::new(opened.unwrap()).unwrap().read_to_end(&mut plain).unwrap();
    let label = |name| format!(r#"comment={{"name":"{name}","version":1,"required":false}}"#);
    let disk = format!("5755\tdisks/a\t\t\t{}\n", label("disks/a"));
    let sparse = "GNU.sparse.major=1\tGNU.sparse.minor=0\tGNU.sparse.realsize=9000";
    let trees = [
        format!(
            "0644\tlog.jsonl\t\ttext\t{}\n0644\tnew\t\ttext\t{}",
            label("log.jsonl"),
            label("new")
        ),
        format!(
            "{disk}0600\tdisks/a/f\t\ttext\tSCHILY.xattr.user.a%3D=b\n1600\tdisks/a/g\tdisks/a/f"
        ),
        format!(
            "{disk}5500\tdisks/a/d\n2777\tdisks/a/d/l\t@\n6600\tdisks/a/p\t\t\tmtime=-1.000000001"
        ),
        format!(
            "{disk}2777\tdisks/a/l\t\t\tlinkpath=../../../../outside\n0000\t\t\t\tpath=disks/a/m\tsize=0"
        ),
        format!("{disk}0644\ts\t\t2|10|2|8000|2|~text\t{sparse}\tGNU.sparse.name=disks/a/s"),
    ];
    let copies =
        ["5755\ta\n2777\ta/l\t@\n0644\ta/f\t\ttext", "5700\t.\nL644\t\t\t./f\n0644\t\t\ttext"];
    let texts = trees.iter().map(|lines| format!("\x02{lines}"));
    let texts = texts.chain(copies.map(|lines| format!("\x03{lines}"))).map(String::into_bytes);
    texts.chain([[&[0], VECTOR].concat(), [vec![1], plain].concat()]).collect()
}

fn seal(tar: &[u8]) -> Vec<u8> {
    let lock = age::Encryptor::with_recipients([&*RECIPIENT as _].into_iter()).unwrap();
    let mut sealed = lock.wrap_output(Vec::new()).unwrap();
    sealed.write_all(&zstd::bulk::compress(tar, 1).unwrap()).unwrap();
    sealed.finish().unwrap()
}

fn check(scratch: &Scratch, sealed: &[u8]) -> bool {
    let (first, second) = (scratch.at("in/first"), scratch.at("again"));
    let Some((unpacked, declared)) = unpack(Trickle(sealed, 1021), &first) else {
        assert_eq!(first.read_dir().unwrap().count(), 0, "a refused bundle left something");
        return false;
    };
    assert!(weigh(&first) <= declared);
    if declared > MAX_REPACKED {
        return true;
    }
    // Whatever was taken in can be sent on, and arrives the same.
    let (mut again, lock) = (Vec::new(), Lock::Recipients(vec![RECIPIENT.to_string()]));
    let room = Size { bytes: u64::MAX, entries: u64::MAX };
    let mut writer = Writer::new(&mut again, &lock, room, |_, _| ()).unwrap();
    let is_tree = |part: &&Part| first.join(&part.name).is_dir();
    let trees: Vec<&Part> = unpacked.parts.iter().filter(is_tree).collect();
    for part in &trees {
        writer.tree((*part).clone(), &first.join(&part.name), &[]).unwrap();
    }
    writer.finish(unpacked.about, |_| String::new()).unwrap();
    unpack(&again[..], &second).unwrap();
    for Part { name, .. } in trees {
        let [before, after] = [&first, &second].map(|top| tree_root(&top.join(name), &[]).unwrap());
        assert_eq!(before, after);
    }
    true
}

/// With the bytes that the bundle declares.
fn unpack(sealed: impl Read + Send, staging: &Path) -> Option<(Unpacked, u64)> {
    let (key, mut declared) = (Key::Identities(vec![KEY.clone().into()]), 0);
    let progress = |done, all| {
        assert!(done <= all);
        declared = all;
    };
    let unpacked = bundle::unpack(sealed, |_| Some(key), staging, &KNOWN, progress).ok()?;
    Some((unpacked, declared))
}

/// The bytes in a tree's files, of which none may lend its owner's rights or reach a driver.
fn weigh(path: &Path) -> u64 {
    let Ok(stat) = path.symlink_metadata() else { return 0 };
    assert!(stat.is_dir() || stat.mode() & 0o6000 == 0, "{path:?} is set-ID");
    assert!(stat.rdev() == 0 && !stat.file_type().is_block_device(), "{path:?} is a device");
    if stat.is_dir() {
        return path.read_dir().into_iter().flatten().flatten().map(|it| weigh(&it.path())).sum();
    }
    if stat.is_file() { stat.len() / stat.nlink() } else { 0 }
}
