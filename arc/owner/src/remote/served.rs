//! A server's computer by its name alone, for what takes no signature and reads no log.

use std::time::{Duration, Instant};

use arc_aos::Result;
use arc_aos::mail::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Link, route};
use crate::words;

/// A proxy may cut a request that is quiet for longer.
const LONGEST_WAIT: Duration = Duration::from_secs(25);

/// The routes of one computer, or of one of its sessions.
pub struct Served<'a> {
    link: &'a Link,
    route: String,
}

impl Link {
    /// Asks nothing yet.
    pub fn computer(&self, name: &str) -> Result<Served<'_>> {
        Ok(Served { link: self, route: route(&words::name(name)?) })
    }
}

impl Served<'_> {
    /// The routes of a session.
    pub fn session(&self, name: &str) -> Result<Self> {
        Ok(Self { route: format!("{}/sessions/{}", self.route, words::name(name)?), ..*self })
    }

    /// Reads `rest`, which is beneath it.
    pub fn get<T: DeserializeOwned>(&self, rest: &str) -> Result<T> {
        self.call("GET", rest, &())
    }

    /// A message of this session once it is answered or failed, or as it stands after `timeout`.
    pub fn reply(&self, id: u64, timeout: Option<Duration>) -> Result<Message> {
        let began = Instant::now();
        loop {
            let left = timeout.map_or(Duration::MAX, |all| all.saturating_sub(began.elapsed()));
            let wait = left.min(LONGEST_WAIT).as_millis().max(1);
            let message: Message = self.get(&format!("/messages/{id}?wait={wait}ms"))?;
            if message.state.is_final() || left <= LONGEST_WAIT {
                return Ok(message);
            }
        }
    }

    /// Sends JSON, or with `()` nothing, to `rest`, and reads JSON.
    pub fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        rest: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        self.link.call(method, &format!("{}{rest}", self.route), body)
    }
}
