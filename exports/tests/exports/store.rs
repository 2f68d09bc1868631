//! Snapshots, restores, searches, copies and collections.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use arc_exports::{Error, Root, Store, Take, tree_root};

use crate::refused;
use crate::trees::{Scratch, describe, for_random_trees, noise, set_mode, set_time};

#[test]
fn random_trees_come_back_the_same() {
    for_random_trees(|scratch, source| {
        let before = describe(source);
        let (mut store, mut other) = (open(scratch), Store::open(&scratch.at("other")).unwrap());
        let first = store.snapshot(source, &cached(scratch)).unwrap();
        assert_eq!(describe(source), before, "a snapshot leaves its source as it was");
        let second = store.snapshot(source, &cached(scratch)).unwrap();
        assert_eq!((second.root, second.added), (first.root, 0));

        store.copy_to(first.root, &mut other).unwrap();
        assert_eq!(other.gc(&[first.root]).unwrap(), 0);
        other.restore(first.root, &scratch.at("back"), None).unwrap();
        assert_eq!(describe(&scratch.at("back")), before);
        assert_eq!(tree_root(&scratch.at("back"), &[]).unwrap(), first.root);
    });
}

#[test]
fn a_small_change_to_a_big_file_adds_little() {
    let (scratch, mut bytes) = (Scratch::new(), noise(1, 20 << 20));
    let (source, mut store) = (scratch.tree("source", &[("big", &bytes)]), open(&scratch));
    take(&mut store, &source);
    bytes.insert(1 << 20, 7);
    fs::write(source.join("big"), &bytes).unwrap();
    let snapshot = store.snapshot(&source, &Take::default()).unwrap();
    assert_eq!((snapshot.files, snapshot.bytes), (1, bytes.len() as u64));
    assert!(snapshot.added < 2 << 20, "{snapshot:?}");
    assert!(store.gc(&[snapshot.root]).unwrap() > 0);
    store.restore(snapshot.root, &scratch.at("back"), None).unwrap();
    assert!(fs::read(scratch.at("back/big")).unwrap() == bytes);
}

#[test]
fn holes_cost_nothing_and_stay_holes() {
    let scratch = Scratch::new();
    let (source, mut store) = (scratch.tree("source", &[]), open(&scratch));
    File::create(source.join("vast")).unwrap().write_all_at(b"end", 1 << 40).unwrap();
    let root = take(&mut store, &source);
    store.restore(root, &scratch.at("back"), None).unwrap();
    let back = scratch.at("back/vast").metadata().unwrap();
    assert!(back.len() == (1 << 40) + 3 && back.blocks() < 64);
    assert_eq!(store.search(root, &[b"\0\0end"]).unwrap(), [(0, "vast".into())]);
}

#[test]
fn set_id_bits_sockets_and_excluded_paths_are_left_out() {
    let scratch = Scratch::new();
    let files: [(&str, &[u8]); 3] = [("run", b"x"), (".cache/a", b"x"), ("sub/.cache", b"x")];
    let (source, mut store) = (scratch.tree("source", &files), open(&scratch));
    set_mode(&source.join("run"), 0o6755);
    std::os::unix::net::UnixListener::bind(source.join("socket")).unwrap();
    let options = Take { exclude: vec!["./.cache/".into()], cache: None };
    let root = store.snapshot(&source, &options).unwrap().root;
    store.restore(root, &scratch.at("back"), None).unwrap();
    let paths: Vec<_> = describe(&scratch.at("back")).into_keys().collect();
    assert_eq!(paths, ["", "run", "sub", "sub/.cache"].map(PathBuf::from));
    assert_eq!(scratch.at("back/run").metadata().unwrap().mode() & 0o7777, 0o755);
    refused!(tree_root(&source, &["../x".into()]), Error::Invalid(_));
}

