//! An owner on one machine, whose computers are on a server that is somebody else's.

mod attestation;
mod commands;
mod guard;
mod moves;
mod trust;

use std::net::TcpListener;
use std::process::Command;

use serde_json::Value;

use super::Server;
use crate::lab::{Done, Lab};

/// A server, and the home that it keeps for one owner.
struct Far {
    server: Server,
    lab: Lab,
    /// That owner's key, with the usual scopes.
    key: String,
    owner: String,
}

/// A port that the test holds, at which nothing must arrive.
struct Trap(TcpListener);

impl Far {
    fn new(owner: &Lab) -> Self {
        Self::on(Lab::new(), owner, "")
    }

    fn on(lab: Lab, owner: &Lab, flags: &str) -> Self {
        let (server, owner) = (Server::start(&lab, flags), owner.arc("id").ok());
        let key = lab.arc(&format!("token create --owner {owner}")).ok();
        Self { server, lab, key, owner }
    }

    /// Another key of the same owner.
    fn key_with(&self, scopes: &str) -> String {
        self.lab.arc(&format!("token create --owner {} --scope {scopes}", self.owner)).ok()
    }

    /// A script on the owner's machine, whose `arc` acts on this server.
    fn prepare(&self, owner: &Lab, script: &str) -> Command {
        let mut shell = owner.command("bash");
        shell.env("ARC_HOST", &self.server.url).env("ARC_TOKEN", &self.key);
        shell.args(["-ec", script]);
        shell
    }

    fn run(&self, owner: &Lab, script: &str) -> Done {
        Done::of(&mut self.prepare(owner, script))
    }

    /// The same, with a key that also has the scope `host`.
    fn trusted(&self, owner: &Lab, script: &str) -> Done {
        let key = self.key_with("read,send,run,manage,host");
        Done::of(self.prepare(owner, script).env("ARC_TOKEN", key))
    }

    /// A script of the server's operator, in the home that the server keeps for the owner.
    fn inside(&self, script: &str) -> Done {
        self.lab.host(&format!(r#"ARC_HOME=$(echo "$ARC_HOME"/owners/*); {script}"#))
    }

    fn call(&self, route: &str, body: Value) -> (u16, Value) {
        self.server.call_as(&self.lab, &self.key, route, Some(body))
    }
}

impl Drop for Far {
    fn drop(&mut self) {
        self.inside(r#"for name in $(ls "$ARC_HOME/computers"); do arc rm "$name" --yes; done"#);
    }
}

impl Trap {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    fn port(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }

    fn is_sprung(&self) -> bool {
        self.0.accept().is_ok()
    }
}

/// An owner, and a server that has their computer `c`.
fn hosted() -> (Lab, Far) {
    let owner = Lab::new();
    let far = Far::new(&owner);
    far.run(&owner, "arc create c").ok();
    (owner, far)
}
