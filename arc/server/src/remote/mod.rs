//! The routes by which an owner's own `arc` makes, orders and moves computers.

mod bundles;
pub(crate) mod changes;
mod mirror;
mod secrets;
mod vaults;

use arc_owner::Computer;
use arc_owner::hosting::Tenant;
use axum::body::{Body, Bytes};
use futures_util::{Stream, stream};
use tokio::io::{AsyncRead, AsyncReadExt};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::App;
use crate::auth::Client;
use crate::failure::Answer;
use crate::live::Live;
use crate::tokens::Scope;
use crate::wake;
use crate::wire::Run;

const CHUNK: usize = 64 << 10;

pub(crate) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(changes::host))
        .routes(routes!(changes::create))
        .routes(routes!(changes::settings))
        .routes(routes!(changes::orders))
        .routes(routes!(changes::bind))
        .routes(routes!(mirror::mirror))
        .routes(routes!(mirror::payloads))
        .routes(routes!(mirror::payload))
        .routes(routes!(secrets::list_own))
        .routes(routes!(secrets::set_own, secrets::remove_own))
        .routes(routes!(secrets::list_shared))
        .routes(routes!(secrets::set_shared, secrets::remove_shared))
        .routes(routes!(vaults::challenge))
        .routes(routes!(vaults::close))
        .routes(routes!(bundles::packing))
        .routes(routes!(bundles::seal))
        .routes(routes!(bundles::export))
        .routes(routes!(bundles::import))
}

impl Client {
    pub(crate) fn tenant(&self) -> Tenant {
        Tenant { owner: self.token.owner.clone(), has_host: self.need(Scope::Host).is_ok() }
    }
}

/// Starts `run`, with any mounts, secrets and tools that `client` lends it.
pub(crate) async fn run(
    app: &App,
    client: &Client,
    computer: &Computer,
    session: &str,
    run: &Run,
) -> Answer<Live> {
    let (job, tenant) = (run.job(computer)?, client.tenant());
    let Some(lent) = run.lent.clone() else { return wake::run(app, computer, session, job).await };
    client.need(Scope::Manage)?;
    wake::admit(app, computer, session, move |operator, computer, session| {
        Live::new(operator.run_for(&tenant, computer, session, job, lent)?)
    })
    .await
}

/// All that `reader` has, as it is asked for.
fn chunks(reader: impl AsyncRead + Unpin) -> impl Stream<Item = std::io::Result<Bytes>> {
    stream::try_unfold(reader, |mut reader| async {
        let mut chunk = Vec::with_capacity(CHUNK);
        Ok((reader.read_buf(&mut chunk).await? > 0).then(|| (chunk.into(), reader)))
    })
}

/// `first`, and then all that `reader` has, which may block.
fn body_of(first: Vec<u8>, reader: impl std::io::Read + Send + 'static) -> Body {
    let rest = stream::try_unfold(reader, |mut reader| {
        crate::app::blocking(move || {
            let mut chunk = vec![0; CHUNK];
            let length = reader.read(&mut chunk)?;
            chunk.truncate(length);
            Ok::<_, std::io::Error>((length > 0).then_some((chunk, reader)))
        })
    });
    Body::from_stream(futures_util::StreamExt::chain(stream::iter([Ok(first)]), rest))
}
