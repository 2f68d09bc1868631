//! Connections that trust neither the file nor the SQL. Each serves one operation, so none has a past.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags, params_from_iter};

use super::pinned::{self, Pinned};
use crate::sources::tables::Cell;

/// How long another program's lock is waited for.
const LOCKED: Duration = Duration::from_secs(5);
/// The most bytes in a value or a row.
const MAX_VALUE: i32 = 16 << 20;
/// The most memory that SQLite may use in the whole keeper.
const MAX_HEAP: usize = 512 << 20;
/// How many of its steps SQLite takes between asking whether to stop.
const STEPS: i32 = 1000;

/// A connection in a transaction, which is rolled back if it is dropped.
pub(super) struct Open {
    pub connection: Connection,
    /// It is dropped after the connection.
    _place: Option<Pinned>,
}

impl Open {
    pub(super) fn file(
        file: &Path,
        writes: bool,
        should_stop: impl FnMut() -> bool + Send + 'static,
    ) -> io::Result<Self> {
        let place = Pinned::new(file).map_err(|_| unopened())?;
        // Even a reader may have to undo what a crashed writer left, and tidies the log away.
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags_and_vfs(&place.path, flags, pinned::vfs());
        let open = Self { connection: connection.map_err(|_| unopened())?, _place: Some(place) };
        let begin = if writes { "BEGIN IMMEDIATE" } else { "PRAGMA query_only = ON; BEGIN" };
        open.begin(begin, should_stop).map_err(failure)
    }

    pub(super) fn empty(should_stop: impl FnMut() -> bool + Send + 'static) -> io::Result<Self> {
        let open =
            Self { connection: Connection::open_in_memory().map_err(failure)?, _place: None };
        open.begin("PRAGMA foreign_keys = OFF; BEGIN", should_stop).map_err(failure)
    }

    /// The rows of one of arc's own statements.
    pub(super) fn ask(&self, sql: &str, params: &[Cell]) -> io::Result<Vec<Vec<Cell>>> {
        let mut statement = self.connection.prepare(sql).map_err(failure)?;
        let width = statement.column_count();
        let rows = statement.query_map(params_from_iter(params.iter().map(value)), |row| {
            (0..width).map(|index| row.get_ref(index).map(cell)).collect()
        });
        rows.and_then(Iterator::collect).map_err(failure)
    }

    fn begin(
        mut self,
        begin: &str,
        should_stop: impl FnMut() -> bool + Send + 'static,
    ) -> rusqlite::Result<Self> {
        let connection = &mut self.connection;
        connection.busy_timeout(LOCKED)?;
        connection.progress_handler(STEPS, Some(should_stop))?;
        connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE)?;
        for (option, is_on) in [
            (DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true),
            (DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false),
            (DbConfig::SQLITE_DBCONFIG_ENABLE_FTS3_TOKENIZER, false),
            // A statement is then not planned anew for its parameters, after its plan was checked.
            (DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true),
        ] {
            connection.set_db_config(option, is_on)?;
        }
        connection.query_row(&format!("PRAGMA hard_heap_limit = {MAX_HEAP}"), [], |_| Ok(()))?;
        // Sorting would otherwise spill to the host's disk, without a bound.
        connection.execute_batch("PRAGMA temp_store = MEMORY; PRAGMA cell_size_check = ON")?;
        connection.execute_batch(begin)?;
        Ok(self)
    }
}

pub(super) fn cell(value: ValueRef<'_>) -> Cell {
    match value {
        ValueRef::Null => Cell::Null,
        ValueRef::Integer(number) => Cell::Integer(number),
        ValueRef::Real(number) => Cell::Real(number),
        ValueRef::Text(bytes) => Cell::Text(bytes.into()),
        ValueRef::Blob(bytes) => Cell::Blob(bytes.into()),
    }
}

pub(super) fn value(cell: &Cell) -> ValueRef<'_> {
    match cell {
        Cell::Null => ValueRef::Null,
        Cell::Integer(number) => ValueRef::Integer(*number),
        Cell::Real(number) => ValueRef::Real(*number),
        Cell::Text(bytes) => ValueRef::Text(bytes),
        Cell::Blob(bytes) => ValueRef::Blob(bytes),
        Cell::Json(text) => ValueRef::Text(text.as_bytes()),
    }
}

/// An error in words for the agent.
pub(super) fn failure(error: rusqlite::Error) -> io::Error {
    let (kind, reason) = match (error.sqlite_error().map(|error| error.code), error) {
        (Some(ErrorCode::CannotOpen), _) => return unopened(),
        (Some(ErrorCode::OperationInterrupted), _) => {
            (ErrorKind::TimedOut, "it took too long".into())
        }
        (Some(ErrorCode::DatabaseBusy), _) => {
            (ErrorKind::ResourceBusy, "another program has the database locked; try again".into())
        }
        (Some(ErrorCode::OutOfMemory), _) => {
            (ErrorKind::Other, format!("it needs over {} MiB of memory", MAX_HEAP >> 20))
        }
        (
            Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig),
            error,
        ) => (ErrorKind::InvalidInput, error.to_string()),
        (_, rusqlite::Error::SqlInputError { msg, .. }) => (ErrorKind::InvalidInput, msg),
        (_, rusqlite::Error::MultipleStatement | rusqlite::Error::Empty) => {
            (ErrorKind::InvalidInput, "give exactly one statement".into())
        }
        (_, error) => (ErrorKind::Other, error.to_string()),
    };
    io::Error::new(kind, reason)
}

fn unopened() -> io::Error {
    io::Error::other("the database is gone, cannot be opened, or is not a plain file")
}
