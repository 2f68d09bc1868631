//! Why an entry came about, and what proves it.

use std::collections::BTreeSet;

use arc_aos::witnesses::{self, Round};
use arc_aos::{Error, Result};
use arc_owner::{Computer, reports};
use arc_spec::{Digest, Text};
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::response::Response;
use serde::Deserialize;
use serde_json::Value;
use utoipa::IntoParams;

use super::{Named, items, streams};
use crate::app::{App, blocking};
use crate::auth::Client;
use crate::failure::Answer;
use crate::tokens::Scope;

/// Each takes a replay of the whole log.
const MAX_WHYS: usize = 16;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Subject {
    /// An entry's `seq`, or a path in the world.
    #[param(example = "0")]
    of: String,
    /// Also gives what was read and sent, where the mount keeps that.
    payloads: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Extent {
    /// Proves these entries alone, such as `4,7`.
    seq: Option<String>,
    /// Proves all that `why` needs for these entries.
    why: Option<String>,
    /// Adds the payloads that were kept for the entries.
    disclose: Option<bool>,
}

/// Explain an entry
///
/// As `arc why --json`. Takes the scope `read`.
#[utoipa::path(get, path = "/v1/computers/{name}/why", params(Named, Subject), responses((status = 200,
    description = "On whose behalf, by what right, from what, and at what cost", body = Object)))]
pub(super) async fn why(
    State(app): State<App>,
    client: Client,
    Path(Named { name }): Path<Named>,
    Query(Subject { of, payloads }): Query<Subject>,
) -> Answer<Json<Value>> {
    let computer = client.computer(Scope::Read, &name)?;
    blocking(move || {
        let history = computer.history(app.launcher())?;
        let payload = |content: Option<Digest>| {
            let bytes = history.payload(content.filter(|_| payloads == Some(true))?)?;
            Some(Text::from_bytes(&bytes))
        };
        Ok(Json(reports::why::describe(&reports::why::in_log(&history, of.as_ref())?, payload)))
    })
    .await
}

/// Get the signed head
///
/// As `arc checkpoint --json`. Takes the scope `read`.
#[utoipa::path(get, path = "/v1/computers/{name}/checkpoint", params(Named), responses((status = 200,
    description = "`checkpoint`, `size` and `verifier_key`", body = Object)))]
pub(super) async fn checkpoint(
    State(app): State<App>,
    client: Client,
    Path(Named { name }): Path<Named>,
) -> Answer<Json<Value>> {
    let computer = client.computer(Scope::Read, &name)?;
    Ok(Json(blocking(move || reports::checkpoint(&cosigned(&app, &computer)?)).await?))
}

/// Get a proof
///
/// As `arc prove`: of the whole history, unless entries are chosen. Takes the scope `read`.
#[utoipa::path(get, path = "/v1/computers/{name}/proof", params(Named, Extent), responses((status = 200,
    description = "What `arc verify` reads", body = Object, content_type = "application/x-ndjson")))]
pub(super) async fn proof(
    State(app): State<App>,
    client: Client,
    Path(Named { name }): Path<Named>,
    Query(Extent { seq, why, disclose }): Query<Extent>,
) -> Answer<Response> {
    let computer = client.computer(Scope::Read, &name)?;
    let number = |word: &str| {
        word.parse::<u64>().map_err(|_| Error::input(format!("{word:?} is not an entry's number")))
    };
    let (mut chosen, whys) = (BTreeSet::from_iter(items(seq, number)?), items(why, number)?);
    if whys.len() > MAX_WHYS {
        return Err(Error::input(format!("`why` takes at most {MAX_WHYS} entries")).into());
    }
    streams::written(streams::LINES, move |write| {
        let Round { history, head, .. } = cosigned(&app, &computer)?;
        for seq in whys {
            chosen.extend(reports::why::basis(&history, seq)?);
        }
        let payloads = if disclose == Some(true) { history.kept(&chosen)? } else { Vec::new() };
        history.prove(&chosen, head, &payloads, write)
    })
    .await
}

fn cosigned(app: &App, computer: &Computer) -> Result<Round> {
    let (history, uplink) = (computer.history(app.launcher())?, &app.config.operator.uplink);
    let round = witnesses::round(history, uplink)?;
    round.failures.iter().for_each(|(_, error)| (app.config.warn)(error));
    Ok(round)
}
