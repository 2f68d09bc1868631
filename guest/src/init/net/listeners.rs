//! The sockets that stand in for granted hosts. Which one a program reaches says whom it wanted.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use arc_guest::net::Id;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::watch::{Kind, Watch};

/// How many sockets may listen. Past it, the name that was used longest ago is forgotten.
const MAX_SOCKETS: usize = 2048;
/// Names get addresses in 127.64.0.0/10, in turn, so one that is forgotten leads to no other host.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 64, 0, 1);
const ADDRESSES: u32 = (1 << 22) - 2;
const BACKLOG: i32 = 1024;
const RETRY: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Listeners {
    sockets: BTreeMap<Id, Listener>,
    names: BTreeMap<String, Name>,
    /// The host that each address stands for, and its socket unless the port is taken.
    literals: BTreeMap<SocketAddr, (String, Option<Id>)>,
    next_retry: Option<Instant>,
    given: u32,
    clock: u64,
}

struct Listener {
    socket: TcpListener,
    host: String,
    port: u16,
}

struct Name {
    address: Ipv4Addr,
    ports: BTreeMap<u16, Id>,
    used: u64,
}

impl Listeners {
    /// A socket, with the host and port that it stands for.
    pub(super) fn get(&mut self, id: Id) -> Option<(&TcpListener, &str, u16)> {
        let Listener { socket, host, port } = self.sockets.get(&id)?;
        if let Some(name) = self.names.get_mut(host) {
            name.used = self.clock;
        }
        Some((socket, host, *port))
    }

    /// Listens for a name on just these ports, and returns its address unless there are none.
    pub(super) fn open(
        &mut self,
        host: &str,
        ports: &[u16],
        watch: &mut Watch,
    ) -> io::Result<Option<Ipv4Addr>> {
        if ports.is_empty() {
            // It keeps its address and sockets, so whoever still has that hears the keeper's reason.
            return Ok(None);
        }
        let mut name = self.names.remove(host).unwrap_or_else(|| {
            let address = Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + self.given);
            self.given = (self.given + 1) % ADDRESSES;
            Name { address, ports: BTreeMap::new(), used: 0 }
        });
        for (_, id) in name.ports.extract_if(.., |port, _| !ports.contains(port)) {
            self.sockets.remove(&id);
        }
        for &port in ports {
            if !name.ports.contains_key(&port) {
                self.make_room();
                let id = listen(&mut self.sockets, host, (name.address, port).into(), watch);
                name.ports.extend(id.ok().map(|id| (port, id)));
            }
        }
        // The address would lead only to the agent's own server, which holds the port.
        if name.ports.is_empty() {
            return Err(io::ErrorKind::AddrInUse.into());
        }
        self.clock += 1;
        let address = name.address;
        self.names.insert(host.into(), Name { used: self.clock, ..name });
        Ok(Some(address))
    }

    pub(super) fn replace_literals(&mut self, literals: Vec<(String, u16)>, watch: &mut Watch) {
        let mut wanted = BTreeMap::new();
        for (host, port) in literals {
            if let Ok(address) = host.parse::<IpAddr>() {
                wanted.insert(SocketAddr::new(reached_by(address), port), host);
            } else if host == "localhost" {
                // An address that is listed itself has the better claim.
                for address in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
                    wanted.entry(SocketAddr::new(address, port)).or_insert_with(|| host.clone());
                }
            }
        }
        let stale = self.literals.extract_if(.., |at, (host, _)| wanted.get(at) != Some(host));
        for id in stale.filter_map(|(_, (_, id))| id) {
            self.sockets.remove(&id);
        }
        for (address, host) in wanted {
            self.literals.entry(address).or_insert((host, None));
        }
        self.bind_literals(watch);
    }

    /// Tries the literals whose ports were taken, if it is time to, and says when it next is.
    pub(super) fn retry(&mut self, watch: &mut Watch) -> Option<Duration> {
        if self.next_retry? <= Instant::now() {
            self.bind_literals(watch);
        }
        Some(self.next_retry?.saturating_duration_since(Instant::now()))
    }

    fn bind_literals(&mut self, watch: &mut Watch) {
        self.next_retry = None;
        for (address, (host, id)) in self.literals.iter_mut().filter(|(_, (_, id))| id.is_none()) {
            match listen(&mut self.sockets, host, *address, watch) {
                Ok(bound) => *id = Some(bound),
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                    self.next_retry = Some(Instant::now() + RETRY);
                }
                // No program can connect to it either, as with IPv6 on a kernel that has none.
                Err(_) => {}
            }
        }
    }

    fn make_room(&mut self) {
        if self.sockets.len() < MAX_SOCKETS {
            return;
        }
        let oldest = self.names.iter().min_by_key(|(_, name)| name.used);
        let forgotten = oldest.map(|(host, _)| host.clone()).and_then(|h| self.names.remove(&h));
        for id in forgotten.iter().flat_map(|name| name.ports.values()) {
            self.sockets.remove(id);
        }
    }
}

/// Where the kernel sends a connection to `address`. Listening on a wildcard would take them all.
fn reached_by(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        address => address,
    }
}

fn listen(
    sockets: &mut BTreeMap<Id, Listener>,
    host: &str,
    address: SocketAddr,
    watch: &mut Watch,
) -> io::Result<Id> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(family, SocketType::STREAM, flags, None)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    // Accepted sockets inherit it.
    sockopt::set_tcp_nodelay(&socket, true)?;
    if address.is_ipv6() {
        // Unlike IPv4's, its local route does not make an address one to bind.
        sockopt::set_ipv6_freebind(&socket, true)?;
    }
    net::bind(&socket, &address)?;
    net::listen(&socket, BACKLOG)?;
    let id = watch.add(&socket, Kind::Listener)?;
    sockets.insert(id, Listener { socket: socket.into(), host: host.into(), port: address.port() });
    Ok(id)
}
