//! The reference model: a tree in memory, with the rules of POSIX and of the clerk.

use std::collections::BTreeMap;

use crate::provider::Rename;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Thing {
    File(String),
    Folder,
    Symlink,
}

/// Paths are the world's, and all start with `/w`. Methods return `None` if they are refused.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Reference {
    names: BTreeMap<String, usize>,
    pub(super) things: Vec<Thing>,
}

pub(super) fn is_shown(path: &str) -> bool {
    !path.contains("/hid")
}

pub(super) fn is_writable(path: &str) -> bool {
    is_shown(path) && !is_within(path, "/w/ro")
}

impl Reference {
    pub(super) fn tree(&self) -> BTreeMap<String, Thing> {
        self.names.iter().map(|(path, at)| (path.clone(), self.things[*at].clone())).collect()
    }

    pub(super) fn at(&self, path: &str) -> Option<usize> {
        self.names.get(path).copied()
    }

    pub(super) fn names_of(&self, thing: usize) -> impl Iterator<Item = &str> {
        self.names.iter().filter(move |(_, at)| **at == thing).map(|(path, _)| path.as_str())
    }

    /// What is at `path`, if it shows there and may be changed by any of its names.
    pub(super) fn changeable(&self, path: &str) -> Option<usize> {
        self.at(path).filter(|thing| is_shown(path) && self.names_of(*thing).any(is_writable))
    }

    pub(super) fn text(&mut self, thing: usize) -> Option<&mut String> {
        match &mut self.things[thing] {
            Thing::File(text) => Some(text),
            _ => None,
        }
    }

    pub(super) fn make(&mut self, path: &str, thing: Thing) -> Option<()> {
        self.name(path, self.things.len())?;
        self.things.push(thing);
        Some(())
    }

    pub(super) fn link(&mut self, thing: usize, to: &str) -> Option<()> {
        require(self.things[thing] != Thing::Folder)?;
        self.name(to, thing)
    }

    pub(super) fn remove(&mut self, path: &str, is_folder: bool) -> Option<()> {
        require(self.is_folder(path) == is_folder && self.subtree(path).len() == 1)?;
        self.names.remove(path).map(drop)
    }

    pub(super) fn rename(&mut self, from: &str, to: &str, how: Rename) -> Option<()> {
        let (moved, other) = (self.at(from)?, self.at(to));
        require(self.is_folder(parent(to)))?;
        require(match how {
            Rename::Replace => true,
            Rename::Keep => other.is_none(),
            Rename::Exchange => other.is_some(),
        })?;
        if other == Some(moved) {
            return Some(());
        }
        require(!is_within(to, from) && !is_within(from, to))?;
        if other.is_some() && how == Rename::Replace {
            self.remove(to, self.is_folder(from))?;
        }
        let (going, coming) = (self.subtree(from), self.subtree(to));
        self.names.retain(|path, _| !is_within(path, from) && !is_within(path, to));
        self.names.extend(going.into_iter().map(|(rest, at)| (format!("{to}{rest}"), at)));
        self.names.extend(coming.into_iter().map(|(rest, at)| (format!("{from}{rest}"), at)));
        Some(())
    }

    fn name(&mut self, path: &str, thing: usize) -> Option<()> {
        require(self.is_folder(parent(path)) && self.at(path).is_none())?;
        self.names.insert(path.into(), thing);
        Some(())
    }

    fn is_folder(&self, path: &str) -> bool {
        path == "/w" || self.at(path).is_some_and(|at| self.things[at] == Thing::Folder)
    }

    fn subtree(&self, top: &str) -> Vec<(String, usize)> {
        let inside = self.names.iter().filter(|(path, _)| is_within(path, top));
        inside.map(|(path, at)| (path[top.len()..].to_owned(), *at)).collect()
    }
}

pub(super) fn require(holds: bool) -> Option<()> {
    holds.then_some(())
}

pub(super) fn resize(text: &mut String, size: usize) {
    text.truncate(size);
    text.extend(std::iter::repeat_n('\0', size - text.len()));
}

pub(super) fn write(text: &mut String, offset: usize, new: &str) {
    resize(text, text.len().max(offset + new.len()));
    text.replace_range(offset..offset + new.len(), new);
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').unwrap().0
}

fn is_within(path: &str, top: &str) -> bool {
    format!("{path}/").starts_with(&format!("{top}/"))
}
