//! The certificates that a sandbox trusts: the host's roots, and the gateway's authority.

use std::fs;
use std::path::Path;

use arc_guest::setup::{Item, RawPath};

use super::in_image;

/// The gateway's authority alone.
pub(super) const AUTHORITY: &str = "/etc/arc/authority.pem";
/// The host's roots and that authority.
pub(super) const BUNDLE: &str = "/etc/arc/bundle.pem";

/// Where distributions keep their roots. On any one, those that exist lead to the same file.
const USUAL: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// They go after the image's own items, one of which they amend.
pub(super) fn items(authority: &str) -> [Item; 2] {
    let (path, added) = (RawPath::new(BUNDLE), format!("\n{authority}"));
    let bundle = match USUAL.iter().find_map(|usual| Path::new(usual).canonicalize().ok()) {
        Some(roots) if in_image(&roots) => Item::Extended(path, RawPath::new(roots), added),
        roots => {
            let roots = roots.and_then(|roots| fs::read_to_string(roots).ok());
            Item::File(path, roots.unwrap_or_default() + &added)
        }
    };
    [Item::File(RawPath::new(AUTHORITY), authority.into()), bundle]
}
