//! Files in a granted folder behave as files do, and lead nowhere else.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use rustix::process::Signal;

use crate::lab::{Done, Lab, as_root, eventually, noise, signal};

fn in_project(script: &str) -> String {
    Lab::with_computer().run("c --write .", script).ok()
}

#[test]
fn a_renamed_folder_keeps_its_files() {
    assert_eq!(in_project("mkdir d; echo b >d/f; mv d e; cat e/f"), "b");
}

#[test]
fn overwriting_truncates() {
    assert_eq!(in_project("echo AAAAAAAA >f; echo B >f; wc -c <f"), "2");
}

#[test]
fn two_writes_have_different_times() {
    let times = in_project("echo a >f; stat -c %.9Y f; sleep 0.01; echo b >f; stat -c %.9Y f");
    let (first, second) = times.split_once('\n').unwrap();
    assert!(first < second, "{times}");
}

#[test]
fn random_bytes_read_and_are_recorded_as_on_the_host() {
    let (lab, bytes) = (Lab::with_computer(), noise("file", 256 << 10));
    lab.write("random", &bytes);
    assert_eq!(
        lab.run("c --read .", "sha256sum random; cat random >/dev/null").ok(),
        lab.host("sha256sum random").ok()
    );
    let reads = lab.log("--action file.read --outcome ok");
    assert_eq!(reads.len(), 1);
    assert_eq!(
        (&reads[0]["content"], &reads[0]["cost"]["read"]),
        (&blake3::hash(&bytes).to_string().into(), &bytes.len().into())
    );
}

#[test]
fn two_sqlite_writers_share_a_wal_database() {
    let script = r#"
        sqlite3 db 'pragma journal_mode=wal; create table t(n)'
        writer() { for n in $(seq 200); do echo "insert into t values($n);"; done | sqlite3 -bail -cmd '.timeout 60000' db; }
        writer & a=$!; writer & b=$!; wait $a; wait $b
        sqlite3 db 'select count(*) from t; pragma integrity_check'"#;
    let lab = Lab::with_computer();
    assert_eq!(lab.run("c --write .", script).ok(), "wal\n400\nok");
    assert_eq!(lab.host("sqlite3 db 'select count(*) from t'").ok(), "400");
    lab.verify();
}

