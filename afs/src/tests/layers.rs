//! Random operations on each layer and on a plain folder, compared after each.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;

use super::scene::path;
use crate::layers::{
    Archive, Fate, MAX_PATHS, Outcome, Place, Record, Review, Scratch, Stage, Undoable,
};
use crate::provider::{Edit, Entry, Form, Identity, New, Object, Rename};
use crate::{Folder, Path, Provider};

#[derive(Debug, Clone)]
enum Step {
    Create(Path),
    MakeFolder(Path),
    Symlink(Path),
    Append(Path),
    Empty(Path),
    Mode(Path, u32),
    Link(Path, Path),
    Rename(Path, Path, Rename),
    Remove(Path, bool),
    Open(Path),
    AppendTo(Index),
    Reopen,
}

/// The form, mode and bytes at each path.
type Tree = BTreeMap<Path, (Form, u32, Vec<u8>)>;

/// `host` and `twin` start alike. What is done to a layer over one is done to the other directly.
struct Pair(PathBuf, #[expect(dead_code, reason = "it is deleted when dropped")] TempDir);

fn paths() -> impl Strategy<Value = Path> {
    let depth = prop_oneof![5 => Just(1), 5 => Just(2), 1 => Just(3)];
    (proptest::collection::vec(select(&["a", "b", "c"]), 3), depth)
        .prop_map(|(names, depth)| path(&format!("/{}", names[..depth].join("/"))))
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let how = select(&[Rename::Replace, Rename::Replace, Rename::Keep, Rename::Exchange]);
    let step = prop_oneof![
        2 => paths().prop_map(Step::Create),
        2 => paths().prop_map(Step::MakeFolder),
        1 => paths().prop_map(Step::Symlink),
        2 => paths().prop_map(Step::Append),
        1 => paths().prop_map(Step::Empty),
        1 => (paths(), select(&[0o700, 0o755])).prop_map(|(path, mode)| Step::Mode(path, mode)),
        2 => (paths(), paths()).prop_map(|(from, to)| Step::Link(from, to)),
        7 => (paths(), paths(), how).prop_map(|(from, to, how)| Step::Rename(from, to, how)),
        6 => (paths(), any::<bool>()).prop_map(|(path, folder)| Step::Remove(path, folder)),
        2 => paths().prop_map(Step::Open),
        2 => any::<Index>().prop_map(Step::AppendTo),
        1 => Just(Step::Reopen),
    ];
    proptest::collection::vec(step, 1..50)
}

proptest! {
    #![proptest_config(Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_review_behaves_as_a_folder_until_it_is_decided(
        steps in steps(),
        parts in proptest::collection::vec((paths(), any::<bool>()), 0..3),
    ) {
        let pair = Pair::new();
        let before = pair.tree("host");
        pair.compare(&steps, false, || pair.review());
        assert_eq!(pair.tree("host"), before);
        for (top, accepts) in parts {
            let (stage, tops) = (pair.stage(), std::slice::from_ref(&top));
            let outcomes = if accepts { stage.accept(tops) } else { stage.discard(tops) }.unwrap();
            if outcomes.iter().all(|outcome| outcome.fate == Fate::Done) {
                let part = |tree: Tree| Tree::from_iter(tree.into_iter().filter(|(path, _)| path.is_within(&top)));
                assert_eq!(part(tree(&*pair.review()).0), part(pair.tree("host")));
            }
        }
        let shown = tree(&*pair.review()).0;
        all_done(pair.stage().accept(&[Path::root()]));
        assert_eq!([pair.tree("host"), tree(&*pair.review()).0], [shown.clone(), shown]);
        assert_eq!(fs::read_dir(pair.0.join("stage/tree")).unwrap().count(), 0);
    }

    #[test]
    fn any_run_can_be_undone(steps in steps()) {
        let pair = Pair::new();
        let (before, (_, archive)) = (pair.tree("host"), pair.undoable());
        pair.compare(&steps, false, || Arc::new(pair.undoable().0));
        for record in archive.records("run") {
            all_done(Record::open(&record).unwrap().undo(&pair.folder("host")));
        }
        assert_eq!(pair.tree("host"), before);
    }

    #[test]
    fn scratch_shows_as_one_folder_and_reaches_no_host(mut steps in steps()) {
        // A move between the two is a copy, which open files and other names do not follow.
        steps.retain(|step| {
            !matches!(step, Step::Open(_) | Step::Link(..) | Step::Rename(.., Rename::Exchange))
        });
        let (pair, matches) = (Pair::new(), |path: &Path| path.as_bytes().contains(&b'c'));
        pair.compare(&steps, true, || {
            let (host, aside) = (Arc::new(pair.folder("host")), pair.folder("aside"));
            let matches = Arc::new(move |path: &Path, _| matches(path));
            Arc::new(Scratch::new(host, aside, matches, Arc::new(|_, _| true)))
        });
        let mut expected = pair.tree("twin");
        expected.retain(|path, _| !matches(path));
        assert_eq!(pair.tree("host"), expected);
    }
}

