//! Values on their way to and from the server.

use std::error::Error;
use std::io;
use std::pin::pin;

use bytes::BytesMut;
use futures_util::TryStreamExt;
use serde_json::Value;
use tokio_postgres::RowStream;
use tokio_postgres::types::{Format, FromSql, IsNull, Kind, ToSql, Type, to_sql_checked};

use super::link::{Link, MAX_REPLY};
use crate::sources::tables::Cell;

/// The most values in one answer.
const MAX_VALUES: usize = 2 << 20;

/// A parameter, for the server to read as whatever type it needs.
#[derive(Debug)]
pub(super) enum Param {
    Null,
    Text(Vec<u8>),
    /// As the server sent it.
    Binary(Vec<u8>),
}

/// What a statement gave.
pub(super) struct Reply {
    /// Row after row. A type that is not [plain](is_plain) comes as a blob of the server's bytes.
    pub cells: Vec<Cell>,
    /// How many rows it returned or changed.
    pub count: u64,
}

struct Received(Cell);

impl Param {
    pub(super) fn of_cell(cell: &Cell) -> Self {
        match cell {
            Cell::Null => Self::Null,
            Cell::Text(bytes) => Self::Text(bytes.clone()),
            Cell::Blob(bytes) => Self::Text(bytea(bytes).into()),
            _ => Self::Text(cell.json().into()),
        }
    }

    pub(super) fn of_json(value: &Value, kind: &Type) -> Self {
        text(value, kind).map_or(Self::Null, |text| Self::Text(text.into()))
    }
}

/// The server's spelling of a blob, if `value` is one.
pub(super) fn blob(value: &Value) -> Option<String> {
    if let Ok(Cell::Blob(bytes)) = Cell::of(value) { Some(bytea(&bytes)) } else { None }
}

/// Whether values of this type are understood here.
pub(super) fn is_plain(kind: &Type) -> bool {
    *kind == Type::BYTEA || !matches!(decode(kind, &[]), Some(Cell::Blob(_)))
}

impl Link {
    /// Reads all of the answer that `start` begins.
    pub(super) async fn gather(
        &self,
        start: impl Future<Output = Result<RowStream, tokio_postgres::Error>>,
    ) -> io::Result<Reply> {
        let work = async {
            let (mut rows, mut cells) = (pin!(start.await?), Vec::new());
            while let Some(row) = rows.try_next().await? {
                for index in 0..row.len() {
                    cells.push(row.try_get::<_, Received>(index)?.0);
                }
                if cells.len() > MAX_VALUES {
                    return Ok(None);
                }
            }
            Ok(Some(Reply { cells, count: rows.rows_affected().unwrap_or(0) }))
        };
        self.wait(MAX_REPLY, work).await?.ok_or_else(|| {
            self.abandon();
            io::Error::other("the answer has over two million values; ask for less, as with LIMIT")
        })
    }

    /// Runs one of arc's own statements, in one round trip.
    pub(super) async fn ask(&self, sql: &str, params: Vec<(Param, Type)>) -> io::Result<Reply> {
        self.gather(self.client.query_typed_raw(sql, params)).await
    }
}

fn text(value: &Value, kind: &Type) -> Option<String> {
    Some(match (value, kind.kind()) {
        (Value::Null, _) => return None,
        (_, Kind::Domain(base)) => return text(value, base),
        _ if matches!(*kind, Type::JSON | Type::JSONB) => value.to_string(),
        (Value::String(text), _) => text.clone(),
        (Value::Array(items), Kind::Array(member)) => {
            let item = |item: &Value| match item {
                Value::Array(_) if !matches!(*member, Type::JSON | Type::JSONB) => text(item, kind),
                _ => text(item, member)
                    .map(|text| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))),
            };
            let items: Vec<_> = items.iter().map(|it| item(it).unwrap_or("NULL".into())).collect();
            format!("{{{}}}", items.join(","))
        }
        _ => blob(value).unwrap_or_else(|| value.to_string()),
    })
}

fn bytea(bytes: &[u8]) -> String {
    format!("\\x{}", hex::encode(bytes))
}

fn decode(kind: &Type, raw: &[u8]) -> Option<Cell> {
    let json = |text: &[u8]| str::from_utf8(text).ok().map(|text| Cell::Json(text.into()));
    match *kind {
        Type::VOID => Some(Cell::Null),
        Type::BOOL => Some(Cell::Json((raw == [1]).to_string())),
        Type::INT2 => Some(Cell::Integer(i16::from_be_bytes(raw.try_into().ok()?).into())),
        Type::INT4 => Some(Cell::Integer(i32::from_be_bytes(raw.try_into().ok()?).into())),
        Type::INT8 => Some(Cell::Integer(i64::from_be_bytes(raw.try_into().ok()?))),
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME => Some(Cell::Text(raw.into())),
        Type::JSON => json(raw),
        Type::JSONB => json(raw.strip_prefix(&[1])?),
        _ => Some(Cell::Blob(raw.into())),
    }
}

impl FromSql<'_> for Received {
    fn from_sql(kind: &Type, raw: &[u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Self(decode(kind, raw).ok_or("it is malformed")?))
    }

    fn from_sql_null(_: &Type) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Self(Cell::Null))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl ToSql for Param {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        let (Self::Text(bytes) | Self::Binary(bytes)) = self else { return Ok(IsNull::Yes) };
        out.extend_from_slice(bytes);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        if matches!(self, Self::Binary(_)) { Format::Binary } else { Format::Text }
    }

    to_sql_checked!();
}
