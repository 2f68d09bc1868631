//! The frames between a keeper, a guest, its `arc` command, a backend and a virtual machine.
//!
//! An input is a kind of message, a size of reads, and a stream.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use arc_guest::calls::{FromCaller, ToCaller};
use arc_guest::net::{FromNet, Segment, ToNet};
use arc_guest::protocol::{self, FromGuest, Stream, ToGuest};
use arc_guest::relay::{self, FromFiles, Lane, Notice, Order, ToFiles};
use arc_guest::setup::{self, Identity, Report, Request, Trial};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::input::{Input, Trickle};

const KINDS: [fn(&[u8], usize) -> bool; 12] = [
    messages::<FromGuest>,
    messages::<ToGuest>,
    messages::<FromCaller>,
    messages::<ToCaller>,
    messages::<Request>,
    messages::<Report>,
    messages::<Notice>,
    lanes,
    messages::<Order>,
    messages::<ToFiles>,
    messages::<FromFiles>,
    messages::<arc_guest::files::Report>,
];

pub(crate) fn run(input: &[u8]) -> bool {
    let mut input = Input(input);
    let (kind, size) = (usize::from(input.byte()), usize::from(input.byte()) + 1);
    KINDS[kind % KINDS.len()](input.0, size)
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let (bytes, identity) = (|| b"text".to_vec().into(), Identity { uid: 1, gid: 1 });
    vec![
        seed(0, &FromGuest::Output(1, Stream::Err, bytes())),
        seed(0, &FromGuest::Net(FromNet::Stream(1, Segment::Data(bytes())))),
        seed(1, &ToGuest::Net(ToNet::Listen(1, vec![("localhost".into(), 80)]))),
        seed(2, &FromCaller::Words(vec![bytes(), bytes()])),
        seed(3, &ToCaller::Output(Stream::Out, bytes())),
        seed(4, &Request::Try(Trial::Fuse, identity)),
        seed(5, &Report::Ended(1, "text".into())),
        seed(6, &Notice::Done(Err("text".into()))),
        [vec![7, 0], relay::frame(Lane::World, b"text").unwrap()].concat(),
        seed(8, &Order::Freeze),
        seed(9, &ToFiles::Request(bytes())),
        seed(10, &FromFiles::Message(bytes())),
        seed(11, &arc_guest::files::Report::Failed(2)),
    ]
}

fn seed(kind: u8, message: &impl Serialize) -> Vec<u8> {
    [vec![kind, 0], protocol::encode(message).unwrap().repeat(2)].concat()
}

/// The same messages come of a stream whether it is whole, in pieces or on a socket.
fn messages<T: Serialize + DeserializeOwned>(stream: &[u8], size: usize) -> bool {
    let read = |mut from: &mut dyn Read| frames(|| protocol::read::<T>(&mut from).ok()?);
    let found = read(&mut &stream[..]);
    assert_eq!(read(&mut Trickle(stream, size)), found);
    assert_eq!(read(&mut found.as_slice()), found, "a message changes on its way");
    assert!(found.len() <= stream.len(), "a message is longer than its frame");

    let (mut near, far) = UnixStream::pair().unwrap();
    near.write_all(stream).unwrap();
    drop(near);
    assert_eq!(frames(|| setup::receive::<T>(&far).ok().map(|(message, _)| message)), found);
    // With no header to get right, each field is one step away.
    if let Ok(message) = protocol::decode::<T>(stream) {
        let frame = protocol::encode(&message).unwrap();
        assert_eq!(read(&mut frame.as_slice()), frame);
    }
    !found.is_empty()
}

fn frames<T: Serialize>(next: impl FnMut() -> Option<T>) -> Vec<u8> {
    std::iter::from_fn(next).flat_map(|message| protocol::encode(&message).unwrap()).collect()
}

/// A frame of the relay has one spelling.
fn lanes(stream: &[u8], size: usize) -> bool {
    let (mut input, mut body, mut again) = (Trickle(stream, size), Vec::new(), Vec::new());
    while let Ok(lane) = relay::read(&mut input, &mut body) {
        again.extend(relay::frame(lane, &body).unwrap());
    }
    assert!(stream.starts_with(&again));
    !again.is_empty()
}
