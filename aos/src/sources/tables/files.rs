//! A database as a tree of whole files.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use arc_afs::Path;
use arc_afs::records::{About, Named, Records};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::names::{self, ENDING, QUERY, SCHEMA};
use super::writing::{self, Fields};
use super::{Cell, Database, Key, Row, Table, Visit, commas, invalid};
use crate::sources::json;

/// The most bytes of long keys that are remembered.
const MAX_REMEMBERED: usize = 4 << 20;
/// How many keys are fetched at once in search of a long one.
const STRIDE: usize = 4096;

pub(super) struct Files<D> {
    database: Arc<D>,
    tool: Vec<u8>,
    long: Mutex<LongKeys>,
}

/// The keys of the names that were cut and seen last. Such a name is a hash of its key, in any table.
#[derive(Default)]
struct LongKeys {
    keys: VecDeque<(String, Key, usize)>,
    bytes: usize,
}

/// What a path would be.
enum Place<'a> {
    Top,
    Tool,
    Table(&'a str),
    Schema(&'a str),
    Row(&'a str, &'a str),
}

impl<D: Database> Files<D> {
    pub(super) fn new(database: Arc<D>, tool: Vec<u8>) -> Self {
        Self { database, tool, long: Mutex::default() }
    }

    fn enter(&self, folder: &str, writes: bool) -> io::Result<(D::Visit, Table)> {
        let mut visit = self.database.visit(writes)?;
        let table = visit.table(folder)?.ok_or_else(absent)?;
        Ok((visit, table))
    }

    /// The key that `name` stands for, whether or not a row has it.
    fn key(&self, visit: &mut D::Visit, table: &Table, name: &str) -> io::Result<Option<Key>> {
        if table.key.is_empty() || !names::is_cut(name) {
            return Ok(names::key(&table.key, name).filter(|_| !table.key.is_empty()));
        }
        let is_named = |key: &&Key| names::file(&table.key, key) == name;
        if let Some(key) = self.long.lock().find(name).filter(|key| key.len() == table.key.len()) {
            return Ok(Some(key));
        }
        let mut keys = visit.keys(table, None, STRIDE)?;
        while let Some(last) = keys.last() {
            if let Some(key) = keys.iter().find(is_named) {
                self.long.lock().remember(name, key);
                return Ok(Some(key.clone()));
            }
            keys = visit.keys(table, Some(last), STRIDE)?;
        }
        Ok(None)
    }

    /// A database may find a row by several spellings of its key. Only the one that it stores counts.
    fn row(&self, visit: &mut D::Visit, table: &Table, name: &str) -> io::Result<Option<Row>> {
        let Some(key) = self.key(visit, table, name)? else { return Ok(None) };
        Ok(visit.row(table, &key)?.filter(|row| names::file(&table.key, &row.key) == name))
    }

    /// Writes a row, but for the commit. It takes the place of the row `from`, if that is given.
    fn write(&self, path: &Path, fields: &Fields, from: Option<&Path>) -> io::Result<D::Visit> {
        let Place::Row(folder, name) = Place::of(path)? else { return Err(fixed()) };
        let mut visit = from.map_or_else(|| self.database.visit(true), |from| self.remove(from))?;
        let table = visit.table(folder)?.ok_or_else(absent)?;
        if table.key.is_empty() {
            return Err(invalid("its rows are not files; use `query`"));
        }
        match self.row(&mut visit, &table, name)? {
            Some(row) => writing::change(&mut visit, &table, &row, fields)?,
            None => writing::add(&mut visit, &table, name, fields)?,
        }
        Ok(visit)
    }

    /// Deletes a row, but for the commit.
    fn remove(&self, path: &Path) -> io::Result<D::Visit> {
        let Place::Row(folder, name) = Place::of(path)? else { return Err(fixed()) };
        let (mut visit, table) = self.enter(folder, true)?;
        let row = self.row(&mut visit, &table, name)?.ok_or_else(absent)?;
        visit.delete(&table, &row.key)?;
        if visit.row(&table, &row.key)?.is_some() {
            return Err(invalid("a trigger or a policy of the table kept the row"));
        }
        Ok(visit)
    }

    fn top(&self, after: Option<&[u8]>, limit: usize) -> io::Result<Vec<Named>> {
        let folders = self.database.visit(false)?.folders()?;
        let mut all: Vec<Named> =
            folders.into_iter().map(|it| (it.into(), About::Folder)).collect();
        all.push((QUERY.into(), About::program(self.tool.len() as u64)));
        all.retain(|(name, _)| after < Some(name.as_slice()));
        all.sort_by(|a, b| a.0.cmp(&b.0));
        all.truncate(limit);
        Ok(all)
    }

    fn rows(&self, folder: &str, after: Option<&[u8]>, limit: usize) -> io::Result<Vec<Named>> {
        let (mut visit, table) = self.enter(folder, false)?;
        let mut page = Vec::new();
        let last = match after.map(String::from_utf8_lossy).as_deref() {
            None => {
                page.push((SCHEMA.into(), About::file(schema(&table).len() as u64)));
                None
            }
            Some(SCHEMA) => None,
            Some(name) => Some(self.key(&mut visit, &table, name)?.ok_or_else(|| {
                io::Error::other("the table changed while it was listed; list it again")
            })?),
        };
        if !table.key.is_empty() {
            for key in visit.keys(&table, last.as_deref(), limit.saturating_sub(page.len()))? {
                let name = names::file(&table.key, &key);
                self.long.lock().remember(&name, &key);
                page.push((
                    name.into(),
                    About::File { size: None, modified: None, executable: false },
                ));
            }
        }
        page.truncate(limit);
        Ok(page)
    }
}

impl<D: Database> Records for Files<D> {
    fn about(&self, path: &Path) -> io::Result<About> {
        match Place::of(path)? {
            Place::Top => Ok(About::Folder),
            Place::Tool => Ok(About::program(self.tool.len() as u64)),
            Place::Table(folder) => {
                let folders = self.database.visit(false)?.folders()?;
                folders.iter().find(|own| *own == folder).map(|_| About::Folder).ok_or_else(absent)
            }
            Place::Schema(_) | Place::Row(..) => Ok(About::file(self.get(path)?.len() as u64)),
        }
    }

    fn get(&self, path: &Path) -> io::Result<Vec<u8>> {
        match Place::of(path)? {
            Place::Top | Place::Table(_) => Err(io::ErrorKind::IsADirectory.into()),
            Place::Tool => Ok(self.tool.clone()),
            Place::Schema(folder) => Ok(schema(&self.enter(folder, false)?.1)),
            Place::Row(folder, name) => {
                let (mut visit, table) = self.enter(folder, false)?;
                let row = self.row(&mut visit, &table, name)?.ok_or_else(absent)?;
                let fields = table.columns.iter().zip(&row.cells).map(|(column, cell)| {
                    format!("{}: {}", Value::from(column.name.as_str()), cell.json())
                });
                Ok(format!("{{{}}}\n", commas(fields)).into_bytes())
            }
        }
    }

    fn page(&self, folder: &Path, after: Option<&[u8]>, limit: usize) -> io::Result<Vec<Named>> {
        match Place::of(folder)? {
            Place::Top => self.top(after, limit),
            Place::Table(folder) => self.rows(folder, after, limit),
            _ => Err(io::ErrorKind::NotADirectory.into()),
        }
    }

    fn put(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.write(path, &json::parse(bytes).map_err(malformed)?, None)?.commit()
    }

    fn can_hold(&self, path: &Path) -> io::Result<()> {
        match Place::of(path)? {
            Place::Row(_, name) if name.ends_with(ENDING) && !name.starts_with('.') => Ok(()),
            Place::Row(..) => Err(invalid("a row's file is named KEY.json")),
            _ => Err(fixed()),
        }
    }

    /// A row that is whole is written and rolled back, so that a broken constraint fails the write.
    fn vet(&self, path: &Path, start: &[u8]) -> io::Result<()> {
        match json::parse(start) {
            Ok(fields) => self.write(path, &fields, None).map(drop),
            Err(error) if error.is_eof() => Ok(()),
            Err(error) => Err(malformed(error)),
        }
    }

    fn make_folder(&self, _: &Path) -> io::Result<()> {
        Err(fixed())
    }

    fn delete(&self, path: &Path, _: bool) -> io::Result<()> {
        self.remove(path)?.commit()
    }

    fn rename(&self, from: &Path, to: &Path, is_folder: bool) -> io::Result<()> {
        if is_folder {
            return Err(fixed());
        }
        let fields = json::parse(&self.get(from)?).map_err(|_| fixed())?;
        self.write(to, &fields, Some(from))?.commit()
    }
}

impl<'a> Place<'a> {
    fn of(path: &'a Path) -> io::Result<Self> {
        let path = str::from_utf8(path.as_bytes()).map_err(|_| absent())?;
        Ok(match path.split('/').skip(1).collect::<Vec<_>>()[..] {
            [""] => Self::Top,
            [QUERY] => Self::Tool,
            [folder] => Self::Table(folder),
            [folder, SCHEMA] => Self::Schema(folder),
            [folder, name] => Self::Row(folder, name),
            _ => return Err(absent()),
        })
    }
}

impl LongKeys {
    fn find(&self, name: &str) -> Option<Key> {
        self.keys.iter().rev().find(|(own, ..)| own == name).map(|(_, key, _)| key.clone())
    }

    fn remember(&mut self, name: &str, key: &[Cell]) {
        if !names::is_cut(name) {
            return;
        }
        let size = name.len() + key.iter().map(|cell| cell.json().len()).sum::<usize>();
        self.bytes += size;
        while self.bytes > MAX_REMEMBERED
            && let Some((.., freed)) = self.keys.pop_front()
        {
            self.bytes -= freed;
        }
        self.keys.push_back((name.into(), key.into(), size));
    }
}

fn schema(table: &Table) -> Vec<u8> {
    let key = table.key.iter().filter_map(|part| Some(&table.columns.get(part.column?)?.name));
    let schema = json!({
        "table": table.sql,
        "columns": table.columns,
        "key": key.collect::<Vec<_>>(),
        "definition": table.definition,
    });
    format!("{schema:#}\n").into_bytes()
}

fn malformed(error: serde_json::Error) -> io::Error {
    invalid(format!("a row is one JSON object: {error}"))
}

fn absent() -> io::Error {
    io::ErrorKind::NotFound.into()
}

fn fixed() -> io::Error {
    let reason = "only rows can be changed as files; tables are made and dropped with `query`";
    io::Error::new(io::ErrorKind::PermissionDenied, reason)
}