#[test]
fn a_long_merged_listing_has_each_name_once() {
    let pair = Pair::new();
    let review = pair.review();
    for number in 0..300 {
        fs::write(pair.0.join(format!("host/b/old-{number}")), "").unwrap();
        review.make(&path(&format!("/b/new-{number}")), New::File(0o644)).unwrap();
    }
    let (folder, mut names, mut after) = (review.find(&path("/b")).unwrap().object, Vec::new(), 0);
    while let Some(page) = entries(&*folder, after).chunks(50).next() {
        names.extend(page.iter().map(|(name, _)| name.clone()));
        // One that is staged meanwhile is neither missed nor repeated.
        let staged = review.find(&path(&format!("/b/old-{}", names.len() / 3))).unwrap();
        staged.object.edit(Edit::Append(b"+")).unwrap();
        after = page.last().unwrap().1;
    }
    let listed = names.len();
    names.sort();
    names.dedup();
    assert_eq!((listed, names.len()), (601, 601));
}

#[test]
fn what_a_crash_left_is_taken_up_again() {
    let pair = Pair::new();
    for name in ["/a/a", "/b/a"] {
        pair.review().find(&path(name)).unwrap().object.edit(Edit::Append(b"!")).unwrap();
    }
    // A record was cut short, a copy never got its mark, and an accept stopped after one file.
    let journal = fs::OpenOptions::new().append(true).open(pair.0.join("stage/journal"));
    io::Write::write_all(&mut journal.unwrap(), b"\x50\0\0\0torn").unwrap();
    fs::write(pair.0.join("stage/tree/stray"), "").unwrap();
    fs::copy(pair.0.join("stage/tree/a/a"), pair.0.join("host/a/a")).unwrap();
    let shown = tree(&*pair.review()).0;
    all_done(pair.stage().accept(&[Path::root()]));
    assert!(pair.tree("host") == shown && !shown.contains_key(&path("/stray")));
    assert_eq!(fs::read(pair.0.join("host/b/a")).unwrap(), b"b/a!");
}

#[test]
fn a_long_path_takes_the_room_of_several() {
    // Each counts twice.
    let long = |number: usize| path(&format!("/a/{number:0>255}"));
    let fill = |provider: &dyn Provider, most: usize| {
        (0..most).take_while(|n| provider.make(&long(*n), New::File(0o644)).is_ok()).count()
    };
    let pair = Pair::new();
    let review = pair.review();
    assert_eq!(fill(&*review, 2 * MAX_PATHS), MAX_PATHS - 1);
    review.remove(&long(0), false).unwrap();
    assert_eq!(fill(&*review, 1), 1);

    let (undoable, archive) = pair.undoable();
    assert_eq!(fill(&undoable, MAX_PATHS / 2), MAX_PATHS / 2);
    undoable.remove(&long(0), false).unwrap();
    assert!(fill(&undoable, 1) == 1 && !archive.is_incomplete("run"));
    undoable.make(&long(MAX_PATHS), New::File(0o644)).unwrap();
    assert!(archive.is_incomplete("run"));

    let is_aside = Arc::new(|path: &Path, _| path.as_bytes().starts_with(b"/c"));
    let (host, aside) = (Arc::new(pair.folder("host")), pair.folder("aside"));
    let scratch = Scratch::new(host, aside, is_aside, Arc::new(|_, _| true));
    let moved = scratch.rename(&path("/a"), &path("/c"), Rename::Keep);
    assert_eq!(moved.unwrap_err().kind(), io::ErrorKind::CrossesDevices);
}

