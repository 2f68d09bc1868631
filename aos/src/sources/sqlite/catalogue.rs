//! What tables a database has, and what they are like.

use std::io;

use super::connection::Open;
use crate::sources::tables::{Cell, Column, KeyPart, Table, folder, quote};

/// A table or a view.
pub(super) struct Relation {
    pub name: String,
    /// The folder whose grants rule it. SQLite's own tables have none.
    pub folder: Option<String>,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Table {
        has_rowid: bool,
    },
    /// A view or a virtual table, whose rows may be another table's.
    Derived,
    /// Where a virtual table keeps its data.
    Shadow,
}

/// One statement of the schema.
pub(super) struct Definition {
    pub kind: String,
    pub table: String,
    pub root: i64,
    pub sql: String,
}

pub(super) fn relations(open: &Open) -> io::Result<Vec<Relation>> {
    let relation = |row: Vec<Cell>| {
        let name = text(&row, 1)?;
        let (kind, owner) = match text(&row, 2)?.as_str() {
            "table" => (Kind::Table { has_rowid: number(&row, 4) == 0 }, name.as_str()),
            "shadow" => (Kind::Shadow, name.rsplit_once('_')?.0),
            _ => (Kind::Derived, name.as_str()),
        };
        let folder = (!is_internal(&name)).then(|| folder(None, owner));
        Some(Relation { name, folder, kind })
    };
    Ok(open.ask("PRAGMA main.table_list", &[])?.into_iter().filter_map(relation).collect())
}

pub(super) fn is_internal(table: &str) -> bool {
    table.get(..7).is_some_and(|start| start.eq_ignore_ascii_case("sqlite_"))
}

/// The whole schema. One that is not UTF-8 is refused, since rusqlite panics at such a name.
pub(super) fn definitions(open: &Open) -> io::Result<Vec<Definition>> {
    let sql = "SELECT type, tbl_name, rootpage, ifnull(sql, '') FROM main.sqlite_schema";
    let definition = |row: Vec<Cell>| {
        let (kind, table) = (text(&row, 0)?, text(&row, 1)?);
        Some(Definition { kind, table, root: number(&row, 2), sql: text(&row, 3)? })
    };
    let all: Option<_> = open.ask(sql, &[])?.into_iter().map(definition).collect();
    all.ok_or_else(|| io::Error::other("the database's schema is not UTF-8"))
}

pub(super) fn describe(open: &Open, relation: &Relation) -> io::Result<Table> {
    let sql = quote(&relation.name);
    let mut rows = open.ask(&format!("PRAGMA main.table_xinfo({sql})"), &[])?;
    rows.retain(|row| number(row, 6) != 1);
    let column = |row: &Vec<Cell>| {
        Some(Column {
            name: text(row, 1)?,
            kind: text(row, 2)?,
            nullable: number(row, 3) == 0,
            default: text(row, 4),
            generated: number(row, 6) > 1,
        })
    };
    let columns: Option<Vec<Column>> = rows.iter().map(column).collect();
    let columns = columns.ok_or_else(|| io::Error::other("the table's schema is not UTF-8"))?;
    let mut table =
        Table { sql, only: "", columns, key: Vec::new(), definition: Vec::new(), is_steady: true };
    // The text of a view or a trigger would tell of other tables.
    if let Kind::Table { has_rowid } = relation.kind {
        let own = "SELECT sql FROM main.sqlite_schema WHERE tbl_name = ? COLLATE NOCASE AND type != 'trigger'";
        let own = open.ask(own, &[Cell::text(&relation.name)])?;
        table.definition = own.iter().filter_map(|row| text(row, 0)).collect();
        let declared = rows.iter().position(|row| number(row, 5) > 0);
        table.key = key(open, &mut table, declared, has_rowid)?;
    }
    Ok(table)
}

/// A name for the rowid that no column has taken.
pub(super) fn rowid(table: &Table) -> Option<&'static str> {
    let is_free = |name: &&str| !table.columns.iter().any(|it| it.name.eq_ignore_ascii_case(name));
    ["rowid", "_rowid_", "oid"].into_iter().find(is_free)
}

/// `declared` is a column of the primary key, if there is one.
fn key(
    open: &Open,
    table: &mut Table,
    declared: Option<usize>,
    has_rowid: bool,
) -> io::Result<Vec<KeyPart>> {
    let indexes = open.ask(&format!("PRAGMA main.index_list({})", table.sql), &[])?;
    let primary = indexes.iter().find(|row| text(row, 3).as_deref() == Some("pk"));
    let Some(index) = primary.and_then(|row| text(row, 1)) else {
        let alias = declared.and_then(|index| table.columns.get_mut(index)).map(|column| {
            column.nullable = false;
            quote(&column.name)
        });
        let sql = alias.or(rowid(table).filter(|_| has_rowid).map(String::from));
        let part =
            |sql| KeyPart { sql, column: declared, is_text: false, collation: String::new() };
        return Ok(sql.map(part).into_iter().collect());
    };
    let parts = open.ask(&format!("PRAGMA main.index_xinfo({})", quote(&index)), &[])?;
    let part = |row: &Vec<Cell>| {
        let index = usize::try_from(number(row, 1)).ok()?;
        let column = table.columns.get(index)?;
        // SQLite's rule for a column that turns numbers into text.
        let has = |word| column.kind.to_ascii_uppercase().contains(word);
        Some(KeyPart {
            sql: quote(&column.name),
            column: Some(index),
            is_text: !has("INT") && ["CHAR", "CLOB", "TEXT"].into_iter().any(has),
            collation: format!(" COLLATE {}", quote(&text(row, 4)?)),
        })
    };
    let key: Option<_> = parts.iter().filter(|row| number(row, 5) == 1).map(part).collect();
    Ok(key.unwrap_or_default())
}

pub(super) fn text(row: &[Cell], index: usize) -> Option<String> {
    row.get(index)?.as_str().map(String::from)
}

pub(super) fn number(row: &[Cell], index: usize) -> i64 {
    if let Some(Cell::Integer(number)) = row.get(index) { *number } else { 0 }
}
