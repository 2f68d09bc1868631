//! The host's side of opening a vault. The key itself comes in an order.

use arc_owner::vaults::Challenge;
use arc_spec::vault::Offer;
use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;

use crate::app::{App, blocking};
use crate::auth::Client;
use crate::failure::{Answer, Failure};
use crate::tokens::Scope;

/// Challenge the host for a vault
///
/// The answer has a one-time key and, if the vault names a TPM, a quote over that and the nonce.
/// Takes the scope `manage`.
#[utoipa::path(post, path = "/v1/computers/{name}/vaults/{id}/challenge",
    params(("name" = String, Path), ("id" = String, Path)), request_body = Challenge,
    responses((status = 200, description = "`recipient` and `evidence`", body = Object)))]
pub(super) async fn challenge(
    State(app): State<App>,
    client: Client,
    Path((name, id)): Path<(String, String)>,
    Json(Challenge { nonce }): Json<Challenge>,
) -> Answer<Json<Offer>> {
    let computer = client.computer(Scope::Manage, &name)?;
    let offer = move || computer.offer(&id, nonce, &app.config.operator.host, app.launcher());
    Ok(Json(blocking(offer).await.map_err(Failure::declined)?))
}

/// Close a vault
///
/// It leaves every world, and the keeper forgets its key. Takes the scope `manage`.
#[utoipa::path(post, path = "/v1/computers/{name}/vaults/{id}/close",
    params(("name" = String, Path), ("id" = String, Path)),
    responses((status = 204, description = "Done")))]
pub(super) async fn close(
    client: Client,
    Path((name, id)): Path<(String, String)>,
) -> Answer<StatusCode> {
    let computer = client.computer(Scope::Manage, &name)?;
    blocking(move || computer.close_vault(&id)).await?;
    Ok(StatusCode::NO_CONTENT)
}
