//! The certificates that a sandbox trusts: the host's roots, and the gateway's authority.

use std::fs;
use std::path::Path;

use arc_guest::setup::{Item, Patch, RawPath};

use super::in_image;

/// The gateway's authority alone.
const AUTHORITY: &str = "/etc/arc/authority.pem";
/// The host's roots and that authority.
pub(super) const BUNDLE: &str = "/etc/arc/bundle.pem";
/// The variables that point programs at them.
pub(super) const VARIABLES: [(&str, &str); 12] = [
    // OpenSSL, Go, httpx, uv and Codex read the first. The others bring roots of their own.
    ("SSL_CERT_FILE", BUNDLE),
    ("AWS_CA_BUNDLE", BUNDLE),
    ("CARGO_HTTP_CAINFO", BUNDLE),
    ("CURL_CA_BUNDLE", BUNDLE),
    ("GIT_SSL_CAINFO", BUNDLE),
    ("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", BUNDLE),
    ("HTTPLIB2_CA_CERTS", BUNDLE),
    ("NIX_SSL_CERT_FILE", BUNDLE),
    ("PIP_CERT", BUNDLE),
    ("REQUESTS_CA_BUNDLE", BUNDLE),
    // These add to the program's own roots, and a whole bundle would slow each start.
    ("DENO_CERT", AUTHORITY),
    ("NODE_EXTRA_CA_CERTS", AUTHORITY),
];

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

/// The same two files, for an image that is not the host's.
pub(super) fn files(authority: &str) -> [(RawPath, String); 2] {
    let roots = USUAL.iter().find_map(|usual| fs::read_to_string(usual).ok()).unwrap_or_default();
    [
        (RawPath::new(AUTHORITY), authority.into()),
        (RawPath::new(BUNDLE), format!("{roots}\n{authority}")),
    ]
}

/// Adds the authority to an image's own roots, and to what `update-ca-certificates` makes them of.
pub(super) fn patches(authority: &str) -> impl Iterator<Item = Patch> {
    let added = Some(format!("\n{authority}"));
    let roots =
        USUAL.map(|usual| Patch { path: RawPath::new(usual), added: added.clone(), default: None });
    let path = RawPath::new("/usr/local/share/ca-certificates/arc.crt");
    roots.into_iter().chain([Patch { path, added: None, default: Some(authority.into()) }])
}
