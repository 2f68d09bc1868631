//! Every route, and the OpenAPI file that is made from them.

use arc_aos::Error;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, middleware};
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::{App, blocking};
use crate::auth::Client;
use crate::failure::{Answer, Failure, Refusal};
use crate::tokens::Token;
use crate::{api, console, e2b, guard, metrics, node, remote, wake};

#[derive(OpenApi)]
#[openapi(
    info(title = "arc", description = "The API of `arc serve`. docs/serving.md is its manual."),
    components(schemas(Refusal))
)]
struct Root;

pub(crate) fn all(app: &App) -> Router {
    Router::from(documented())
        .merge(console::pages())
        .merge(e2b::routes(app))
        .layer(middleware::from_fn(guard::check_reach))
        .layer(middleware::from_fn_with_state(app.clone(), node::route))
        .layer(middleware::from_fn_with_state(app.clone(), guard::guard))
        .layer(middleware::from_fn(e2b::translate))
        .with_state(app.clone())
}

fn documented() -> OpenApiRouter<App> {
    OpenApiRouter::with_openapi(Root::openapi())
        .routes(routes!(health))
        .routes(routes!(key))
        .routes(routes!(openapi))
        .routes(routes!(metrics::scrape))
        .merge(api::routes())
        .merge(console::routes())
        .merge(remote::routes())
        .merge(wake::routes())
}

/// See that the server is up
///
/// A node of a fleet answers 503 while it cannot write to its store.
#[utoipa::path(get, path = "/v1/health",
    responses((status = 200, description = "`status` and `version`", body = Object)))]
async fn health(State(app): State<App>) -> Answer<Json<Value>> {
    // Anyone may ask, so the store's own words are left out.
    if app.node.as_ref().is_some_and(|node| node.member.check().is_err()) {
        return Err(Failure::unavailable(Error::failed("this node cannot write to its store")));
    }
    Ok(Json(json!({"status": "ok", "version": env!("CARGO_PKG_VERSION")})))
}

/// Show what the request's own key may do
#[utoipa::path(get, path = "/v1/key",
    responses((status = 200, description = "The key", body = Token)))]
async fn key(client: Client) -> Json<Token> {
    Json(client.token)
}

/// Get this file
#[utoipa::path(get, path = "/v1/openapi.json",
    responses((status = 200, description = "OpenAPI 3.1", body = Object)))]
async fn openapi(_: Client) -> Response {
    Json(blocking(document).await).into_response()
}

/// What the routes say of themselves, and what the guard adds to each.
pub(crate) fn document() -> Value {
    let mut document = json!(documented().into_openapi());
    document["components"]["securitySchemes"] =
        json!({"key": {"type": "http", "scheme": "bearer"}});
    document["components"]["responses"] = json!({"Refused": {
        "description": "Why not",
        "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Refusal"}}},
    }});
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        for (method, operation) in item.as_object_mut().into_iter().flatten() {
            let is_keyed = guard::needs_key(path);
            operation["security"] = if is_keyed { json!([{"key": []}]) } else { json!([]) };
            operation["responses"]["4XX"] = json!({"$ref": "#/components/responses/Refused"});
            operation["operationId"] = operation_id(method, path).into();
        }
    }
    document
}

/// Such as `get_computers_name_log`. The handlers' own names repeat, and may change.
fn operation_id(method: &str, path: &str) -> String {
    let words = path.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    [method].into_iter().chain(words.skip(1)).collect::<Vec<_>>().join("_")
}