#[test]
fn a_shared_mapping_reaches_the_host_and_the_log() {
    let lab = Lab::with_computer();
    lab.write("f", "........");
    lab.run("c --write .", r#"python3 -c 'import mmap; f = open("f", "r+b"); m = mmap.mmap(f.fileno(), 0); f.close(); m[2:5] = b"map"'; flock f true"#).ok();
    assert_eq!(lab.read("f"), "..map...");
    assert_eq!(
        lab.log("--action file.write --outcome ok").pop().unwrap()["content"],
        blake3::hash(b"..map...").to_string()
    );
}

#[test]
fn host_edits_show_in_a_running_sandbox() {
    let lab = Lab::with_computer();
    lab.write("f", "one");
    let mut shell = lab.shell("c --read .");
    assert_eq!(shell.ask("cat f; ls"), "onef");
    lab.write("f", "two");
    lab.write("g", "");
    // A second is the promise, and waiting longer than that can only help.
    assert_eq!(shell.ask("sleep 1; cat f; ls"), "twof\ng");
}

#[test]
fn links_and_dots_lead_nowhere_outside() {
    let lab = Lab::with_computer();
    lab.write("../outside", "secret");
    lab.write(".env", "secret");
    lab.host(r#"ln -s ../outside up; ln -s "$PWD/../outside" absolute; ln -s .env to-hidden"#).ok();
    let tries = "cat up absolute to-hidden ../outside ../../outside; ln .env a; ln -L up b; mv .env c; echo x >up; echo x >.env; cat a b c; true";
    let done = lab.run("c --write . --hide .env", &format!("set +e; {tries}"));
    assert_eq!(done.ok(), "");
    assert_eq!((lab.read("../outside"), lab.read(".env")), ("secret".into(), "secret".into()));
}

#[test]
fn the_home_is_absent_from_a_folder_that_holds_it() {
    let lab = Lab::with_computer();
    assert_eq!(lab.run("c --write ..", "cd ..; ls; test ! -e arc/owner").ok(), "project\nuser");
    lab.arc("mount c /keys ../arc/owner").fails(2, "cannot mount");
}

#[test]
fn nothing_written_is_setuid_or_a_device() {
    let lab = Lab::with_computer();
    lab.run("c --write .", "cp /bin/true t; chmod 6755 t || true; ! mknod d c 1 3").ok();
    assert_eq!(fs::metadata(lab.path("t")).unwrap().permissions().mode() & 0o6000, 0);
    assert!(!lab.path("d").exists());
}

#[test]
fn a_single_file_can_be_mounted() {
    let lab = Lab::with_computer();
    lab.write("README.md", "mine\n");
    let done = lab.run("c --write README.md", "echo more >>/world/README-2.md; ls /world");
    assert!(done.err.contains("/world/README-2.md"), "{done:?}");
    assert_eq!(
        (done.ok(), lab.read("README.md")),
        ("README-2.md\nREADME.md".into(), "mine\nmore\n".into())
    );
}

#[test]
fn odd_names_work_are_recorded_whole_and_print_as_text() {
    let lab = Lab::with_computer();
    lab.run("c --write .", r"for name in $'a\nb' $'\e[2Jc' $'d\xff' 'd\xff'; do echo x >$name; done 2>&1 || true; echo x >$'a\nb'").ok();
    assert!(lab.path(OsStr::from_bytes(b"d\xff")).exists());
    let paths: Vec<_> = lab
        .log("--action file.write --outcome ok")
        .iter()
        .map(|entry| entry["path"].as_str().unwrap().to_owned())
        .collect();
    for path in ["/project/a\nb", "/project/\x1b[2Jc", r"/project/d\xff", r"/project/d\x5cxff"] {
        assert!(paths.iter().any(|found| found == path), "{path:?} is not in {paths:?}");
    }
    let timeline = lab.arc("log c").ok();
    assert!(timeline.contains(r"/project/a\nb") && !timeline.contains('\x1b'), "{timeline}");
    lab.verify();
}

#[test]
fn the_world_describes_itself_the_same_way_to_every_reader() {
    let (lab, grant) = Lab::mounted("--allow write --hide private-name --purpose testing");
    let script = r#"
        echo x >f; cat private-name 2>/dev/null || true
        for file in /world/README.md /world/.self/*; do
            cp $file /tmp/copy; cat $file | cmp - /tmp/copy; test $(wc -c <$file) = $(wc -c </tmp/copy)
            tar -cPf - $file | tar -xOPf - | cmp - /tmp/copy; cat /tmp/copy; rm -f /tmp/copy
        done"#;
    let described = lab.run("c", &script.replace("private-name", "private-$(echo name)")).ok();
    for wanted in [
        "`/world/p`: read and write",
        "testing",
        &grant,
        lab.show()["did"].as_str().unwrap(),
        r#""path":"/p/f""#,
    ] {
        assert!(described.contains(wanted), "{wanted} is not in {described}");
    }
    assert!(
        !described.contains("private-name")
            && !described.contains(lab.path("").to_str().unwrap().trim_end_matches('/'))
    );
}

#[test]
fn a_person_can_mount_the_world_even_inside_a_granted_folder() {
    let (lab, grant) = Lab::mounted("--allow write --hide .env");
    lab.write(".env", "secret");
    fs::create_dir(lab.path("mnt")).unwrap();
    let mut world = lab.prepare("world c mnt").stderr(Stdio::null()).spawn().unwrap();
    eventually("the world is mounted", || lab.path("mnt/README.md").exists());
    assert_eq!(lab.host("echo hi >mnt/p/f; ls -RA mnt/p").ok(), "mnt/p:\nf");
    assert_eq!(lab.run("c", "ls -RA").ok(), ".:\nf");
    lab.arc(&format!("revoke c {grant}")).ok();
    assert!(!lab.path("mnt/p/f").exists());

    signal(world.id(), Signal::INT);
    assert!(world.wait().unwrap().success());
    assert_eq!(fs::read_dir(lab.path("mnt")).unwrap().count(), 0);
    assert_eq!(lab.log("--action file.write --outcome ok")[0]["via"], "world");
    lab.verify();
}

#[test]
fn a_plain_user_gets_the_same() {
    if !as_root("becoming another user") {
        return;
    }
    let user = r#"
        ~/arc run --write . -- sh -c 'whoami; echo hi >f; mkdir -p ~/d/e; chmod a-w ~/d/e ~/d'
        stat -c %u f; ~/arc run -- ls /home/agent
        ~/arc prove -o ../proof; ~/arc verify ../proof >/dev/null; ~/arc rm --yes"#;
    assert_eq!(as_plain_user(&Lab::new(), user), "agent\n4242\nd");
}

/// Runs a script as a user who is not root, and whose `arc` is `~/arc`.
pub(crate) fn as_plain_user(lab: &Lab, script: &str) -> String {
    fs::copy(crate::lab::ARC, lab.path("../user/arc")).unwrap();
    // Most systems let anyone open /dev/fuse. This gives that to the test's own mount namespace.
    let root = r#"
        chown -R 4242:4242 ..; mkdir ../dev; mount -t tmpfs tmpfs ../dev
        mknod -m 666 ../dev/fuse c 10 229; mount --bind ../dev/fuse /dev/fuse
        exec setpriv --reuid 4242 --regid 4242 --clear-groups bash -ec "$0""#;
    Done::of(lab.command("unshare").args(["--mount", "bash", "-ec", root, script])).ok()
}

#[test]
fn a_folder_that_the_host_replaces_is_there_for_the_next_run() {
    let lab = Lab::with_computer();
    lab.host("mkdir d; arc mount c /d d; arc start c; mv d old; mkdir d; touch d/new").ok();
    assert_eq!(lab.run("c", "ls /world/d").ok(), "new");
}
