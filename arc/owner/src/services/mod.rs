//! Sources that arc serves itself: how each is typed, and what fits it.

mod databases;
mod mcp;
mod storage;

use std::path::Path;

use arc_aos::{Error, Result};
use arc_spec::{SourceKind, Text};

use crate::{Attachment, Home};

/// The one spelling of `typed`, a source of this `kind`. Host paths start from the folder `base`.
pub(crate) fn find(kind: SourceKind, typed: &str, base: &Path, home: &Home) -> Result<Text> {
    match kind {
        SourceKind::Sqlite | SourceKind::Postgres => databases::find(kind, typed, base, home),
        SourceKind::Mcp | SourceKind::McpHttp => mcp::find(kind, typed, base, home),
        SourceKind::Memory | SourceKind::Volume | SourceKind::S3 | SourceKind::Vault => {
            storage::find(kind, typed)
        }
        SourceKind::Host | SourceKind::Site => Err(Error::input("it is no such source")),
    }
}

/// What a mount of `source` is named, if it is given no path.
pub(crate) fn name(source: &str) -> &str {
    match SourceKind::of(source) {
        SourceKind::Sqlite | SourceKind::Postgres => databases::name(source),
        SourceKind::Mcp | SourceKind::McpHttp => mcp::name(source),
        _ => storage::name(source),
    }
}

/// Refuses options that would have no effect on the source.
pub(crate) fn check(kind: SourceKind, attachment: &Attachment) -> Result<()> {
    match kind {
        SourceKind::Sqlite | SourceKind::Postgres => databases::check(kind, attachment),
        SourceKind::Mcp | SourceKind::McpHttp => mcp::check(kind, attachment),
        _ => storage::check(kind, attachment),
    }
}
