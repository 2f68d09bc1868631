//! A server's computer by its name alone, for what takes no signature and reads no log.

use arc_aos::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Link, route};
use crate::words;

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

    /// As [`Link::call`], beneath it.
    pub fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        rest: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        self.link.call(method, &format!("{}{rest}", self.route), body)
    }
}
