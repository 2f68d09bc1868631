//! Secrets, which go in and never come out.

use arc_aos::secrets::Secret;
use arc_owner::{Computer, Home, SecretName};
use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;

use crate::api::Named;
use crate::app::blocking;
use crate::auth::Client;
use crate::failure::Answer;
use crate::tokens::Scope;

/// List a computer's secrets
///
/// Their names alone. Takes the scope `read`.
#[utoipa::path(get, path = "/v1/computers/{name}/secrets", params(Named),
    responses((status = 200, body = Vec<SecretName>)))]
pub(super) async fn list_own(
    client: Client,
    Path(Named { name }): Path<Named>,
) -> Answer<Json<Vec<SecretName>>> {
    let computer = client.computer(Scope::Read, &name)?;
    Ok(Json(computer.home().secret_names(Some(&computer))?))
}

/// Store a computer's secret
///
/// The body is `{"value": …}`. Takes the scope `manage`.
#[utoipa::path(put, path = "/v1/computers/{name}/secrets/{id}",
    params(Named, ("id" = String, Path)), request_body = Object,
    responses((status = 204, description = "Done")))]
pub(super) async fn set_own(
    client: Client,
    Path((name, id)): Path<(String, String)>,
    Json(secret): Json<Secret>,
) -> Answer<StatusCode> {
    change(&client, Some(&name), id, Some(secret)).await
}

/// Delete a computer's secret
///
/// Takes the scope `manage`.
#[utoipa::path(delete, path = "/v1/computers/{name}/secrets/{id}",
    params(Named, ("id" = String, Path)),
    responses((status = 204, description = "Done")))]
pub(super) async fn remove_own(
    client: Client,
    Path((name, id)): Path<(String, String)>,
) -> Answer<StatusCode> {
    change(&client, Some(&name), id, None).await
}

/// List the secrets for all computers
///
/// Their names alone. Takes the scope `read`.
#[utoipa::path(get, path = "/v1/secrets",
    responses((status = 200, body = Vec<SecretName>)))]
pub(super) async fn list_shared(client: Client) -> Answer<Json<Vec<SecretName>>> {
    Ok(Json(client.home(Scope::Read)?.secret_names(None)?))
}

/// Store a secret for all computers
///
/// The body is `{"value": …}`. Takes the scope `manage`.
#[utoipa::path(put, path = "/v1/secrets/{id}", params(("id" = String, Path)), request_body = Object,
    responses((status = 204, description = "Done")))]
pub(super) async fn set_shared(
    client: Client,
    Path(id): Path<String>,
    Json(secret): Json<Secret>,
) -> Answer<StatusCode> {
    change(&client, None, id, Some(secret)).await
}

/// Delete a secret for all computers
///
/// Takes the scope `manage`.
#[utoipa::path(delete, path = "/v1/secrets/{id}", params(("id" = String, Path)),
    responses((status = 204, description = "Done")))]
pub(super) async fn remove_shared(client: Client, Path(id): Path<String>) -> Answer<StatusCode> {
    change(&client, None, id, None).await
}

async fn change(
    client: &Client,
    computer: Option<&str>,
    name: String,
    secret: Option<Secret>,
) -> Answer<StatusCode> {
    let computer: Option<Computer> =
        computer.map(|name| client.computer(Scope::Manage, name)).transpose()?;
    let home: Home = match &computer {
        Some(computer) => computer.home().clone(),
        None => client.home(Scope::Manage)?.clone(),
    };
    let secret = secret.map(|secret| client.tenant().vet_secret(secret)).transpose()?;
    let store = move || match secret {
        Some(secret) => home.set_secret(computer.as_ref(), &name, secret),
        None => home.remove_secret(computer.as_ref(), &name),
    };
    Ok(blocking(store).await.map(|()| StatusCode::NO_CONTENT)?)
}
