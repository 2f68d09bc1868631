//! Reads and changes of files.

use arc_afs::Reach;
use arc_spec::vault::Vault;
use arc_spec::{Action, Cost, Digest, FileKind, Outcome};

use super::*;

fn rename(door: &Door, from: &str, to: &str) -> Result<Ticket, Refusal> {
    let (path, to) = (&path(from), Some(&path(to)));
    door.begin(&Change { act: Act::Rename, path, to, kind: Kind::Folder, bytes: 0 })
}

fn reserved(entry: &Entry) -> u64 {
    entry.reserved[Meter::Write]
}

#[test]
fn a_read_is_charged_and_recorded_or_else_refused() {
    let rig = Rig::new();
    let grant = rig.give("/srv", limited("/p", Meter::Read, 5));
    read(&rig.door, "/p/a", b"abc").unwrap();
    let entry = rig.last();
    assert_eq!((entry.action, entry.grant), (Action::FileRead, Some(grant)));
    assert_eq!((entry.cost, entry.content), (Cost::of(Meter::Read, 3), Some(Digest::of(b"abc"))));

    assert_eq!(read(&rig.door, "/p/b", b"xyz"), Err(Refusal::Budget));
    let entry = rig.last();
    assert_eq!((entry.outcome, entry.reason.as_deref()), (Outcome::Denied, Some("budget spent")));
    assert_eq!(entry.content, None, "the hash of what was refused would confirm a guess");

    rig.break_log();
    assert_eq!(read(&rig.door, "/p/c", b"x"), Err(Refusal::Unrecorded));
}

#[test]
fn a_vault_s_files_have_no_hash_that_could_confirm_a_guess() {
    let rig = Rig::new();
    let check = Digest::default();
    rig.order(
        Order::Vault(Vault { name: "v".into(), check, key: "k".into(), trust: vec![] }),
        None,
    );
    rig.give("vault:v", terms("/v"));
    rig.give("/srv", terms("/p"));
    for (name, content) in [("/v/a", None), ("/p/a", Some(Digest::of(b"yes")))] {
        read(&rig.door, name, b"yes").unwrap();
        assert_eq!(rig.last().content, content);
        let ticket = write(&rig.door, name, 3).unwrap();
        rig.door.settle(ticket, Settlement { content: Some(Digest::of(b"yes").0), ..done(3) });
        assert_eq!(rig.last().content, content);
    }
}

#[test]
fn grants_are_judged_by_the_clock_and_not_by_the_last_entry() {
    let rig = Rig::new();
    let now = ambient::now();
    assert!(rig.last().time < now && rig.door.read(|_, subject| subject.time) >= now);
}

#[test]
fn a_name_that_was_missed_is_recorded_with_the_reason() {
    let rig = Rig::new();
    rig.give("/srv", terms("/p"));
    for (name, reason) in [("/q/a", "not mounted"), ("/p/home", "hidden")] {
        rig.door.missed(&path(name), true);
        let entry = rig.last();
        assert_eq!((entry.path, entry.kind), (Some(place(name)), Some(FileKind::Folder)));
        assert_eq!(entry.reason.as_deref(), Some(reason));
    }
}

#[test]
fn a_change_is_recorded_before_it_happens_and_then_as_it_ended() {
    let rig = Rig::new();
    rig.give("/srv", terms("/p"));
    let ticket = rename(&rig.door, "/p/a", "/p/b").unwrap();
    let entry = rig.last();
    assert_eq!((entry.outcome, entry.to), (Outcome::Pending, Some(place("/p/b"))));
    assert_eq!(entry.reserved, Cost::default());
    rig.door.settle(ticket, Settlement { failure: Some("busy".into()), ..done(0) });
    let entry = rig.last();
    assert_eq!((entry.outcome, entry.reason.as_deref()), (Outcome::Failed, Some("busy")));

    let ticket = write(&rig.door, "/p/c", 2).unwrap();
    let size = rig.entries().len();
    assert!(rig.door.extend(&ticket, 1 << 30));
    assert_eq!(rig.entries().len(), size, "without a budget, there is nothing to reserve");
    rig.door.settle(ticket, Settlement { content: Some([7; 32]), ..done(9) });
    let entry = rig.last();
    assert_eq!((entry.cost, entry.content), (Cost::of(Meter::Write, 9), Some(Digest([7; 32]))));
}

#[test]
fn a_growing_file_reserves_ahead_and_never_past_its_budget() {
    const KIB: u64 = 1 << 10;
    let rig = Rig::new();
    rig.give("/srv", limited("/p", Meter::Write, 2048 * KIB));
    let ticket = write(&rig.door, "/p/a", 0).unwrap();
    assert_eq!(reserved(&rig.last()), 256 * KIB + 1);
    let size = rig.entries().len();
    assert!(rig.door.extend(&ticket, 256 * KIB + 1));
    assert_eq!(rig.entries().len(), size);

    assert!(rig.door.extend(&ticket, 600 * KIB));
    assert_eq!(reserved(&rig.last()), 1200 * KIB);
    assert!(rig.door.extend(&ticket, 1500 * KIB));
    assert_eq!(reserved(&rig.last()), 2048 * KIB);
    assert!(!rig.door.extend(&ticket, 2048 * KIB + 1));

    rig.door.settle(ticket, done(4096 * KIB));
    assert_eq!(rig.last().cost[Meter::Write], 1500 * KIB);
}

