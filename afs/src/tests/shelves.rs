//! Sources whose files are fetched and stored whole. `docs/sources.md` names these tests.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use fuser::Errno;
use parking_lot::{Condvar, Mutex};

use super::scene::{Scene, errno, eventually, os_errno, path};
use crate::provider::{Access, Edit};
use crate::records::{About, MAX_RECORD, Named, Records};
use crate::world::Opening;
use crate::{Path, Reach, Shelf};

const MANY: usize = 30_000;
/// Longer than any test, so that one which ends shows that nothing waited for it.
pub(super) const FOREVER: Duration = Duration::from_secs(3600);

/// Rows in braces, named `*.row`, and a folder of [`MANY`] more. Only a fetch sizes those in `/u*`.
#[derive(Default)]
pub(super) struct Rows {
    rows: Mutex<BTreeMap<Path, Vec<u8>>>,
    patience: Duration,
    gets: AtomicUsize,
    puts: Mutex<Vec<String>>,
    is_down: Mutex<bool>,
    is_up: Condvar,
    pub(super) waiting: AtomicUsize,
}

impl Rows {
    pub(super) fn in_scene(scene: &Scene, patience: Duration) -> Arc<Self> {
        let rows = Arc::new(Self { patience, ..Self::default() });
        rows.set("/a.row", "{old}");
        scene.world.attach(path("/s"), Arc::new(Shelf::new(rows.clone())));
        scene.grant("/s", Reach::Write);
        rows
    }

    fn set(&self, name: &str, text: &str) {
        self.rows.lock().insert(path(name), text.into());
    }

    pub(super) fn text(&self, name: &str) -> Option<String> {
        self.rows.lock().get(&path(name)).map(|row| String::from_utf8_lossy(row).into())
    }

    pub(super) fn set_down(&self, is_down: bool) {
        *self.is_down.lock() = is_down;
        self.is_up.notify_all();
    }

    fn answer(&self) {
        self.waiting.fetch_add(1, SeqCst);
        self.is_up.wait_while(&mut self.is_down.lock(), |is_down| *is_down);
        self.waiting.fetch_sub(1, SeqCst);
    }
}

impl Records for Rows {
    fn about(&self, at: &Path) -> io::Result<About> {
        self.answer();
        if *at == path("/many") {
            return Ok(About::Folder);
        }
        Ok(about(at, self.rows.lock().get(at).ok_or(ErrorKind::NotFound)?))
    }

    fn get(&self, at: &Path) -> io::Result<Vec<u8>> {
        self.gets.fetch_add(1, SeqCst);
        Ok(self.rows.lock().get(at).ok_or(ErrorKind::NotFound)?.clone())
    }

    fn page(&self, folder: &Path, after: Option<&[u8]>, limit: usize) -> io::Result<Vec<Named>> {
        self.answer();
        if !folder.is_root() {
            let number = |name| str::from_utf8(name).unwrap().parse::<usize>().unwrap() + 1;
            let numbers = (after.map_or(0, number)..MANY).take(limit);
            return Ok(numbers.map(|n| (n.to_string().into(), About::file(1))).collect());
        }
        let rows = self.rows.lock();
        let all = rows.iter().map(|(at, row)| (at.as_bytes()[1..].to_vec(), about(at, row)));
        Ok(all.filter(|(name, _)| Some(&name[..]) > after).take(limit).collect())
    }

    fn put(&self, at: &Path, bytes: &[u8]) -> io::Result<()> {
        self.answer();
        self.puts.lock().push(String::from_utf8_lossy(bytes).into());
        if !(bytes.starts_with(b"{") && bytes.trim_ascii_end().ends_with(b"}")) {
            return Err(io::Error::new(ErrorKind::InvalidInput, "a row is\nin braces"));
        }
        self.rows.lock().insert(at.clone(), bytes.into());
        Ok(())
    }

    fn delete(&self, at: &Path, _: bool) -> io::Result<()> {
        Ok(self.rows.lock().remove(at).map(drop).ok_or(ErrorKind::NotFound)?)
    }

    fn can_hold(&self, at: &Path) -> io::Result<()> {
        if at.as_bytes().ends_with(b".row") { Ok(()) } else { Err(ErrorKind::InvalidInput.into()) }
    }

    fn vet(&self, _: &Path, start: &[u8]) -> io::Result<()> {
        if start.starts_with(b"{") { Ok(()) } else { Err(ErrorKind::InvalidInput.into()) }
    }

    fn patience(&self) -> Duration {
        self.patience
    }
}

fn about(at: &Path, row: &[u8]) -> About {
    let size = Some(row.len() as u64).filter(|_| !at.as_bytes().starts_with(b"/u"));
    About::File { size, modified: None, executable: false }
}

fn mounted() -> Option<(Scene, Arc<Rows>)> {
    let scene = Scene::mounted()?;
    let rows = Rows::in_scene(&scene, FOREVER);
    Some((scene, rows))
}

