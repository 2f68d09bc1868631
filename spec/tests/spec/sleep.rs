//! A hibernated sandbox stays up in the log, and does nothing until it wakes.

use arc_spec::Action::{self, *};
use arc_spec::{Entry, Forward, GrantId, Outcome};

use crate::host::*;

fn hibernated() -> (Host, GrantId) {
    let mut host = Host::new();
    host.mount("m");
    let grant = host.grant(&writable("/m"));
    host.add(host.lifecycle(SandboxStart, SESSION, None));
    host.mount_for_run("own", SESSION, "r");
    host.add(host.lifecycle(RunStart, SESSION, Some("r")));
    host.add(host.lifecycle(SandboxHibernate, SESSION, None));
    (host, grant)
}

fn actions(entries: &[Entry]) -> Vec<(Action, Option<&str>)> {
    entries.iter().map(|entry| (entry.action, entry.run.as_deref())).collect()
}

#[test]
fn nothing_starts_in_a_hibernated_sandbox_until_it_wakes() {
    let (mut host, grant) = hibernated();
    let (read, run) =
        (host.act(FileRead, "/m/f", grant, 1), host.lifecycle(RunStart, SESSION, Some("next")));
    let lease_end = Entry::new(host.did(), LeaseEnd, Outcome::Ok);
    let pause = host.lifecycle(SandboxPause, SESSION, None);
    for entry in [read.clone(), run.clone(), pause.clone(), lease_end] {
        assert!(host.try_add(entry.clone()).is_err(), "{entry:?}");
    }
    let wake = host.lifecycle(SandboxWake, SESSION, None);
    for entry in [wake.clone(), read, run, pause] {
        host.add(entry);
    }
    assert!(host.try_add(wake).is_err());
    assert!(host.try_add(host.lifecycle(SandboxHibernate, "side", None)).is_err());
}

#[test]
fn a_crash_ends_only_what_is_awake() {
    let (mut host, _) = hibernated();
    assert_eq!(host.state.loose_ends(""), []);
    host.mount_for_run("early", SESSION, "next");
    assert_eq!(actions(&host.state.loose_ends("")), [(RunEnd, Some("next"))]);
    let ends = host.state.never_woken(SESSION, "its memory is gone");
    assert_eq!(actions(&ends), [(RunEnd, Some("r")), (SandboxStop, None)]);
    ends.into_iter().for_each(|end| drop(host.add(end)));
    assert!(host.state.asleep().is_empty());
    assert_eq!(host.state.mounts().len(), 2);
}

#[test]
fn only_a_port_entry_has_a_port() {
    let (mut host, port) = (Host::new(), Some(Forward { host: 8080, guest: 80 }));
    assert!(host.try_add(host.lifecycle(PortOpen, SESSION, None)).is_err());
    assert!(host.try_add(Entry { port, ..host.lifecycle(SandboxStart, SESSION, None) }).is_err());
    host.add(Entry { port, ..host.lifecycle(PortOpen, SESSION, None) });
}
