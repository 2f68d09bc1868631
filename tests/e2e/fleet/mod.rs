//! Nodes that share a real S3 server.

mod chaos;
mod faults;
mod images;
mod kubernetes;
mod nodes;

use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::lab::{Done, Lab, eventually};
use crate::s3;
use crate::server::Server;

/// An operator's store and keys, and the lab of an owner who is somebody else.
struct Fleet {
    store: s3::Server,
    lab: Lab,
    /// Where nodes find the store.
    endpoint: String,
}

/// Its processes end with it.
struct Node {
    server: Server,
    home: PathBuf,
}

impl Fleet {
    fn new() -> Option<Self> {
        Self::at("127.0.0.1")
    }

    fn at(ip: &'static str) -> Option<Self> {
        let lab = Lab::new();
        let store = s3::Server::strict(&lab, ip)?;
        lab.at("keys", "arc host card").ok();
        Some(Self { endpoint: store.url(), store, lab })
    }

    /// `arc serve` for the home `name`, run by the words in `within`.
    fn serve(&self, within: &str, name: &str, flags: &str) -> Command {
        let mut shell = self.lab.command("bash");
        let listen = if flags.contains("--listen") { "" } else { "--listen 127.0.0.1:0" };
        let store = if flags.contains("--store") {
            ""
        } else {
            "--store s3://shelf/f --host-keys ../keys/host"
        };
        shell.args(["-c", &format!("exec {within} arc serve {store} {listen} {flags}")]);
        shell.env("ARC_HOME", self.home(name)).env("AWS_ENDPOINT_URL", &self.endpoint);
        shell.env("AWS_ACCESS_KEY_ID", "made-up").env("AWS_SECRET_ACCESS_KEY", "made-up-secret");
        shell
    }

    fn node(&self, name: &str, flags: &str) -> Node {
        self.node_within("", name, flags)
    }

    /// A node, with a key that it has made for the lab's owner.
    fn node_within(&self, within: &str, name: &str, flags: &str) -> Node {
        let server = Server::of(self.serve(within, name, flags), String::new());
        let mut node = Node { server, home: self.home(name) };
        let owner = self.lab.arc("id").ok();
        let create = format!("arc token create --owner {owner} --scope read,send,run,manage,host");
        node.server.key = self.lab.at(name, &create).ok();
        node
    }

    /// Runs a script of the owner's, whose `arc` acts on `node`.
    fn on(&self, node: &Node, script: &str) -> Done {
        let Server { url, key, .. } = &node.server;
        self.lab.host(&format!("export ARC_HOST={url} ARC_TOKEN={key}; {script}"))
    }

    fn call(&self, node: &Node, route: &str, body: Option<Value>) -> (u16, Value) {
        node.server.call(&self.lab, route, body)
    }

    /// Checks that the whole history of `c` verifies.
    fn verify(&self, node: &Node) {
        self.on(node, "arc prove c -o ../proof; arc verify ../proof").ok();
    }

    fn home(&self, name: &str) -> PathBuf {
        self.lab.home().with_file_name(name)
    }
}

impl Node {
    /// The folders of the computers that it has.
    fn computers(&self) -> Vec<PathBuf> {
        let within =
            |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|it| it.path());
        let homes = within(self.home.join("owners")).chain([self.home.clone()]);
        homes.flat_map(|home| within(home.join("computers"))).collect()
    }

    fn is_empty(&self) -> bool {
        self.computers().is_empty()
    }

    #[track_caller]
    fn lets_go(&self) {
        eventually("the node has no computer", || self.is_empty());
    }

    fn signal(&self, signal: Signal) {
        crate::lab::signal(self.server.process.id(), signal);
    }

    /// Signals the keepers that its servers have started.
    fn signal_keepers(&self, signal: Signal) {
        for process in std::fs::read_dir("/proc").unwrap().flatten() {
            let command =
                std::fs::read_to_string(process.path().join("cmdline")).unwrap_or_default();
            if let ["arc", "--keeper", home, ..] = command.split('\0').collect::<Vec<_>>()[..]
                && std::path::Path::new(home).starts_with(&self.home)
            {
                let pid = Pid::from_raw(process.file_name().to_str().unwrap().parse().unwrap());
                let _ = kill_process(pid.unwrap(), signal);
            }
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = (self.server.process.kill(), self.server.process.wait());
        self.signal_keepers(Signal::KILL);
    }
}