fn unmounted(patience: Duration) -> (Scene, Arc<Rows>) {
    let scene = Scene::new();
    let rows = Rows::in_scene(&scene, patience);
    (scene, rows)
}

/// Readers of as many names, which all wait for the source.
fn stuck_readers(scene: &Scene, rows: &Rows, count: usize) -> Vec<Child> {
    rows.set_down(true);
    let read = |n| {
        Command::new("cat")
            .arg(scene.host(&format!("mnt/s/{n}.row")))
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    };
    let readers = (0..count).map(read).collect();
    eventually(|| rows.waiting.load(SeqCst) == count);
    readers
}

#[test]
fn a_file_of_unknown_size_reads_the_same_every_way_and_is_not_fetched_by_a_listing() {
    let Some((scene, rows)) = mounted() else { return };
    let ways = ["cat u0", "cp u1 ../w/c; cat ../w/c", "tar c u2 | tar xO", "cat u3 | cat"];
    (0..5).for_each(|n| rows.set(&format!("/u{n}"), "{reply}"));
    assert_eq!(scene.shell("ls ../s | wc -l"), "6\n");
    assert_eq!((rows.gets.load(SeqCst), scene.log()), (0, vec!["read /s 0".to_owned()]));
    for way in ways {
        assert_eq!(scene.shell(&format!("cd ../s; ls >/dev/null; {way}")), "{reply}", "{way}");
    }
    scene.log();
    assert_eq!(scene.shell("stat -c %s ../s/u4; wc -c <../s/u4"), "7\n7\n");
    assert_eq!(scene.log(), ["read /s/u4 7"]);
}

#[test]
fn a_record_is_recorded_once_for_each_content() {
    let Some((scene, rows)) = mounted() else { return };
    assert_eq!(scene.shell("cat ../s/a.row ../s/a.row"), "{old}{old}");
    rows.set("/a.row", "{new}");
    assert_eq!(scene.shell("cat ../s/a.row"), "{new}");
    rows.set("/a.row", "{longer}");
    assert_eq!(scene.shell("wc -c <../s/a.row"), "8\n");
    assert_eq!(scene.log(), ["read /s/a.row 5", "read /s/a.row 5", "read /s/a.row 8"]);
    rows.rows.lock().clear();
    assert_eq!(os_errno(fs::read(scene.host("mnt/s/a.row"))), Errno::ENOENT);
}

#[test]
fn a_spent_budget_stops_the_fetching_too() {
    let (scene, rows) = unmounted(FOREVER);
    scene.clerk.books().read_budget = Some(1);
    for n in 0..50 {
        rows.set(&format!("/u{n}"), "{reply}");
        assert_eq!(errno(scene.world.stat(scene.node(&format!("/s/u{n}")))), Errno::EDQUOT);
    }
    assert_eq!(rows.gets.load(SeqCst), 8);
}

#[test]
fn a_shell_stores_a_record_once_and_whole() {
    let Some((scene, rows)) = mounted() else { return };
    scene.shell("cd ../s; echo {a} >a.row; { printf {; /bin/true; printf b}; } >b.row");
    assert_eq!(*rows.puts.lock(), ["{a}\n", "{b}"]);
    let log = scene.log();
    assert_eq!(
        log,
        ["begin Write /s/a.row", "done /s/a.row 4", "begin Write /s/b.row", "done /s/b.row 3"]
    );
    assert_eq!(scene.shell("cd ../s; printf {c} >>b.row; cat b.row"), "{b}{c}");
}

