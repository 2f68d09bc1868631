//! New computers, settings, orders and bindings. `arc_owner::hosting` vets each.

use arc_aos::Error;
use arc_owner::remote::wire::{Berth, Binding, Newborn, Obeyed, Orders};
use arc_owner::{Computer, Settings};
use arc_spec::SignedOrder;
use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::api::Named;
use crate::app::{App, blocking};
use crate::auth::Client;
use crate::failure::{Answer, Failure};
use crate::tokens::Scope;

/// Get this host's card
///
/// It is for the key's owner, and says what a computer must fit to move here.
/// Takes the scopes `read` and `manage`.
#[utoipa::path(get, path = "/v1/host",
    responses((status = 200, body = Berth)))]
pub(super) async fn host(client: Client) -> Answer<Json<Berth>> {
    let home = client.home(Scope::Manage)?.clone();
    // Whoever makes or moves a computer must be able to verify it afterwards.
    client.need(Scope::Read)?;
    let berth = blocking(move || home.berth()).await?;
    Ok(Json(Berth { owner: Some(client.token.owner), ..berth }))
}

/// Make a computer
///
/// Its owner has signed its birth and its first lease. Takes the scope `manage`.
#[utoipa::path(post, path = "/v1/computers", request_body = Newborn,
    responses((status = 201, body = Object)))]
pub(super) async fn create(
    State(app): State<App>,
    client: Client,
    Json(newborn): Json<Newborn>,
) -> Answer<(StatusCode, Json<Value>)> {
    let (home, tenant) = (client.home(Scope::Manage)?.clone(), client.tenant());
    let admit = move || {
        let computer = home.admit(&tenant, newborn, &app.config.operator.host)?;
        app.enrol(&computer).map(|()| computer)
    };
    let computer = blocking(admit).await?;
    Ok((StatusCode::CREATED, Json(json!({"name": computer.name()}))))
}

/// Replace a computer's settings
///
/// An image that has no digest is fetched. Takes the scope `manage`.
#[utoipa::path(put, path = "/v1/computers/{name}/settings", params(Named), request_body = Object,
    responses((status = 200, body = Object)))]
pub(super) async fn settings(
    State(app): State<App>,
    client: Client,
    Path(Named { name }): Path<Named>,
    Json(settings): Json<Settings>,
) -> Answer<Json<Settings>> {
    let (mut computer, tenant) = (client.computer(Scope::Manage, &name)?, client.tenant());
    blocking(move || {
        computer.save_for(&tenant, settings, &app.config.operator.host)?;
        Ok(Json(computer.settings().clone()))
    })
    .await
}

/// Give signed orders
///
/// All are put in force, or none. The answer is 409 if others came first.
/// Takes the scope `manage`.
#[utoipa::path(post, path = "/v1/computers/{name}/orders", params(Named), request_body = Orders,
    responses((status = 200, body = Obeyed)))]
pub(super) async fn orders(
    State(app): State<App>,
    client: Client,
    Path(Named { name }): Path<Named>,
    Json(Orders { orders }): Json<Orders>,
) -> Answer<Json<Obeyed>> {
    obey(&app, &client, client.computer(Scope::Manage, &name)?, orders).await
}

/// Bind a mount
///
/// It gives a mount that came in a bundle its end on this host. Takes the scope `manage`.
#[utoipa::path(post, path = "/v1/computers/{name}/bindings", params(Named), request_body = Binding,
    responses((status = 204, description = "Done")))]
pub(super) async fn bind(
    State(app): State<App>,
    client: Client,
    Path(Named { name }): Path<Named>,
    Json(binding): Json<Binding>,
) -> Answer<StatusCode> {
    let (computer, tenant) = (client.computer(Scope::Manage, &name)?, client.tenant());
    blocking(move || computer.bind_for(&tenant, &binding, app.launcher())).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Hands signed orders to the keeper, if they name nothing that `client` may not.
pub(crate) async fn obey(
    app: &App,
    client: &Client,
    computer: Computer,
    orders: Vec<SignedOrder>,
) -> Answer<Json<Obeyed>> {
    if orders.is_empty() {
        return Err(Error::input("there are no orders").into());
    }
    let (tenant, launcher) = (client.tenant(), app.launcher());
    let size = blocking(move || computer.obey_for(&tenant, &orders, launcher)).await?;
    let stale = || Failure::new(StatusCode::CONFLICT, arc_owner::hosting::stale());
    size.map(|size| Json(Obeyed { size })).ok_or_else(stale)
}
