//! Sub-agents.

use arc_spec::{Action, Outcome};

use super::*;

fn spawn(door: &Arc<Door>, wanted: &[Terms]) -> crate::Result<Arc<Door>> {
    door.beget(None, wanted, ("namespace", "host"))
}

#[test]
fn a_sub_agent_acts_under_its_own_name_with_only_its_part() {
    let rig = Rig::new();
    rig.give("/srv", terms("/p"));
    let child = spawn(&rig.door, &[readable("/p/docs")]).unwrap();
    assert!(child.is_sub_agent() && !rig.door.is_sub_agent());
    let start = rig.entries().into_iter().rfind(|it| it.action == Action::SandboxStart).unwrap();
    assert_eq!((&start.actor, start.parent.as_ref()), (child.actor(), Some(rig.door.actor())));
    assert_eq!([start.backend, start.image], ["namespace", "host"].map(|it| Some(it.into())));

    read(&child, "/p/docs/a", b"a").unwrap();
    assert_eq!(&rig.last().actor, child.actor());
    assert_eq!(read(&child, "/p/a", b"a"), Err(Refusal::Absent));
    assert_eq!(write(&child, "/p/docs/a", 1).err(), Some(Refusal::ReadOnly));

    child.stillborn("no room");
    let end = rig.last();
    assert_eq!((end.action, end.outcome), (Action::SandboxStop, Outcome::Failed));
    assert_eq!(end.reason.as_deref(), Some("no room"));
}

#[test]
fn asking_for_more_than_is_held_records_only_the_refusal() {
    let rig = Rig::new();
    rig.give("/srv", readable("/p"));
    let size = rig.entries().len();
    assert!(spawn(&rig.door, &[readable("/p/a"), terms("/p/b")]).is_err());
    let [refusal] = &rig.entries()[size..] else { panic!("{:?}", rig.entries()) };
    assert_eq!((refusal.outcome, &refusal.path), (Outcome::Denied, &Some(place("/p/b"))));
}

#[test]
fn the_same_refusal_of_two_agents_is_recorded_for_each() {
    let rig = Rig::new();
    let child = spawn(&rig.door, &[]).unwrap();
    for door in [&rig.door, &child] {
        door.missed(&path("/p"), false);
        assert_eq!((rig.last().outcome, &rig.last().actor), (Outcome::Denied, door.actor()));
    }
}
