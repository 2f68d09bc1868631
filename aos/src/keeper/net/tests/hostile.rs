//! A guest that does not keep to the protocol.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use arc_guest::net::{INWARD_WINDOW, MAX_STREAMS, OUTWARD_WINDOW, Segment};
use arc_guest::protocol::MAX_CHUNK;

use super::*;

fn fresh() -> Net {
    Net::new(Scripted::new(), Scripted::new(), Guest::new().0)
}

fn open(id: Id) -> FromNet {
    FromNet::Open(id, "a.test".into(), 1)
}

fn now<T>(future: impl Future<Output = T>) -> Poll<T> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}

#[test]
fn a_host_has_one_form() {
    let allows = |host: &str| fresh().deliver(FromNet::Open(1, host.into(), 1));
    for host in ["a", "_x.a-b.test", "1.test", "localhost", "192.0.2.1", "2001:db8::1"] {
        assert!(allows(host), "{host}");
    }
    let long = ["a".repeat(64), "a.".repeat(127) + "a"];
    let names = ["", "A.test", "a.test.", "a..b", "-a", "a b", "a/b", "a:1", "é", "a\0", "*.test"];
    let numbers = ["127.1", "0x7f000001", "2130706433", "192.0.2.01", "[::1]", "0::1", "::1%lo"];
    for host in names.into_iter().chain(numbers).chain(long.iter().map(String::as_str)) {
        assert!(!allows(host), "{host}");
    }
}

#[test]
fn the_last_message_of_each_of_these_is_a_fault() {
    let data = |length| FromNet::Stream(1, Segment::Data(vec![0; length].into()));
    for mut messages in [
        vec![open(1), open(1)],
        vec![FromNet::Open(1, "a.test".into(), 0)],
        vec![data(1)],
        vec![open(1), data(OUTWARD_WINDOW), data(1)],
        vec![open(1), FromNet::Stream(1, Segment::End), data(1)],
        vec![open(1), FromNet::Stream(1, Segment::Credit(1))],
        vec![FromNet::Listening(1)],
        vec![FromNet::Lookup(1, "a".repeat(256))],
        vec![FromNet::Lookup(1, "a".into()); MAX_LOOKUPS + 1],
        vec![open(1), FromNet::Call(1)],
    ] {
        let (net, last) = (fresh(), messages.pop().unwrap());
        assert!(messages.into_iter().all(|message| net.deliver(message)));
        assert!(!net.deliver(last));
    }
}

#[test]
fn streams_past_the_limit_never_reach_the_outside() {
    let net = fresh();
    assert!((1..1000).all(|id| net.deliver(open(id))));
    assert_eq!(net.opens.receiver.try_lock().unwrap().len(), MAX_STREAMS);
}

#[test]
fn a_writer_waits_for_the_channel_and_for_credit_and_ends_with_the_guest() {
    let net = fresh();
    net.deliver(open(1));
    let Poll::Ready((_, _, mut stream)) = now(net.opens.next()) else { panic!("no stream") };
    let mut write = || now(stream.write(&[0; 2 * MAX_CHUNK])).map(Result::ok);
    for _ in 0..INWARD_WINDOW / MAX_CHUNK {
        assert_eq!([write(), write()], [Poll::Ready(Some(MAX_CHUNK)), Poll::Pending]);
        assert!(now(net.outgoing()).is_ready());
    }
    assert_eq!(write(), Poll::Pending);
    assert!(net.deliver(FromNet::Stream(1, Segment::Credit(7))));
    assert_eq!(write(), Poll::Ready(Some(7)));
    net.close();
    assert_eq!(write(), Poll::Ready(None));
}

#[test]
fn a_flood_of_messages_without_effect_is_a_fault() {
    let on = |id, segment| FromNet::Stream(id, segment);
    for void in
        [on(1, Segment::End), on(2, Segment::Credit(0)), on(2, Segment::Data(Vec::new().into()))]
    {
        let net = fresh();
        assert!(net.deliver(open(2)) && (0..10_000).all(|_| net.deliver(void.clone())));
        assert!(!(0..10_000_000).all(|_| net.deliver(void.clone())));
    }
}
