//! The routes under `/v1` that show and run computers.

mod changes;
mod computers;
mod history;
mod log;
mod messages;
mod relay;
mod runs;
mod sessions;
mod snapshots;
mod streams;

use arc_aos::Result;
use arc_owner::words;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(crate) use self::computers::shown;
use crate::app::App;

/// A computer, in a path.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct Named {
    /// The computer.
    pub name: String,
}

/// A session, in a path.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct InSession {
    /// The computer.
    name: String,
    /// The session. Every computer has `main`.
    #[serde(deserialize_with = "valid_name")]
    session: String,
}

pub(crate) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(computers::list))
        .routes(routes!(computers::show, computers::remove))
        .routes(routes!(computers::grants))
        .routes(routes!(computers::requests))
        .routes(routes!(sessions::list, sessions::make))
        .routes(routes!(sessions::remove))
        .routes(routes!(sessions::start))
        .routes(routes!(sessions::pause))
        .routes(routes!(sessions::hibernate))
        .routes(routes!(sessions::stop))
        .routes(routes!(sessions::stop_all))
        .routes(routes!(runs::list))
        .routes(routes!(runs::start))
        .routes(routes!(runs::output))
        .routes(routes!(runs::signal))
        .routes(routes!(relay::start))
        .routes(routes!(relay::attach))
        .routes(routes!(messages::send, messages::list))
        .routes(routes!(messages::show))
        .routes(routes!(log::read))
        .routes(routes!(history::why))
        .routes(routes!(history::checkpoint))
        .routes(routes!(history::proof))
        .routes(routes!(changes::list))
        .routes(routes!(changes::patch))
        .routes(routes!(changes::accept))
        .routes(routes!(changes::discard))
        .routes(routes!(snapshots::list))
        .routes(routes!(snapshots::take))
        .routes(routes!(snapshots::restore))
        .routes(routes!(snapshots::remove))
}

fn valid_name<'de, D: serde::Deserializer<'de>>(text: D) -> Result<String, D::Error> {
    words::name(&String::deserialize(text)?).map_err(serde::de::Error::custom)
}

/// The items of a query's list, which has commas between them.
fn items<T>(list: Option<String>, parse: impl Fn(&str) -> Result<T>) -> Result<Vec<T>> {
    list.iter().flat_map(|list| list.split(',')).filter(|it| !it.is_empty()).map(parse).collect()
}

/// How long a request asks to be kept waiting.
fn patience(text: &str) -> Result<std::time::Duration> {
    Some(words::duration(text)?).filter(|time| time.as_secs() <= 300).ok_or_else(|| {
        arc_aos::Error::input(format!("a request cannot wait {text}")).fix("ask for 5m or less")
    })
}
