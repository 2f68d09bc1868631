//! The sources that arc itself turns into files and tools.

mod fetching;
pub(crate) mod http;
mod json;
mod mcp;
mod memory;
mod postgres;
mod reach;
mod s3;
mod sqlite;
mod tables;
mod vault;
mod volume;

use std::sync::Arc;

use arc_afs::{Path, Provider};
use arc_spec::{Mount, SourceKind, Text, WorldPath};
use async_trait::async_trait;
use tokio::runtime::Handle;

pub use self::mcp::ServerCommand;
pub use self::memory::copy_notes;
pub use self::postgres::PostgresUrl;
pub use self::reach::reaches_host;
pub use self::s3::Bucket;
pub use self::sqlite::check_sqlite;
pub use self::vault::copy_vaults;
pub use self::volume::Volume;
use crate::backend::COMMANDS;
use crate::keeper::child::Children;
use crate::monitor::Door;
use crate::outside::Border;
use crate::vault::Keyring;
use crate::{Error, Result, Store};

/// One mount's source, as one world has it. Its paths start at the mount's top.
#[async_trait]
pub(crate) trait Source: Send + Sync {
    /// Its files.
    fn files(&self) -> Arc<dyn Provider>;

    /// Runs the tool at `tool`, which the monitor has allowed and recorded. Dropping the future
    /// interrupts it. An error is the reason that the agent is given.
    async fn call(&self, _tool: &Path, _input: Vec<u8>) -> Result<Vec<u8>, String> {
        Err("it is not a tool".into())
    }
}

/// What a source is opened from. Opening dials nothing and starts nothing: that waits for its use.
#[derive(Clone)]
pub(crate) struct Opening {
    /// What the owner signed.
    pub mount: Mount,
    /// Its source on this host.
    pub bound: Text,
    pub store: Store,
    /// Who looks at it.
    pub door: Arc<Door>,
    /// Its way to its server, and to its secret: see [`Border::upstream`] and [`Border::secret`].
    pub border: Arc<Border>,
    /// Where it can start a sandbox, unless this way in has none.
    pub children: Option<Arc<Children>>,
    pub keyring: Arc<Keyring>,
    /// The keeper's one thread, which nothing may block.
    pub runtime: Handle,
}

pub(crate) fn open(opening: Opening) -> Result<Arc<dyn Source>> {
    match opening.mount.kind() {
        SourceKind::Sqlite => sqlite::open(opening),
        SourceKind::Postgres => postgres::open(opening),
        SourceKind::Mcp | SourceKind::McpHttp => mcp::open(opening),
        SourceKind::Memory => memory::open(opening),
        SourceKind::Volume => volume::open(opening),
        SourceKind::S3 => s3::open(opening),
        SourceKind::Vault => vault::open(opening),
        SourceKind::Site => http::open(opening),
        SourceKind::Host => Err(Error::failed("it is no such source")),
    }
}

/// What `/world/README.md` says of a mount's kind of source, if it needs explaining.
pub(crate) fn guide(mount: &Mount) -> Option<&'static str> {
    match mount.kind() {
        SourceKind::Sqlite | SourceKind::Postgres => Some(tables::GUIDE),
        SourceKind::Mcp | SourceKind::McpHttp => Some(mcp::GUIDE),
        SourceKind::Memory => Some(memory::GUIDE),
        SourceKind::Volume => Some(volume::GUIDE),
        SourceKind::S3 => Some(s3::GUIDE),
        SourceKind::Vault => Some(vault::GUIDE),
        SourceKind::Site => http::base(mount).map(|_| http::GUIDE),
        SourceKind::Host => None,
    }
}

/// The bytes of the program that calls the tool at `path`, and prints `help` for `--help`.
pub(crate) fn tool_file(path: &WorldPath, help: &str) -> Vec<u8> {
    let quoted = serde_json::Value::from(path.as_str());
    format!("#!{COMMANDS}/arc tool\n{quoted}\n{}\n", help.trim_end()).into_bytes()
}
