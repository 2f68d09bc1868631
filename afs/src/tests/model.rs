//! Random operations on a world, on its host folder and on the reference, compared after each.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use super::reference::{self, Reference, Thing, is_shown, is_writable, require};
use super::scene::Scene;
use crate::Reach;
use crate::provider::{Access, Edit, Form, New, Rename};
use crate::world::{NodeId, Opening};

#[derive(Debug, Clone)]
enum Step {
    Create(String),
    MakeFolder(String),
    Symlink(String),
    Write(String, usize),
    Resize(String, usize),
    Link(String, String),
    Rename(String, String, Rename),
    Remove(String, bool),
    Open(String),
    AppendTo(Index),
    Close(Index),
    HostWrite(String),
    HostMakeFolder(String),
    HostRename(String, String),
    HostRemove(String),
    Forget(String),
    Reopen,
}

fn paths() -> impl Strategy<Value = String> {
    let name = prop_oneof![6 => select(&["a", "b", "c"]), 1 => Just("ro"), 1 => Just("hid")];
    let depth = prop_oneof![4 => Just(1), 4 => Just(2), 1 => Just(3)];
    (proptest::collection::vec(name, 3), depth)
        .prop_map(|(names, depth)| format!("/w/{}", names[..depth].join("/")))
}

fn steps() -> impl Strategy<Value = Step> {
    let how = select(&[Rename::Replace, Rename::Replace, Rename::Keep, Rename::Exchange]);
    prop_oneof![
        3 => paths().prop_map(Step::Create),
        2 => paths().prop_map(Step::MakeFolder),
        1 => paths().prop_map(Step::Symlink),
        3 => (paths(), 0..9usize).prop_map(|(path, offset)| Step::Write(path, offset)),
        2 => (paths(), 0..9usize).prop_map(|(path, size)| Step::Resize(path, size)),
        4 => (paths(), paths()).prop_map(|(from, to)| Step::Link(from, to)),
        6 => (paths(), paths(), how).prop_map(|(from, to, how)| Step::Rename(from, to, how)),
        4 => (paths(), any::<bool>()).prop_map(|(path, folder)| Step::Remove(path, folder)),
        4 => paths().prop_map(Step::Open),
        3 => any::<Index>().prop_map(Step::AppendTo),
        1 => any::<Index>().prop_map(Step::Close),
        2 => paths().prop_map(Step::HostWrite),
        1 => paths().prop_map(Step::HostMakeFolder),
        4 => (paths(), paths()).prop_map(|(from, to)| Step::HostRename(from, to)),
        2 => paths().prop_map(Step::HostRemove),
        1 => paths().prop_map(Step::Forget),
        1 => Just(Step::Reopen),
    ]
}

proptest! {
    #![proptest_config(Config {
        cases: 96,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn the_world_agrees_with_the_reference(steps in proptest::collection::vec(steps(), 1..80)) {
        let mut trial = Trial::new();
        for step in steps {
            trial.take(&step);
            trial.compare();
        }
    }
}

struct Trial {
    scene: Scene,
    reference: Reference,
    /// The open files, as nodes and as things of the reference.
    handles: Vec<(NodeId, usize)>,
    /// The things that lost a name to the world. They may live on under hidden ones.
    unlinked: BTreeSet<usize>,
    clock: usize,
}

impl Trial {
    fn new() -> Self {
        let (scene, reference) = (Scene::new(), Reference::default());
        scene.grant("/w/ro", Reach::Read);
        let mut trial =
            Self { scene, reference, handles: Vec::new(), unlinked: BTreeSet::new(), clock: 0 };
        for folder in ["/w/a", "/w/ro", "/w/hid"] {
            trial.take(&Step::HostMakeFolder(folder.into()));
        }
        for file in ["/w/b", "/w/a/b", "/w/a/hid", "/w/ro/b", "/w/hid/b"] {
            trial.take(&Step::HostWrite(file.into()));
        }
        trial.compare();
        trial
    }

    fn take(&mut self, step: &Step) {
        self.clock += 1;
        let (before, calls) = (self.reference.clone(), self.scene.clerk.books().calls);
        if let Some((done, expected)) = self.in_world(step) {
            assert_eq!(done, expected.is_some(), "{step:?}");
            let asked = self.scene.clerk.books().calls > calls;
            assert!(asked || self.reference == before, "{step:?} had no ticket");
        } else {
            self.beside_world(step);
        }
    }

