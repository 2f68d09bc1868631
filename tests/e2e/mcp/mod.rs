//! MCP both ways: servers as sources, and a computer as a server.

mod awkward;
mod outside;
mod reference;

use std::path::PathBuf;
use std::process::Child;

use crate::lab::{Done, Lab};
use crate::tools::tool;

/// A server on the host, which ends with the test.
struct Started(Child);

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

impl Drop for Started {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}
