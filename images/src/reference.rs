//! The names by which users give an image.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::{Digest, Error, Result};

/// The registry of a name that gives none, as in Docker.
pub(crate) const DOCKER_HUB: &str = "docker.io";

/// Where an image is.
#[derive(Debug, Clone, PartialEq)]
pub enum Reference {
    /// `dir:PATH`: a root folder.
    Folder(PathBuf),
    /// `oci:PATH[:TAG]`: an OCI layout, as a folder or a tar file.
    Layout(PathBuf),
    /// `docker-archive:PATH[:TAG]`: what `docker save` writes.
    Archive(PathBuf),
    /// `[HOST[:PORT]/]NAME[:TAG][@DIGEST]`.
    Remote(Remote),
}

/// An image in a registry.
#[derive(Debug, Clone, PartialEq)]
pub struct Remote {
    pub(crate) registry: String,
    pub(crate) repository: String,
    pub(crate) tag: Option<String>,
    pub(crate) digest: Option<Digest>,
}

impl Reference {
    /// Reads a name, and opens nothing. `locate` makes a path absolute.
    pub fn parse(text: &str, locate: impl FnOnce(&str) -> PathBuf) -> Result<Self> {
        let (scheme, path) = text.split_once(':').unwrap_or_default();
        let local = match scheme {
            "dir" => Self::Folder,
            "oci" | "oci-archive" => Self::Layout,
            "docker-archive" => Self::Archive,
            _ => return Remote::parse(text).map(Self::Remote),
        };
        if path.is_empty() {
            return Err(Error::NotAnImage(format!("there is no path after {scheme}:")));
        }
        Ok(local(locate(path).components().collect()))
    }

    /// The host's file or folder that it names, and the tag after that.
    ///
    /// Both may hold colons, so the path is the longest that exists.
    pub fn place(&self) -> Option<(&Path, Option<&str>)> {
        let whole = match self {
            Self::Remote(_) => return None,
            Self::Folder(path) => return Some((path, None)),
            Self::Layout(path) | Self::Archive(path) => path,
        };
        let text = whole.to_str().filter(|_| !whole.exists()).unwrap_or_default();
        let mut splits =
            text.rmatch_indices(':').map(|(at, _)| (Path::new(&text[..at]), Some(&text[at + 1..])));
        splits.find(|(path, _)| path.exists()).or(Some((whole, None)))
    }
}

impl Remote {
    fn parse(text: &str) -> Result<Self> {
        let wrong = || Error::NotAnImage(format!("{text:?} is not the name of an image"));
        let name = text.strip_prefix("docker://").unwrap_or(text);
        let (name, digest) = match name.split_once('@') {
            Some((name, digest)) => (name, Some(digest.parse()?)),
            None => (name, None),
        };
        let (name, tag) = match name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')) {
            Some((name, tag)) => (name, Some(tag)),
            None => (name, digest.is_none().then_some("latest")),
        };
        let (registry, repository) = name
            .split_once('/')
            .filter(|(first, _)| first.contains(['.', ':']) || *first == "localhost")
            .unwrap_or((DOCKER_HUB, name));
        let registry = canonical(registry);
        let is_official = registry == DOCKER_HUB && !repository.contains('/');
        let is_part = |part| is_word(part, "._-") && !part.contains(char::is_uppercase);
        let is_sound = name.len() <= 255
            && is_host(&registry)
            && repository.split('/').all(is_part)
            && tag.is_none_or(|tag| tag.len() <= 128 && is_word(&tag.replace('_', "a"), ".-"));
        if !is_sound {
            return Err(wrong());
        }
        let repository = format!("{}{repository}", if is_official { "library/" } else { "" });
        Ok(Self { registry, repository, tag: tag.map(Into::into), digest })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => write!(f, "dir:{}", path.display()),
            Self::Layout(path) => write!(f, "oci:{}", path.display()),
            Self::Archive(path) => write!(f, "docker-archive:{}", path.display()),
            Self::Remote(Remote { registry, repository, tag, digest }) => {
                write!(f, "{registry}/{repository}")?;
                tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
                digest.iter().try_for_each(|digest| write!(f, "@{digest}"))
            }
        }
    }
}

/// One name for each registry.
pub(crate) fn canonical(registry: &str) -> String {
    match registry.to_ascii_lowercase().as_str() {
        "index.docker.io" | "registry-1.docker.io" => DOCKER_HUB.into(),
        other => other.into(),
    }
}

fn is_word(word: &str, marks: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphanumeric())
        && word.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

fn is_host(text: &str) -> bool {
    let (host, port) =
        text.rsplit_once(':').filter(|_| !text.ends_with(']')).unwrap_or((text, "443"));
    let address = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    port.parse::<u16>().is_ok()
        && address.map_or(is_word(host, ".-"), |ip| ip.parse::<std::net::Ipv6Addr>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Option<String> {
        Reference::parse(text, |path| Path::new("/base").join(path)).ok().map(|it| it.to_string())
    }

    #[test]
    fn names_are_read_as_docker_reads_them() {
        let digest = Digest::of(b"");
        for (typed, meant) in [
            ("debian", "docker.io/library/debian:latest"),
            ("docker://debian:12", "docker.io/library/debian:12"),
            ("index.docker.io/a/b:_1.X", "docker.io/a/b:_1.X"),
            ("localhost/a", "localhost/a:latest"),
            ("Example.com:5000/a/b-c:v1", "example.com:5000/a/b-c:v1"),
            ("[::1]:5000/a", "[::1]:5000/a:latest"),
            (&format!("example.com/a@{digest}"), &format!("example.com/a@{digest}")),
            ("dir:./root/", "dir:/base/root"),
            ("oci:/a b:tag", "oci:/a b:tag"),
            ("docker-archive:x.tar", "docker-archive:/base/x.tar"),
        ] {
            assert_eq!(parse(typed).as_deref(), Some(meant));
            assert_eq!(parse(meant).as_deref(), Some(meant));
        }
    }

    #[test]
    fn what_could_change_a_url_is_no_name() {
        for typed in [
            "",
            "dir:",
            "./root",
            "/root",
            "Debian",
            "a b",
            "a/../b",
            "a//b",
            "a:",
            "a:b?c",
            "a#b",
            "a@sha256:00",
            "u:p@example.com/a",
            "example.com:x/a",
            "https://example.com/a",
        ] {
            assert_eq!(parse(typed), None, "{typed}");
        }
    }
}
