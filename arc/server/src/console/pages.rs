//! The console's own files, which hold no data and need no key.

use axum::Router;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use crate::app::App;

/// Only the console's own files run, they talk to this server alone, and no string becomes markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! embedded {
    ($($name:literal)+) => {
        &[$((concat!("/console/", $name), include_str!(concat!("../../web/", $name)))),+]
    };
}

const INDEX: &str = include_str!("../../web/index.html");
const FILES: &[(&str, &str)] = embedded! {
    "icon.svg" "frame.css" "parts.css" "pages.css"
    "api.js" "dom.js" "icons.js" "main.js" "parts.js" "signer.js" "text.js" "watch.js" "words.js"
    "pages/browser.js" "pages/changes.js" "pages/computer.js" "pages/computers.js"
    "pages/grants.js" "pages/keyboard.js" "pages/messages.js" "pages/overview.js"
    "pages/requests.js" "pages/screen.js" "pages/signin.js" "pages/terminal.js"
    "pages/timeline.js" "pages/why.js" "pages/world.js"
};

pub(super) fn routes() -> Router<App> {
    FILES.iter().chain(&[("/", INDEX)]).fold(Router::new(), |router, &(path, text)| {
        router.route(path, get(async move |asked: HeaderMap| serve(path, text, &asked)))
    })
}

fn serve(path: &str, text: &'static str, asked: &HeaderMap) -> Response {
    let kind = match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let tag = format!("\"{:.32}\"", blake3::hash(text.as_bytes()).to_hex());
    let headers = [
        ("content-type", kind),
        ("content-security-policy", POLICY),
        ("cache-control", "no-cache"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
        ("etag", &tag),
    ];
    if asked.get(header::IF_NONE_MATCH).is_some_and(|known| *known == *tag) {
        return (StatusCode::NOT_MODIFIED, headers).into_response();
    }
    (headers, text).into_response()
}
