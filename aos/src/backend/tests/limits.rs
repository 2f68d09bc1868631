//! Ceilings either hold or are refused.

use super::*;

/// Boots with `limits`, if this machine lets this user set them.
fn limited(bench: &mut Bench, feature: &str, limits: Limits) -> Option<Guest> {
    bench.plan.limits = limits;
    let probe = bench
        .backend
        .probe(&bench.plan.outfit, &bench.plan.arc_home)
        .into_iter()
        .find(|probe| probe.feature == feature)
        .unwrap();
    let Err(refusal) = probe.result else { return Some(bench.boot()) };
    assert!(bench.backend.boot(&bench.plan).is_err(), "a limit that cannot hold was accepted");
    cannot_run(&refusal.cause);
    None
}

#[test]
fn a_program_past_the_memory_limit_is_killed_and_counted() {
    each_backend(|mut bench| {
        let limits = Limits { memory: Some(32 << 20), ..Limits::default() };
        let Some(mut guest) = limited(&mut bench, "memory limits", limits) else { return };
        let fill = |size| spawn(&["dd", "if=/dev/zero", "of=/dev/null", "count=1", size]);
        assert_eq!((guest.run(fill("bs=4M")).status, guest.sandbox.memory_kills()), (0, 0));
        assert_eq!((guest.run(fill("bs=128M")).status, guest.sandbox.memory_kills()), (137, 1));
        assert_eq!(guest.sh("echo still up"), "still up");
    });
}

#[test]
fn no_more_processes_start_than_the_limit() {
    each_backend(|mut bench| {
        let limits = Limits { pids: Some(12), ..Limits::default() };
        let Some(mut guest) = limited(&mut bench, "process limits", limits) else { return };
        let ran = guest.run(shell("for i in $(seq 30); do sleep 999 & echo $i; done"));
        let started = String::from_utf8_lossy(&ran.out).lines().count();
        assert!(ran.status != 0 && (1..12).contains(&started), "{started}");
    });
}

#[test]
fn a_sandbox_runs_under_a_cpu_limit() {
    each_backend(|mut bench| {
        let limits = Limits { cpus: Some(0.5), ..Limits::default() };
        let Some(mut guest) = limited(&mut bench, "CPU limits", limits) else { return };
        assert_eq!(guest.sh("echo up"), "up");
    });
}
