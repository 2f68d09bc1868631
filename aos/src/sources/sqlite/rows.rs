//! The statements that read and write one row, and that list keys.

use std::io;

use super::catalogue::{self, Kind, Relation, rowid};
use super::connection::Open;
use crate::sources::tables::{Cell, Key, Row, Setting, Table, Visit, commas, invalid, quote};

impl Visit for Open {
    fn folders(&mut self) -> io::Result<Vec<String>> {
        Ok(shown(self)?.filter_map(|relation| relation.folder).collect())
    }

    fn table(&mut self, folder: &str) -> io::Result<Option<Table>> {
        let found = shown(self)?.find(|relation| relation.folder.as_deref() == Some(folder));
        found.map(|relation| catalogue::describe(self, &relation)).transpose()
    }

    /// Rows with NULL in their key come last, by rowid.
    fn keys(
        &mut self,
        table: &Table,
        after: Option<&[Cell]>,
        limit: usize,
    ) -> io::Result<Vec<Key>> {
        let (name, has_null) = (&table.sql, has_null(table));
        let (mut keys, mut last) = (Vec::new(), Cell::Real(f64::NEG_INFINITY));
        if let Some([Cell::Null, rowid]) = after {
            last = rowid.clone();
        } else {
            let parts = commas(table.key.iter().map(|part| part.sql.clone()));
            let order = commas(table.key.iter().map(|it| format!("{}{}", it.sql, it.collation)));
            let beyond = after.map_or(String::new(), |_| format!("AND {}", compare(table, ">")));
            let sql = format!(
                "SELECT {parts} FROM {name} WHERE NOT ({}) {beyond} ORDER BY {order} LIMIT {limit}",
                has_null.as_deref().unwrap_or("0")
            );
            keys = self.ask(&sql, after.unwrap_or_default())?;
        }
        if let Some((has_null, rowid)) = has_null.zip(rowid(table)).filter(|_| keys.len() < limit) {
            let sql = format!(
                "SELECT NULL, {rowid} FROM {name} WHERE ({has_null}) AND {rowid} > ? ORDER BY 2 LIMIT {}",
                limit - keys.len()
            );
            keys.extend(self.ask(&sql, &[last])?);
        }
        Ok(keys)
    }

    fn row(&mut self, table: &Table, key: &[Cell]) -> io::Result<Option<Row>> {
        let (test, params) = locate(table, key);
        let parts = table.key.iter().map(|part| part.sql.clone());
        let all = commas(parts.chain(table.columns.iter().map(|column| quote(&column.name))));
        let sql = format!("SELECT {all} FROM {} WHERE {test} LIMIT 1", table.sql);
        Ok(self.ask(&sql, params)?.pop().map(|mut stored| {
            let cells = stored.split_off(table.key.len());
            Row { key: if stored.contains(&Cell::Null) { key.into() } else { stored }, cells }
        }))
    }

    fn insert(&mut self, table: &Table, key: &[Cell], values: &[Setting<'_>]) -> io::Result<()> {
        let parts = table.key.iter().map(|part| part.sql.clone());
        let names = commas(parts.chain(values.iter().map(|(column, _)| quote(&column.name))));
        let params = [key, &cells(values)?].concat();
        let marks = commas(params.iter().map(|_| "?".into()));
        let sql = format!("INSERT {} INTO {} ({names}) VALUES ({marks})", abort(table), table.sql);
        self.change(&sql, &params)
    }

    fn update(&mut self, table: &Table, key: &[Cell], values: &[Setting<'_>]) -> io::Result<()> {
        let (test, params) = locate(table, key);
        let set = commas(values.iter().map(|(column, _)| format!("{} = ?", quote(&column.name))));
        let sql = format!("UPDATE {} {} SET {set} WHERE {test}", abort(table), table.sql);
        self.change(&sql, &[&cells(values)?, params].concat())
    }

    fn delete(&mut self, table: &Table, key: &[Cell]) -> io::Result<()> {
        let (test, params) = locate(table, key);
        self.change(&format!("DELETE FROM {} WHERE {test}", table.sql), params)
    }

    fn commit(self) -> io::Result<()> {
        self.ask("COMMIT", &[]).map(drop)
    }
}

impl Open {
    fn change(&self, sql: &str, params: &[Cell]) -> io::Result<()> {
        self.ask(sql, params)?;
        if self.connection.changes() != 1 {
            return Err(invalid("a trigger of the table ignored the change"));
        }
        Ok(())
    }
}

fn shown(open: &Open) -> io::Result<impl Iterator<Item = Relation> + use<>> {
    Ok(catalogue::relations(open)?.into_iter().filter(|relation| relation.kind != Kind::Shadow))
}

/// The test that finds one row, and its parameters.
fn locate<'a>(table: &Table, key: &'a [Cell]) -> (String, &'a [Cell]) {
    match (key, has_null(table).zip(rowid(table))) {
        ([Cell::Null, _], Some((has_null, rowid))) => {
            (format!("{rowid} = ? AND ({has_null})"), &key[1..])
        }
        ([Cell::Null, _], None) => ("0".into(), &[]),
        _ => (compare(table, "="), key),
    }
}

fn compare(table: &Table, operator: &str) -> String {
    let parts = commas(table.key.iter().map(|part| part.sql.clone()));
    let marks = commas(table.key.iter().map(|part| format!("?{}", part.collation)));
    format!("({parts}) {operator} ({marks})")
}

/// The test for NULL in a key, if the table allows that. It then allows any number of such rows.
fn has_null(table: &Table) -> Option<String> {
    let columns = table.key.iter().filter_map(|part| table.columns.get(part.column?));
    let tests = columns.filter(|it| it.nullable).map(|it| format!("{} IS NULL", quote(&it.name)));
    tests.reduce(|all, test| format!("{all} OR {test}"))
}

/// A table's own `ON CONFLICT REPLACE` would delete another row than the one that is written.
/// Overriding it also overrides what its triggers say, so that is done only where it may be needed.
fn abort(table: &Table) -> &'static str {
    let may_replace = |sql: &String| sql.to_ascii_uppercase().contains("REPLACE");
    if table.definition.iter().any(may_replace) { "OR ABORT" } else { "" }
}

fn cells(values: &[Setting<'_>]) -> io::Result<Vec<Cell>> {
    let cell = |(column, value): &Setting<'_>| {
        Cell::of(value).map_err(|reason| invalid(format!("{:?}: {reason}", column.name)))
    };
    values.iter().map(cell).collect()
}
