//! Runs: their streams, terminals, signals and ends.

use std::io::Read;
use std::net::Shutdown;

use arc_guest::archive;
use arc_guest::protocol::{GUEST_PROGRAM, TerminalSize};
use rustix::fs::{FlockOperation, flock};
use rustix::process::Signal;

use super::*;

/// Prints the name of each process, with no help from a package that may be missing.
const NAMES_OF_PROCESSES: &str = "cat /proc/[0-9]*/comm 2>/dev/null || true";

fn on_terminal(script: &str) -> Spawn {
    let size = TerminalSize { rows: 24, columns: 80 };
    Spawn { terminal: Some(size), merged: true, ..shell(script) }
}

#[test]
fn a_run_has_its_own_streams_and_status_and_ends_while_its_input_is_open() {
    each_backend(|bench| {
        let mut guest = bench.boot();
        let Outcome { status, out, err } = guest.run(shell("echo hi; echo ho >&2; exit 7"));
        assert_eq!((status, &out[..], &err[..]), (7, &b"hi\n"[..], &b"ho\n"[..]));
        assert_eq!(guest.run(shell("kill -TERM $$")).status, 143);
        assert_eq!(guest.sh("echo again >/dev/stdout"), "again");
    });
}

#[test]
fn a_program_is_hashed_before_it_starts_and_again_when_it_changes() {
    each_backend(|bench| {
        let mut guest = bench.boot();
        for text in ["echo one", "echo two"] {
            guest.sh(&format!("printf '{text}' >p; chmod +x p"));
            let (_, Executable { path, hash }) = guest.prepare(spawn(&["./p"])).unwrap();
            assert_eq!(path.as_slice(), b"/home/agent/p");
            assert_eq!(hash, Some(blake3::hash(text.as_bytes()).into()));
        }
        assert_eq!(guest.run(spawn(&["./p"])).out, b"two\n");
    });
}

#[test]
fn what_cannot_start_has_dockers_status() {
    each_backend(|bench| {
        let mut guest = bench.boot();
        let lost = Spawn { workdir: b"/nowhere".to_vec().into(), ..spawn(&["true"]) };
        for (spawn, status) in
            [(spawn(&["no-such-program"]), 127), (spawn(&["/etc/passwd"]), 126), (lost, 125)]
        {
            assert_eq!(guest.prepare(spawn).unwrap_err().status, status);
        }
        guest.sh("echo '#!/no/such/interpreter' >p; chmod +x p");
        assert_eq!(guest.run(spawn(&["./p"])).status, 126);
    });
}

#[test]
fn every_byte_of_large_streams_arrives() {
    each_backend(|bench| {
        let mut guest = bench.boot();
        let ran = guest.run(shell("head -c 50000000 /dev/zero; head -c 50000000 /dev/zero >&2"));
        assert_eq!((ran.status, ran.out.len(), ran.err.len()), (0, 50_000_000, 50_000_000));

        let mut input = vec![0; 64 << 20];
        blake3::Hasher::new().finalize_xof().fill(&mut input);
        let slot = guest.start(spawn(&["cat"]));
        assert!(guest.finish(slot, Some(&input)).out == input);
    });
}

#[test]
fn output_is_not_cut_smaller_than_it_was_written() {
    each_backend(|bench| {
        let mut guest = bench.boot();
        // A pipe takes a write of this size whole, so only init could split it.
        let slot =
            guest.start(spawn(&["dd", "if=/dev/zero", "bs=4096", "count=2000", "status=none"]));
        while let FromGuest::Output(_, _, bytes) = guest.receive() {
            assert_eq!(bytes.len() % 4096, 0);
            guest.send(ToGuest::Credit(slot, bytes.len().try_into().unwrap()));
        }
    });
}

#[test]
fn a_background_child_does_not_hold_the_run_and_lives_on() {
    each_backend(|bench| {
        let mut guest = bench.boot();
        let pid = guest.sh("sleep 300 & echo $!");
        guest.sh(&format!("kill {pid}"));
    });
}

#[test]
fn a_run_that_nobody_reads_stalls_alone_and_gets_sigpipe_when_closed() {
    each_backend(|bench| {
        let mut guest = bench.boot();
        let slot = guest.start(spawn(&["yes"]));
        assert_eq!(guest.sh("echo other"), "other");
        guest.send(ToGuest::CloseOutput(slot, Stream::Out));
        assert_eq!(guest.finish(slot, None).status, 141);
    });
}

