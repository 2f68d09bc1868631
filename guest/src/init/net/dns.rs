//! The sandbox's name server. It asks the keeper every time, so a change of grants shows at once.
//!
//! UDP is enough: an answer holds one address at most, and is never cut short.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

use arc_guest::net::{FromNet, Id, MAX_LOOKUPS};
use arc_guest::setup::NAME_SERVER;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, OPCODE, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE};

use super::watch::{Kind, Watch};
use crate::init::channel::Channel;

const PORT: u16 = 53;
const MAX_QUERY: usize = 1232;

pub(super) struct Dns {
    socket: UdpSocket,
    id: Id,
    waiting: BTreeMap<Id, Query>,
}

struct Query {
    client: SocketAddr,
    number: u16,
    question: Question<'static>,
    name: String,
}

impl Dns {
    pub(super) fn new(watch: &mut Watch) -> io::Result<Self> {
        let socket = UdpSocket::bind((NAME_SERVER, PORT))?;
        socket.set_nonblocking(true)?;
        Ok(Self { id: watch.add(&socket, Kind::Dns)?, socket, waiting: BTreeMap::new() })
    }

    /// What is no query, or is one too many, is dropped. A resolver asks again.
    pub(super) fn receive(&mut self, watch: &mut Watch, channel: &mut Channel) {
        let mut datagram = [0; MAX_QUERY];
        let queries = watch.batch(&self.socket, Kind::Dns, self.id, || {
            let (length, client) = self.socket.recv_from(&mut datagram)?;
            Ok(Query::parse(&datagram[..length], client))
        });
        for query in queries.into_iter().flatten().take(MAX_LOOKUPS - self.waiting.len()) {
            let id = watch.next_id();
            channel.tell(FromNet::Lookup(id, query.name.clone()));
            self.waiting.insert(id, query);
        }
    }

    /// Answers a query with the address, if any, at which `open` listens for its name.
    pub(super) fn answer(
        &mut self,
        id: Id,
        open: impl FnOnce(&str) -> io::Result<Option<Ipv4Addr>>,
    ) {
        let Some(Query { client, number, question, name }) = self.waiting.remove(&id) else {
            return;
        };
        let mut reply = Packet::new_reply(number);
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        // No lifetime, and no SOA record with a refusal: nothing here may be cached.
        match open(&name) {
            Ok(Some(address)) if question.qtype == QTYPE::TYPE(TYPE::A) => {
                let (name, data) = (question.qname.clone(), RData::A(address.into()));
                reply.answers.push(ResourceRecord::new(name, CLASS::IN, 0, data));
            }
            Ok(Some(_)) => {}
            Ok(None) => *reply.rcode_mut() = RCODE::NameError,
            Err(_) => *reply.rcode_mut() = RCODE::ServerFailure,
        }
        reply.questions.push(question);
        if let Ok(bytes) = reply.build_bytes_vec_compressed() {
            let _ = self.socket.send_to(&bytes, client);
        }
    }
}

impl Query {
    fn parse(datagram: &[u8], client: SocketAddr) -> Option<Self> {
        let packet = Packet::parse(datagram).ok()?;
        if packet.has_flags(PacketFlag::RESPONSE) || packet.opcode() != OPCODE::StandardQuery {
            return None;
        }
        let number = packet.id();
        let [question] = <[Question<'_>; 1]>::try_from(packet.questions).ok()?;
        // A dot within a label must not pass for the end of one.
        let plain = |byte: &u8| match byte {
            b'.' | 0x80.. => '?',
            _ => char::from(byte.to_ascii_lowercase()),
        };
        let labels: Vec<String> =
            question.qname.as_bytes().map(|label| label.iter().map(plain).collect()).collect();
        Some(Self { client, number, name: labels.join("."), question: question.into_owned() })
    }
}
