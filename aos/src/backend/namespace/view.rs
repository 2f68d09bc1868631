//! Works out the read-only items of a root, and what to cover within each.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use arc_guest::setup::{Item, RawPath, WORLD, WRITABLE};

use super::{advice, identity};
use crate::backend::{Author, Refusal, Tool, image};

/// The sandbox has its own of these, and no part of the host's may show.
const RESERVED: [&str; 6] = ["/dev", "/etc", "/proc", "/run", "/sys", WORLD];

/// One item, with its covers. If they change, the item is taken away and shown anew.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Shown {
    pub(super) item: Item,
    covers: Vec<PathBuf>,
}

impl Shown {
    fn new(item: Item, hidden: &BTreeSet<PathBuf>) -> Self {
        let within =
            |path: &&PathBuf| matches!(item, Item::Host(_)) && path.starts_with(item.path());
        Self { covers: hidden.iter().filter(within).cloned().collect(), item }
    }

    pub(super) fn covers(&self) -> impl Iterator<Item = RawPath> {
        self.covers.iter().map(RawPath::new)
    }
}

pub(super) fn of_image(
    hostname: &str,
    author: &Author,
    authority: &str,
    private: &[PathBuf],
) -> Result<Vec<Shown>, Refusal> {
    let items = image::items(hostname, author, authority)
        .map_err(|error| advice::unexpected(&format!("cannot list /etc: {error}")))?;
    let hidden = hidden(image::COVERED.iter().map(Path::new), private);
    Ok(items.into_iter().map(|item| Shown::new(item, &hidden)).collect())
}

/// What the tools add to the image. Whatever lies within another item needs none of its own.
pub(super) fn of_tools(
    tools: &[Tool],
    private: &[PathBuf],
    in_image: bool,
) -> Result<Vec<Shown>, Refusal> {
    identity::check_readable(tools)?;
    let mut items = BTreeMap::new();
    for tool in tools {
        let links = tool.links.iter().map(|(l, to)| Item::Link(RawPath::new(l), RawPath::new(to)));
        for item in links.chain(tool.shown.iter().map(|path| Item::Host(RawPath::new(path)))) {
            if let Some(problem) = problem(item.path(), private) {
                let (name, path) = (&tool.name, item.path().display());
                return Err(Refusal {
                    cause: format!("the tool {name} needs {path}, which {problem}"),
                    fix: "name the program or its own install folder, or leave the tool out".into(),
                });
            }
            if !image::in_image(item.path()) || (in_image && !item.path().starts_with("/etc")) {
                items.insert(item.path().to_owned(), item);
            }
        }
    }
    let covered = tools.iter().flat_map(|tool| &tool.covered).map(AsRef::as_ref);
    let hosts = image::COVERED.iter().filter(|_| in_image).map(Path::new);
    let hidden = hidden(covered.chain(hosts), private);
    let outermost = |path: &Path| !path.ancestors().skip(1).any(|above| items.contains_key(above));
    let needed = items.values().filter(|item| outermost(item.path()));
    Ok(needed.map(|item| Shown::new(item.clone(), &hidden)).collect())
}

/// A cover is a mount, so it goes on what a link leads to.
fn hidden<'a>(covered: impl Iterator<Item = &'a Path>, private: &[PathBuf]) -> BTreeSet<PathBuf> {
    covered.filter_map(|path| path.canonicalize().ok()).chain(private.iter().cloned()).collect()
}

fn problem(path: &Path, private: &[PathBuf]) -> Option<&'static str> {
    if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
        Some("is not a canonical path")
    } else if private.iter().any(|folder| path.starts_with(folder)) {
        Some("is private")
    } else if WRITABLE.iter().any(|own| Path::new(own).starts_with(path))
        || (RESERVED.iter().any(|own| path.starts_with(own)) && !image::in_image(path))
    {
        Some("the sandbox has its own of")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn showing(paths: &[&str]) -> Tool {
        Tool { shown: paths.iter().map(PathBuf::from).collect(), ..Tool::default() }
    }

    #[test]
    fn only_the_outermost_paths_outside_the_image_become_items() {
        let mut tool = showing(&["/opt/a/bin", "/opt/a-b", "/usr/lib/x"]);
        tool.links = [("/opt/a/l".into(), "x".into()), ("/opt/l".into(), "a".into())].into();
        let view =
            of_tools(&[tool, showing(&["/opt/a"])], &["/opt/a/state".into()], false).unwrap();
        let paths: Vec<_> = view.iter().map(|shown| shown.item.path()).collect();
        assert_eq!(paths, ["/opt/a", "/opt/a-b", "/opt/l"].map(Path::new));
        assert_eq!(view[0].covers, [Path::new("/opt/a/state")]);
        assert!(view[1].covers.is_empty());
    }

    #[test]
    fn a_tool_can_neither_replace_the_sandboxs_folders_nor_lie_in_a_private_one() {
        let refused = ["/", "/home", "/home/agent", "/tmp", "/var", "/etc", "/etc/ssh", "/proc/1"];
        for path in refused.into_iter().chain(["/world/x", "opt", "/opt/../etc", "/state/keys"]) {
            assert!(of_tools(&[showing(&[path])], &["/state".into()], false).is_err(), "{path}");
        }
    }
}