#[test]
fn a_terminal_is_the_sandboxs_own_and_can_be_resized() {
    each_backend(|bench| {
        let mut guest = bench.boot();
        let slot =
            guest.start(on_terminal("echo $(tty) $(stty size); read _; stty size </dev/tty"));
        guest.expect(slot, "/dev/pts/0 24 80");
        guest.send(ToGuest::Resize(slot, TerminalSize { rows: 50, columns: 132 }));
        guest.send(ToGuest::Input(slot, b"\n".to_vec().into()));
        guest.expect(slot, "50 132");
    });
}

#[test]
fn ctrl_c_ends_the_run_and_leaves_nothing() {
    each_backend(|bench| {
        let mut guest = bench.boot();
        let slot = guest.start(on_terminal("echo ready; exec sleep 999"));
        guest.expect(slot, "ready");
        guest.send(ToGuest::Input(slot, vec![3].into()));
        assert_eq!(guest.finish(slot, None).status, 130);
        assert!(!guest.sh(NAMES_OF_PROCESSES).contains("sleep"));
    });
}

#[test]
fn sigkill_reaches_a_runs_whole_session() {
    each_backend(|bench| {
        let mut guest = bench.boot();
        let script = "exec 9>lock; flock 9; set -m; sleep 999 & echo ready; wait";
        let slot = guest.start(on_terminal(script));
        guest.expect(slot, "ready");
        guest.send(ToGuest::Signal(slot, Signal::KILL.as_raw()));
        assert_eq!(guest.finish(slot, None).status, 137);
        guest.sh("flock lock true");
    });
}

#[test]
fn init_outlasts_a_signal_to_everything() {
    each_backend(|bench| {
        let mut guest = bench.boot();
        guest.sh("kill -TERM 1; kill -STOP 1; kill -KILL 1");
        assert!(guest.fails("readlink /proc/1/fd/0"));
    });
}

/// The lock is held by a background process, so getting it shows that the process has ended.
fn hold_lock(bench: &Bench, guest: &mut Guest) -> fs::File {
    guest.sh("exec 9>lock; flock 9; setsid sleep 999 &");
    let lock = fs::File::open(bench.plan.home.join("lock")).unwrap();
    assert!(flock(&lock, FlockOperation::NonBlockingLockExclusive).is_err());
    lock
}

#[test]
fn everything_ends_when_the_sandbox_is_dropped() {
    each_backend(|bench| {
        let mut guest = bench.boot();
        let lock = hold_lock(&bench, &mut guest);
        drop(guest.sandbox);
        flock(&lock, FlockOperation::NonBlockingLockExclusive).unwrap();
    });
}

#[test]
fn everything_ends_by_itself_when_the_keeper_has_gone() {
    each_backend(|bench| {
        let mut guest = bench.boot();
        let lock = hold_lock(&bench, &mut guest);
        guest.channel.shutdown(Shutdown::Both).unwrap();
        flock(&lock, FlockOperation::LockExclusive).unwrap();
    });
}

#[test]
fn a_sandbox_outlives_the_thread_that_booted_it_and_ends_when_killed() {
    each_backend(|bench| {
        let mut guest = std::thread::scope(|scope| scope.spawn(|| bench.boot()).join().unwrap());
        assert_eq!(guest.sh("echo up"), "up");
        guest.sandbox.kill();
        assert_eq!(guest.channel.read(&mut [0]).unwrap_or(0), 0);
    });
}

#[test]
fn the_guest_program_copies_a_tree_in_and_out() {
    each_backend(|bench| {
        let mut guest = bench.boot();
        bench.file("tree/deep/f", "text");
        let mut stream = Vec::new();
        archive::pack(&bench.path("tree"), &mut stream).unwrap();
        let slot = guest.start(spawn(&[GUEST_PROGRAM, "unpack", "/tmp"]));
        assert_eq!(guest.finish(slot, Some(&stream)).status, 0);

        let packed = guest.run(spawn(&[GUEST_PROGRAM, "pack", "/tmp/tree"]));
        archive::unpack(&packed.out[..], &bench.path("back"), Some("tree".as_ref())).unwrap();
        assert_eq!(fs::read(bench.path("back/deep/f")).unwrap(), b"text");
        assert_eq!(guest.run(spawn(&[GUEST_PROGRAM, "pack", "/missing"])).status, 1);
    });
}
