//! A world as a kernel shows it.

use std::ffi::{CString, OsStr};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fuser::Errno;
use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, StatxFlags, XattrFlags};
use rustix::mount::{MountFlags, UnmountFlags};

use super::scene::{Scene, eventually, os_errno, path};
use crate::{Document, Folder, Reach, fuse};

#[test]
fn everyday_commands_work() {
    let Some(scene) = Scene::mounted() else { return };
    for (script, expected) in [
        ("mkdir d; echo b >d/f; mv d e; cat e/f", "b\n"),
        ("echo AAAAAAAA >f; echo B >f; wc -c <f", "2\n"),
        (
            "echo 1 >t; a=$(stat -c %y t); sleep 0.01; echo 2 >t; test \"$a\" != \"$(stat -c %y t)\"",
            "",
        ),
        ("flock f true; flock f sh -c '! flock -n f true'", ""),
        ("mkdir c; cd c; mv ../c ../c2; echo x >here; cat ../c2/here", "x\n"),
        ("echo a >h; ln h i; echo b >>i; cat h; stat -c %h h", "a\nb\n2\n"),
        ("exec 3>u 4<u; rm u; echo gone >&3; cat <&4; cat /dev/fd/4", "gone\ngone\n"),
        ("mkfifo p; echo piped >p & cat p", "piped\n"),
        ("umask 0; mkdir m; : >m/f; stat -c %a m m/f", "777\n666\n"),
        ("cp /bin/sh own; ./own -c 'echo ran'", "ran\n"),
        ("mkdir n; (cd n; seq 300 | xargs touch); ls n | wc -l; rm -r n", "300\n"),
    ] {
        assert_eq!(scene.shell(script), expected, "{script}");
    }
}

#[test]
fn bytes_and_odd_names_arrive_unchanged() {
    let Some(scene) = Scene::mounted() else { return };
    let mut bytes = vec![0; (3 << 20) + 1];
    blake3::Hasher::new().finalize_xof().fill(&mut bytes);
    scene.put("w/f", &bytes);
    assert!(fs::read(scene.host("mnt/w/f")).unwrap() == bytes);
    let name = OsStr::from_bytes(b"a\n\x1b[2J\xff");
    fs::write(scene.host("mnt/w").join(name), &bytes).unwrap();
    assert!(fs::read(scene.host("w").join(name)).unwrap() == bytes);
    assert!(fs::read_dir(scene.host("mnt/w")).unwrap().any(|e| e.unwrap().file_name() == name));
    assert!(scene.log().contains(&r"begin Write /w/a\n\x1b[2J\xff".into()));
}

#[test]
fn host_edits_show() {
    let Some(scene) = Scene::mounted() else { return };
    assert!(!scene.host("mnt/w/f").exists());
    scene.put("w/f", "one");
    assert_eq!(scene.get("mnt/w/f"), "one");
    scene.put("w/f", "longer");
    assert_eq!(scene.get("mnt/w/f"), "longer");
    scene.put("w/next", "replaced");
    scene.host_rename("w/next", "w/f");
    assert_eq!(scene.get("mnt/w/f"), "replaced");
    let (file, mut bytes) = (File::open(scene.host("mnt/w/f")).unwrap(), [0; 8]);
    file.read_exact_at(&mut bytes, 0).unwrap();
    scene.put("w/f", "in place");
    eventually(|| file.read_exact_at(&mut bytes, 0).is_ok() && bytes == *b"in place");
    scene.host_rename("w/f", "w/hidden");
    eventually(|| file.read_at(&mut bytes, 0).is_err() && !scene.host("mnt/w/f").exists());
}

#[test]
fn appends_from_both_sides_survive() {
    let Some(scene) = Scene::mounted() else { return };
    let open = |name| File::options().create(true).append(true).open(scene.host(name)).unwrap();
    let (mut inside, mut outside) = (open("mnt/w/f"), open("w/f"));
    for _ in 0..2 {
        inside.write_all(b"in ").unwrap();
        outside.write_all(b"out ").unwrap();
    }
    assert_eq!([scene.get("w/f"), scene.get("mnt/w/f")], ["in out in out "; 2]);
}

