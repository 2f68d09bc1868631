//! The mark on a session that was made for a pool, and that nobody has used.
//!
//! Whoever removes the mark has the session, and nothing puts it back. The keeper removes it before
//! it lets anything in, so a used session cannot pass for a fresh one, whichever way it was reached.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use arc_spec::Digest;
use serde::{Deserialize, Serialize};

use crate::{Context, Result, Store, bell, files};

#[derive(Serialize, Deserialize)]
struct Mark {
    recipe: Digest,
}

/// Marks a session that has just been made. `recipe` stands for all that it was made from.
pub fn mark(store: &Store, session: &str, recipe: Digest) -> Result<()> {
    files::save(&file(store, session), &Mark { recipe })
}

/// What a session was made from, if it has the mark.
pub fn recipe(store: &Store, session: &str) -> Option<Digest> {
    files::load::<Mark>(&file(store, session)).ok()?.map(|mark| mark.recipe)
}

/// Removes the mark, durably. Of any number of callers, one at most is told that it was there.
pub fn claim(store: &Store, session: &str) -> Result<bool> {
    match fs::remove_file(file(store, session)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        removed => removed
            .and_then(|()| File::open(store.session(session))?.sync_all())
            .map(|()| bell::ring(store))
            .map(|()| true)
            .cannot("take from the pool", session),
    }
}

fn file(store: &Store, session: &str) -> PathBuf {
    store.session(session).join("spare.json")
}
