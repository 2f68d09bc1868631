//! Which mounts lead to something of the host's own.

use arc_spec::{Mount, Site, SourceKind};

use super::{Bucket, PostgresUrl};
use crate::outside::site_of;

/// Whether `mount` names a host's file or program, or an address that may be private. One that
/// cannot be understood does. A name may lead only to a public address, which the gateway checks.
pub fn reaches_host(mount: &Mount) -> bool {
    let source = mount.source.as_str();
    let of_url = |url: &str| site_of(&url.parse().ok()?);
    let server = match mount.kind() {
        _ if mount.options.connect_to.is_some() || !mount.options.tools.is_empty() => return true,
        SourceKind::Host | SourceKind::Sqlite => return true,
        // A program with no tools is the image's, and runs in a sandbox.
        SourceKind::Memory | SourceKind::Volume | SourceKind::Vault | SourceKind::Mcp => {
            return false;
        }
        SourceKind::Site => mount.site(),
        SourceKind::Postgres => source.parse().ok().map(|url: PostgresUrl| Site::At(url.server)),
        SourceKind::McpHttp => of_url(source.trim_start_matches("mcp+")),
        SourceKind::S3 => Bucket::of(&String::from_utf8_lossy(&mount.source.to_bytes()))
            .ok()
            .and_then(|bucket| of_url(&bucket.service().endpoint())),
    };
    server.is_none_or(|site| site.literal().is_some())
}
