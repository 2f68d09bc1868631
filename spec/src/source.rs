//! The kinds of thing that a mount can be, told apart by how its source starts.

/// What a mount's source is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SourceKind {
    /// A host's folder or file.
    Host,
    /// A [`Site`](crate::Site), reached through the gateway.
    Site,
    /// A SQLite database in a host's file.
    Sqlite,
    /// A PostgreSQL database.
    Postgres,
    /// An MCP server that is started as a program.
    Mcp,
    /// An MCP server that is reached over HTTP.
    McpHttp,
    /// Notes that belong to the computer.
    Memory,
    /// A folder that a host keeps for any of its computers.
    Volume,
    /// Objects in a bucket.
    S3,
    /// Encrypted files that belong to the computer.
    Vault,
}

const PREFIXES: [(&str, SourceKind); 10] = [
    ("/", SourceKind::Host),
    ("sqlite:", SourceKind::Sqlite),
    ("postgres://", SourceKind::Postgres),
    ("mcp:", SourceKind::Mcp),
    ("mcp+https://", SourceKind::McpHttp),
    ("mcp+http://", SourceKind::McpHttp),
    ("memory:", SourceKind::Memory),
    ("volume:", SourceKind::Volume),
    ("s3://", SourceKind::S3),
    (crate::vault::SCHEME, SourceKind::Vault),
];

impl SourceKind {
    /// The kind of `source`. What is no other must be a site.
    pub fn of(source: &str) -> Self {
        let known = PREFIXES.iter().find(|(prefix, _)| source.starts_with(prefix));
        known.map_or(Self::Site, |(_, kind)| *kind)
    }

    /// Whether it has tools to call.
    pub fn has_tools(self) -> bool {
        matches!(self, Self::Sqlite | Self::Postgres | Self::Mcp | Self::McpHttp | Self::Memory)
    }

    /// Whether even a read tells another party which name was asked for.
    pub fn is_remote(self) -> bool {
        matches!(self, Self::Site | Self::Postgres | Self::Mcp | Self::McpHttp | Self::S3)
    }

    /// Whether its source is a place on a host, for which a new host supplies another.
    pub fn is_placed(self) -> bool {
        matches!(self, Self::Host | Self::Sqlite | Self::Volume)
    }
}
