//! Calls to tools.

use arc_spec::{Action, Cost, Denial, Digest, Outcome};
use futures_util::FutureExt;

use super::*;
use crate::monitor::Stop;
use crate::monitor::calls::Calling;

const TOOL: &str = "/m/search";

fn call(rig: &Rig, input: &str, approval: Option<u64>) -> Result<Calling, Stop> {
    block_on(rig.door.begin_call(&place(TOOL), input.as_bytes(), approval))
}

#[test]
fn a_call_is_charged_for_what_went_in_and_came_out() {
    let rig = Rig::new();
    rig.give("memory:", limited("/m", Meter::Calls, 1));
    let calling = call(&rig, "what", None).unwrap();
    let entry = rig.last();
    assert_eq!((entry.outcome, entry.content), (Outcome::Pending, Some(Digest::of(b"what"))));
    assert_eq!(*block_on(rig.monitor.durable.lock()), entry.seq + 1);

    calling.finish(b"so", false).unwrap();
    let entry = rig.last();
    let cost = [(Meter::Calls, 1), (Meter::Write, 4), (Meter::Read, 2)]
        .into_iter()
        .fold(Cost::default(), |sum, (meter, amount)| sum.plus(Cost::of(meter, amount)));
    assert_eq!((entry.outcome, entry.cost), (Outcome::Ok, cost));
    assert_eq!(entry.content, Some(Digest::of(b"so")));
    assert_eq!(call(&rig, "again", None).err(), Some(Stop::Denied(Denial::Budget)));
}

#[test]
fn a_call_that_gives_no_answer_says_why() {
    let rig = Rig::new();
    let grant = rig.give("memory:", limited("/m", Meter::Read, 3));
    let reason = || rig.last().reason.unwrap();
    drop(call(&rig, "a", None));
    assert_eq!(reason(), "interrupted");
    assert_eq!(
        call(&rig, "a", None).unwrap().finish(b"long", false),
        Err(Stop::Denied(Denial::Budget))
    );
    assert_eq!(reason(), "budget spent");

    let calling = call(&rig, "a", None).unwrap();
    let mut ended = Box::pin(calling.ended());
    assert_eq!(ended.as_mut().now_or_never(), None);
    rig.order(Order::Revoke(grant), None);
    rig.monitor.narrow();
    assert_eq!(ended.as_mut().now_or_never(), Some(Stop::Denied(Denial::NotGranted)));
}

#[test]
fn an_approval_lets_one_call_through() {
    let rig = Rig::new();
    rig.give("memory:", Terms { ask: ALL, ..limited("/m", Meter::Calls, 1) });
    assert!(rig.door.lacks_approval(&place(TOOL), b"what"));
    assert!(!rig.door.lacks_approval(&place("/elsewhere"), b"what"));

    let (path, content) = (Some(place(TOOL)), Some(Digest::of(b"what")));
    let seq = rig.door.put(Entry { path, content, ..rig.door.blank(Action::ApprovalRequest) });
    let question = rig.door.question(|_| true).unwrap();
    assert_eq!(question.entry.seq, seq.unwrap());
    rig.order(Order::Approve(question.hash), None);

    let approval = Some(question.entry.seq);
    call(&rig, "what", approval).unwrap().finish(b"", false).unwrap();
    assert_eq!(rig.last().approval, approval);
    assert!(call(&rig, "what", approval).is_err());
    let refusal = rig.last();
    assert_eq!((refusal.outcome, refusal.approval), (Outcome::Denied, None));
}