#[test]
fn a_restore_has_the_given_owner_and_the_same_root() {
    let scratch = Scratch::new();
    crate::trees::plant_sample(&scratch.at("source"));
    let (mut store, me) = (open(&scratch), scratch.at("source").metadata().unwrap());
    let owner = if me.uid() == 0 { (1234, 5678) } else { (me.uid(), me.gid()) };
    let root = take(&mut store, &scratch.at("source"));
    store.restore(root, &scratch.at("back"), Some(owner)).unwrap();
    for path in describe(&scratch.at("back")).keys() {
        let stat = scratch.at("back").join(path).symlink_metadata().unwrap();
        assert_eq!((stat.uid(), stat.gid()), owner, "{path:?}");
    }
    assert_eq!(tree_root(&scratch.at("back"), &[]).unwrap(), root);
}

#[test]
fn the_cache_sees_a_change_that_keeps_size_and_time() {
    let scratch = Scratch::new();
    let (source, mut store) =
        (scratch.tree("source", &[("a/b", b""), ("a.b", b"")]), open(&scratch));
    for round in 0..20 {
        fs::write(source.join("a.b"), [round]).unwrap();
        set_time(&source.join("a.b"), (5, 0));
        let root = store.snapshot(&source, &cached(&scratch)).unwrap().root;
        assert_eq!(root, tree_root(&source, &[]).unwrap());
    }
}

#[test]
fn the_cache_spares_reads_and_outlives_a_collection_or_damage() {
    let scratch = Scratch::new();
    let files: [(&str, &[u8]); 2] = [("a/b", &noise(1, 1 << 20)), ("a.b", &noise(2, 1 << 20))];
    let (source, mut store) = (scratch.tree("source", &files), open(&scratch));
    // Files are cached only once the file system's clock has moved past them.
    let changed = |path: PathBuf| path.metadata().map(|it| (it.ctime(), it.ctime_nsec())).unwrap();
    while changed(scratch.tree("clock", &[("now", b"x")]).join("now"))
        <= changed(source.join("a.b"))
    {}
    let root = store.snapshot(&source, &cached(&scratch)).unwrap().root;

    let before = bytes_read();
    assert_eq!(store.snapshot(&source, &cached(&scratch)).unwrap().root, root);
    assert!(bytes_read() - before < 100_000);

    store.gc(&[]).unwrap();
    assert!(store.snapshot(&source, &cached(&scratch)).unwrap().added > 2 << 20);
    let cache = fs::read(scratch.at("cache")).unwrap();
    for at in (0..cache.len()).step_by(61) {
        let mut damaged = cache.clone();
        damaged[at] ^= 1;
        fs::write(scratch.at("cache"), damaged).unwrap();
        assert_eq!(store.snapshot(&source, &cached(&scratch)).unwrap().root, root);
    }
}

#[test]
fn search_looks_everywhere() {
    let (scratch, big) = (Scratch::new(), noise(1, 3 << 20));
    let files: [(&str, &[u8]); 4] =
        [("big", &big), ("one/x", b"a two b two"), ("th/ree/x", b""), ("marked", b"")];
    let (source, mut store) = (scratch.tree("source", &files), open(&scratch));
    symlink("to/four", source.join("link")).unwrap();
    let flags = rustix::fs::XattrFlags::empty();
    rustix::fs::setxattr(source.join("marked"), "user.five", b"=six=", flags).unwrap();
    let root = take(&mut store, &source);
    // Longer than any chunk, so it must cross a boundary.
    let across = &big[500_000..1_600_000];
    let needles: [&[u8]; 9] =
        [across, b"a two", b"th/ree", b"four", b"five", b"=six", b"one/x", b"absent", b""];
    let mut hits = store.search(root, &needles).unwrap();
    hits.sort();
    let paths = ["big", "one/x", "th/ree", "link", "marked", "marked", "one/x"];
    assert_eq!(hits, paths.map(PathBuf::from).into_iter().enumerate().collect::<Vec<_>>());
}

