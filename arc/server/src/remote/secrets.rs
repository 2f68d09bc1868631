//! Secrets, which go in and never come out.

use arc_aos::secrets::Secret;
use arc_owner::{Computer, Home, SecretName};
use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;

use crate::app::blocking;
use crate::auth::Client;
use crate::failure::Answer;
use crate::tokens::Scope;

/// The names of the secrets that a computer may be granted. Scope: read.
#[utoipa::path(get, path = "/v1/computers/{name}/secrets", params(("name" = String, Path)), responses((status = 200, body = Vec<SecretName>)))]
pub(super) async fn list_own(
    client: Client,
    Path(name): Path<String>,
) -> Answer<Json<Vec<SecretName>>> {
    let computer = client.computer(Scope::Read, &name)?;
    Ok(Json(computer.home().secret_names(Some(&computer))?))
}

/// Stores `{"value": …}` as a computer's secret. Scope: manage.
#[utoipa::path(put, path = "/v1/computers/{name}/secrets/{id}", params(("name" = String, Path), ("id" = String, Path)), request_body = Object, responses((status = 204)))]
pub(super) async fn set_own(
    client: Client,
    Path((name, id)): Path<(String, String)>,
    Json(secret): Json<Secret>,
) -> Answer<StatusCode> {
    change(&client, Some(&name), id, Some(secret)).await
}

/// Deletes a computer's secret. Scope: manage.
#[utoipa::path(delete, path = "/v1/computers/{name}/secrets/{id}", params(("name" = String, Path), ("id" = String, Path)), responses((status = 204)))]
pub(super) async fn remove_own(
    client: Client,
    Path((name, id)): Path<(String, String)>,
) -> Answer<StatusCode> {
    change(&client, Some(&name), id, None).await
}

/// The names of the secrets for all of the owner's computers. Scope: read.
#[utoipa::path(get, path = "/v1/secrets", responses((status = 200, body = Vec<SecretName>)))]
pub(super) async fn list_shared(client: Client) -> Answer<Json<Vec<SecretName>>> {
    Ok(Json(client.home(Scope::Read)?.secret_names(None)?))
}

/// Stores `{"value": …}` as a secret for all of the owner's computers. Scope: manage.
#[utoipa::path(put, path = "/v1/secrets/{id}", params(("id" = String, Path)), request_body = Object, responses((status = 204)))]
pub(super) async fn set_shared(
    client: Client,
    Path(id): Path<String>,
    Json(secret): Json<Secret>,
) -> Answer<StatusCode> {
    change(&client, None, id, Some(secret)).await
}

/// Deletes such a secret. Scope: manage.
#[utoipa::path(delete, path = "/v1/secrets/{id}", params(("id" = String, Path)), responses((status = 204)))]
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
