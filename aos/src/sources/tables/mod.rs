//! What the databases share: tables as folders, rows as files, and the `query` tool.

mod cell;
mod files;
mod holdings;
mod names;
mod query;
mod writing;

use std::io;
use std::sync::Arc;

use arc_afs::{Path, Provider, Shelf};
use arc_spec::Mount;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(super) use self::cell::Cell;
use self::files::Files;
pub(super) use self::holdings::{Access, Holdings};
pub(super) use self::names::folder;
pub(super) use self::query::{Answer, Query};
use super::{Opening, Source, tool_file};
use crate::monitor::Door;

pub(super) const GUIDE: &str = include_str!("guide.md");

/// How many queries one world may have running on one database. More wait.
const MAX_QUERIES: usize = 4;

/// One kind of database.
#[async_trait]
pub(super) trait Database: Send + Sync + 'static {
    /// What `query --help` says.
    const HELP: &str;
    type Visit: Visit;

    /// Begins one operation on rows. It may block, and so may all that follows.
    fn visit(&self, writes: bool) -> io::Result<Self::Visit>;

    /// Runs a statement in a transaction of its own, and holds `turn` for as long as it runs.
    async fn query(
        &self,
        query: Query,
        holdings: Holdings,
        turn: OwnedSemaphorePermit,
    ) -> Result<Vec<u8>, String>;
}

/// One operation on rows. What it wrote is undone unless it is committed.
pub(super) trait Visit {
    /// The [`folder`] of every table and view.
    fn folders(&mut self) -> io::Result<Vec<String>>;

    fn table(&mut self, folder: &str) -> io::Result<Option<Table>>;

    /// Up to `limit` keys in order, from the first beyond `after`.
    fn keys(&mut self, table: &Table, after: Option<&[Cell]>, limit: usize)
    -> io::Result<Vec<Key>>;

    /// The row whose key the database takes to equal `key`, which may be spelled otherwise.
    fn row(&mut self, table: &Table, key: &[Cell]) -> io::Result<Option<Row>>;

    fn insert(&mut self, table: &Table, key: &[Cell], values: &[Setting<'_>]) -> io::Result<()>;

    fn update(&mut self, table: &Table, key: &[Cell], values: &[Setting<'_>]) -> io::Result<()>;

    fn delete(&mut self, table: &Table, key: &[Cell]) -> io::Result<()>;

    fn commit(self) -> io::Result<()>;
}

/// One value for each [`KeyPart`]. A row with NULL in its key has instead a NULL and its rowid.
pub(super) type Key = Vec<Cell>;
/// A column's new value.
pub(super) type Setting<'a> = (&'a Column, &'a Value);

pub(super) struct Table {
    /// How SQL names it.
    pub sql: String,
    /// What goes before that to leave out the rows of tables that inherit from it.
    pub only: &'static str,
    pub columns: Vec<Column>,
    /// Empty if its rows are not files, as with a view.
    pub key: Vec<KeyPart>,
    /// The statements or constraints that define it.
    pub definition: Vec<String>,
    /// Whether a row keeps its key when it is changed.
    pub is_steady: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub nullable: bool,
    pub default: Option<String>,
    pub generated: bool,
}

pub(super) struct KeyPart {
    /// How SQL names it.
    pub sql: String,
    /// Its index among the columns, unless it is the database's own address for the row.
    pub column: Option<usize>,
    /// Whether it never comes as a number.
    pub is_text: bool,
    /// The `COLLATE` clause under which it is unique, if one is needed.
    pub collation: String,
}

pub(super) struct Row {
    pub key: Key,
    pub cells: Vec<Cell>,
}

struct Tables<D> {
    database: Arc<D>,
    files: Shelf,
    door: Arc<Door>,
    mount: Mount,
    turns: Arc<Semaphore>,
}

pub(super) fn serve<D: Database>(database: D, opening: Opening) -> Arc<dyn Source> {
    let (Opening { mount, door, .. }, database) = (opening, Arc::new(database));
    let tool = holdings::within(&mount.path, names::QUERY).map(|path| tool_file(&path, D::HELP));
    let files = Shelf::new(Arc::new(Files::new(database.clone(), tool.unwrap_or_default())));
    Arc::new(Tables { database, files, door, mount, turns: Semaphore::new(MAX_QUERIES).into() })
}

/// `name` as an identifier.
pub(super) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(super) fn commas(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().collect::<Vec<_>>().join(", ")
}

/// An error that is the writer's to mend.
pub(super) fn invalid(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, reason.into())
}

#[async_trait]
impl<D: Database> Source for Tables<D> {
    fn files(&self) -> Arc<dyn Provider> {
        Arc::new(self.files.clone())
    }

    async fn call(&self, tool: &Path, input: Vec<u8>) -> Result<Vec<u8>, String> {
        if tool.as_bytes().strip_prefix(b"/") != Some(names::QUERY.as_bytes()) {
            return Err("it is not a tool".into());
        }
        let query = Query::read(input)?;
        let turn = self.turns.clone().acquire_owned().await.map_err(|error| error.to_string())?;
        let holdings = Holdings::of(self.door.clone(), &self.mount);
        let answer = self.database.query(query, holdings, turn).await;
        self.files.outdate();
        answer
    }
}
