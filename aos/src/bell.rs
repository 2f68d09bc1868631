//! Tells a server that a computer wants another look, so that it never has to poll.
//!
//! A server makes the folder and watches it. In a home that has never had one, ringing does nothing.

use std::path::{Path, PathBuf};

use crate::{Store, files};

/// The folder in which each computer of `home` rings, by opening a file of its name for writing.
pub fn folder(home: &Path) -> PathBuf {
    home.join("bell")
}

/// Rings for the computer in `store`. A ring that is lost costs time alone: a server looks at
/// every computer when it starts.
pub fn ring(store: &Store) {
    let _ = files::options().create(true).open(folder(store.home()).join(store.name()));
}
