//! Seals, counts of refusals, and what clients may record.

use arc_spec::{Action, Outcome};
use futures_util::FutureExt;

use super::*;

#[test]
fn whatever_waits_to_be_written_or_sealed_wakes_the_keeper() {
    let rig = Rig::new();
    let mut untidy = Box::pin(rig.monitor.untidy());
    assert!(rig.monitor.is_tidy() && untidy.as_mut().now_or_never().is_none());
    let before = std::fs::read(rig.store.checkpoint()).unwrap();
    rig.door.missed(&path("/a"), false);
    assert!(untidy.now_or_never().is_some());

    rig.monitor.seal().unwrap();
    assert_ne!(std::fs::read(rig.store.checkpoint()).unwrap(), before);
    assert!(!rig.monitor.is_tidy(), "repeats are still counted");
    rig.monitor.catch_up(true).unwrap();
    assert!(rig.monitor.is_tidy());

    let mut untidy = Box::pin(rig.monitor.untidy());
    assert!(untidy.as_mut().now_or_never().is_none());
    rig.monitor.record(rig.door.about(Action::SandboxStart)).unwrap();
    assert!(untidy.now_or_never().is_some() && !rig.monitor.is_tidy());
    rig.monitor.seal().unwrap();
    assert_eq!(rig.monitor.length(), rig.store.log().metadata().unwrap().len());
    rig.break_log();
    assert!(rig.monitor.report(rig.door.about(Action::SandboxStop)).is_err());
    assert!(!rig.monitor.is_tidy() && rig.monitor.catch_up(false).is_err(), "it is owed");
}

#[test]
fn repeats_of_a_refusal_are_counted_until_the_end() {
    let rig = Rig::new();
    (0..3).for_each(|_| rig.door.missed(&path("/a"), false));
    rig.monitor.catch_up(false).unwrap();
    assert_eq!((rig.last().outcome, rig.last().count), (Outcome::Denied, None));
    rig.monitor.catch_up(true).unwrap();
    assert_eq!(rig.last().count, Some(2));
}

#[test]
fn a_report_that_the_replay_refuses_holds_up_nothing() {
    let rig = Rig::new();
    assert!(rig.monitor.report(rig.door.about(Action::SandboxStop)).is_err());
    let seq = rig.monitor.append(rig.door.about(Action::SandboxStart)).unwrap();
    assert_eq!((rig.last().seq, rig.last().action), (seq, Action::SandboxStart));
}

#[test]
fn a_client_records_only_what_it_did_to_disks_and_folders() {
    let rig = Rig::new();
    let refusal = rig.monitor.note(rig.door.about(Action::SandboxStart)).unwrap_err();
    assert_eq!(refusal.cause, "a client cannot record `sandbox.start`");
}

#[test]
fn nothing_is_called_durable_on_a_log_that_has_failed() {
    let rig = Rig::new();
    let seq = rig.monitor.append(rig.door.about(Action::SandboxStart)).unwrap();
    rig.break_log();
    assert!(block_on(rig.monitor.secure(seq)).is_err());
}
