//! Authority that ends is gone at once, also for what is open, cached or in flight.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;

use fuser::Errno;

use super::scene::{Scene, errno, eventually, os_errno, path};
use crate::Reach;
use crate::provider::Edit;
use crate::world::{NodeId, Opening};

const ENDINGS: [fn(&Scene); 3] = [
    |scene| scene.revoke("/w"),
    |scene| scene.world.detach(&path("/w")),
    |scene| scene.world.close(),
];

#[test]
fn an_ending_waits_for_what_is_in_flight_and_settles_it() {
    for end in ENDINGS {
        let scene = Scene::new();
        scene.put("w/f", "f");
        let file = scene.open("/w/f", Opening::Write).unwrap();
        scene.world.edit(file, Edit::Append(b"x")).unwrap();
        let (delivered, (started, has_started)) = (AtomicBool::new(false), mpsc::channel());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                scene.world.read(file, 0, 1, |_| {
                    started.send(()).unwrap();
                    // Only gives an ending that does not wait the chance to show it.
                    std::thread::sleep(std::time::Duration::from_millis(50));
                    delivered.store(true, Ordering::SeqCst);
                })
            });
            has_started.recv().unwrap();
            end(&scene);
            assert!(delivered.load(Ordering::SeqCst));
        });
        assert!(scene.clerk.books().open.is_empty());
        assert!(scene.read_node(file).is_err() && scene.world.stat(file).is_err());
        assert!(scene.world.edit(file, Edit::Append(b"y")).is_err());
        assert_eq!(scene.get("w/f"), "fx");
    }
}

#[test]
fn a_grant_that_becomes_read_only_stops_writes_alone() {
    let scene = Scene::new();
    let file = scene.world.create(scene.place("/w/f").unwrap(), 0o644).unwrap().node;
    scene.grant("/w", Reach::Read);
    scene.world.narrowed();
    assert!(scene.clerk.books().open.is_empty());
    assert_eq!(errno(scene.world.edit(file, Edit::Append(b"x"))), Errno::EROFS);
    assert_eq!(scene.read_node(file).unwrap(), "");
}

#[test]
fn a_closed_world_stays_closed() {
    let scene = Scene::new();
    scene.world.close();
    scene.attach("/w", "w", Reach::Write);
    assert_eq!(errno(scene.world.lookup(NodeId::ROOT, b"w")), Errno::EIO);
}

#[test]
fn cached_names_pages_and_open_files_end_with_their_grant() {
    for end in ENDINGS {
        let Some(scene) = Scene::mounted() else { return };
        scene.put("w/d/f", "secret");
        let name = scene.host("mnt/w/d/f");
        let file = File::options().read(true).write(true).open(&name).unwrap();
        file.read_exact_at(&mut [0; 6], 0).unwrap();
        end(&scene);
        assert!(file.read_at(&mut [0; 6], 0).is_err() && file.write_at(b"x", 0).is_err());
        assert!(fs::metadata(&name).is_err() && fs::metadata(scene.host("mnt/w")).is_err());
        assert_eq!(scene.get("w/d/f"), "secret");
    }
}

#[test]
fn a_mapping_ends_with_its_grant() {
    let Some(scene) = Scene::mounted() else { return };
    if !super::programs::has("python3") {
        return;
    }
    scene.put("w/f", "secret");
    let script = "import mmap, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
f = open('mnt/w/f', 'r+b'); m = mmap.mmap(f.fileno(), 0)
print(m[0], flush=True); input(); print(m[1])";
    let mut python = start(&scene, "python3", script);
    scene.revoke("/w");
    python.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert_eq!(python.wait().unwrap().signal(), Some(rustix::process::Signal::BUS.as_raw()));
}

#[test]
fn what_is_still_granted_is_not_disturbed() {
    let Some(scene) = Scene::mounted() else { return };
    scene.put("w/d/f", "kept");
    scene.put("other/f", "other");
    let script = "cd mnt/w/d; exec 3<f; echo; read line; test $(cat <&3) = kept && /bin/pwd -P";
    let mut shell = start(&scene, "sh", script);
    for end in
        [|s: &Scene| s.revoke("/deep/other"), |s: &Scene| s.world.detach(&path("/deep/other"))]
    {
        assert_eq!(os_errno(fs::metadata(scene.host("mnt/deep"))), Errno::ENOENT);
        scene.attach("/deep/other", "other", Reach::Read);
        assert_eq!(scene.get("mnt/deep/other/f"), "other");
        end(&scene);
    }
    shell.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert!(shell.wait().unwrap().success());
}

#[test]
fn revoking_under_load_neither_hangs_nor_lets_a_late_write_through() {
    let Some(scene) = Scene::mounted() else { return };
    scene.put("w/d/log", "");
    let done = AtomicBool::new(false);
    let late = std::thread::scope(|scope| {
        for worker in 0..3 {
            let (scene, done) = (&scene, &done);
            scope.spawn(move || {
                let [a, b] = ["a", "b"].map(|name| scene.host(&format!("mnt/w/d/{name}{worker}")));
                while !done.load(Ordering::Relaxed) {
                    let log = File::options().append(true).open(scene.host("mnt/w/d/log"));
                    _ = log.and_then(|mut log| log.write_all(b"x"));
                    _ = (fs::write(&a, "a"), fs::rename(&a, &b), fs::read(&b), fs::remove_file(&b));
                }
            });
        }
        let late = (0..10).any(|_| {
            scene.revoke("/w");
            let length = scene.get("w/d/log").len();
            scene.log();
            eventually(|| scene.clerk.books().log.len() > 20);
            let late = scene.get("w/d/log").len() != length;
            scene.grant("/w", Reach::Write);
            eventually(|| scene.get("w/d/log").len() > length);
            late
        });
        done.store(true, Ordering::Relaxed);
        late
    });
    assert!(!late);
}

/// Starts a script beside the mount, and waits for its first line.
fn start(scene: &Scene, program: &str, script: &str) -> Child {
    let mut command = Command::new(program);
    command.args(["-c", script]).current_dir(scene.host(""));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    assert!(BufReader::new(child.stdout.as_mut().unwrap()).lines().next().is_some());
    child
}
