//! Connects to the agent's own servers, for the ports that the host forwards.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};

use arc_guest::net::{FromNet, Id};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use super::watch::{Kind, Watch};
use crate::init::channel::Channel;

/// A server on `localhost` may listen on either.
const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

#[derive(Default)]
pub(super) struct Dials(BTreeMap<Id, (TcpStream, Dial)>);

struct Dial {
    number: u64,
    port: u16,
    untried: &'static [IpAddr],
}

impl Dials {
    pub(super) fn start(&mut self, number: u64, port: u16, watch: &mut Watch, to: &mut Channel) {
        self.try_next(Dial { number, port, untried: &LOOPBACK }, watch, to);
    }

    /// Gives the number and the socket of a dial that has got through.
    pub(super) fn finish(
        &mut self,
        id: Id,
        watch: &mut Watch,
        channel: &mut Channel,
    ) -> Option<(u64, TcpStream)> {
        let (socket, dial) = self.0.remove(&id)?;
        if matches!(socket.take_error(), Ok(None)) {
            return Some((dial.number, socket));
        }
        self.try_next(dial, watch, channel);
        None
    }

    fn try_next(&mut self, mut dial: Dial, watch: &mut Watch, channel: &mut Channel) {
        while let Some(address) = dial.untried.split_off_first() {
            if let Ok(socket) = connect((*address, dial.port).into())
                && let Ok(id) = watch.add(&socket, Kind::Dial)
            {
                self.0.insert(id, (socket, dial));
                return;
            }
        }
        channel.tell(FromNet::Dialed(dial.number, None));
    }
}

fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = TcpStream::from(net::socket_with(family, SocketType::STREAM, flags, None)?);
    socket.set_nodelay(true)?;
    match net::connect(&socket, &address) {
        // With no server, the kernel may pick that very port, and the socket then reaches itself.
        Ok(()) | Err(Errno::INPROGRESS) if socket.local_addr()? == address => {
            Err(io::ErrorKind::ConnectionRefused.into())
        }
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
        Err(errno) => Err(errno.into()),
    }
}
