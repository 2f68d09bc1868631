//! The `sqlite:` source.

mod catalogue;
mod connection;
mod guard;
mod pinned;
mod query;
mod rows;

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tokio::sync::OwnedSemaphorePermit;

use self::connection::Open;
use super::tables::{self, Database, Holdings, Query};
use super::{Opening, Source};
use crate::{Error, Result, check_source};

/// How long an operation on rows may take.
const PATIENCE: Duration = Duration::from_secs(20);

struct Sqlite {
    file: PathBuf,
}

/// Checks that the canonical path `file` is a database that a computer of `home` may mount.
pub fn check_sqlite(file: &Path, home: &Path) -> Result<()> {
    check_source(file, home)?;
    let open = Open::file(file, false, || false);
    open.and_then(|open| catalogue::relations(&open)).map(drop).map_err(|error| {
        Error::input(format!("cannot mount {}: {error}", file.display()))
            .fix("name a SQLite file; an empty file is an empty database")
    })
}

pub(super) fn open(opening: Opening) -> Result<Arc<dyn Source>> {
    let bound = opening.bound.to_bytes();
    let file = bound.strip_prefix(b"sqlite:").ok_or_else(|| Error::failed("it is no database"))?;
    let file = PathBuf::from(OsStr::from_bytes(file));
    check_source(&file, opening.store.home())?;
    Ok(tables::serve(Sqlite { file }, opening))
}

#[async_trait]
impl Database for Sqlite {
    const HELP: &str = concat!(
        include_str!("../tables/help.txt"),
        "This is SQLite. Parameters are ? with a list, or :name with an object.\n",
        "It sees only the tables that your grants wholly show, and `SELECT sql FROM sqlite_schema` lists them."
    );
    type Visit = Open;

    fn visit(&self, writes: bool) -> io::Result<Open> {
        let deadline = Instant::now() + PATIENCE;
        Open::file(&self.file, writes, move || Instant::now() > deadline)
    }

    async fn query(
        &self,
        query: Query,
        holdings: Holdings,
        turn: OwnedSemaphorePermit,
    ) -> Result<Vec<u8>, String> {
        let (file, waiting) = (self.file.clone(), Arc::new(()));
        let caller = Arc::downgrade(&waiting);
        let work = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            query::run(&file, &query, &holdings, move || caller.strong_count() == 0)
        });
        work.await.map_err(|_| "it was interrupted")?.map_err(|error| error.to_string())
    }
}