#[test]
fn a_reader_never_misses_a_file_that_is_being_replaced() {
    let Some(scene) = Scene::mounted() else { return };
    scene.put("w/f", "whole");
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for _ in 0..200 {
                fs::write(scene.host("mnt/w/next"), "whole").unwrap();
                scene.host_rename("mnt/w/next", "mnt/w/f");
            }
        });
        while !writer.is_finished() {
            assert_eq!(scene.get("mnt/w/f"), "whole");
        }
    });
}

#[test]
fn refusals_arrive_as_their_errno_and_are_recorded() {
    let Some(scene) = Scene::mounted() else { return };
    scene.put("w/ro/f", "12345");
    scene.grant("/w/ro", Reach::Read);
    scene.clerk.books().read_budget = Some(4);
    let at = |name: &str| scene.host("mnt/w").join(name);
    assert_eq!(os_errno(File::options().write(true).open(at("ro/f"))), Errno::EROFS);
    assert_eq!(scene.log(), ["refused Write /w/ro/f"]);
    assert_eq!(os_errno(fs::read(at("ro/f"))), Errno::EDQUOT);
    assert_eq!(os_errno(fs::write(at("hidden"), "")), Errno::EACCES);
    assert_eq!(os_errno(fs::write(at("../new"), "")), Errno::EACCES);
    assert_eq!(os_errno(std::os::unix::fs::chown(at(""), Some(4321), None)), Errno::EPERM);
    let attribute = rustix::fs::setxattr(at(""), "user.a", b"", XattrFlags::empty());
    let unnamed = rustix::fs::open(at(""), OFlags::TMPFILE | OFlags::RDWR, Mode::RWXU).map(drop);
    assert_eq!([attribute, unnamed], [Err(rustix::io::Errno::OPNOTSUPP); 2]);
}

#[test]
fn a_folder_that_holds_the_mount_point_ends() {
    let Some(scene) = Scene::mounted_on("w/d/mnt") else { return };
    assert_eq!(fs::read_dir(scene.host("w/d/mnt/w/d")).unwrap().count(), 0);
    assert_eq!(os_errno(fs::metadata(scene.host("w/d/mnt/w/d/mnt"))), Errno::ENOENT);
    assert_eq!(os_errno(fs::create_dir(scene.host("w/d/mnt/w/d/mnt"))), Errno::EACCES);
    let refusal = Folder::open(&scene.host("w/d/mnt/w"), &[]).err().unwrap();
    assert!(refusal.to_string().contains("inside a mounted world"), "{refusal}");
}

#[test]
fn no_link_leads_a_person_out_of_the_mount_point() {
    let Some(scene) = Scene::mounted() else { return };
    scene.put("w/d/f", "inside");
    let secret = scene.host("secret");
    for (name, target) in
        [("in", "../w/d/f"), ("up", ".."), ("a", "../../secret"), ("b", "up/../secret")]
    {
        symlink(target, scene.host("mnt/w").join(name)).unwrap();
    }
    symlink(&secret, scene.host("mnt/w/c")).unwrap();
    symlink("../../secret", scene.host("mnt/w/d/deep")).unwrap();
    fs::hard_link(scene.host("mnt/w/d/deep"), scene.host("mnt/w/e")).unwrap();
    assert_eq!(scene.get("mnt/w/in"), "inside");
    for name in ["a", "b", "c", "e"] {
        assert_eq!(os_errno(fs::read(scene.host("mnt/w").join(name))), Errno::EACCES, "{name}");
    }
}

#[derive(Default)]
struct Note {
    text: Mutex<String>,
    measured: AtomicUsize,
}

impl Document for Note {
    fn size(&self) -> io::Result<u64> {
        self.measured.fetch_add(1, Ordering::SeqCst);
        Ok(self.text.lock().len() as u64)
    }

    fn read_at(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        Ok(self.text.lock().bytes().skip(offset.try_into().unwrap()).take(length).collect())
    }
}

