//! The statements that read and write one row, and that list keys. Only they use the pool.

use std::io::{self, ErrorKind};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use serde_json::Value;
use tokio_postgres::types::Type;

use super::catalogue::Relation;
use super::link::{Link, PATIENCE, Server, late};
use super::values::{Param, Reply, blob};
use crate::sources::tables::{Cell, Column, Key, KeyPart, Row, Setting, Table, Visit};
use crate::sources::tables::{commas, invalid, quote};

const MAX_IDLE: usize = 2;
/// How many blocks of a table without a key are searched for a page, before all are.
const WINDOWS: [u32; 3] = [16, 256, 4096];

pub(super) type Pool = Mutex<Vec<Arc<Link>>>;

/// A connection for one operation.
pub(super) struct Loan {
    link: Arc<Link>,
    server: Arc<Server>,
    pool: Arc<Pool>,
    is_writing: bool,
}

impl Loan {
    pub(super) fn new(server: &Arc<Server>, pool: &Arc<Pool>, writes: bool) -> io::Result<Self> {
        let idle = std::iter::from_fn(|| pool.lock().pop()).find(|link| link.is_ready());
        let link = match idle {
            Some(link) => link,
            None => Arc::new(block(server, server.clone().connect())?),
        };
        let loan = Self { link, server: server.clone(), pool: pool.clone(), is_writing: writes };
        if writes {
            loan.ask("BEGIN READ WRITE".into(), &[])?;
        }
        Ok(loan)
    }

    pub(super) fn ask(&self, sql: String, params: &[Cell]) -> io::Result<Reply> {
        let params = params.iter().map(|cell| (Param::of_cell(cell), Type::UNKNOWN)).collect();
        let link = self.link.clone();
        let reply = block(&self.server, async move { link.ask(&sql, params).await });
        if reply.as_ref().is_err_and(|error| error.kind() == ErrorKind::TimedOut) {
            self.link.abandon();
        }
        reply
    }

    fn change(&self, sql: String, params: &[Cell]) -> io::Result<()> {
        match self.ask(sql, params)?.count {
            1 => Ok(()),
            _ => Err(invalid("the row changed meanwhile, or a trigger or a policy ignored this")),
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if self.is_writing && self.link.is_ready() {
            self.is_writing = self.ask("ROLLBACK".into(), &[]).is_err();
        }
        let mut pool = self.pool.lock();
        if !self.link.is_ready() {
            // What cut one connection has likely cut the others.
            pool.clear();
        } else if !self.is_writing && pool.len() < MAX_IDLE {
            pool.push(self.link.clone());
        }
    }
}

impl Visit for Loan {
    fn folders(&mut self) -> io::Result<Vec<String>> {
        Ok(Relation::all(self)?.iter().map(Relation::folder).collect())
    }

    fn table(&mut self, folder: &str) -> io::Result<Option<Table>> {
        let found = Relation::all(self)?.into_iter().find(|relation| relation.folder() == folder);
        found.map_or(Ok(None), |relation| relation.describe(self))
    }

    fn keys(
        &mut self,
        table: &Table,
        after: Option<&[Cell]>,
        limit: usize,
    ) -> io::Result<Vec<Key>> {
        let parts = commas(table.key.iter().map(|part| spelled(table, part)));
        let order = commas(table.key.iter().map(|part| format!("t.{}", part.sql)));
        let beyond = after.map_or("true".into(), |_| compare(table, ">"));
        // No index has the order of addresses, so each page would sort all the rest of the table.
        let block = after.and_then(|key| key.first()?.as_str()?.split('-').next()?.parse().ok());
        let end =
            |width: &u32| format!("AND ctid < '({},0)'", width.saturating_add(block.unwrap_or(0)));
        let windows = WINDOWS.iter().filter(|_| !table.is_steady).map(end);
        let mut keys = Vec::new();
        for window in windows.chain([String::new()]) {
            let Table { only, sql, .. } = table;
            let sql = format!(
                "SELECT {parts} FROM {only} {sql} t WHERE {beyond} {window} ORDER BY {order} LIMIT {limit}"
            );
            let cells = self.ask(sql, after.unwrap_or_default())?.cells;
            keys = cells.chunks(table.key.len().max(1)).take(limit).map(Vec::from).collect();
            if keys.len() == limit {
                break;
            }
        }
        Ok(keys)
    }

