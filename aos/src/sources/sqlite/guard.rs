//! Holds a statement to the tables that its caller has, by what SQLite says that it does.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};

use super::catalogue::{Definition, Relation, is_internal, number, text};
use super::connection::{Open, cell, failure};
use crate::sources::tables::{Access, Cell, Holdings, invalid};

/// The pragmas that describe tables. They change nothing, whatever their argument.
const DESCRIBING: &str = "table_list table_info table_xinfo index_list index_info index_xinfo \
    foreign_key_list foreign_key_check integrity_check quick_check";
/// Those that tell a number if they have no argument. Full-text tables ask for the first two.
const TELLING: &str = "data_version page_size user_version application_id";

const UNSEEN: &str = "it would read what your grants do not wholly show, perhaps through a trigger or a foreign key; with a part of a database, query its catalogue alone";
const UNCHANGED: &str = "it would change a table that your grants do not let `query` change, perhaps through a trigger or a foreign key; that takes `write` on all its rows, with no budget of bytes";

/// What may be done with each table.
#[derive(Clone)]
pub(super) struct Guard {
    pub whole: Access,
    /// By name in lower case, as SQLite compares them.
    tables: HashMap<String, Access>,
    pub seen: Arc<Mutex<Seen>>,
}

/// What the statements under a guard have tried.
#[derive(Default)]
pub(super) struct Seen {
    pub catalogue: bool,
    pub table: bool,
    pub refusal: Option<&'static str>,
}

impl Guard {
    pub(super) fn new(relations: &[Relation], holdings: &Holdings) -> Self {
        let access = |relation: &Relation| {
            Some((relation.name.to_ascii_lowercase(), holdings.table(relation.folder.as_ref()?)))
        };
        let tables = relations.iter().filter_map(access).collect();
        Self { whole: holdings.whole(), tables, seen: Arc::default() }
    }

    /// The same, with at least `whole` on everything.
    pub(super) fn widened(&self, whole: Access) -> Self {
        Self { whole, tables: self.tables.clone(), seen: Arc::default() }
    }

    pub(super) fn access(&self, table: &str) -> Access {
        self.tables.get(&table.to_ascii_lowercase()).map_or(self.whole, |own| self.whole.max(*own))
    }

    /// Has SQLite ask this guard about all that it compiles, also on behalf of a virtual table.
    pub(super) fn post(&self, open: &mut Open) -> io::Result<()> {
        let guard = self.clone();
        let ask = move |context: AuthContext<'_>| match guard.judge(context.action) {
            Ok(()) => Authorization::Allow,
            Err(refusal) => {
                guard.seen.lock().refusal.get_or_insert(refusal);
                Authorization::Deny
            }
        };
        open.connection.authorizer(Some(ask)).map_err(failure)
    }

    pub(super) fn dismiss(open: &mut Open) -> io::Result<()> {
        open.connection.authorizer(None::<fn(AuthContext<'_>) -> Authorization>).map_err(failure)
    }

    /// Puts the guard's reason in place of SQLite's, which may name what is hidden.
    pub(super) fn explain(&self, error: io::Error) -> io::Error {
        self.seen.lock().refusal.map_or(error, invalid)
    }

    /// Checks every table and index that the compiled statement opens. The authorizer is not asked
    /// about a table whose columns are used only by `USING` or `NATURAL JOIN`.
    pub(super) fn check_program(
        &self,
        open: &Open,
        sql: &str,
        schema: &[Definition],
    ) -> io::Result<()> {
        let mut listing = open.connection.prepare(&format!("EXPLAIN {sql}")).map_err(failure)?;
        let mut steps = listing.raw_query();
        // AUTOINCREMENT reads the table of sequences once for each time that it writes it.
        let mut spare_reads = 0;
        while let Some(step) = steps.next().map_err(failure)? {
            let step: Result<Vec<Cell>, _> = (0..5).map(|at| step.get_ref(at).map(cell)).collect();
            let step = step.map_err(failure)?;
            let code = text(&step, 1).unwrap_or_default();
            if !matches!(&*code, "OpenRead" | "OpenWrite" | "ReopenIdx") {
                continue;
            }
            let (root, database) = (number(&step, 3), number(&step, 4));
            match schema.iter().find(|it| it.root == root && database == 0).map(|it| &*it.table) {
                Some("sqlite_sequence") => spare_reads += if code == "OpenWrite" { -1 } else { 1 },
                Some(table) if self.access(table) >= Access::Read => {}
                _ => return Err(invalid(UNSEEN)),
            }
        }
        if spare_reads > 0 { Err(invalid(UNSEEN)) } else { Ok(()) }
    }

    fn judge(&self, action: AuthAction<'_>) -> Result<(), &'static str> {
        use AuthAction::*;
        let is_among =
            |all: &str, name: &str| all.split(' ').any(|it| it.eq_ignore_ascii_case(name));
        let (is_allowed, refusal) = match action {
            Select | Recursive => return Ok(()),
            Function { function_name } => {
                (!is_among("load_extension fts3_tokenizer", function_name), "that function is off")
            }
            Read { table_name, .. } => (self.may_read(table_name), UNSEEN),
            // Defining anything starts with a change to the catalogue.
            Insert { table_name } | Update { table_name, .. } | Delete { table_name }
                if !is_internal(table_name) =>
            {
                (self.access(table_name) == Access::Write, UNCHANGED)
            }
            Pragma { pragma_name, .. } if is_among(DESCRIBING, pragma_name) => {
                self.seen.lock().catalogue = true;
                (self.whole >= Access::Read, UNSEEN)
            }
            Pragma { pragma_name, pragma_value } => (
                pragma_value.is_none() && is_among(TELLING, pragma_name),
                "only the pragmas that describe tables can be used",
            ),
            Transaction { .. } | Savepoint { .. } => (false, "each query is its own transaction"),
            Attach { .. } | Detach { .. } | Unknown { .. } => (false, "no other file can be used"),
            _ => (
                self.whole == Access::Write,
                "changing the schema takes `write` on the whole database, with nothing hidden and no budget of bytes",
            ),
        };
        if is_allowed { Ok(()) } else { Err(refusal) }
    }

    fn may_read(&self, table: &str) -> bool {
        let (name, mut seen) = (table.to_ascii_lowercase(), self.seen.lock());
        if self.tables.contains_key(&name) {
            seen.table = true;
        } else if is_internal(&name) || name.starts_with("pragma_") || name == "dbstat" {
            seen.catalogue = true;
        } else {
            // It is a `WITH` table, or a function such as `json_each`.
            return true;
        }
        self.access(table) >= Access::Read
    }
}