#[test]
fn a_document_reads_the_same_every_way_and_is_never_cached() {
    let Some(scene) = Scene::mounted() else { return };
    let note = Arc::new(Note::default());
    scene.world.describe(path("/.self/note"), note.clone());
    assert_eq!(fs::read_dir(scene.host("mnt/.self")).unwrap().count(), 1);
    assert_eq!(note.measured.load(Ordering::SeqCst), 0);
    for text in ["short\n".to_owned(), "long\n".repeat(50_000), "tiny\n".to_owned()] {
        note.text.lock().clone_from(&text);
        for way in ["cat note", "cp -f note ../../copy; cat ../../copy", "tar cS note | tar xO"] {
            assert!(scene.shell(&format!("cd ../.self; {way}")) == text, "{way}");
        }
        assert_eq!(scene.shell("wc -c <../.self/note"), format!("{}\n", text.len()));
    }
    assert!(fs::write(scene.host("mnt/.self/note"), "").is_err());
    assert!(scene.log().iter().all(|line| !line.contains("note")));
}

#[test]
fn a_busy_mount_is_unmounted_and_its_threads_end_with_its_last_user() {
    let Some(mut scene) = Scene::mounted() else { return };
    scene.put("w/f", "f");
    let mut file = File::open(scene.host("mnt/w/f")).unwrap();
    scene.unmount();
    assert!(!scene.host("mnt/w").exists());
    file.read_exact(&mut [0]).unwrap();
    drop(file);
    eventually(|| Arc::strong_count(&scene.world) == 1);
}

#[test]
fn a_connection_that_another_mounted_is_served_until_it_ends() {
    let scene = Scene::new();
    scene.put("w/f", "f");
    symlink(scene.host("secret"), scene.host("w/link")).unwrap();
    let Some(device) = mount_by_hand(&scene) else { return };
    fuse::serve(scene.world.clone(), device, 12, 34).unwrap();
    let (file, link) =
        (fs::metadata(scene.host("mnt/w/f")), fs::read_link(scene.host("mnt/w/link")));
    rustix::mount::unmount(scene.host("mnt"), UnmountFlags::DETACH).unwrap();
    assert_eq!(file.map(|file| (file.uid(), file.gid())).unwrap(), (12, 34));
    assert_eq!(link.unwrap(), scene.host("secret"));
    eventually(|| Arc::strong_count(&scene.world) == 1);
}

#[test]
fn a_shortcuts_kernel_learns_its_roots_mode_though_grants_change_meanwhile() {
    for _ in 0..50 {
        let scene = Scene::new();
        let Some(device) = mount_by_hand(&scene) else { return };
        fuse::serve_shortcut(scene.world.shortcut(&path("/w")).unwrap(), device, 0, 0).unwrap();
        let mode = |how| rustix::fs::statx(CWD, scene.host("mnt"), how, StatxFlags::MODE);
        let kept = std::thread::scope(|scope| {
            let first = scope.spawn(|| mode(AtFlags::empty()).and(mode(AtFlags::STATX_DONT_SYNC)));
            while !first.is_finished() {
                scene.world.widened();
            }
            first.join().unwrap()
        });
        rustix::mount::unmount(scene.host("mnt"), UnmountFlags::DETACH).unwrap();
        assert_eq!(
            u32::from(kept.unwrap().stx_mode),
            fs::metadata(scene.host("w")).unwrap().mode()
        );
    }
}

/// A connection that is mounted on `mnt`, as a sandbox's is, and not yet served.
fn mount_by_hand(scene: &Scene) -> Option<OwnedFd> {
    fs::create_dir(scene.host("mnt")).unwrap();
    let mount = || {
        let device = OwnedFd::from(File::options().read(true).write(true).open("/dev/fuse")?);
        let fd = device.as_raw_fd();
        let options = format!("fd={fd},rootmode=40000,default_permissions,user_id=0,group_id=0");
        let (flags, options) = (MountFlags::NOSUID | MountFlags::NODEV, CString::new(options)?);
        rustix::mount::mount("arc", scene.host("mnt"), "fuse", flags, options.as_c_str())?;
        io::Result::Ok(device)
    };
    mount().inspect_err(|_| super::skip("only root can mount by hand")).ok()
}
