//! A computer on a node of a fleet, whose server is played here.

use std::time::Duration;

use arc_spec::Outcome;
use parking_lot::Mutex;

use super::*;
use crate::Error;
use crate::tether::{Plea, Tether};

/// How the server answers, and how many commits it has been asked for.
struct Server {
    hold: Option<Duration>,
    can_write: bool,
    commits: u32,
}

fn on_node() -> (Rig, Arc<Mutex<Server>>) {
    let home = born();
    std::fs::create_dir(Tether::folder(home.path())).unwrap();
    let listener = Tether::of(home.path()).unwrap().listen().unwrap();
    let hold = Some(Duration::from_secs(3600));
    let server = Arc::new(Mutex::new(Server { hold, can_write: true, commits: 0 }));
    let shared = server.clone();
    let answer = move |plea| {
        let (mut server, is_commit) = (shared.lock(), matches!(plea, Plea::Commit(_)));
        server.commits += u32::from(is_commit);
        let hold = server.hold.filter(|_| server.can_write || !is_commit);
        hold.ok_or_else(|| Error::failed("the store is down"))
    };
    std::thread::spawn(move || {
        listener.incoming().for_each(|stream| Tether::answer(&stream.unwrap(), &answer));
    });
    (Rig::open(home), server)
}

fn renew(rig: &Rig) {
    rig.monitor.mooring.as_ref().unwrap().renew();
}

#[test]
fn a_change_to_the_node_s_own_folder_waits_for_the_store() {
    let (rig, server) = on_node();
    rig.give("/srv", terms("/p"));
    rig.give("memory:", terms("/m"));
    write(&rig.door, "/m/a", 1).unwrap();
    assert_eq!(server.lock().commits, 0);
    write(&rig.door, "/p/a", 1).unwrap();
    assert_eq!(server.lock().commits, 1);

    server.lock().can_write = false;
    assert_eq!(write(&rig.door, "/p/b", 1).err(), Some(Refusal::Unrecorded));
    let entry = rig.last();
    assert_eq!(entry.outcome, Outcome::Failed);
    assert!(block_on(rig.monitor.secure(entry.seq)).is_err());
}

#[test]
fn nothing_is_allowed_once_another_node_may_have_the_computer() {
    let (rig, server) = on_node();
    rig.give("memory:", terms("/m"));
    let ticket = write(&rig.door, "/m/a", 1).unwrap();
    server.lock().hold = Some(Duration::ZERO);
    renew(&rig);
    assert_eq!(read(&rig.door, "/m/a", b"a"), Err(Refusal::Unrecorded));
    assert!(!rig.door.extend(&ticket, 2));
    assert_eq!(rig.monitor.calm(), None);
}

#[test]
fn after_a_failure_only_a_write_shows_that_the_store_is_back() {
    assert_eq!(Rig::new().monitor.calm(), Some(0));
    let (rig, server) = on_node();
    renew(&rig);
    assert_eq!((rig.monitor.calm(), server.lock().commits), (Some(0), 0));

    let hold = server.lock().hold.take();
    renew(&rig);
    renew(&rig);
    assert_eq!((rig.monitor.calm(), server.lock().commits), (None, 0));
    *server.lock() = Server { hold, can_write: false, commits: 0 };
    renew(&rig);
    assert_eq!(rig.monitor.calm(), None);
    server.lock().can_write = true;
    renew(&rig);
    assert_eq!(rig.monitor.calm(), Some(3));
}
