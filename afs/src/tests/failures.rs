//! A log that fails at any one call lets nothing through unrecorded.

use std::process::Command;

use fuser::Errno;

use super::scene::Scene;
use crate::error::Result;
use crate::provider::{Edit, New, Rename};
use crate::world::{Opening, Settings};

/// Each step has at most one effect.
const STEPS: [fn(&Scene) -> Result<()>; 13] = [
    |scene| scene.list("/w").map(drop),
    |scene| scene.read("/w/old").map(drop),
    |scene| scene.make("/w/d", New::Folder(0o755)).map(drop),
    |scene| scene.world.create(scene.place("/w/d/f")?, 0o644).map(drop),
    |scene| scene.edit("/w/d/f", Edit::Append(b"new")),
    |scene| scene.make("/w/d/l", New::Symlink(b"f")).map(drop),
    |scene| scene.link("/w/d/f", "/w/g").map(drop),
    |scene| scene.edit("/w/g", Edit::Resize(9)),
    |scene| {
        let chmod = Settings { mode: Some(0o600), ..Settings::default() };
        scene.world.set(scene.find("/w/g")?.node, chmod).map(drop)
    },
    |scene| scene.open("/w/old", Opening::Overwrite).map(drop),
    |scene| scene.rename("/w/g", "/w/d", Rename::Exchange),
    |scene| scene.rename("/w/d", "/w/old", Rename::Replace),
    |scene| scene.remove("/w/old", false),
];

#[test]
fn what_cannot_be_recorded_does_not_happen() {
    let (calls, expected, _) = run(None);
    let mut refused = 0;
    for call in 1..=calls {
        let (_, tree, refusals) = run(Some(call));
        assert_eq!(tree, expected, "failing at call {call}");
        refused += refusals;
    }
    // The two steps that go on with an open change begin a new one instead.
    assert!(refused >= STEPS.len() - 2);
}

/// Takes every step, a second time if it was refused. Returns the calls, the tree and the refusals.
fn run(failing_call: Option<usize>) -> (usize, String, usize) {
    let scene = Scene::new();
    scene.put("w/old", "old");
    scene.clerk.books().failing_call = failing_call;
    let mut refusals = 0;
    for step in STEPS {
        let before = tree(&scene);
        if let Err(error) = step(&scene) {
            assert_eq!((Errno::from(error), tree(&scene)), (Errno::EIO, before));
            refusals += 1;
            step(&scene).unwrap();
        }
    }
    assert_eq!(scene.log().iter().filter(|line| line.starts_with("read")).count(), 2);
    let calls = scene.clerk.books().calls;
    (calls, tree(&scene), refusals)
}

fn tree(scene: &Scene) -> String {
    let mut find = Command::new("find");
    let found = find.arg(scene.host("w")).args(["-printf", "%P %M %s\n"]).output().unwrap();
    let mut lines: Vec<_> = str::from_utf8(&found.stdout).unwrap().lines().collect();
    lines.sort_unstable();
    lines.join("\n")
}
