//! OAuth access tokens.

use std::sync::Arc;

use parking_lot::Mutex;

use super::scene::*;
use super::upstream::*;
use crate::dial::Destination;
use crate::*;

type Rotations = Arc<Mutex<Vec<String>>>;

async fn start() -> (Scene, Upstream, Rotations) {
    let (scene, upstream) = Scene::start(Wire::Tls).await;
    let oauth = OAuth {
        token_url: format!("https://{HOST}/token"),
        client_id: "id".into(),
        client_secret: Some("s&t".to_owned().into()),
        refresh_token: "refresh-0".to_owned().into(),
    };
    let rotations = Rotations::default();
    let stored = rotations.clone();
    let renewer = Renewer::new(oauth, Box::new(move |token| stored.lock().push(token.into())));
    scene.clerk.route.lock().credential =
        Some(Credential::oauth(PLACEHOLDER.into(), renewer.into()));
    (scene, upstream, rotations)
}

fn ask(scene: &Scene) -> Pending {
    scene.send("GET /mail", &[("authorization", &format!("Bearer {PLACEHOLDER}"))], text(""))
}

async fn issue(mut call: Call, number: u32) {
    let form = format!("refresh_token=refresh-{}&client_id=id&client_secret=s%26t", number - 1);
    assert_eq!(call.body().await.unwrap(), format!("grant_type=refresh_token&{form}"));
    let (access, refresh) = (format!("access-{number}"), format!("refresh-{number}"));
    let issued =
        serde_json::json!({"access_token": access, "refresh_token": refresh, "expires_in": 600});
    call.ok(&issued.to_string());
}

#[tokio::test]
async fn a_token_is_fetched_once_then_renewed_before_expiry_and_after_a_401() {
    let (scene, mut upstream, rotations) = start().await;
    let pending = [ask(&scene), ask(&scene), ask(&scene)];
    scene.until(|desk| desk.admitted.len() == 3).await;
    issue(upstream.call().await, 1).await;
    for _ in &pending {
        let call = upstream.call().await;
        assert_eq!(call.header("authorization"), Some("Bearer access-1"));
        call.ok("");
    }
    scene.report(2).await;

    skip(550).await;
    for number in [2, 3] {
        let pending = ask(&scene);
        issue(upstream.call().await, number).await;
        let call = upstream.call().await;
        assert_eq!(call.header("authorization").unwrap(), format!("Bearer access-{number}"));
        call.answer(401, &[], text(&format!("access-{number} access-{}", number - 1)));
        assert_eq!(Reply::of(pending).await.body, "******** ********");
    }
    assert_eq!(*rotations.lock(), ["refresh-1", "refresh-2", "refresh-3"]);
}

#[tokio::test]
async fn a_rotation_is_kept_although_its_request_was_cut() {
    let (scene, mut upstream, rotations) = start().await;
    let _pending = ask(&scene);
    let call = upstream.call().await;
    scene.set(|desk| desk.withdrawn = true);
    assert_eq!(scene.report(0).await.fate, Fate::Unsent);
    issue(call, 1).await;
    scene.gateway.drain().await;
    assert_eq!(*rotations.lock(), ["refresh-1"]);
}

#[tokio::test]
async fn a_refused_refresh_token_is_explained_but_not_quoted() {
    let (scene, mut upstream, _) = start().await;
    let pending = ask(&scene);
    upstream.call().await.answer(400, &[], text("refresh-0 is revoked"));
    let reply = Reply::of(pending).await;
    assert_eq!(reply.refusal(), (403, "renewal_failed"));
    assert!(!reply.body.contains("refresh-0"));
}

#[tokio::test]
async fn a_client_that_is_refused_in_the_form_tries_basic_authentication() {
    for (status, refusal) in [(401, ""), (400, r#"{"error":"invalid_client"}"#)] {
        let (scene, mut upstream, _) = start().await;
        let _pending = ask(&scene);
        upstream.call().await.answer(status, &[], text(refusal));
        let mut call = upstream.call().await;
        // `id:s%26t`
        assert_eq!(call.header("authorization"), Some("Basic aWQ6cyUyNnQ="));
        assert_eq!(call.body().await.unwrap(), "grant_type=refresh_token&refresh_token=refresh-0");
        call.ok(r#"{"access_token":"access-1"}"#);
        assert_eq!(upstream.call().await.header("authorization"), Some("Bearer access-1"));
    }
}

#[test]
fn a_token_url_opens_a_private_address_only_beside_a_local_route() {
    let endpoint = |url: &str, route: &Route| {
        let api = Destination::new(&Target { host: HOST.into(), port: 443 }, Service::Https, route);
        let to = oauth::endpoint(&url.parse().unwrap(), &api).ok()?;
        Some((to.allow_private, to.connect_to.is_some()))
    };
    let (public, local) = (Route::default(), route_to(1));
    assert_eq!(endpoint("https://127.0.0.1/", &public), Some((false, false)));
    assert_eq!(endpoint("http://login.test/", &public), None);
    assert_eq!(endpoint("http://127.0.0.1/", &local), Some((true, false)));
    assert_eq!(endpoint("https://login.test/", &local), Some((false, false)));
    assert_eq!(endpoint("https://api.test/", &local), Some((false, true)));
}
