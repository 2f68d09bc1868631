//! Nothing leads outside a grant, or to what it hides.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fuser::Errno;
use rustix::fs::{CWD, FileType, Mode, RenameFlags};

use super::scene::{Scene, errno, path};
use crate::provider::{Edit, New, Rename};
use crate::world::{Opening, Settings};
use crate::{Folder, Reach};

#[test]
fn the_server_follows_no_symbolic_link() {
    let scene = Scene::new();
    symlink(scene.host("secret"), scene.host("w/file")).unwrap();
    scene.make("/w/folder", New::Symlink(b"..")).unwrap();
    let before = fs::metadata(scene.host("secret")).unwrap();
    assert!(scene.read("/w/file").is_err() && scene.edit("/w/file", Edit::Resize(0)).is_err());
    assert!(scene.open("/w/file", Opening::Overwrite).is_err());
    assert!(scene.create("/w/file", "x").is_err() && scene.create("/w/folder/x", "x").is_err());
    assert!(scene.find("/w/folder/secret").is_err() && scene.list("/w/folder").is_err());
    let chmod = Settings { mode: Some(0), ..Settings::default() };
    assert!(scene.world.set(scene.node("/w/file"), chmod).is_err());
    scene.link("/w/file", "/w/again").unwrap();
    let after = fs::metadata(scene.host("secret")).unwrap();
    assert_eq!((after.mode(), after.nlink(), after.len()), (before.mode(), 1, 6));
}

#[test]
fn a_name_is_one_step_down() {
    let scene = Scene::new();
    let (top, file) = (scene.node("/w"), scene.create("/w/f", "").unwrap());
    for name in [b"..".as_slice(), b".", b"", b"../secret", b"/etc", b"a\0b"] {
        assert_eq!(errno(scene.world.lookup(top, name)), Errno::EINVAL);
        assert_eq!(errno(scene.world.create((top, name), 0o644)), Errno::EINVAL);
        assert_eq!(errno(scene.world.link(file, (top, name))), Errno::EINVAL);
        assert_eq!(errno(scene.world.remove((top, name), false)), Errno::EINVAL);
        let moved = scene.world.rename((top, b"f"), (top, name), Rename::Replace);
        assert_eq!(errno(moved), Errno::EINVAL);
    }
}

#[test]
fn depth_and_size_are_bounded() {
    let scene = Scene::new();
    let mut folder = scene.node("/w");
    assert_eq!(errno(scene.world.lookup(folder, &[b'n'; 256])), Errno::ENAMETOOLONG);
    for _ in 0..15 {
        folder = scene.world.make((folder, &[b'n'; 255]), New::Folder(0o755)).unwrap().node;
    }
    let deeper = scene.world.make((folder, &[b'n'; 255]), New::Folder(0o755));
    assert_eq!(errno(deeper), Errno::ENAMETOOLONG);
    let file = scene.create("/w/f", "").unwrap();
    for edit in [Edit::Write(u64::MAX, b"x"), Edit::Resize((1 << 44) + 1)] {
        assert_eq!(errno(scene.world.edit(file, edit)), Errno::EFBIG);
    }
    assert!(scene.world.read(file, u64::MAX, u32::MAX, <[u8]>::is_empty).unwrap());
    scene.world.list(folder, u64::MAX, &mut |_| panic!()).unwrap();
    scene.world.forget(file, u64::MAX);
    assert_eq!(errno(scene.world.stat(file)), Errno::ESTALE);
}

#[test]
fn a_hidden_name_fails_alike_whether_or_not_it_exists() {
    let scene = Scene::new();
    scene.put("w/hidden", "secret");
    scene.put("w/f", "f");
    assert_eq!(scene.list("/w").unwrap(), ["f"]);
    for name in ["/w/hidden", "/w/hid-nowhere"] {
        scene.log();
        assert_eq!(errno(scene.find(name)), Errno::ENOENT);
        assert_eq!(scene.log(), [format!("missed {name}")]);
        assert_eq!(errno(scene.remove(name, false)), Errno::ENOENT);
        assert_eq!(errno(scene.rename(name, "/w/g", Rename::Replace)), Errno::ENOENT);
        assert_eq!(errno(scene.rename("/w/f", name, Rename::Exchange)), Errno::ENOENT);
        assert_eq!(errno(scene.create(name, "x")), Errno::EACCES);
        assert_eq!(errno(scene.make(name, New::Folder(0o755))), Errno::EACCES);
        assert_eq!(errno(scene.link("/w/f", name)), Errno::EACCES);
        assert_eq!(errno(scene.rename("/w/f", name, Rename::Replace)), Errno::EACCES);
        assert_eq!(errno(scene.rename("/w/f", name, Rename::Keep)), Errno::EACCES);
    }
    assert_eq!(scene.get("w/hidden"), "secret");
}

