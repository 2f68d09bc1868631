//! Runs a caller's statement.
//!
//! With only a part of the database, it is first compiled against an outline: an empty database with
//! just the tables that the caller has. So a table that is not granted fails as one that does not
//! exist does, and the catalogue can be answered from there.

use std::io;
use std::path::Path;

use rusqlite::Statement;
use serde_json::Value;

use super::catalogue::{self, Definition, Kind, Relation};
use super::connection::{Open, cell, failure, value};
use super::guard::Guard;
use crate::sources::tables::{Access, Answer, Cell, Holdings, Query, invalid, quote};

pub(super) fn run(
    file: &Path,
    query: &Query,
    holdings: &Holdings,
    should_stop: impl Fn() -> bool + Clone + Send + 'static,
) -> io::Result<Vec<u8>> {
    // A reader cannot wait to become a writer, so a statement that writes begins again as one.
    let mut writes = false;
    loop {
        let mut open = Open::file(file, writes, should_stop.clone())?;
        let (schema, relations) = (catalogue::definitions(&open)?, catalogue::relations(&open)?);
        let guard = Guard::new(&relations, holdings);
        if guard.whole == Access::None {
            let outline = outline(&schema, &relations, &guard, should_stop.clone())?;
            if let Some(answer) = rehearse(outline, &guard, query)? {
                return holdings.confirm().map(|()| answer).map_err(invalid);
            }
        }
        guard.post(&mut open)?;
        let answer = attempt(&open, &guard, &schema, query, writes);
        let Some(answer) = answer.map_err(|error| guard.explain(error))? else {
            writes = true;
            continue;
        };
        Guard::dismiss(&mut open)?;
        holdings.confirm().map_err(invalid)?;
        if should_stop() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        return open.ask("COMMIT", &[]).map(|_| answer);
    }
}

/// The answer, unless the statement writes and the connection does not.
fn attempt(
    open: &Open,
    guard: &Guard,
    schema: &[Definition],
    query: &Query,
    writes: bool,
) -> io::Result<Option<Vec<u8>>> {
    let statement = open.connection.prepare(&query.sql).map_err(failure)?;
    if guard.whole == Access::None {
        guard.check_program(open, &query.sql, schema)?;
    }
    if !writes && !statement.readonly() {
        return Ok(None);
    }
    answer(open, statement, query).map(Some)
}

fn outline(
    schema: &[Definition],
    relations: &[Relation],
    guard: &Guard,
    should_stop: impl FnMut() -> bool + Send + 'static,
) -> io::Result<Open> {
    let mut outline = Open::empty(should_stop)?;
    // The schema's text is the file's, and is trusted no more than a caller's.
    guard.widened(Access::Write).post(&mut outline)?;
    let is_shadow =
        |name: &str| relations.iter().any(|it| it.kind == Kind::Shadow && it.name == name);
    let granted = || schema.iter().filter(|it| guard.access(&it.table) >= Access::Read);
    for kind in ["table", "index", "view"] {
        for definition in granted().filter(|it| it.kind == kind && !is_shadow(&it.table)) {
            // What this build of SQLite cannot define, it could not query either.
            let _ = outline.connection.execute(&definition.sql, []);
        }
    }
    for view in granted().filter(|it| it.kind == "view").map(|it| quote(&it.table)) {
        if outline.connection.prepare(&format!("SELECT * FROM {view}")).is_err() {
            outline.ask(&format!("DROP VIEW IF EXISTS {view}"), &[])?;
        }
    }
    Ok(outline)
}

/// Compiles the statement against the outline, and runs it there if it asks only about the schema.
fn rehearse(mut outline: Open, guard: &Guard, query: &Query) -> io::Result<Option<Vec<u8>>> {
    let guard = guard.widened(Access::Read);
    guard.post(&mut outline)?;
    let statement = outline.connection.prepare(&query.sql).map_err(|error| {
        let error = guard.explain(failure(error));
        if !error.to_string().starts_with("no such table") {
            return error;
        }
        invalid(format!(
            "{error}; `query` has only the tables that your grants wholly show, under no budget for reading but its own"
        ))
    })?;
    let is_about_schema = {
        let seen = guard.seen.lock();
        seen.catalogue && !seen.table && statement.readonly()
    };
    if !is_about_schema && statement.is_explain() == 0 {
        return Ok(None);
    }
    answer(&outline, statement, query).map(Some).map_err(|error| guard.explain(error))
}

fn answer(open: &Open, mut statement: Statement<'_>, query: &Query) -> io::Result<Vec<u8>> {
    let count = statement.parameter_count();
    let named = |index| {
        let name = statement.parameter_name(index).unwrap_or("?");
        let given = query.params.get(name).or_else(|| query.params.get(name.get(1..)?));
        given.ok_or_else(|| format!("`params` has nothing for {name}"))
    };
    let params: Result<Vec<&Value>, String> = match query.params {
        Value::Object(_) => (1..=count).map(named).collect(),
        _ => query.list(count).map(|list| list.iter().collect()),
    };
    for (index, param) in (1usize..).zip(params.map_err(invalid)?) {
        let param = Cell::of(param).map_err(|why| invalid(format!("parameter {index}: {why}")))?;
        statement.raw_bind_parameter(index, value(&param)).map_err(failure)?;
    }
    let (width, writes) = (statement.column_count(), !statement.readonly());
    let mut answer = Answer::new(statement.column_names());
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next().map_err(failure)? {
        let cells = (0..width).map(|index| row.get_ref(index).map_or(Cell::Null, cell));
        answer.add(cells).map_err(invalid)?;
    }
    Ok(answer.finish(if writes { open.connection.changes() } else { 0 }))
}
