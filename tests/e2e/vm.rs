//! Computers in virtual machines, under QEMU's emulator. A boot is slow, so each test does a lot.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use crate::lab::{Done, Lab, PATH, eventually, is_running, noise};
use crate::tools::{from_system, tool};

const QEMU: &str = "qemu-system-x86_64";
const EMULATED: &str = "--backend qemu --accel tcg";

/// The kernel to boot. If there is none, or no QEMU, says that the test cannot run, or fails in CI.
pub(crate) fn kernel() -> Option<PathBuf> {
    from_system(QEMU).and_then(|_| tool("vm/kernel/vmlinux"))
}

/// A lab with an emulated computer `c`, and a copy of the kernel that it alone uses.
pub(crate) fn emulated(flags: &str) -> Option<Lab> {
    let (kernel, lab) = (kernel()?, Lab::new());
    lab.arc(&format!("create c {EMULATED} {flags}")).ok();
    Done::of(lab.command("cp").arg("-r").arg(kernel.parent().unwrap()).arg(lab.home())).ok();
    Some(lab)
}

fn has_qemu(lab: &Lab) -> bool {
    is_running(lab.home().join("kernel/vmlinux").to_str().unwrap())
}

/// Runs `true` in `c`, with a script in QEMU's place. Its stream is 3, and its console 4.
fn with_stand_in(lab: &Lab, script: &str) -> Done {
    Done::of(lab.prepare("run c -- true").env("PATH", stand_in(lab, script)))
}

/// A `PATH` on which `script` is QEMU.
fn stand_in(lab: &Lab, script: &str) -> String {
    let path = format!("../bin/{QEMU}");
    lab.write(&path, format!("#!/bin/bash\n{script}\nexec sleep 600\n"));
    fs::set_permissions(lab.path(path), fs::Permissions::from_mode(0o755)).unwrap();
    format!("{}:{PATH}", lab.path("../bin").canonicalize().unwrap().display())
}

/// A lab whose computer `c` has a kernel that only looks like one.
fn pretended() -> Lab {
    let lab = Lab::new();
    lab.write("vmlinux", [&b"\x7fELF"[..], &[0; 14], &[62, 0]].concat());
    lab.arc(&format!("create c {EMULATED} --kernel vmlinux")).ok();
    lab
}

#[test]
fn it_is_the_same_computer_in_a_machine() {
    let Some(lab) = emulated("") else { return };
    lab.host("arc set c --backend namespace; mkdir p; arc mount c /p p --allow write").ok();
    lab.run("c", "echo first >note").ok();
    let did = lab.show()["did"].clone();
    lab.arc("set c --backend qemu").ok();
    lab.write("p/random", noise("vm", 1 << 20));

    let mut shell = lab.shell("c");
    assert_ne!(shell.ask("uname -r"), lab.host("uname -r").ok());
    assert_eq!(shell.ask("whoami; uname -n; cat note"), "agent\nc\nfirst");
    assert_eq!(shell.ask("tail -n +3 /proc/net/dev | cut -d: -f1 | tr -d ' '"), "lo");
    assert_eq!(shell.ask("grep CapEff /proc/self/status"), "CapEff:\t0000000000000000");
    assert_eq!(
        shell.ask("touch /usr/x /etc/x 2>/dev/null; ls -d /usr/x /etc/x /root 2>/dev/null"),
        ""
    );
    shell.ask("cp /world/p/random copy; cp copy /world/p/back");
    assert_eq!(fs::read(lab.path("p/back")).unwrap(), noise("vm", 1 << 20));
    let disk = "mkdir d; echo b >d/f; mv d e; ln e/f g; echo c >>g; ln -s e/f l; cat l
        echo kept >h; exec 5<h; rm h; cat <&5; mkdir many; touch many/{1..300}; ls many | wc -l";
    assert_eq!(shell.ask(disk), "b\nc\nkept\n300");
    assert!(shell.ask("arc --help").contains("request"));

    // A tool beneath `/tmp` has to show through the machine's own.
    lab.write("../tool/bin/greet", "#!/bin/sh\necho hello\n");
    lab.host("chmod -R a+rx ../tool").ok();
    let greet = lab.path("../tool/bin/greet").canonicalize().unwrap();
    let look = format!("test -e {} && echo shown", greet.display());
    assert_eq!(shell.ask(&look), "");
    assert_eq!(lab.run("c --tool ../tool", "greet").ok(), "hello");
    assert_eq!(shell.ask(&look), "");

    lab.host("arc snapshot c early; arc cp c:note fetched").ok();
    assert_eq!(lab.read("fetched"), "first\n");
    shell.ask("echo second >>note");
    assert_eq!(shell.end(), Some(0));
    assert!(!has_qemu(&lab));

    lab.arc("set c --backend namespace").ok();
    assert_eq!(lab.run("c", "cat note").ok(), "first\nsecond");
    lab.arc("restore c early --yes").ok();
    assert_eq!(lab.run("c", "cmp copy /world/p/random; cat note").ok(), "first");
    assert_eq!(lab.show()["did"], did);
    lab.verify();
}