#[test]
fn what_one_file_reserved_and_did_not_use_goes_to_another() {
    let rig = Rig::new();
    rig.give("/srv", limited("/p", Meter::Write, 100));
    let first = write(&rig.door, "/p/a", 10).unwrap();
    assert_eq!(reserved(&rig.last()), 100);
    let second = write(&rig.door, "/p/b", 90).unwrap();
    assert!(!rig.door.extend(&first, 11));
    rig.door.settle(first, done(10));
    rig.door.settle(second, done(90));
    assert_eq!(rig.last().cost[Meter::Write], 90);

    assert_eq!(write(&rig.door, "/p/a", 0).err(), Some(Refusal::Budget), "it would be emptied");
    assert!(rename(&rig.door, "/p/a", "/p/c").is_ok());
}

#[test]
fn a_change_goes_no_further_once_its_grant_or_the_log_is_gone() {
    let rig = Rig::new();
    let grant = rig.give("/srv", terms("/p"));
    let ticket = write(&rig.door, "/p/a", 1).unwrap();
    assert_eq!(rig.door.secure(&ticket), Ok(()));
    rig.order(Order::Revoke(grant), None);
    assert!(!rig.door.extend(&ticket, 2));
    rig.break_log();
    assert_eq!(rig.door.secure(&ticket), Err(Refusal::Unrecorded));
}

#[test]
fn a_mount_that_keeps_stores_only_the_version_that_was_recorded() {
    let rig = Rig::new();
    rig.give("/srv/p", terms("/p"));
    rig.give_with("/srv/k", terms("/k"), Options { keep: true, ..Options::default() });
    let kept = |bytes: &[u8]| std::fs::read(rig.store.kept(Digest::of(bytes))).ok();

    read(&rig.door, "/p/a", b"plain").unwrap();
    read_changed(&rig.door, "/k/a", b"old", b"new").unwrap();
    assert_eq!([kept(b"plain"), kept(b"old"), kept(b"new")], [None, None, None]);
    let long = b"0123456".repeat(40_000);
    read(&rig.door, "/k/b", &long).unwrap();
    assert!(kept(&long) == Some(long));
}

#[test]
fn only_a_name_beneath_a_sensitive_mount_of_its_session_marks() {
    let rig = Rig::new();
    rig.give("/srv/p", terms("/p"));
    let elsewhere = Mount { run: Some("r".into()), ..mount("p2", "/srv/x", sensitive()) };
    rig.order(Order::Mount(elsewhere), Some("other"));
    let own =
        Mount { id: "own".into(), run: Some("r".into()), ..mount("p2", "/y", <_>::default()) };
    rig.order(Order::Mount(own), Some(SESSION));
    rig.grant(&Terms { mount: "own".into(), ..terms("/p2") });
    rig.give_with("/srv/s", terms("/s"), sensitive());

    let door = rig.beside(SESSION, Some("cp"));
    door.enter("r");
    for name in ["/p/a", "/p2/a", "/s"] {
        assert_eq!(door.reach(&path(name), true), Reach::Write, "{name}");
    }
    assert!(!rig.is_marked());

    let narrowings = rig.monitor.narrowings();
    assert_eq!(door.reach(&path("/s/a"), false), Reach::Write);
    let Entry { action, path, session, run, via, .. } = rig.last();
    assert_eq!((action, path), (Action::ComputerMark, Some(place("/s"))));
    assert_eq!([session, run, via], [SESSION, "r", "cp"].map(|text| Some(text.into())));
    assert!(narrowings.has_changed().unwrap());
    assert_eq!(write(&door, "/p/a", 1).err(), Some(Refusal::ReadOnly));
}

#[test]
fn a_sensitive_name_is_absent_if_the_mark_cannot_be_recorded() {
    let rig = Rig::new();
    rig.give_with("/srv/s", terms("/s"), sensitive());
    rig.break_log();
    assert_eq!(rig.door.reach(&path("/s/a"), false), Reach::None);
}

#[test]
fn an_entry_names_its_run_only_if_there_is_just_one() {
    let rig = Rig::new();
    let runs = || (rig.door.blank(Action::FileRead).run, rig.door.latest_run());
    assert_eq!(rig.door.last_use(), None);
    assert_eq!(runs(), (None, None));
    assert!(rig.door.last_use().is_some());
    rig.door.enter("a");
    rig.door.enter("b");
    assert_eq!(runs(), (None, Some("b".into())));
    rig.door.leave("b");
    assert_eq!(runs(), (Some("a".into()), Some("a".into())));
}

#[test]
fn an_http_mount_shows_the_way_to_what_may_be_fetched_and_takes_no_changes() {
    let rig = Rig::new();
    rig.give("/srv", terms("/p"));
    rig.mount("api", "https://api.test", Options::default());
    rig.grant(&readable("/api/v1/users"));
    for (name, is_folder, reach) in [
        ("/api/v1/users/a.json", false, Reach::Read),
        ("/api/.request", false, Reach::Read),
        ("/api/v1", true, Reach::Passage),
        ("/api/v1", false, Reach::None),
        ("/api/v2", true, Reach::None),
    ] {
        assert_eq!(rig.door.reach(&path(name), is_folder), reach, "{name}");
        assert_eq!(rig.door.may_request(&place(name)), reach == Reach::Read, "{name}");
    }

    let size = rig.entries().len();
    read(&rig.door, "/api/v1/users/a.json", b"{}").unwrap();
    assert_eq!(rig.entries().len(), size, "the request was the read");
    let refusal = rename(&rig.door, "/api/v1/users/a", "/api/v1/users/b").err();
    assert_eq!((refusal, rig.last().to), (Some(Refusal::ReadOnly), Some(place("/api/v1/users/b"))));
    assert!(write(&rig.door, "/p/a", 1).is_ok());
}