    fn row(&mut self, table: &Table, key: &[Cell]) -> io::Result<Option<Row>> {
        if key.contains(&Cell::Null) {
            return Ok(None);
        }
        let parts = table.key.iter().map(|part| spelled(table, part));
        let json = |column: &Column| match quote(&column.name) {
            name if is_blob(column) => name,
            name => format!("to_json({name})"),
        };
        let all = commas(parts.chain(table.columns.iter().map(json)));
        let Table { only, sql, .. } = table;
        let sql = format!("SELECT {all} FROM {only} {sql} WHERE {} LIMIT 1", compare(table, "="));
        match self.ask(sql, key) {
            // The name is no value of the key's type.
            Err(error) if error.kind() == ErrorKind::InvalidInput && !self.is_writing => Ok(None),
            reply => Ok(reply?
                .cells
                .split_at_checked(table.key.len())
                .map(|(key, cells)| Row { key: key.into(), cells: cells.into() })),
        }
    }

    fn insert(&mut self, table: &Table, key: &[Cell], values: &[Setting<'_>]) -> io::Result<()> {
        let parts = table.key.iter().map(|part| part.sql.clone());
        let names = commas(parts.chain(values.iter().map(|(column, _)| quote(&column.name))));
        let marks = commas((1..=key.len()).map(|number| format!("${number}")));
        let (record, params) = record(key, values);
        let (rest, params) = if values.is_empty() {
            (String::new(), key)
        } else {
            (format!(", {record}"), &*params)
        };
        let sql = &table.sql;
        let sql =
            format!("INSERT INTO {sql} ({names}) OVERRIDING SYSTEM VALUE SELECT {marks}{rest}");
        self.change(sql, params)
    }

    fn update(&mut self, table: &Table, key: &[Cell], values: &[Setting<'_>]) -> io::Result<()> {
        let names = commas(values.iter().map(|(column, _)| quote(&column.name)));
        let ((record, params), test) = (record(key, values), compare(table, "="));
        let Table { only, sql, .. } = table;
        self.change(
            format!("UPDATE {only} {sql} SET ({names}) = (SELECT {record}) WHERE {test}"),
            &params,
        )
    }

    fn delete(&mut self, table: &Table, key: &[Cell]) -> io::Result<()> {
        let Table { only, sql, .. } = table;
        self.change(format!("DELETE FROM {only} {sql} WHERE {}", compare(table, "=")), key)
    }

    fn commit(mut self) -> io::Result<()> {
        self.ask("COMMIT".into(), &[])?;
        self.is_writing = false;
        Ok(())
    }
}

/// Waits on this thread, by its own clock, for work on the keeper's. That may end first.
fn block<T: Send + 'static>(
    server: &Server,
    work: impl Future<Output = io::Result<T>> + Send + 'static,
) -> io::Result<T> {
    let (sender, receiver) = mpsc::channel();
    let task = server.runtime.spawn(async move { drop(sender.send(work.await)) });
    receiver.recv_timeout(PATIENCE).unwrap_or_else(|_| {
        task.abort();
        Err(late())
    })
}

fn is_blob(column: &Column) -> bool {
    column.kind == "bytea"
}

fn column<'a>(table: &'a Table, part: &KeyPart) -> Option<&'a Column> {
    table.columns.get(part.column?)
}

/// What a part of a key is in a name. The address `(0,1)` is `0-1`.
fn spelled(table: &Table, part: &KeyPart) -> String {
    match column(table, part) {
        None => "translate(ctid::text, ',()', '-')".into(),
        Some(column) if is_blob(column) => part.sql.clone(),
        Some(_) => format!("{}::text", part.sql),
    }
}

/// Compares the key with the first parameters.
fn compare(table: &Table, operator: &str) -> String {
    let mark = |(number, part)| match column(table, part) {
        None => format!("('(' || replace(${number}, '-', ',') || ')')::tid"),
        Some(column) => format!("${number}::{}", column.kind),
    };
    let parts = commas(table.key.iter().map(|part| part.sql.clone()));
    format!("({parts}) {operator} ({})", commas((1usize..).zip(&table.key).map(mark)))
}

/// What follows `SELECT` to give `values` as their columns' types, and all the parameters.
fn record(key: &[Cell], values: &[Setting<'_>]) -> (String, Vec<Cell>) {
    let field = |(column, value): &Setting<'_>| {
        let blob = blob(value).filter(|_| is_blob(column));
        (column.name.clone(), blob.map_or_else(|| (*value).clone(), Value::from))
    };
    let fields = Cell::Json(values.iter().map(field).collect::<Value>().to_string());
    let shape = commas(values.iter().map(|(it, _)| format!("{} {}", quote(&it.name), it.kind)));
    let sql = format!("r.* FROM json_to_record(${}) r({shape})", key.len() + 1);
    (sql, [key, &[fields]].concat())
}