#[test]
fn an_image_takes_changes_and_limits_hold() {
    let Some(lab) = emulated("--memory 64MiB --pids 20") else { return };
    let programs = "/bin/{bash,sh,cat,id,sleep,tail}";
    lab.host(&format!("mkdir root; cp -L --parents {programs} $(ldd {programs} | grep -o '\\s/[^ ]*' | sort -u) root"))
        .ok();
    lab.host("echo old >root/marker; arc set c --image dir:root; arc start c").ok();
    assert_eq!(lab.run("c", "id -u; cat /marker; echo new >/marker").ok(), "0\nold");
    let appends = ": >a; exec 3>>a 4>>/home/agent/b; echo 1 >&3; echo 2 >&4; echo 3 >&3; cat a";
    lab.host(
        "cd $ARC_HOME/computers/c/sessions/main/disk/home; touch a; chown --reference . a; ln a b",
    )
    .ok();
    assert_eq!(lab.run("c", appends).ok(), "1\n2\n3");
    lab.run("c", "cat /dev/zero >/tmp/x || { : >/tmp/x; exit 1; }").fails(1, "No space");
    lab.run("c", "tail /dev/zero").fails(137, "memory limit");
    lab.run("c", "tail /dev/zero || true").ok();
    assert_eq!(lab.run("c", "exit 3").fails(3, "").err, "");
    let forks =
        lab.run("c", "exec sh -c 'i=0; while [ $i -lt 30 ]; do sleep 99 & i=$((i+1)); done'");
    forks.fails(2, "fork");
    lab.host("arc set c --backend namespace; arc run c -- id").fails(125, "still running on qemu");
    lab.host("arc stop c; arc set c --backend namespace --memory none --pids none").ok();
    assert_eq!(lab.run("c", "cat /marker").ok(), "new");
}

#[test]
fn a_counter_carries_on_after_hibernation_without_what_was_revoked() {
    let Some(lab) = emulated("--memory 256MiB") else { return };
    lab.write("open/count", "");
    lab.write("closed/secret", "hidden\n");
    lab.arc("mount c /open open --allow write").ok();
    let grant =
        lab.arc("mount c /closed closed --json").json()["grant"].as_str().unwrap().to_owned();
    let counter = "cat /world/closed/secret >/tmp/seen; mkdir -p .cache; exec 3>>/world/open/count 4>>own 5>.cache/log
        while :; do n=$((n + 1)); echo $n >&3; echo $n >&4; sleep 0.05; done";
    lab.host("arc start c").ok();
    lab.run("c --detach", counter).ok();
    let count = || lab.read("open/count").lines().count();
    eventually("it counts", || count() > 2);

    let keeper = format!("/proc/{}/cmdline", lab.show()["keeper_pid"]);
    lab.arc("hibernate c").ok();
    eventually("the keeper has gone", || fs::read(&keeper).unwrap_or_default().is_empty());
    assert!(!has_qemu(&lab) && lab.show()["keeper_pid"].is_null());
    assert_eq!(lab.show()["state"], "hibernated");
    Done::of(lab.prepare("run c -- true").env("PATH", "/none")).fails(125, "is not on PATH");
    let before = count();
    lab.host(&format!("arc revoke c {grant}; arc fork c twin; sleep 3")).ok();
    assert_eq!(count(), before);

    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let (asleep, look) =
        (now(), "date +%s; od -An -N16 -tx8 /dev/urandom; uname -n; cat /tmp/seen");
    let woken = lab.run("c", look).ok();
    let woken: Vec<_> = woken.lines().collect();
    assert!((asleep - 1..=now() + 1).contains(&woken[0].parse().unwrap()), "{woken:?}");
    assert_eq!(woken[2..], ["c", "hidden"]);
    lab.run("c", "cat /world/closed/secret").fails(1, "No such file");
    eventually("it counts on", || count() > before + 2);

    let twin = lab.run("twin", look).ok();
    let twin: Vec<_> = twin.lines().collect();
    assert_ne!(twin[1], woken[1]);
    assert_eq!(twin[2..], ["twin", "hidden"]);
    lab.host("arc stop twin; arc hibernate c").ok();
    let numbers: String = (1..=count()).map(|number| format!("{number}\n")).collect();
    assert_eq!(lab.read("open/count"), numbers);

    lab.host("touch -d 2020-01-01 $ARC_HOME/kernel/vmlinux").ok();
    let booted = lab.run("c", "test ! -e /tmp/seen; cat own");
    assert!(booted.err.contains("the kernel has changed"), "{booted:?}");
    assert!(booted.ok().starts_with(numbers.trim_end().rsplit_once('\n').unwrap().0));
    lab.verify();
}

