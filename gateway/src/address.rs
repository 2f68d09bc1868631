//! The address rule: a name may lead only to the public internet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::Refusal;

/// Refuses a name unless every one of its addresses is public.
pub(crate) fn check(host: &str, addresses: &[SocketAddr]) -> Result<(), Refusal> {
    if addresses.iter().all(|address| is_public(address.ip())) {
        return Ok(());
    }
    let message = format!(
        "{host} leads to an address that is not public. The owner can mount that address itself."
    );
    Err(Refusal::own(403, "address_refused", message))
}

/// The addresses of a host that needs no resolver.
pub(crate) fn literal(host: &str) -> Option<Vec<IpAddr>> {
    if host == "localhost" || host.ends_with(".localhost") {
        return Some(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
    }
    host.parse().ok().map(|address| vec![address])
}

pub(crate) fn is_loopback(host: &str) -> bool {
    literal(host).is_some_and(|all| all.iter().all(|one| one.to_canonical().is_loopback()))
}

/// Whether `address` shares its first `bits` with `network`.
pub(crate) fn is_within(address: IpAddr, network: IpAddr, bits: u32) -> bool {
    let common = match (address, network) {
        (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
        _ => return false,
    };
    common >= bits
}

const RESERVED: [([u8; 4], u32); 15] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    // Azure serves each machine's own configuration at this one public-looking address.
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

fn is_public(address: IpAddr) -> bool {
    let IpAddr::V6(v6) = address else {
        return !RESERVED.iter().any(|&(network, bits)| is_within(address, network.into(), bits));
    };
    match v6.segments() {
        // Mapped, NAT64 and 6to4 addresses reach the IPv4 address inside them.
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => {
            is_public(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into())
        }
        // Teredo and other protocol assignments, then the ranges for documentation.
        [0x2001, 0..0x200 | 0xdb8, ..] | [0x3fff, 0..0x1000, ..] => false,
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}