#[test]
fn no_link_or_rename_leaves_its_grant() {
    let scene = Scene::new();
    scene.put("other/f", "f");
    scene.put("w/ro/f", "f");
    scene.attach("/other", "other", Reach::Write);
    scene.grant("/w/ro", Reach::Read);
    assert_eq!(errno(scene.link("/other/f", "/w/f")), Errno::EXDEV);
    assert_eq!(errno(scene.rename("/other/f", "/w/f", Rename::Replace)), Errno::EXDEV);
    assert_eq!(errno(scene.link("/w/ro/f", "/w/f")), Errno::EROFS);
    assert_eq!(errno(scene.rename("/w/ro/f", "/w/f", Rename::Replace)), Errno::EROFS);
    // Not even a gate that allows it joins two mounts, or moves one.
    scene.clerk.books().grants = [(path("/"), Reach::Write)].into();
    assert_eq!(errno(scene.link("/other/f", "/w/f")), Errno::EXDEV);
    assert_eq!(errno(scene.rename("/other/f", "/f", Rename::Replace)), Errno::EXDEV);
    assert_eq!(errno(scene.rename("/other", "/w/f", Rename::Replace)), Errno::EROFS);
    assert_eq!(errno(scene.remove("/other", true)), Errno::EROFS);
    assert_eq!(errno(scene.create("/f", "")), Errno::EROFS);
}

#[test]
fn a_folder_swapped_for_a_link_leads_nowhere() {
    let scene = Scene::new();
    scene.put("w/d/secret", "plain");
    symlink(scene.host(""), scene.host("w/link")).unwrap();
    let (folder, file) = (scene.node("/w/d"), scene.node("/w/d/secret"));
    let swap = || {
        let (a, b) = (scene.host("w/d"), scene.host("w/link"));
        rustix::fs::renameat_with(CWD, a, CWD, b, RenameFlags::EXCHANGE).unwrap();
    };
    swap();
    assert_eq!(errno(scene.world.lookup(folder, b"secret")), Errno::ESTALE);
    assert_eq!(errno(scene.read_node(file)), Errno::ESTALE);
    let done = AtomicBool::new(false);
    let leaked = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                swap();
            }
        });
        let leaked = (0..500).any(|_| {
            _ = scene.world.make((folder, b"new"), New::File(0o644));
            _ = scene.world.edit(file, Edit::Write(0, b"plain"));
            let found = scene.world.lookup(folder, b"secret");
            found.and_then(|found| scene.read_node(found.node)).is_ok_and(|text| text != "plain")
        });
        done.store(true, Ordering::Relaxed);
        leaked
    });
    assert!(!leaked && !scene.host("new").exists());
    assert_eq!(scene.get("secret"), "secret");
}

#[test]
fn a_handle_loses_what_the_host_moves_out_of_reach() {
    for away in ["away", "w/hidden"] {
        let scene = Scene::new();
        scene.put("w/d/f", "f");
        let (folder, file) = (scene.node("/w/d"), scene.open("/w/d/f", Opening::Write).unwrap());
        scene.host_rename("w/d", away);
        assert_eq!(errno(scene.read_node(file)), Errno::ESTALE);
        assert_eq!(errno(scene.world.edit(file, Edit::Append(b"x"))), Errno::ESTALE);
        assert_eq!(errno(scene.world.link(file, (scene.node("/w"), b"back"))), Errno::ESTALE);
        assert_eq!(errno(scene.world.create((folder, b"new"), 0o644)), Errno::ESTALE);
    }
}

#[test]
fn a_file_mount_shows_one_name_and_follows_its_replacement() {
    let scene = Scene::new();
    scene.put("note", "old");
    scene.attach("/deep/note", "note", Reach::Write);
    assert_eq!(scene.list("/deep").unwrap(), ["note"]);
    let old = scene.open("/deep/note", Opening::Read).unwrap();
    scene.put("next", "new");
    scene.host_rename("next", "note");
    scene.edit("/deep/note", Edit::Append(b"er")).unwrap();
    assert_eq!((scene.get("note"), scene.read_node(old).unwrap()), ("newer".into(), "old".into()));
    assert_eq!(errno(scene.world.open(old, Opening::Write)), Errno::ESTALE);
    fs::remove_file(scene.host("note")).unwrap();
    scene.put("note/inner", "secret");
    assert_eq!(errno(scene.find("/deep/note")), Errno::ENOENT);
}

