//! Passes each call of the `arc` command to the keeper, and its answer back.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use arc_guest::net::{Answer, FromNet, Id, MAX_CALL, MAX_CALLS, call_fits};
use arc_guest::protocol;
use serde_bytes::ByteBuf;

use super::watch::{Kind, Watch};
use crate::call;
use crate::init::channel::Channel;

/// More than any frame whose arguments fit.
const MAX_REQUEST: usize = 2 * MAX_CALL;

pub(super) struct Calls {
    listener: UnixListener,
    id: Id,
    calls: BTreeMap<Id, Call>,
}

struct Call {
    socket: UnixStream,
    stage: Stage,
}

enum Stage {
    Reading(Vec<u8>),
    /// It keeps its place even if the caller goes, so that the keeper's queue stays bounded.
    Waiting,
    Writing(Vec<u8>),
}

impl Calls {
    pub(super) fn new(watch: &mut Watch) -> io::Result<Self> {
        let listener = UnixListener::bind_addr(&call::address()?)?;
        listener.set_nonblocking(true)?;
        Ok(Self { id: watch.add(&listener, Kind::Switchboard)?, listener, calls: BTreeMap::new() })
    }

    pub(super) fn accept(&mut self, watch: &mut Watch) {
        let listener = &self.listener;
        for (socket, _) in watch.batch(listener, Kind::Switchboard, self.id, || listener.accept()) {
            if self.calls.len() < MAX_CALLS
                && socket.set_nonblocking(true).is_ok()
                && let Ok(id) = watch.add(&socket, Kind::Call)
            {
                self.calls.insert(id, Call { socket, stage: Stage::Reading(Vec::new()) });
            }
        }
    }

    pub(super) fn answer(&mut self, id: Id, answer: &Answer, channel: &mut Channel) {
        if let Some(call) = self.calls.get_mut(&id) {
            call.stage = Stage::Writing(protocol::encode(answer).unwrap_or_default());
            self.transfer(id, channel);
        }
    }

    pub(super) fn transfer(&mut self, id: Id, channel: &mut Channel) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        let lives = call.advance(id, channel);
        if !lives.unwrap_or_else(|error| error.kind() == io::ErrorKind::WouldBlock) {
            self.calls.remove(&id);
        }
    }
}

impl Call {
    /// Returns whether there is more to do.
    fn advance(&mut self, id: Id, channel: &mut Channel) -> io::Result<bool> {
        match &mut self.stage {
            Stage::Reading(request) => {
                let room = MAX_REQUEST - request.len();
                (&self.socket).take(room as u64).read_to_end(request)?;
                // `protocol::read` would set aside whatever length the caller announced.
                let arguments: Vec<ByteBuf> = protocol::decode(request.get(4..).unwrap_or(&[]))?;
                if !call_fits(&arguments) {
                    return Ok(false);
                }
                channel.tell(FromNet::Call(id, arguments));
                self.stage = Stage::Waiting;
                Ok(true)
            }
            Stage::Waiting => Ok(true),
            Stage::Writing(rest) => {
                while !rest.is_empty() {
                    rest.drain(..self.socket.write(rest)?);
                }
                Ok(false)
            }
        }
    }
}
