//! Runs a caller's statement, on a connection that nothing uses before or after it.
//!
//! The extended protocol takes one statement only. So nothing can follow a `COMMIT` or a `SET`.

use std::io;
use std::sync::Arc;

use tokio_postgres::Column;
use tokio_postgres::types::Type;

use super::link::{Link, Server};
use super::values::{Param, is_plain};
use crate::sources::tables::{Access, Answer, Cell, Holdings, Query, commas, invalid};

/// The most bytes that describe a statement. It bounds how deep the client follows nested types.
const MAX_DESCRIPTION: usize = 256 << 10;
/// How many values the server is asked to spell at once.
const BATCH: usize = 1000;

pub(super) async fn run(
    server: &Arc<Server>,
    query: &Query,
    holdings: &Holdings,
) -> io::Result<Vec<u8>> {
    let writes = match holdings.whole() {
        Access::None => {
            return Err(invalid(
                "on PostgreSQL, `query` takes a grant on the whole database, with nothing hidden and no budget for reading but its own; read the rows as files",
            ));
        }
        access => access == Access::Write,
    };
    let link = server.clone().connect().await?;
    // A keeper may end before it can cancel. Not every server has this, and those then run on.
    let _ = link.run("SET client_connection_check_interval = '1s'").await;
    // After its first query, a transaction can no longer be set to write.
    link.run(if writes { "BEGIN READ WRITE" } else { "BEGIN READ ONLY; SELECT 1" }).await?;
    let statement = link.wait(MAX_DESCRIPTION, link.client.prepare(&query.sql)).await?;
    let (columns, kinds) = (statement.columns(), statement.params());
    // That leaves out `COPY`, `DO` and `SET`, which a read-only transaction would run.
    if !writes && columns.is_empty() {
        return Err(invalid(
            "your grants make `query` read-only, so it runs only statements that return rows",
        ));
    }
    let given = query.list(kinds.len()).map_err(invalid)?;
    let params: Vec<_> =
        given.iter().zip(kinds).map(|(it, kind)| Param::of_json(it, kind)).collect();
    let mut reply = link.gather(link.client.query_raw(&statement, params)).await?;
    spell(&link, columns, &mut reply.cells).await?;
    let mut answer = Answer::new(columns.iter().map(Column::name));
    for row in reply.cells.chunks(columns.len().max(1)) {
        answer.add(row.iter().cloned()).map_err(invalid)?;
    }
    holdings.confirm().map_err(invalid)?;
    if !writes {
        return Ok(answer.finish(0));
    }
    // The server counts the rows that a statement reads just as it does those that it changes.
    let written =
        link.ask("SELECT 1 WHERE txid_current_if_assigned() IS NOT NULL", Vec::new()).await?;
    link.run("COMMIT").await?;
    Ok(answer.finish(if written.cells.is_empty() { 0 } else { reply.count }))
}

/// Has the server spell the values of every other type as JSON, as it does in a row's file.
async fn spell(link: &Link, columns: &[Column], cells: &mut [Cell]) -> io::Result<()> {
    let kinds = columns.iter().map(Column::type_).cycle();
    let is_foreign = |(cell, kind): &(&mut Cell, &Type)| **cell != Cell::Null && !is_plain(kind);
    let mut foreign: Vec<_> = cells.iter_mut().zip(kinds).filter(is_foreign).collect();
    let mut spelled = 0;
    for batch in foreign.chunks_mut(BATCH) {
        let sql = format!("SELECT {}", commas((1..=batch.len()).map(|n| format!("to_json(${n})"))));
        let param =
            |(cell, kind): &mut (&mut Cell, &Type)| match std::mem::replace(*cell, Cell::Null) {
                Cell::Blob(raw) => (Param::Binary(raw), (*kind).clone()),
                _ => (Param::Null, Type::TEXT),
            };
        let reply =
            link.ask(&sql, batch.iter_mut().map(param).collect()).await.map_err(|error| {
                invalid(format!("a value has no JSON, so cast it to text: {error}"))
            })?;
        for ((cell, _), json) in batch.iter_mut().zip(reply.cells) {
            spelled += json.json().len();
            **cell = json;
        }
        Answer::check_size(spelled).map_err(invalid)?;
    }
    Ok(())
}
