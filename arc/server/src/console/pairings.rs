//! Paired browsers, and the orders that they sign.

use arc_aos::client::Connection;
use arc_aos::log::History;
use arc_aos::{Error, ErrorKind, ambient};
use arc_spec::{Pairing, SignedOrder};
use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;

use crate::app::{App, blocking};
use crate::auth::Client;
use crate::failure::{Answer, Failure};
use crate::tokens::Scope;

/// List the paired browsers
///
/// Each has the `serial` and the `by` that its orders carry.
#[utoipa::path(get, path = "/v1/computers/{name}/pairings", params(("name" = String, Path)),
    responses((status = 200, description = "The pairings in force", body = Vec<Object>)))]
pub(super) async fn list(client: Client, Path(name): Path<String>) -> Answer<Json<Vec<Pairing>>> {
    let computer = client.computer(Scope::Read, &name)?;
    let history = blocking(move || History::open(computer.store())).await?;
    Ok(Json(history.state().pairings().into()))
}

/// Hand on an order that a paired browser signed
///
/// The signature is the authority, so the key needs only the scope `read`.
#[utoipa::path(post, path = "/v1/computers/{name}/answers", params(("name" = String, Path)),
    request_body(content = Object, description = "An order, as in an entry of the log"),
    responses((status = 204, description = "It is in force")))]
pub(super) async fn answer(
    State(app): State<App>,
    client: Client,
    Path(name): Path<String>,
    Json(order): Json<SignedOrder>,
) -> Answer<StatusCode> {
    let computer = client.computer(Scope::Read, &name)?;
    if order.by.is_none() {
        let error = Error::new(ErrorKind::NoAuthority, "no paired browser signed this order");
        return Err(error.fix("send the owner's own orders to …/orders").into());
    }
    blocking(move || {
        // A key that can only read must not start a keeper with an order that does not hold.
        let mut state = History::open(computer.store())?.state().clone();
        state.rehearse(order.clone(), None, ambient::now()).map_err(Error::input)?;
        let mut keeper =
            Connection::open(computer.store(), app.launcher()).map_err(Failure::declined)?;
        // An owner who is signing has read the state, and counts on it.
        keeper.take_turn()?;
        keeper.obey(&[order]).map_err(Failure::declined)
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}
