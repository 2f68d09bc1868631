//! A run's streams, status, signals and surroundings.

use std::process::Stdio;

use rustix::process::Signal;

use crate::lab::{Done, Lab, as_root, eventually, is_running, noise, signal};

#[test]
fn every_byte_of_large_streams_arrives() {
    let lab = Lab::with_computer();
    let done = lab.run("c", "head -c 50000000 /dev/zero; head -c 50000000 /dev/zero >&2");
    assert_eq!((done.status, done.out.len(), done.err.len()), (0, 50_000_000, 50_000_000));
    lab.write("input", noise("input", 64 << 20));
    lab.host("arc run c -- cat <input | cmp - input").ok();
}

#[test]
fn a_run_does_not_wait_for_its_input_or_its_background_jobs() {
    let lab = Lab::with_computer();
    let mut run = lab
        .prepare("run c -- echo hi")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let _open = run.stdin.take();
    assert!(run.wait().unwrap().success());
    assert_eq!(lab.run("c", "sleep 300.125 & echo ok").ok(), "ok");
    assert!(!is_running("300.125"));
}

#[test]
fn a_keeper_holds_none_of_its_callers_pipes() {
    let lab = Lab::with_computer();
    // This returns only once every copy of the pipe is closed.
    assert_eq!(lab.host("arc start c 7>&1; arc show c").ok().matches("running").count(), 1);
}

#[test]
fn statuses_are_the_commands_or_dockers() {
    let lab = Lab::with_computer();
    assert_eq!(lab.run("c", "exit 42").status, 42);
    assert_eq!(lab.run("c", "kill -TERM $$").status, 143);
    lab.arc("run c -- no-such-program").fails(127, "no-such-program");
    lab.arc("run c --detach -- no-such-program").fails(127, "no-such-program");
    lab.arc("run c -- /etc/passwd").fails(126, "/etc/passwd");
    lab.arc("run c --workdir /nowhere -- true").fails(125, "/nowhere");
    lab.arc("run c --timeout 100ms -- sleep 999").fails(143, "too long");
    assert_eq!(lab.show()["state"], "stopped");
    lab.verify();
}

#[test]
fn a_closed_pipe_reaches_the_writer() {
    let lab = Lab::with_computer();
    assert_eq!(lab.host("arc run c -- yes | head -1; echo ${PIPESTATUS[0]}").ok(), "y\n141");
}

#[test]
fn ending_the_client_leaves_nothing_behind() {
    let lab = Lab::with_computer();
    for (how, seconds, status) in [
        (Signal::TERM, "999.1", Some(143)),
        (Signal::INT, "999.2", Some(130)),
        (Signal::KILL, "999.3", None),
    ] {
        let mut run = lab
            .prepare("run c --write . -- sh -c")
            .arg(format!("sleep {seconds}; true"))
            .spawn()
            .unwrap();
        eventually("it sleeps", || is_running(seconds));
        signal(run.id(), how);
        assert_eq!(run.wait().unwrap().code(), status);
        eventually("the computer has stopped", || lab.show()["keeper_pid"].is_null());
        assert!(!is_running(seconds));
        assert!(
            !std::fs::read_to_string("/proc/mounts")
                .unwrap()
                .contains(lab.home().to_str().unwrap())
        );
        lab.run("c --write .", "touch f").ok();
    }
    lab.verify();
}

#[test]
fn users_look_ordinary_and_the_host_is_absent() {
    let lab = Lab::with_computer();
    let script = format!(
        "whoami; ssh -G example >/dev/null; stat -c %U . ~; hostname; env | grep -c CALLERS || true
         for path in /etc/shadow /run/docker.sock /root/.ssh {}; do test ! -e $path; done; ls /home; tail -n +3 /proc/net/dev | wc -l",
        lab.home().display()
    );
    let done =
        Done::of(lab.prepare("run c --write . -- bash -ec").arg(script).env("CALLERS", "secret"));
    assert_eq!(
        done.ok().lines().take(6).collect::<Vec<_>>(),
        ["agent", "agent", "agent", "c", "0", "agent"]
    );
}

#[test]
fn variables_come_from_settings_then_files_then_flags() {
    let lab = Lab::new();
    lab.arc("create c --env A=setting --env B=setting --env C=setting").ok();
    lab.write("vars", "\u{feff}# comment\r\nB=file\r\nC=file\r\n\r\nD=a b=c\r\n");
    assert_eq!(
        lab.run("c --env-file vars --env C=flag", r#"echo "$A $B $C $D""#).ok(),
        "setting file flag a b=c"
    );
    lab.write("vars", "A=1\nexport B=2\n");
    lab.run("c --env-file vars", "true").fails(125, "line 2");
}

#[test]
fn a_run_starts_in_the_callers_folder_if_the_world_has_it() {
    let (lab, _) = Lab::mounted("");
    lab.write("a/b/f", "");
    let places = lab.host("cd a; arc run c -- pwd; arc run c --workdir b -- pwd; arc run c --workdir /tmp -- pwd; cd /; arc run c -- pwd");
    assert_eq!(places.ok(), "/world/p/a\n/world/p/a/b\n/tmp\n/home/agent");
}

#[test]
fn many_runs_at_once_share_one_sandbox() {
    let lab = Lab::new();
    let all = lab.host("for n in $(seq 16); do arc run --timeout 1m --write . -- sh -c \"echo >/tmp/$n; until [ \\$(ls /tmp | wc -l) = 16 ]; do sleep 0.05; done; echo >$n\" & done; wait");
    assert!(!all.err.contains("error"), "{}", all.err);
    assert_eq!(lab.host("ls | wc -l; arc ls --json | grep -o '\"did\"' | wc -l; arc log --action sandbox.start | wc -l").ok(), "16\n1\n1");
    lab.host("arc prove -o - | arc verify -").ok();
}

#[test]
fn limits_hold() {
    if !as_root("a cgroup limit") {
        return;
    }
    let lab = Lab::new();
    lab.arc("create c --memory 48MiB --pids 24 --cpus 1").ok();
    lab.run("c", "exec python3 -c 'bytearray(200 << 20)'").fails(137, "memory limit");
    Done::of(lab.prepare("run c -- sh -c").arg("for n in $(seq 40); do sleep 9 & done"))
        .fails(2, "fork");
    lab.arc("set c --memory none").ok();
    lab.run("c", "python3 -c 'bytearray(200 << 20)'").ok();
}

#[test]
fn output_that_is_lost_is_a_failure() {
    Lab::with_computer().host("arc run c -- echo hi >/dev/full").fails(125, "No space left");
}

#[test]
fn a_git_that_hangs_does_not_hold_up_a_run() {
    let lab = Lab::with_computer();
    lab.host("git config --global include.path more; git init -q; rm .git/config; mkfifo .git/config; arc run c -- true")
        .fails(0, "does not answer");
}

#[test]
fn two_outputs_that_are_one_stay_in_order() {
    let script =
        "arc run c -- sh -c 'for n in 1 2 3; do echo o$n; echo e$n >&2; done' 2>&1 | tr -d '\n'";
    assert_eq!(Lab::with_computer().host(script).ok(), "o1e1o2e2o3e3");
}