#[test]
fn a_refused_record_changes_nothing_and_leaves_its_reason() {
    let Some((scene, rows)) = mounted() else { return };
    let script = "cd ../s; echo bad >a.row || echo write; /bin/echo {half >a.row || echo close
        /bin/echo {half >new.row || echo new; cat a.row; ls; touch other || echo name; : >a.row";
    assert_eq!(scene.shell(script), "write\nclose\nnew\n{old}a.row\nname\n");
    eventually(|| scene.clerk.books().open.is_empty());
    assert_eq!(rows.text("/a.row").unwrap(), "{old}");
    let last = scene.world.failures().pop().unwrap();
    assert_eq!(last, (path("/s/a.row"), "a row is in braces".into()));
}

#[test]
fn a_record_with_a_failed_write_is_never_stored() {
    let (scene, rows) = unmounted(FOREVER);
    scene.clerk.books().write_budget = Some(4);
    for (second, refusal) in [(3, Errno::EDQUOT), (MAX_RECORD as u64, Errno::EFBIG)] {
        let node = scene.open("/s/a.row", Opening::Overwrite).unwrap();
        scene.world.edit(node, Edit::Write(0, b"{a}")).unwrap();
        assert_eq!(errno(scene.world.edit(node, Edit::Write(second, b"{b}"))), refusal);
        assert_eq!(errno(scene.world.flush(node, 0)), refusal);
        scene.world.release(node, Access::Write);
    }
    assert_eq!((rows.puts.lock().len(), scene.read("/s/a.row").unwrap()), (0, "{old}".into()));
}

#[test]
fn a_draft_is_stored_only_at_its_close_and_under_an_open_ticket() {
    let (scene, rows) = unmounted(FOREVER);
    let node = scene.open("/s/a.row", Opening::Overwrite).unwrap();
    scene.world.edit(node, Edit::Write(0, b"{a}")).unwrap();
    // This later change falls quiet after the draft has.
    scene.world.create(scene.place("/w/f").unwrap(), 0o644).unwrap();
    eventually(|| scene.clerk.books().open.len() == 1);
    assert_eq!(scene.log(), ["begin Write /s/a.row", "begin Write /w/f", "done /w/f 0"]);
    scene.world.settle();
    assert_eq!((rows.puts.lock().len(), scene.log()), (0, vec!["failed /s/a.row 0".to_owned()]));
    scene.world.flush(node, 0).unwrap();
    assert_eq!(scene.log(), ["begin Write /s/a.row", "done /s/a.row 3"]);

    for end in [|it: &Scene| it.revoke("/s"), |it: &Scene| it.world.wind_down()] {
        scene.grant("/s", Reach::Write);
        let node = scene.open("/s/a.row", Opening::Overwrite).unwrap();
        scene.world.edit(node, Edit::Write(0, b"{late}")).unwrap();
        end(&scene);
        assert!(scene.world.flush(node, 0).is_err());
        scene.world.release(node, Access::Write);
    }
    assert_eq!(*rows.puts.lock(), ["{a}"]);
}

#[test]
fn a_temporary_file_becomes_a_record_by_its_rename() {
    let Some((scene, rows)) = mounted() else { return };
    let script = "cd ../s; sed -i s/old/new/ a.row; printf {b} >b.tmp; ls; mv b.tmp b.row
        printf {c} >b.tmp; cat b.row b.tmp; rm b.tmp; mv b.row c.row; ls";
    assert_eq!(scene.shell(script), "a.row\nb.tmp\n{b}{c}a.row\nc.row\n");
    assert_eq!(*rows.puts.lock(), ["{new}", "{b}", "{b}"]);
    let mut open = File::create(scene.host("mnt/s/.d")).unwrap();
    open.write_all(b"{d}").unwrap();
    fs::rename(scene.host("mnt/s/.d"), scene.host("mnt/s/d.row")).unwrap();
    open.write_all(b"{e}").and_then(|()| open.sync_all()).unwrap();
    assert_eq!(rows.text("/d.row").unwrap(), "{d}{e}");
}

#[test]
fn a_large_folder_lists_each_name_once_and_is_not_kept() {
    let Some((scene, _)) = mounted() else { return };
    let names = fs::read_dir(scene.host("mnt/s/many")).unwrap().map(|it| it.unwrap().file_name());
    assert!(names.eq((0..MANY).map(|n| std::ffi::OsString::from(n.to_string()))));
    assert!(scene.world.save_nodes().len() <= 20_000);
}

#[test]
fn a_dead_source_times_out_and_recovers() {
    let (scene, rows) = unmounted(Duration::from_secs(1));
    rows.set_down(true);
    assert_eq!(errno(scene.read("/s/a.row")), Errno::ETIMEDOUT);
    assert!(scene.world.failures()[0].1.starts_with("the source gave no answer"));
    rows.set_down(false);
    eventually(|| scene.read("/s/a.row").is_ok_and(|text| text == "{old}"));
}

#[test]
fn a_dead_source_holds_up_no_other_mount_no_kill_and_no_revocation() {
    let Some((scene, rows)) = mounted() else { return };
    let mut readers = stuck_readers(&scene, &rows, 8);
    assert_eq!(scene.shell("echo x >f; cat f; ls .."), "x\ns\nw\n");
    scene.revoke("/w");
    let mut killed = readers.pop().unwrap();
    killed.kill().and_then(|()| killed.wait()).unwrap();
    assert!(readers.iter_mut().all(|reader| reader.try_wait().unwrap().is_none()));
    scene.revoke("/s");
    assert!(readers.iter_mut().all(|reader| !reader.wait().unwrap().success()));
    rows.set_down(false);
}

#[test]
fn a_revocation_gives_up_on_a_change_that_is_not_answered() {
    let (scene, rows) = unmounted(FOREVER);
    let node = scene.open("/s/a.row", Opening::Overwrite).unwrap();
    scene.world.edit(node, Edit::Write(0, b"{a}")).unwrap();
    rows.set_down(true);
    std::thread::scope(|scope| {
        let closing = scope.spawn(|| errno(scene.world.flush(node, 0)));
        eventually(|| rows.waiting.load(SeqCst) == 1);
        scene.revoke("/s");
        assert_eq!(scene.log(), ["begin Write /s/a.row", "failed /s/a.row 3"]);
        assert_eq!(closing.join().unwrap(), Errno::ETIMEDOUT);
    });
    rows.set_down(false);
}
