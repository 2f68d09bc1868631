//! What tables a database has, and what they are like.

use std::io;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::rows::Loan;
use crate::sources::tables::{Cell, Column, KeyPart, Table, folder, quote};

/// A partition is left out, since its rows are in its parent's folder.
const RELATIONS: &str = "SELECT json_build_object('id', c.oid::int8, 'schema', nspname, 'name', relname, 'kind', relkind)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition
    AND nspname !~ '^pg_' AND nspname <> 'information_schema'
    AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')";

/// The key is the primary one, or else the oldest other that every row must have.
const SHAPE: &str = "SELECT json_build_object(
    'columns', array(SELECT json_build_object('name', attname, 'type', format_type(atttypid, atttypmod),
            'nullable', NOT attnotnull, 'default', pg_get_expr(adbin, adrelid), 'generated', attgenerated <> '')
        FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
    'key', (SELECT names FROM pg_index, LATERAL (
            SELECT array_agg(attname ORDER BY place) names
            FROM unnest(indkey) WITH ORDINALITY part(number, place)
            JOIN pg_attribute ON (attrelid, attnum) = (indrelid, number)
            WHERE place <= indnkeyatts AND attnotnull) parts
        WHERE indrelid = $1::oid AND indisunique AND indisvalid AND indpred IS NULL AND cardinality(names) = indnkeyatts
        ORDER BY indisprimary DESC, indexrelid LIMIT 1),
    'constraints', array(SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = $1::oid ORDER BY conname))";

#[derive(Deserialize)]
pub(super) struct Relation {
    id: i64,
    schema: String,
    name: String,
    kind: char,
}

#[derive(Deserialize)]
struct Shape {
    columns: Vec<Column>,
    key: Option<Vec<String>>,
    constraints: Vec<String>,
}

impl Relation {
    pub(super) fn all(loan: &Loan) -> io::Result<Vec<Self>> {
        ask(loan, RELATIONS, &[])
    }

    pub(super) fn folder(&self) -> String {
        folder(Some(self.schema.as_str()).filter(|schema| *schema != "public"), &self.name)
    }

    pub(super) fn describe(&self, loan: &Loan) -> io::Result<Option<Table>> {
        let shape = ask(loan, SHAPE, &[Cell::Integer(self.id)])?.pop();
        let Some(Shape { columns, key, constraints }) = shape else { return Ok(None) };
        let part = |sql, column| KeyPart { sql, column, is_text: true, collation: String::new() };
        let declared = |name: &String| {
            Some(part(quote(name), Some(columns.iter().position(|it| it.name == *name)?)))
        };
        let (key, is_steady) = match (self.kind, key) {
            ('r' | 'p', Some(names)) => {
                (names.iter().map(declared).collect::<Option<_>>().unwrap_or_default(), true)
            }
            ('r', None) => (vec![part("ctid".into(), None)], false),
            _ => (Vec::new(), true),
        };
        let sql = format!("{}.{}", quote(&self.schema), quote(&self.name));
        let only = if self.kind == 'r' { "ONLY" } else { "" };
        Ok(Some(Table { sql, only, columns, key, definition: constraints, is_steady }))
    }
}

fn ask<T: DeserializeOwned>(loan: &Loan, sql: &str, params: &[Cell]) -> io::Result<Vec<T>> {
    let read = |cell: &Cell| serde_json::from_str(&cell.json()).ok();
    let all: Option<_> = loan.ask(sql.into(), params)?.cells.iter().map(read).collect();
    all.ok_or_else(|| io::Error::other("the server's catalogue is malformed"))
}
