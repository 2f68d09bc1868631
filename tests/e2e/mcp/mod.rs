//! MCP both ways: servers as sources, and a computer as a server.

mod approvals;
mod awkward;
mod outside;
mod reference;

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use crate::lab::{Done, Lab, eventually};
use crate::tools::{new_node, tool};

/// A server on the host, which ends with the test.
pub(crate) struct Started(Child);

/// `server-everything` over streamable HTTP, on a port of loopback.
pub(crate) struct Http<'a> {
    lab: &'a Lab,
    program: PathBuf,
    port: u16,
}

/// A program of the reference servers', if they are installed.
pub(crate) fn reference_server(name: &str) -> Option<PathBuf> {
    Some(tool("mcp/node_modules/.bin")?.join(format!("mcp-server-{name}")))
}

/// Mounts a server in `c`, with flags that are split at spaces.
fn mount(lab: &Lab, path: &str, source: &str, flags: &str) -> Done {
    Done::of(lab.prepare(&format!("mount c {path} {flags}")).arg(source))
}

/// The awkward server, from a copy that a sandbox's user can reach.
fn awkward_server(lab: &Lab) -> String {
    lab.write("../server/awkward.py", include_str!("../../mcp/awkward.py"));
    lab.host("chmod +x ../server/awkward.py; realpath ../server/awkward.py").ok()
}

impl<'a> Http<'a> {
    pub(crate) fn new(lab: &'a Lab) -> Option<Self> {
        new_node()?;
        // It has no setting for its address, and would listen on every one.
        lab.write(
            "loopback.cjs",
            "const { prototype } = require('net').Server, { listen } = prototype;
            prototype.listen = function (port, then) { return listen.call(this, port, '127.0.0.1', then) }",
        );
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        Some(Self { lab, program: reference_server("everything")?, port })
    }

    pub(crate) fn source(&self) -> String {
        format!("mcp+http://127.0.0.1:{}/mcp", self.port)
    }

    pub(crate) fn start(&self) -> Started {
        let mut node = self.lab.command("node");
        node.args(["-r", "./loopback.cjs"]).arg(&self.program).arg("streamableHttp");
        node.env("PORT", self.port.to_string()).stdout(Stdio::null()).stderr(Stdio::null());
        let started = Started(node.spawn().unwrap());
        eventually("the server listens", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
        started
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}