#[test]
fn a_rename_that_has_no_room_takes_none() {
    let pair = Pair::new();
    let (many, long) = (path("/b"), path(&format!("/{}", "x".repeat(255))));
    for number in 0..MAX_PATHS * 3 / 4 {
        fs::write(pair.0.join(format!("host/b/{number}")), "").unwrap();
    }
    let review = pair.review();
    let refused = review.rename(&many, &long, Rename::Keep).unwrap_err();
    assert_eq!(refused.kind(), io::ErrorKind::StorageFull);
    review.rename(&many, &path("/c"), Rename::Keep).unwrap();

    let (undoable, archive) = pair.undoable();
    undoable.rename(&many, &long, Rename::Keep).unwrap();
    assert!(archive.is_incomplete("run") && undoable.find(&long).is_ok());
}

#[test]
fn a_run_s_temporary_files_take_no_room_unless_somebody_else_removes_them() {
    let (pair, draft) = (Pair::new(), path("/draft"));
    let (before, (undoable, archive)) = (pair.tree("host"), pair.undoable());
    let make = || undoable.make(&draft, New::File(0o644)).unwrap().stat.identity;
    for _ in 0..2 * MAX_PATHS {
        make();
        undoable.remove(&draft, false).unwrap();
        make();
        undoable.rename(&draft, &path("/b/a"), Rename::Replace).unwrap();
    }
    assert!(!archive.is_incomplete("run"));
    all_done(Record::open(&archive.records("run")[0]).unwrap().undo(&pair.folder("host")));
    assert_eq!(pair.tree("host"), before);

    let mut made = HashSet::new();
    while !archive.is_incomplete("run") {
        assert!(made.len() <= 2 * MAX_PATHS);
        made.insert(make());
        fs::remove_file(pair.0.join("host/draft")).unwrap();
    }
}

#[test]
fn a_long_journal_is_read_to_its_end_and_a_damaged_one_is_not_cut() {
    let pair = Pair::new();
    let (review, journal) = (pair.review(), pair.0.join("stage/journal"));
    let passing = path(&format!("/{}", "x".repeat(255)));
    while journal.metadata().unwrap().len() < 3 << 19 {
        review.make(&passing, New::File(0o644)).unwrap();
        review.remove(&passing, false).unwrap();
    }
    review.remove(&path("/b/a"), false).unwrap();
    let changes = pair.stage().differences(&[Path::root()]).unwrap();
    assert_eq!(Vec::from_iter(changes.into_iter().map(|one| one.path)), [path("/b/a")]);

    let mut bytes = fs::read(&journal).unwrap();
    bytes["arc stage 1\n".len()..][..4].copy_from_slice(&(5_u32 << 18).to_le_bytes());
    fs::write(&journal, &bytes).unwrap();
    assert!(Stage::open(&pair.0.join("stage"), pair.folder("host"), &place()).is_err());
    assert!(fs::read(&journal).unwrap() == bytes);
}

impl Pair {
    fn new() -> Self {
        let temporary = tempfile::tempdir_in("/dev/shm").or_else(|_| TempDir::new()).unwrap();
        let top = temporary.path().canonicalize().unwrap();
        for side in ["host", "twin"].map(|side| top.join(side)) {
            for file in ["a/a", "a/b/a", "a/b/b", "b/a"] {
                fs::create_dir_all(side.join(file).parent().unwrap()).unwrap();
                fs::write(side.join(file), file).unwrap();
            }
        }
        fs::create_dir(top.join("aside")).unwrap();
        Self(top, temporary)
    }

    fn folder(&self, name: &str) -> Folder {
        Folder::open(&self.0.join(name), &[]).unwrap()
    }

    fn tree(&self, name: &str) -> Tree {
        tree(&self.folder(name)).0
    }

    fn stage(&self) -> Stage {
        Stage::open(&self.0.join("stage"), self.folder("host"), &place()).unwrap()
    }

    fn review(&self) -> Arc<dyn Provider> {
        Arc::new(Review::new(self.stage(), Arc::new(|_, _| true)))
    }

    fn undoable(&self) -> (Undoable, Arc<Archive>) {
        let archive = Arc::new(Archive::new(self.0.join("undo")));
        (Undoable::new(self.folder("host"), archive.clone(), place(), || "run".into()), archive)
    }