#[test]
fn a_collection_drops_only_what_is_not_kept() {
    let (scratch, shared) = (Scratch::new(), noise(1, 50_000));
    let old = scratch.tree("old", &[("shared", &shared), ("own", &noise(2, 50_000))]);
    let (new, mut store) = (scratch.tree("new", &[("shared", &shared)]), open(&scratch));
    let (dropped, kept) = (take(&mut store, &old), take(&mut store, &new));
    refused!(store.gc(&[[9; 32]]), Error::NoSnapshot(_));
    assert!(store.has(dropped));
    assert!((50_000..51_000).contains(&store.gc(&[kept]).unwrap()));
    refused!(store.restore(dropped, &scratch.at("back"), None), Error::NoSnapshot(_));
    store.restore(kept, &scratch.at("back"), None).unwrap();
    assert_eq!(describe(&scratch.at("back")), describe(&new));
    refused!(store.restore(kept, &old, None), Error::Io { .. });
    assert!(old.join("own").exists());
}

#[test]
fn damage_is_found_and_does_not_spread() {
    let scratch = Scratch::new();
    let (source, mut store) = (scratch.tree("source", &[("a", &noise(1, 9000))]), open(&scratch));
    let root = take(&mut store, &source);
    let pack = fs::read_dir(scratch.at("store/packs")).unwrap().next().unwrap().unwrap().path();
    let file = File::options().write(true).open(&pack).unwrap();
    file.write_all_at(b"flipped", 4000).unwrap();
    refused!(store.restore(root, &scratch.at("back"), None), Error::Damaged(_));
    assert!(!scratch.at("back").exists());
    let mut other = Store::open(&scratch.at("other")).unwrap();
    refused!(store.copy_to(root, &mut other), Error::Damaged(_));
    assert!(!other.has(root));

    drop(store);
    for length in [file.metadata().unwrap().len() - 1, 20, 0] {
        file.set_len(length).unwrap();
        refused!(Store::open(&scratch.at("store")), Error::Damaged(_));
    }
}

#[test]
fn a_store_is_locked_and_versioned() {
    let scratch = Scratch::new();
    let store = open(&scratch);
    let folder = File::open(scratch.at("store")).unwrap();
    assert!(folder.try_lock().is_err());
    drop(store);
    fs::write(scratch.at("store/format"), "arc-store 2\n").unwrap();
    refused!(Store::open(&scratch.at("store")), Error::Newer { found: 2, .. });
    refused!(Store::open(&scratch.tree("home", &[("a", b"")])), Error::Invalid(_));
}

#[test]
fn depth_is_bounded_and_a_linked_top_is_refused() {
    let scratch = Scratch::new();
    let deepest = "d/".repeat(255) + "f";
    let (source, mut store) = (scratch.tree("source", &[(&deepest, b"x")]), open(&scratch));
    let root = take(&mut store, &source);
    store.restore(root, &scratch.at("back"), None).unwrap();
    scratch.tree("source", &[(&format!("d/{deepest}"), b"x")]);
    refused!(tree_root(&source, &[]), Error::Limit(_));
    symlink("back", scratch.at("link")).unwrap();
    refused!(tree_root(&scratch.at("link"), &[]), Error::Io { .. });
}

pub(crate) fn open(scratch: &Scratch) -> Store {
    Store::open(&scratch.at("store")).unwrap()
}

pub(crate) fn take(store: &mut Store, source: &Path) -> Root {
    store.snapshot(source, &Take::default()).unwrap().root
}

pub(crate) fn cached(scratch: &Scratch) -> Take {
    Take { exclude: Vec::new(), cache: Some(scratch.at("cache")) }
}

fn bytes_read() -> u64 {
    let counts = fs::read_to_string("/proc/thread-self/io").unwrap();
    counts.split_whitespace().nth(1).unwrap().parse().unwrap()
}