#[test]
fn private_folders_are_absent_and_stay_in_place() {
    let scene = Scene::new();
    scene.put("w/a/home/key", "secret");
    let private = [scene.host("w/a/home")];
    scene.world.attach(path("/w"), Arc::new(Folder::open(&scene.host("w"), &private).unwrap()));
    scene.make("/w/b", New::Folder(0o755)).unwrap();
    assert!(scene.list("/w/a").unwrap().is_empty());
    assert_eq!(errno(scene.find("/w/a/home")), Errno::ENOENT);
    assert_eq!(errno(scene.remove("/w/a/home", true)), Errno::ENOENT);
    assert_eq!(errno(scene.make("/w/a/home", New::Symlink(b"/"))), Errno::EACCES);
    assert_eq!(errno(scene.rename("/w/b", "/w/a/home", Rename::Replace)), Errno::EACCES);
    assert_eq!(errno(scene.rename("/w/a", "/w/c", Rename::Replace)), Errno::EACCES);
    assert_eq!(errno(scene.rename("/w/b", "/w/a", Rename::Exchange)), Errno::EACCES);
    for source in ["w/a/home", "w/a/home/key"] {
        let refusal = Folder::open(&scene.host(source), &private).err().unwrap();
        assert!(refusal.to_string().contains("arc's own state"), "{refusal}");
    }
    // Moved, it is known by its inode. Made anew, by its path.
    scene.host_rename("w/a", "w/moved");
    scene.put("w/a/home/key", "secret");
    for folder in ["/w/a", "/w/moved"] {
        assert!(scene.list(folder).unwrap().is_empty());
        assert_eq!(errno(scene.find(&format!("{folder}/home"))), Errno::ENOENT);
        assert_eq!(errno(scene.create(&format!("{folder}/home"), "")), Errno::EACCES);
        assert_eq!(errno(scene.rename(folder, "/w/c", Rename::Replace)), Errno::EACCES);
    }
}

#[test]
fn unsafe_sources_are_refused_with_the_cause() {
    let scene = Scene::new();
    symlink("w", scene.host("link")).unwrap();
    rustix::fs::mknodat(CWD, scene.host("pipe"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    for (source, cause) in [
        ("link", "symbolic link"),
        ("pipe", "neither a folder nor a regular file"),
        ("missing", "No such file"),
        ("w/..", "not a canonical path"),
        ("/proc", "is on proc"),
    ] {
        let refusal = Folder::open(&scene.host(source), &[]).err().unwrap().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_host_pipe_is_never_opened() {
    let scene = Scene::new();
    let pipe = scene.make("/w/pipe", New::Pipe(0o666)).unwrap().node;
    assert_eq!(errno(scene.world.open(pipe, Opening::Read)), Errno::EINVAL);
    assert_eq!(errno(scene.read_node(pipe)), Errno::EINVAL);
    assert_eq!(errno(scene.world.edit(pipe, Edit::Append(b"x"))), Errno::EINVAL);
    assert_eq!(errno(scene.world.sync(pipe, false)), Errno::EINVAL);
}

#[test]
fn nothing_written_is_set_id_or_a_device() {
    let scene = Scene::new();
    let mode = |name| fs::metadata(scene.host(name)).unwrap().mode() & 0o7777;
    let file = scene.world.create(scene.place("/w/f").unwrap(), 0o6755).unwrap().node;
    scene.make("/w/g", New::File(0o6755)).unwrap();
    assert_eq!([mode("w/f"), mode("w/g")], [0o755; 2]);
    scene.world.set(file, Settings { mode: Some(0o6750), ..Settings::default() }).unwrap();
    assert_eq!(mode("w/f"), 0o750);
    for edit in [Edit::Append(b"x"), Edit::Resize(0)] {
        fs::set_permissions(scene.host("w/f"), fs::Permissions::from_mode(0o6755)).unwrap();
        assert_eq!(errno(scene.link("/w/f", "/w/kept")), Errno::EPERM);
        scene.world.edit(file, edit).unwrap();
        assert_eq!(mode("w/f"), 0o755);
    }
    assert_eq!(errno(scene.world.make_device(scene.place("/w/null").unwrap())), Errno::EPERM);
    let chown = Settings { other_owner: true, ..Settings::default() };
    assert_eq!(errno(scene.world.set(file, chown)), Errno::EPERM);
}

#[test]
fn new_files_belong_to_the_owner_of_their_folder() {
    let scene = Scene::new();
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(scene.host("w"), Some(1234), Some(5678)).unwrap();
    }
    scene.make("/w/d", New::Folder(0o755)).unwrap();
    scene.make("/w/d/l", New::Symlink(b"../../secret")).unwrap();
    scene.create("/w/d/f", "").unwrap();
    let owner = |name| fs::symlink_metadata(scene.host(name)).map(|m| (m.uid(), m.gid())).unwrap();
    assert_eq!([owner("w/d"), owner("w/d/l"), owner("w/d/f")], [owner("w"); 3]);
    assert_eq!(owner("secret"), owner(""));
}
