//! The state of a sandbox's connections.
//!
//! What a stream has to say stays in its own bounded buffer until the channel can take it. So a
//! guest that gives credit and does not read makes nothing pile up.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::task::Waker;

use arc_guest::net::{INWARD_WINDOW, Id, MAX_STREAMS, OUTWARD_WINDOW, Segment, ToNet};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Allowance, Stream};

#[derive(Default)]
pub(super) struct Streams {
    table: Mutex<Table>,
    /// Told when a stream joins `Table::due`.
    news: Notify,
}

#[derive(Default)]
struct Table {
    flows: BTreeMap<Id, Flow>,
    /// The streams that may have something to send, each once, in turn.
    due: VecDeque<Id>,
    last: Id,
    idle: Allowance,
}

/// One stream. It lasts, and counts against the limit, until it is dropped and has said so.
#[derive(Default)]
pub(super) struct Flow {
    pub(super) received: VecDeque<u8>,
    /// Bytes that were read and are not yet credited.
    pub(super) owed: usize,
    pub(super) guest_ended: bool,
    pub(super) unsent: Vec<u8>,
    /// Bytes that were written and are not yet credited.
    pub(super) in_flight: usize,
    pub(super) shut_down: bool,
    /// The guest has reset it, or is gone.
    pub(super) cut: bool,
    pub(super) dropped: bool,
    pub(super) reader: Option<Waker>,
    pub(super) writer: Option<Waker>,
    end_sent: bool,
    is_due: bool,
}

impl Streams {
    /// A new stream, or an inner `None` if there are too many. An ID out of order gives `None`.
    pub(super) fn open(self: &Arc<Self>, id: Id) -> Option<Option<Stream>> {
        let mut table = self.table.lock();
        if id <= mem::replace(&mut table.last, id) {
            return None;
        }
        // Opening is paced, and each stream may end on both sides at once.
        table.idle.refund();
        Some((table.flows.len() < MAX_STREAMS).then(|| {
            table.flows.insert(id, Flow::default());
            Stream::new(self.clone(), id)
        }))
    }

    /// Takes a segment from the guest. Returns whether the protocol allows it.
    pub(super) fn deliver(&self, id: Id, segment: Segment) -> bool {
        let Table { flows, last, idle, .. } = &mut *self.table.lock();
        match flows.get_mut(&id) {
            Some(flow) if flow.is_changed_by(&segment) => flow.take(segment),
            Some(flow) => flow.take(segment) && idle.spend(),
            // A stream can end here while its last segments are on their way.
            None => id <= *last && idle.spend(),
        }
    }

    /// Counts a message that may have had no effect, and returns whether that is not yet a flood.
    pub(super) fn excuse(&self) -> bool {
        self.table.lock().idle.spend()
    }

    pub(super) fn ids(&self) -> Vec<Id> {
        self.table.lock().flows.keys().copied().collect()
    }

    pub(super) fn last(&self) -> Id {
        self.table.lock().last
    }

    pub(super) fn skip_to(&self, last: Id) {
        self.table.lock().last = last;
    }

    /// The next thing that any stream has to say. Cancelling it loses nothing.
    pub(super) async fn outgoing(&self) -> ToNet {
        loop {
            if let Some(message) = self.table.lock().next() {
                return message;
            }
            self.news.notified().await;
        }
    }

    pub(super) fn cut_all(&self) {
        for flow in self.table.lock().flows.values_mut() {
            flow.take(Segment::Reset);
        }
    }

    /// Changes a stream that has not been dropped, and has it send what follows from that.
    pub(super) fn with<T>(&self, id: Id, change: impl FnOnce(&mut Flow) -> T) -> Option<T> {
        let Table { flows, due, .. } = &mut *self.table.lock();
        let flow = flows.get_mut(&id)?;
        let result = change(flow);
        if flow.has_news() && !mem::replace(&mut flow.is_due, true) {
            due.push_back(id);
            self.news.notify_one();
        }
        Some(result)
    }
}

impl Table {
    fn next(&mut self) -> Option<ToNet> {
        loop {
            let id = self.due.pop_front()?;
            let Some(flow) = self.flows.get_mut(&id) else { continue };
            let segment = flow.next_segment();
            if segment.is_none() && flow.dropped {
                let last = match (flow.cut, flow.shut_down) {
                    (true, _) => None,
                    (false, true) => Some(ToNet::Close(id)),
                    (false, false) => Some(ToNet::Stream(id, Segment::Reset)),
                };
                self.flows.remove(&id);
                match last {
                    Some(message) => return Some(message),
                    None => continue,
                }
            }
            flow.is_due = flow.has_news();
            self.due.extend(flow.is_due.then_some(id));
            if let Some(segment) = segment {
                return Some(ToNet::Stream(id, segment));
            }
        }
    }
}

impl Flow {
    /// How many more bytes may be written now.
    pub(super) fn room(&self) -> usize {
        (INWARD_WINDOW - self.in_flight).min(arc_guest::protocol::MAX_CHUNK - self.unsent.len())
    }

    fn take(&mut self, segment: Segment) -> bool {
        match segment {
            Segment::Data(bytes) => {
                let held = self.received.len() + self.owed + bytes.len();
                if self.guest_ended || self.cut || held > OUTWARD_WINDOW {
                    return false;
                }
                if self.received.is_empty() {
                    self.received = bytes.into_vec().into();
                } else {
                    // Doubling could take twice the window.
                    self.received.reserve_exact(OUTWARD_WINDOW - self.received.len());
                    self.received.extend(bytes.as_slice());
                }
                wake(&mut self.reader);
            }
            Segment::Credit(bytes) if bytes as usize > self.in_flight - self.unsent.len() => {
                return false;
            }
            Segment::Credit(bytes) => {
                self.in_flight -= bytes as usize;
                wake(&mut self.writer);
            }
            Segment::End => {
                self.guest_ended = true;
                wake(&mut self.reader);
            }
            Segment::Reset => {
                self.cut = true;
                wake(&mut self.reader);
                wake(&mut self.writer);
            }
        }
        true
    }

    fn is_changed_by(&self, segment: &Segment) -> bool {
        match segment {
            Segment::Data(bytes) => !bytes.is_empty(),
            Segment::Credit(bytes) => *bytes > 0,
            Segment::End => !self.guest_ended,
            Segment::Reset => !self.cut,
        }
    }

    fn has_news(&self) -> bool {
        let to_say = !self.unsent.is_empty() || self.owes() || self.shut_down != self.end_sent;
        self.dropped || to_say && !self.cut
    }

    /// Small debts wait, so that a small request costs no message of its own.
    fn owes(&self) -> bool {
        self.owed >= OUTWARD_WINDOW / 4
    }

    fn next_segment(&mut self) -> Option<Segment> {
        if self.cut {
            None
        } else if self.owes() {
            u32::try_from(mem::take(&mut self.owed)).ok().map(Segment::Credit)
        } else if !self.unsent.is_empty() {
            wake(&mut self.writer);
            Some(Segment::Data(mem::take(&mut self.unsent).into()))
        } else {
            (self.shut_down && !mem::replace(&mut self.end_sent, true)).then_some(Segment::End)
        }
    }
}

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}