#[test]
fn a_machine_boots_and_wakes_under_the_habits_of_a_later_qemu() {
    let Some(lab) = emulated("--memory 128MiB") else { return };
    // It prefers SeaBIOS, and loads no memory from a file.
    let real = format!("{} -L /usr/share/seabios", from_system(QEMU).unwrap().display());
    let script = format!("test -f /proc/self/fd/6 && exit 1; exec {real} \"$@\"");
    let search = stand_in(&lab, &script);
    let arc = |arguments| Done::of(lab.prepare(arguments).env("PATH", &search)).ok();
    for arguments in ["start c", "run c -- touch /tmp/kept", "hibernate c"] {
        arc(arguments);
    }
    assert_eq!(arc("run c -- ls /tmp/kept"), "/tmp/kept");
}

#[test]
fn what_a_machine_lacks_is_named() {
    let lab = pretended();
    Done::of(lab.prepare("run c -- true").env("PATH", "/none"))
        .fails(125, "qemu-system-x86_64 is not on PATH");
    lab.write("vmlinux", [&b"\x7fELF"[..], &[0; 14], &[183, 0]].concat());
    with_stand_in(&lab, "").fails(125, "is for another architecture");
    lab.write("vmlinux", "text");
    with_stand_in(&lab, "").fails(125, "is not a Linux kernel");
    lab.arc("set c --kernel default").ok();
    with_stand_in(&lab, "").fails(125, "arc backend setup qemu");
    if lab.host("grep -qwE 'vmx|svm' /proc/cpuinfo").status != 0 {
        lab.arc("set c --accel kvm").ok();
        with_stand_in(&lab, "").fails(125, "--accel tcg");
    }
    lab.arc("set c --backend firecracker").ok();
    Done::of(lab.prepare("run c -- true").env("PATH", "/none"))
        .fails(125, "firecracker is not on PATH");

    let Some(kernel) = kernel() else { return };
    fs::create_dir(lab.path("alone")).unwrap();
    fs::copy(kernel, lab.path("alone/vmlinux")).unwrap();
    lab.arc(&format!("set c {EMULATED} --memory 64MiB --kernel alone/vmlinux")).ok();
    lab.arc("run c -- true").fails(125, "the kernel needs FUSE");
}

#[test]
fn a_machine_that_never_boots_is_given_a_minute() {
    let (lab, start) = (pretended(), Instant::now());
    with_stand_in(&lab, "echo stuck here >&4")
        .fails(125, "did not boot within 60 seconds, and was stopped. It last said: stuck here");
    assert!(start.elapsed() < Duration::from_secs(90));
}

#[test]
fn a_machine_that_sends_garbage_or_floods_is_stopped_and_the_keeper_lives_on() {
    // Says `Hello`, waits for the order to boot, and says that it is done.
    const UP: &str = r"printf '\2\0\0\1\0\1' >&3; head -c1 <&3; printf '\2\0\0\1\1\0' >&3";
    let lab = pretended();
    lab.host("arc set c --backend namespace; arc start c --session other").ok();
    let keeper = lab.show()["keeper_pid"].clone();
    lab.arc("set c --backend qemu").ok();
    let endless = |frame: &str| format!("{UP}; while printf '{frame}' >&3; do :; done");
    for (script, cause) in [
        ("echo garbage >&3".to_owned(), "there is no lane"),
        (format!(r"{UP}; printf '\377\377\377\2' >&3"), "a frame has 16777215 bytes"),
        (endless(r"\2\0\0\1\2\1"), "out of turn"),
        (endless(r"\2\0\0\1\1\0"), "out of turn"),
        (endless(r"\4\0\0\2junk"), "broke the guest protocol"),
        (endless(r"\4\0\0\3junk"), "broke the guest protocol"),
        ("yes >&4".into(), "flooded its console"),
        ("echo no such machine >&2; exit 3".into(), "status 3: no such machine"),
        (
            "echo Kernel panic - not syncing: System is deadlocked on memory >&4; exit".into(),
            "ran out of memory",
        ),
    ] {
        with_stand_in(&lab, &script).fails(125, cause);
    }
    assert!(keeper.is_u64() && lab.show()["keeper_pid"] == keeper);
    lab.verify();
}
