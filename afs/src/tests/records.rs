//! What the gate is told, and what it is charged.

use std::fs;

use fuser::Errno;

use super::scene::{Scene, errno, eventually, path};
use crate::Reach;
use crate::provider::{Access, Edit, Extent, New, Rename};
use crate::world::{Caching, MAX_HASHED, Opening, Settings};

fn content(scene: &Scene, at: &str) -> Option<[u8; 32]> {
    scene.clerk.books().contents[&path(at)]
}

fn hash(bytes: &[u8]) -> Option<[u8; 32]> {
    Some(blake3::hash(bytes).into())
}

/// The bytes settled since the log was last taken. A quiet second may split a change anywhere.
fn charged(scene: &Scene) -> u64 {
    scene.world.settle();
    let settled = scene.log().into_iter().filter(|line| line.starts_with("done"));
    settled.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

#[test]
fn a_read_is_recorded_once_for_each_version() {
    let scene = Scene::new();
    scene.put("w/f", "one");
    for _ in 0..2 {
        scene.list("/w").unwrap();
        scene.read("/w/f").unwrap();
        scene.world.forget(scene.node("/w/f"), u64::MAX);
    }
    assert_eq!(scene.log(), ["read /w 0", "read /w/f 3"]);
    assert_eq!(content(&scene, "/w/f"), hash(b"one"));
    scene.put("w/f", "other");
    scene.world.read(scene.node("/w/f"), 4, 1, |_| ()).unwrap();
    assert_eq!(scene.log(), ["read /w/f 5"]);
    assert_eq!(content(&scene, "/w/f"), hash(b"other"));
}

#[test]
fn the_worlds_own_changes_are_not_read_again() {
    let scene = Scene::new();
    let file = scene.create("/w/f", "mine").unwrap();
    scene.world.set(file, Settings { mode: Some(0o600), ..Settings::default() }).unwrap();
    scene.link("/w/f", "/w/g").unwrap();
    scene.rename("/w/g", "/w/h", Rename::Replace).unwrap();
    scene.remove("/w/f", false).unwrap();
    scene.log();
    assert_eq!(scene.read("/w/h").unwrap(), "mine");
    assert!(scene.log().is_empty());
    // Writing to a file is no way to read it for free.
    scene.put("w/theirs", "theirs");
    scene.edit("/w/theirs", Edit::Append(b"!")).unwrap();
    scene.read("/w/theirs").unwrap();
    assert!(scene.log().contains(&"read /w/theirs 7".into()));
}

#[test]
fn a_large_file_is_recorded_without_its_hash() {
    let scene = Scene::new();
    for (size, hashed) in [(MAX_HASHED, true), (MAX_HASHED + 1, false)] {
        fs::File::create(scene.host("w/f")).unwrap().set_len(size).unwrap();
        scene.open("/w/f", Opening::Read).unwrap();
        assert_eq!(scene.log(), [format!("read /w/f {size}")]);
        assert_eq!(content(&scene, "/w/f").is_some(), hashed);
    }
}

#[test]
fn a_change_is_settled_at_close_sync_rename_and_removal() {
    let endings: [fn(&Scene); 6] = [
        |scene| scene.world.release(scene.node("/w/d/f"), Access::Write),
        |scene| scene.world.sync(scene.node("/w/d/f"), true).unwrap(),
        |scene| scene.rename("/w/d/f", "/w/g", Rename::Replace).unwrap(),
        |scene| scene.rename("/w/d", "/w/e", Rename::Replace).unwrap(),
        |scene| scene.remove("/w/d/f", false).unwrap(),
        |scene| scene.world.settle(),
    ];
    for end in endings {
        let scene = Scene::new();
        scene.put("w/d/f", "a");
        let file = scene.open("/w/d/f", Opening::Write).unwrap();
        assert!(scene.log().is_empty());
        scene.world.edit(file, Edit::Append(b"bc")).unwrap();
        end(&scene);
        assert_eq!(scene.log()[..2], ["begin Write /w/d/f", "done /w/d/f 2"]);
    }
}

#[test]
fn a_change_is_settled_when_it_falls_quiet() {
    let scene = Scene::new();
    scene.put("w/f", "");
    for expected in ["x", "xx"] {
        scene.edit("/w/f", Edit::Append(b"x")).unwrap();
        eventually(|| scene.clerk.books().open.is_empty());
        assert_eq!(scene.log(), ["begin Write /w/f", "done /w/f 1"]);
        assert_eq!(content(&scene, "/w/f"), hash(expected.as_bytes()));
    }
}

#[test]
fn a_write_costs_its_bytes_or_its_growth() {
    let scene = Scene::new();
    scene.put("w/f", "0123456789");
    let extent = |offset, length, keep_size| Extent { offset, length, keep_size };
    for (edit, cost) in [
        (Edit::Write(0, b"abc"), 3),
        (Edit::Write(99, b"x"), 90),
        (Edit::Resize(150), 50),
        (Edit::Resize(100), 0),
        (Edit::Reserve(extent(0, 120, false)), 20),
        (Edit::Reserve(extent(120, 30, true)), 30),
        (Edit::Punch(extent(0, 999, true)), 0),
    ] {
        scene.edit("/w/f", edit).unwrap();
        assert_eq!(charged(&scene), cost, "{edit:?}");
    }
}

#[test]
fn budgets_stop_the_first_byte_too_many() {
    let scene = Scene::new();
    scene.put("w/long", "12345");
    scene.put("w/short", "1234");
    scene.clerk.books().read_budget = Some(4);
    assert_eq!(errno(scene.open("/w/long", Opening::Read)), Errno::EDQUOT);
    assert_eq!(errno(scene.read("/w/long")), Errno::EDQUOT);
    assert_eq!(scene.read("/w/short").unwrap(), "1234");
    scene.clerk.books().write_budget = Some(100);
    std::thread::scope(|scope| {
        for name in ["/w/long", "/w/short", "/w/long", "/w/short"] {
            let scene = &scene;
            scope.spawn(move || while scene.edit(name, Edit::Append(b"x")).is_ok() {});
        }
    });
    assert_eq!(scene.get("w/long").len() + scene.get("w/short").len(), 109);
    assert_eq!(errno(scene.edit("/w/long", Edit::Resize(999))), Errno::EDQUOT);
}

#[test]
fn every_attempt_on_a_read_only_path_reaches_the_gate() {
    let scene = Scene::new();
    scene.put("w/f", "f");
    scene.grant("/w", Reach::Read);
    let chmod = Settings { mode: Some(0), ..Settings::default() };
    let attempts = [
        (errno(scene.open("/w/f", Opening::Write)), "Write /w/f"),
        (errno(scene.open("/w/f", Opening::Overwrite)), "Write /w/f"),
        (errno(scene.edit("/w/f", Edit::Append(b"x"))), "Write /w/f"),
        (errno(scene.create("/w/g", "")), "Write /w/g"),
        (errno(scene.make("/w/g", New::Folder(0o755))), "Create /w/g"),
        (errno(scene.world.set(scene.node("/w/f"), chmod)), "Attr /w/f"),
        (errno(scene.link("/w/f", "/w/g")), "Link /w/f /w/g"),
        (errno(scene.rename("/w/f", "/w/g", Rename::Replace)), "Rename /w/f /w/g"),
        (errno(scene.remove("/w/f", false)), "Delete /w/f"),
    ];
    let expected = attempts.map(|(errno, what)| {
        assert_eq!(errno, Errno::EROFS, "{what}");
        format!("refused {what}")
    });
    assert_eq!((scene.log(), scene.get("w/f")), (expected.to_vec(), "f".into()));
}

#[test]
fn a_passage_lists_only_the_way_and_is_not_recorded() {
    let scene = Scene::new();
    for name in ["data/a/in/f", "data/a/out", "data/b/f", "bare/f"] {
        scene.put(name, "f");
    }
    scene.attach("/far/data", "data", Reach::Read);
    scene.attach("/far/bare", "bare", Reach::Read);
    scene.clerk.books().grants = [(path("/far/data/a/in"), Reach::Read)].into();
    for (folder, only) in
        [("/", "far"), ("/far", "data"), ("/far/data", "a"), ("/far/data/a", "in")]
    {
        assert_eq!(scene.list(folder).unwrap(), [only]);
    }
    assert!(scene.log().is_empty());
    for name in ["/w", "/nothing", "/far/bare", "/far/data/a/out"] {
        assert_eq!(errno(scene.find(name)), Errno::ENOENT);
        assert_eq!(scene.log(), [format!("missed {name}")]);
    }
}

#[test]
fn inode_numbers_outlast_renames_and_restarts() {
    let mut scene = Scene::new();
    let file = scene.create("/w/f", "").unwrap();
    assert_eq!(scene.link("/w/f", "/w/g").unwrap().node, file);
    scene.rename("/w/f", "/w/h", Rename::Replace).unwrap();
    scene.attach("/w", "w", Reach::Write);
    assert_eq!(scene.node("/w/h"), file);
    scene.reopen();
    assert_eq!(scene.node("/w/g"), file);
}

#[test]
fn a_cache_is_kept_only_for_the_same_version() {
    let scene = Scene::new();
    scene.put("w/f", "one");
    let file = scene.node("/w/f");
    let open = || scene.world.open(file, Opening::Read).unwrap();
    assert_eq!([open(), open()], [Caching::DropPages, Caching::Keep]);
    scene.put("w/f", "other");
    assert_eq!([open(), open()], [Caching::DropAll, Caching::Keep]);
}

#[test]
fn descriptors_stay_bounded_however_many_files_are_open() {
    let scene = Scene::new();
    let top = scene.node("/w");
    let create = |index: u32| scene.world.create((top, index.to_string().as_bytes()), 0o644);
    let files: Vec<_> = (0..1000).map(|index| create(index).unwrap().node).collect();
    scene.remove("/w/999", false).unwrap();
    for file in files {
        scene.world.edit(file, Edit::Append(b"x")).unwrap();
        assert_eq!(scene.read_node(file).unwrap(), "x");
    }
    let targets = fs::read_dir("/proc/self/fd").unwrap().flat_map(|fd| fs::read_link(fd?.path()));
    assert!(targets.filter(|target| target.starts_with(scene.host("w"))).count() < 400);
}
