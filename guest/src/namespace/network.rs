//! Sets up a network of loopback alone, on which init can stand in for any address and port.

use std::os::fd::OwnedFd;
use std::{fs, io};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketType};

use crate::sys;

const LOW_PORTS: &str = "/proc/sys/net/ipv4/ip_unprivileged_port_start";
/// `NLM_F_REQUEST`, `NLM_F_ACK` and `NLM_F_CREATE`.
const FLAGS: u16 = 0x405;
const LOOPBACK_INDEX: u32 = 1;

/// The caller is in the new network namespace, and still has its capabilities.
pub(crate) fn prepare() -> io::Result<()> {
    sys::raise_loopback()?;
    // Init gives up every capability, and listens on 53 and 443 afterwards.
    fs::write(LOW_PORTS, "0")?;
    let socket = net::socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    ask(&socket, &local_route(AddressFamily::INET))?;
    // The kernel may have no IPv6, and then no program can use such an address either.
    let _ = ask(&socket, &local_route(AddressFamily::INET6));
    Ok(())
}

/// Prepares a network that another program made, unless it is one that [`prepare`] has seen.
pub(crate) fn adopt() -> io::Result<()> {
    match fs::read_to_string(LOW_PORTS) {
        Ok(lowest) if lowest.trim() == "0" => Ok(()),
        Ok(_) => prepare(),
        // gVisor keeps no port from anyone and takes no routes, but all the network of an address
        // on its loopback is local.
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let socket = net::socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
            Ok(ask(&socket, &widest_address())?)
        }
        Err(error) => Err(error),
    }
}

fn ask(socket: &OwnedFd, request: &[u8]) -> Result<(), Errno> {
    net::send(socket, request, SendFlags::empty())?;
    // The answer is a header, and then an error number or zero.
    let mut answer = [0; 20];
    net::recv(socket, &mut answer, RecvFlags::empty())?;
    let [.., a, b, c, d] = answer;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        error => Err(Errno::from_raw_os_error(-error)),
    }
}

/// What `ip route add local default dev lo` sends: an `nlmsghdr`, an `rtmsg` and one attribute.
fn local_route(family: AddressFamily) -> Vec<u8> {
    const LENGTH: u32 = 36;
    let [family, _] = family.as_raw().to_le_bytes();
    [
        &LENGTH.to_ne_bytes()[..],
        &libc::RTM_NEWROUTE.to_ne_bytes(),
        &FLAGS.to_ne_bytes(),
        &[0; 8],
        &[family, 0, 0, 0],
        &[libc::RT_TABLE_LOCAL, libc::RTPROT_BOOT, libc::RT_SCOPE_HOST, libc::RTN_LOCAL],
        &[0; 4],
        &8u16.to_ne_bytes(),
        &libc::RTA_OIF.to_ne_bytes(),
        &LOOPBACK_INDEX.to_ne_bytes(),
    ]
    .concat()
}

/// What `ip address add 127.0.0.2/0 dev lo` sends: an `nlmsghdr`, an `ifaddrmsg` and one attribute.
fn widest_address() -> Vec<u8> {
    const LENGTH: u32 = 32;
    let [family, _] = AddressFamily::INET.as_raw().to_le_bytes();
    [
        &LENGTH.to_ne_bytes()[..],
        &libc::RTM_NEWADDR.to_ne_bytes(),
        &FLAGS.to_ne_bytes(),
        &[0; 8],
        &[family, 0, 0, 0],
        &LOOPBACK_INDEX.to_ne_bytes(),
        &8u16.to_ne_bytes(),
        &libc::IFA_LOCAL.to_ne_bytes(),
        &[127, 0, 0, 2],
    ]
    .concat()
}