    /// Whether the world and the reference each took a guest's step.
    fn in_world(&mut self, step: &Step) -> Option<(bool, Option<()>)> {
        let (scene, model, text) = (&self.scene, &mut self.reference, self.clock.to_string());
        let mut make =
            |path, thing| require(is_writable(path)).and_then(|()| model.make(path, thing));
        Some(match step {
            Step::Create(path) => {
                (scene.create(path, &text).is_ok(), make(path, Thing::File(text)))
            }
            Step::MakeFolder(path) => {
                (scene.make(path, New::Folder(0o755)).is_ok(), make(path, Thing::Folder))
            }
            Step::Symlink(path) => {
                (scene.make(path, New::Symlink(b"..")).is_ok(), make(path, Thing::Symlink))
            }
            Step::Write(path, offset) => (
                scene.edit(path, Edit::Write(*offset as u64, text.as_bytes())).is_ok(),
                (model.changeable(path).and_then(|thing| model.text(thing)))
                    .map(|old| reference::write(old, *offset, &text)),
            ),
            Step::Resize(path, size) => (
                scene.edit(path, Edit::Resize(*size as u64)).is_ok(),
                (model.changeable(path).and_then(|thing| model.text(thing)))
                    .map(|old| reference::resize(old, *size)),
            ),
            Step::Link(from, to) => (
                scene.link(from, to).is_ok(),
                (model.changeable(from).filter(|_| is_writable(to)))
                    .and_then(|thing| model.link(thing, to)),
            ),
            Step::Rename(from, to, how) => {
                let (done, replaced) = (scene.rename(from, to, *how).is_ok(), model.at(to));
                self.unlinked.extend(replaced.filter(|_| done));
                let allowed = require(is_writable(from) && is_writable(to));
                (done, allowed.and_then(|()| model.rename(from, to, *how)))
            }
            Step::Remove(path, is_folder) => {
                let done = scene.remove(path, *is_folder).is_ok();
                self.unlinked.extend(model.at(path).filter(|_| done));
                (done, require(is_writable(path)).and_then(|()| model.remove(path, *is_folder)))
            }
            Step::Open(path) => {
                let thing = model.changeable(path).filter(|thing| model.text(*thing).is_some());
                let node = scene.open(path, Opening::Write).ok();
                self.handles.extend(node.zip(thing));
                (node.is_some(), thing.map(drop))
            }
            Step::AppendTo(index) if !self.handles.is_empty() => {
                let (node, thing) = *index.get(&self.handles);
                let done = scene.world.edit(node, Edit::Append(text.as_bytes())).is_ok();
                // With no name in sight, it goes by the last that the world knew.
                let named = model.names_of(thing).any(is_shown);
                let allowed = if named { model.names_of(thing).any(is_writable) } else { done };
                (done, model.text(thing).filter(|_| allowed).map(|old| old.push_str(&text)))
            }
            _ => return None,
        })
    }

    fn beside_world(&mut self, step: &Step) {
        let (scene, model) = (&self.scene, &mut self.reference);
        match step {
            Step::HostWrite(path) => {
                // Each has a new length: on old kernels the times alone may not tell two apart.
                let text = "h".repeat(20 + self.clock);
                let written = match model.at(path) {
                    Some(thing) => model.text(thing).map(|old| old.clone_from(&text)),
                    None => model.make(path, Thing::File(text.clone())),
                };
                written.inspect(|()| scene.put(&path[1..], text));
            }
            Step::HostMakeFolder(path) if model.make(path, Thing::Folder).is_some() => {
                fs::create_dir(scene.host(&path[1..])).unwrap();
            }
            Step::HostRename(from, to) if model.rename(from, to, Rename::Replace).is_some() => {
                scene.host_rename(&from[1..], &to[1..]);
            }
            Step::HostRemove(path) if model.remove(path, false).is_some() => {
                fs::remove_file(scene.host(&path[1..])).unwrap();
            }
            Step::Close(index) if !self.handles.is_empty() => {
                let (node, _) = self.handles.remove(index.index(self.handles.len()));
                scene.world.release(node, Access::Write);
            }
            Step::Forget(path) => {
                let closed = |node: &NodeId| self.handles.iter().all(|(open, _)| open != node);
                if let Some(node) = scene.find(path).ok().map(|found| found.node).filter(closed) {
                    scene.world.forget(node, u64::MAX);
                }
            }
            Step::Reopen => {
                self.handles.clear();
                self.scene.reopen();
                assert!(self.scene.clerk.books().open.is_empty());
            }
            _ => {}
        }
    }

    fn compare(&self) {
        let (mut on_host, mut in_world) = (BTreeMap::new(), BTreeMap::new());
        let mut expected = self.reference.tree();
        self.walk_host("/w", &mut on_host);
        assert_eq!(on_host, expected);
        expected.retain(|path, _| is_shown(path));
        self.walk_world("/w", &mut in_world);
        assert_eq!(in_world, expected);
        for (node, thing) in &self.handles {
            let names: Vec<_> = self.reference.names_of(*thing).collect();
            let in_sight = names.is_empty() || names.iter().any(|name| is_shown(name));
            match self.scene.read_node(*node) {
                Ok(text) => {
                    assert!(in_sight || self.unlinked.contains(thing), "read {names:?}");
                    assert_eq!(Thing::File(text), self.reference.things[*thing]);
                }
                Err(error) => assert!(!in_sight, "lost {names:?}: {error}"),
            }
        }
    }

    fn walk_host(&self, folder: &str, tree: &mut BTreeMap<String, Thing>) {
        for entry in fs::read_dir(self.scene.host(&folder[1..])).unwrap().map(Result::unwrap) {
            let path = format!("{folder}/{}", entry.file_name().display());
            let thing = match entry.file_type().unwrap() {
                kind if kind.is_symlink() => Thing::Symlink,
                kind if kind.is_file() => Thing::File(self.scene.get(&path[1..])),
                _ => {
                    self.walk_host(&path, tree);
                    Thing::Folder
                }
            };
            tree.insert(path, thing);
        }
    }

    fn walk_world(&self, folder: &str, tree: &mut BTreeMap<String, Thing>) {
        for name in self.scene.list(folder).unwrap() {
            let path = format!("{folder}/{name}");
            let found = self.scene.find(&path).unwrap();
            let thing = match found.stat.form {
                Form::Symlink => Thing::Symlink,
                Form::File => Thing::File(self.scene.read_node(found.node).unwrap()),
                _ => {
                    self.walk_world(&path, tree);
                    Thing::Folder
                }
            };
            tree.insert(path, thing);
        }
    }
}
