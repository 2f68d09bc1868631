//! Writing a row, so that it is afterwards at the name that was written and at no other.

use std::io;

use serde_json::{Map, Value};

use super::{Cell, Key, Row, Setting, Table, Visit, invalid, names};

pub(super) type Fields = Map<String, Value>;

/// Sets the columns that differ. So a value that JSON cannot tell from another is left as it is.
pub(super) fn change(
    visit: &mut impl Visit,
    table: &Table,
    row: &Row,
    fields: &Fields,
) -> io::Result<()> {
    let mut settings = Vec::new();
    for (index, setting @ (column, value)) in settings_of(table, fields)? {
        match row.cells.get(index) {
            Some(cell) if cell.is(value) => {}
            Some(cell) if is_key(table, index) && is_alike(cell, value) => {}
            _ if is_key(table, index) => {
                let name = &column.name;
                return Err(invalid(format!(
                    "{name:?} is in the row's key, which cannot change; add a new row, and remove this one"
                )));
            }
            _ if column.generated => {}
            _ => settings.push(setting),
        }
    }
    if settings.is_empty() {
        return Ok(());
    }
    visit.update(table, &row.key, &settings)?;
    if table.is_steady && visit.row(table, &row.key)?.is_none_or(|now| now.key != row.key) {
        return Err(invalid("the change would move the row to another key"));
    }
    Ok(())
}

/// Adds a row. Its key comes from `name` wherever that holds it, so that no other key is even tried.
pub(super) fn add(
    visit: &mut impl Visit,
    table: &Table,
    name: &str,
    fields: &Fields,
) -> io::Result<()> {
    if !table.is_steady {
        return Err(invalid("the table has no key to name a new row by; add it with `query`"));
    }
    let all = settings_of(table, fields)?;
    let given = |column: Option<usize>| all.iter().find(|(index, _)| Some(*index) == column);
    let stated: Option<Key> =
        table.key.iter().map(|part| Cell::of(given(part.column)?.1.1).ok()).collect();
    let right_name = stated.as_ref().map(|key| names::file(&table.key, key));
    let misnamed = || match right_name.as_ref().filter(|right| *right != name) {
        Some(right) => invalid(format!("the row with that key is named {right}")),
        None => invalid("that is not the name of a key of this table, as the database spells it"),
    };
    let key = names::key(&table.key, name)
        .or(stated.filter(|_| right_name.as_deref() == Some(name)))
        .filter(|key| !key.contains(&Cell::Null))
        .ok_or_else(misnamed)?;
    // A row that has this key in another spelling may be hidden, and a clash would tell of it.
    if visit.row(table, &key)?.is_some() {
        return Err(misnamed());
    }
    let rest =
        all.iter().filter(|(index, (column, _))| !is_key(table, *index) && !column.generated);
    visit.insert(table, &key, &rest.map(|(_, setting)| *setting).collect::<Vec<_>>())?;
    let row = visit.row(table, &key)?.filter(|row| names::file(&table.key, &row.key) == name);
    let row = row.ok_or_else(misnamed)?;
    let agrees = table.key.iter().zip(&row.key).all(|(part, spelled)| {
        given(part.column).is_none_or(|(index, (_, value))| {
            row.cells.get(*index).into_iter().chain([spelled]).any(|cell| is_alike(cell, value))
        })
    });
    if agrees { Ok(()) } else { Err(misnamed()) }
}

/// Each field with its column, and that column's index.
fn settings_of<'a>(table: &'a Table, fields: &'a Fields) -> io::Result<Vec<(usize, Setting<'a>)>> {
    let setting = |(name, value): (&String, &'a Value)| {
        let found = table.columns.iter().enumerate().find(|(_, column)| column.name == *name);
        let unknown = || invalid(format!("the table has no column {name:.64?}"));
        found.map(|(index, column)| (index, (column, value))).ok_or_else(unknown)
    };
    fields.iter().map(setting).collect()
}

fn is_key(table: &Table, column: usize) -> bool {
    table.key.iter().any(|part| part.column == Some(column))
}

/// Programs that handle JSON quote large numbers, and drop a fraction of zero.
fn is_alike(cell: &Cell, value: &Value) -> bool {
    let bare = |json: String| {
        let json = json.strip_suffix(".0").unwrap_or(&json);
        json.trim_matches('"').to_owned()
    };
    cell.is(value) || bare(cell.json()) == bare(value.to_string())
}
