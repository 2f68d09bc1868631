//! How often a client may ask, and how much it may have open.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_aos::{Error, ErrorKind};
use parking_lot::Mutex;

use crate::failure::Answer;
use crate::listen::Peer;

/// How many seconds' worth of requests may come at once.
const BURST: Duration = Duration::from_secs(5);
/// The most requests, streams and sockets that one client has open.
const MAX_OPEN: usize = 512;
/// An address may try 100 wrong keys at once, and then 5 in a second.
const FAILURES: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(20));
/// The most addresses that are counted apart. Any more are counted as one.
const MAX_CLIENTS: usize = 10_000;

pub(crate) struct Limits {
    rate: u32,
    clients: Mutex<HashMap<Who, Account>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Who {
    Key(String),
    Address(IpAddr),
    Others,
}

/// One open request.
pub(super) type Place = Arc<()>;

struct Account {
    requests: Meter,
    failures: Meter,
    /// Each open request has a clone.
    open: Place,
}

/// The time until which a client has used up its rate.
struct Meter(Instant);

impl Limits {
    pub(crate) fn new(rate: u32) -> Self {
        Self { rate: rate.max(1), clients: Mutex::default() }
    }

    /// Counts a request.
    pub(super) fn enter(&self, who: Who) -> Answer<Place> {
        let rate = self.rate;
        self.with(who, |account, now| {
            if Arc::strong_count(&account.open) > MAX_OPEN {
                return refuse(format!("{MAX_OPEN} requests are open already"), "close some");
            }
            if !account.requests.take(now, (Duration::from_secs(1) / rate, BURST)) {
                let fix = "slow down, or start the server with a higher --rate";
                return refuse(format!("over {rate} requests came in a second"), fix);
            }
            Ok(account.open.clone())
        })
    }

    /// Counts a wrong key. A right one is never refused for it, so nobody can be locked out.
    pub(super) fn fail(&self, who: Who) -> Answer<()> {
        if self.with(who, |account, now| account.failures.take(now, FAILURES)) {
            return Ok(());
        }
        refuse("too many wrong keys came from this address".into(), "check the key, and wait")
    }

    fn with<T>(&self, mut who: Who, count: impl FnOnce(&mut Account, Instant) -> T) -> T {
        let (mut clients, now) = (self.clients.lock(), Instant::now());
        if clients.len() >= MAX_CLIENTS && !clients.contains_key(&who) {
            clients.retain(|_, Account { requests, failures, open }| {
                requests.0.max(failures.0) > now || Arc::strong_count(open) > 1
            });
            if clients.len() >= MAX_CLIENTS && matches!(who, Who::Address(_)) {
                who = Who::Others;
            }
        }
        let new = || Account { requests: Meter(now), failures: Meter(now), open: Place::default() };
        count(clients.entry(who).or_insert_with(new), now)
    }
}

impl Who {
    /// One who has no key. A whole IPv6 network is one address, as its hosts can pick any in it.
    pub(super) fn at(peer: Option<&Peer>) -> Self {
        match peer.map(|peer| peer.address().to_canonical()) {
            Some(IpAddr::V6(address)) => {
                Self::Address(Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into())
            }
            address => address.map_or(Self::Others, Self::Address),
        }
    }
}

impl Meter {
    /// Adds `cost`, unless that takes it more than `burst` ahead of `now`.
    fn take(&mut self, now: Instant, (cost, burst): (Duration, Duration)) -> bool {
        let until = self.0.max(now) + cost;
        let fits = until <= now + burst;
        if fits {
            self.0 = until;
        }
        fits
    }
}

fn refuse<T>(cause: String, fix: &str) -> Answer<T> {
    Err(Error::new(ErrorKind::Busy, cause).fix(fix).into())
}
