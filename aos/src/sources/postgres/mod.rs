//! The `postgres://` source.

mod catalogue;
mod link;
mod query;
mod rows;
mod url;
mod values;

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OwnedSemaphorePermit;

use self::link::Server;
use self::rows::{Loan, Pool};
pub use self::url::PostgresUrl;
use super::tables::{self, Database, Holdings, Query};
use super::{Opening, Source};
use crate::Result;

struct Postgres {
    server: Arc<Server>,
    pool: Arc<Pool>,
}

pub(super) fn open(opening: Opening) -> Result<Arc<dyn Source>> {
    let server = Arc::new(Server::new(&opening)?);
    Ok(tables::serve(Postgres { server, pool: Arc::default() }, opening))
}

#[async_trait]
impl Database for Postgres {
    const HELP: &str = concat!(
        include_str!("../tables/help.txt"),
        "This is PostgreSQL. Parameters are $1, $2 and so on. It takes a grant on the whole database,\n",
        "with nothing hidden. Without `write`, it runs only statements that return rows, and keeps nothing."
    );
    type Visit = Loan;

    fn visit(&self, writes: bool) -> io::Result<Loan> {
        Loan::new(&self.server, &self.pool, writes)
    }

    async fn query(
        &self,
        query: Query,
        holdings: Holdings,
        _turn: OwnedSemaphorePermit,
    ) -> Result<Vec<u8>, String> {
        query::run(&self.server, &query, &holdings).await.map_err(|error| error.to_string())
    }
}
