//! Between the names of files and the URLs that they stand for.

use arc_spec::{Mount, Site, Url, WorldPath};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};

/// The program that sends any request, at the mount's top.
pub(super) const REQUEST: &[u8] = b"/.request";

const MAX_EXTENSION: usize = 5;
/// What cannot stand in a URL. A `%` can, so that any name can be written with escapes.
const UNFIT: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');
const UNFIT_IN_PREFIX: &AsciiSet = &UNFIT.add(b'%').add(b'?');

/// What a path in an HTTP mount stands for.
pub(crate) enum Meaning {
    /// Its program.
    Program,
    /// The URL that is at this path in grants.
    Place(WorldPath),
}

/// The URL of `mount`, if it reads as files. One with many hosts, or none of HTTP, does not.
pub(crate) fn base(mount: &Mount) -> Option<Url> {
    match mount.site().filter(|site| !site.is_tunnel())? {
        Site::At(url) => Some(url),
        Site::Web | Site::Beneath(_) => None,
    }
}

/// What `path` stands for, if it is in the mount at `top`.
pub(crate) fn meaning(top: &WorldPath, path: &WorldPath) -> Option<Meaning> {
    let mut place = path.is_within(top).then(|| path.to_bytes())?;
    let beneath = place.split_off(top.to_bytes().len());
    if beneath == REQUEST {
        return Some(Meaning::Program);
    }
    place.extend(percent_decode(split(&beneath).0));
    WorldPath::from_bytes(place.strip_suffix(b"/").unwrap_or(&place)).ok().map(Meaning::Place)
}

/// Whether `path` is a file. Asking the server would be a request, and both `/users` and `/users/7`
/// may answer, so the name alone decides: it has a query, or an extension.
pub(super) fn is_file(path: &[u8]) -> bool {
    let name = path.rsplit(|byte| *byte == b'/').next().unwrap_or(path);
    let dot = name.iter().rposition(|byte| *byte == b'.').filter(|at| *at > 0);
    let is_extension = |text: &[u8]| {
        text.len() <= MAX_EXTENSION
            && text.first().is_some_and(u8::is_ascii_alphabetic)
            && text.iter().all(u8::is_ascii_alphanumeric)
    };
    name.contains(&b'?') || dot.is_some_and(|at| is_extension(&name[at + 1..]))
}

/// The URL of `target`: a path beneath `base`, and perhaps a query.
pub(super) fn url(base: &Url, target: &[u8]) -> String {
    let ((path, query), prefix) = (split(target), base.path.to_bytes());
    let is_joined = path.starts_with(b"/") || (path.is_empty() && !base.path.is_root());
    format!(
        "{}{}{}{}{}{}",
        base.origin(),
        percent_encode(prefix.strip_suffix(b"/").unwrap_or(&prefix), UNFIT_IN_PREFIX),
        if is_joined { "" } else { "/" },
        percent_encode(path, UNFIT),
        if query.is_empty() { "" } else { "?" },
        percent_encode(query, UNFIT),
    )
}

fn split(target: &[u8]) -> (&[u8], &[u8]) {
    match target.iter().position(|byte| *byte == b'?') {
        Some(at) => (&target[..at], &target[at + 1..]),
        None => (target, &[]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_alone_says_what_is_a_file() {
        for file in ["/a/b.json", "/a?", "/a?v=1.0", "/?", "/a.tar.gz"] {
            assert!(is_file(file.as_bytes()), "{file}");
        }
        for folder in ["/", "/a", "/v1.0", "/.git", "/next%2Ejs", "/a.b/c", "/ada.lovelace", "/a."]
        {
            assert!(!is_file(folder.as_bytes()), "{folder}");
        }
    }

    #[test]
    fn a_target_stays_on_its_host() {
        for (base, target, wanted) in [
            ("https://a.test", "", "https://a.test/"),
            ("https://a.test", "@b.test", "https://a.test/@b.test"),
            ("https://a.test", "//b.test", "https://a.test//b.test"),
            ("https://a.test/v 1%", "?q=é #", "https://a.test/v%201%25?q=%C3%A9%20%23"),
            ("https://a.test/v1", "/a%2Fb?", "https://a.test/v1/a%2Fb"),
            ("https://a.test/v1", "/a/?", "https://a.test/v1/a/"),
            ("https://a.test/v1", "0\r\nx: y", "https://a.test/v1/0%0D%0Ax:%20y"),
        ] {
            assert_eq!(url(&base.parse().unwrap(), target.as_bytes()), wanted);
        }
    }
}