    /// A layer that `copies` files to move them gives them new identities.
    fn compare(&self, steps: &[Step], copies: bool, open: impl Fn() -> Arc<dyn Provider>) {
        let (twin, mut held) = (self.folder("twin"), [Vec::new(), Vec::new()]);
        for steps in steps.split(|step| matches!(step, Step::Reopen)) {
            let (layer, mut known) = (open(), HashMap::new());
            for step in steps {
                let done = take(&*layer, step, &mut held[0]);
                assert_eq!(
                    done.is_ok(),
                    take(&twin, step, &mut held[1]).is_ok(),
                    "{step:?}: {done:?}"
                );
                let ((shown, own), (expected, twins)) = (tree(&*layer), tree(&twin));
                assert_eq!(shown, expected, "{step:?}");
                // An object keeps its identity for as long as it has a name.
                known.retain(|twin, _| twins.contains(twin));
                for ((twin, own), (form, ..)) in twins.iter().zip(own).zip(shown.values()) {
                    let was = known.insert(*twin, own).unwrap_or(own);
                    assert!(was == own || (copies && *form != Form::Folder), "{step:?}");
                }
                let [own, twins] = held
                    .each_ref()
                    .map(|held| Vec::from_iter(held.iter().map(|file| file.read(0, 999).unwrap())));
                assert_eq!(own, twins, "{step:?}");
            }
            held = Default::default();
        }
    }
}

fn take(provider: &dyn Provider, step: &Step, held: &mut Vec<Arc<dyn Object>>) -> io::Result<()> {
    let file = |path| match provider.find(path)? {
        found if found.stat.form == Form::File => Ok(found.object),
        _ => Err(io::Error::other("not a file")),
    };
    match step {
        Step::Create(path) => {
            provider.make(path, New::File(0o644))?.object.edit(Edit::Append(path.as_bytes()))
        }
        Step::MakeFolder(path) => provider.make(path, New::Folder(0o755)).map(drop),
        Step::Symlink(path) => provider.make(path, New::Symlink(b"..")).map(drop),
        Step::Append(path) => file(path)?.edit(Edit::Append(b"+")),
        Step::Empty(path) => file(path)?.edit(Edit::Resize(0)),
        Step::Mode(path, mode) => provider.find(path)?.object.set_mode(*mode),
        Step::Link(from, to) => provider.link(from, provider.find(from)?.stat.identity, to),
        Step::Rename(from, to, how) => provider.rename(from, to, *how),
        Step::Remove(path, is_folder) => provider.remove(path, *is_folder),
        Step::Open(path) => file(path).map(|file| held.push(file)),
        Step::AppendTo(index) if !held.is_empty() => index.get(held).edit(Edit::Append(b"h")),
        Step::AppendTo(_) | Step::Reopen => Ok(()),
    }
}

/// All that a provider lists, and the identities in the same order.
fn tree(provider: &dyn Provider) -> (Tree, Vec<Identity>) {
    let (mut all, mut due) = (BTreeMap::new(), vec![Path::root()]);
    while let Some(path) = due.pop() {
        let found = provider.find(&path).unwrap();
        let bytes = match found.stat.form {
            Form::File => found.object.read(0, 999).unwrap(),
            Form::Symlink => found.object.target().unwrap(),
            _ => {
                due.extend(
                    entries(&*found.object, 0).iter().map(|(name, _)| path.join(name).unwrap()),
                );
                Vec::new()
            }
        };
        all.insert(path, ((found.stat.form, found.stat.mode, bytes), found.stat.identity));
    }
    all.into_iter().map(|(path, (thing, identity))| ((path, thing), identity)).unzip()
}

fn entries(folder: &dyn Object, after: u64) -> Vec<(Vec<u8>, u64)> {
    let mut all = Vec::new();
    let mut visit = |entry: Entry<'_>| {
        all.push((entry.name.to_vec(), entry.cursor));
        ControlFlow::Continue(())
    };
    folder.list(after, &mut visit).unwrap();
    all
}

fn place() -> Place {
    Place { source: path("/host"), mount: path("/w") }
}

#[track_caller]
fn all_done(outcomes: io::Result<Vec<Outcome>>) {
    let outcomes = outcomes.unwrap();
    assert!(outcomes.iter().all(|outcome| outcome.fate == Fate::Done), "{outcomes:#?}");
}
