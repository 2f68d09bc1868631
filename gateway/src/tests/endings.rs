//! Every admitted exchange is settled once, with what is known of it.

use futures_util::FutureExt;
use http_body_util::BodyExt;
use tokio::io::AsyncWriteExt;

use super::scene::*;
use super::upstream::*;
use crate::pipe::Pipe;
use crate::*;

const ANSWER: &str = r#"{"model":"m","usage":{"input_tokens":7,"output_tokens":11}}"#;

#[tokio::test]
async fn a_reply_is_not_complete_until_it_is_settled() {
    for (wire, body) in WIRES.into_iter().flat_map(|wire| [(wire, ""), (wire, "done")]) {
        let (scene, mut upstream) = Scene::start(wire).await;
        scene.set(|desk| desk.delay_settling = true);
        let reply = tokio::spawn(Reply::of(scene.get("/")));
        upstream.call().await.ok(body);
        scene.report(0).await;
        skip(5).await;
        assert!(!reply.is_finished());
        scene.set(|desk| desk.delay_settling = false);
        assert_eq!(reply.await.unwrap().body, body);
    }
}

#[tokio::test]
async fn a_request_that_got_no_answer_is_unknown_and_not_sent_again() {
    for wire in WIRES {
        let (scene, mut upstream) = Scene::start(wire).await;
        let pending = scene.get("/");
        upstream.call().await.ok("warm");
        Reply::of(pending).await;

        let pending = scene.post("/v1/messages", "{}");
        drop(upstream.call().await);
        assert_eq!(Reply::of(pending).await.refusal(), (502, "upstream_failed"));
        let report = scene.report(1).await;
        assert_eq!(report.fate, Fate::Unknown);
        assert!(report.usage.is_some() && upstream.has_no_call());
    }
}

#[tokio::test]
async fn a_failed_handshake_leaves_a_request_unsent_and_free() {
    let (listener, port) = listen().await;
    let route = Route {
        ca_pem: Some(Authority::generate("x").unwrap().certificate_pem().into()),
        ..route_to(port)
    };
    let scene = Scene::new(Service::Https, route, Egress::default());
    let pending = scene.post("/v1/messages", "{}");
    drop(listener.accept().await);
    assert_eq!(Reply::of(pending).await.refusal(), (502, "upstream_unreachable"));
    let report = scene.report(0).await;
    assert_eq!((report.fate, report.usage), (Fate::Unsent, None));
}

#[tokio::test]
async fn a_body_over_budget_is_never_sent_whole() {
    let (scene, mut upstream) = Scene::start(Wire::Plain).await;
    scene.set(|desk| desk.allowance = Some(3));
    assert_eq!(Reply::of(scene.post("/", "four")).await.refusal(), (403, "budget_spent"));
    assert_eq!((scene.report(0).await.fate, upstream.connections()), (Fate::Unsent, 0));

    let (feed, body) = Pipe::starting_with("abc".into());
    let pending = scene.send("POST /", &[], body);
    let mut call = upstream.call().await;
    feed.send("d".into()).await;
    assert!(call.body().await.is_err());
    assert_eq!(Reply::of(pending).await.refusal(), (403, "budget_spent"));
    assert_eq!(scene.report(1).await.fate, Fate::Unknown);
}

#[tokio::test]
async fn a_reply_over_budget_is_refused_if_it_has_not_begun() {
    let (scene, mut upstream) = Scene::start(Wire::Plain).await;
    scene.set(|desk| desk.allowance = Some(3));
    let pending = scene.get("/");
    upstream.call().await.ok("four");
    assert_eq!(Reply::of(pending).await.refusal(), (403, "budget_spent"));
}

#[tokio::test]
async fn a_stream_that_is_cut_never_looks_complete() {
    for wire in WIRES {
        for cause in ["budget_spent", "revoked", "upstream_failed", "upstream_timeout"] {
            let (scene, mut upstream) = Scene::start(wire).await;
            scene.set(|desk| desk.allowance = Some(3));
            let pending = scene.get("/");
            let feed = upstream.call().await.stream(&[]);
            feed.send("abc".into()).await;
            let mut body = body_of(pending).await;
            assert_eq!(next(&mut body).await, "abc");
            match cause {
                "budget_spent" => drop(feed.send("d".into()).await),
                "revoked" => scene.set(|desk| desk.withdrawn = true),
                "upstream_failed" => drop(feed),
                _ => skip(31 * 60).await,
            }
            assert!(body.frame().await.unwrap().is_err());
            assert!(scene.report(0).await.failure.unwrap().starts_with(cause));
        }
    }
}

#[tokio::test]
async fn a_quiet_stream_is_not_cut() {
    for wire in WIRES {
        let (scene, mut upstream) = Scene::start(wire).await;
        scene.give_secret();
        let pending = scene.get("/");
        let feed = upstream.call().await.stream(&[("content-type", "text/event-stream")]);
        let mut body = body_of(pending).await;
        for _ in 0..3 {
            skip(20 * 60).await;
            feed.send("data: x\n\n".into()).await;
            assert_eq!(next(&mut body).await, "data: x\n\n");
        }
    }
}

#[tokio::test]
async fn a_change_is_seen_through_after_its_client_leaves() {
    for patience in [10, 40] {
        let (scene, mut upstream) = Scene::start(Wire::Plain).await;
        let mut stream = scene.connect();
        stream
            .write_all(b"POST /v1/messages HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}")
            .await
            .unwrap();
        let call = upstream.call().await;
        drop(stream);
        skip(patience).await;
        call.answer(200, &[("content-type", "application/json")], text(ANSWER));
        let Report { fate, usage, .. } = scene.report(0).await;
        let expected =
            if patience == 10 { (Fate::Answered(200), false) } else { (Fate::Unknown, true) };
        assert_eq!((fate, usage.unwrap().estimated), expected);
    }
}

#[tokio::test]
async fn a_stream_stops_when_its_client_leaves() {
    for wire in WIRES {
        let (scene, mut upstream) = Scene::start(wire).await;
        let pending = scene.get("/");
        let feed = upstream.call().await.stream(&[]);
        drop(body_of(pending).await);
        assert!(scene.report(0).await.failure.unwrap().starts_with("client_left"));
        while feed.send("more".into()).await {}
    }
}

#[tokio::test]
async fn a_compressed_reply_is_metered() {
    let (scene, mut upstream) = Scene::start(Wire::Http2).await;
    let pending = scene.send("POST /v1/messages", &[("accept-encoding", "br, gzip")], text("{}"));
    let call = upstream.call().await;
    assert_eq!(call.header("accept-encoding"), Some("gzip"));
    let headers = [("content-type", "application/json"), ("content-encoding", "gzip")];
    call.answer(200, &headers, Pipe::whole(super::secrets::gzip(ANSWER.as_bytes())));
    assert_eq!(Reply::of(pending).await.body, ANSWER);
    let usage = scene.report(0).await.usage.unwrap();
    assert_eq!((usage.input, usage.output, usage.estimated), (7, 11, false));
}

#[tokio::test]
async fn a_metered_route_charges_for_an_unknown_endpoint() {
    let (scene, mut upstream) = Scene::start(Wire::Plain).await;
    scene.clerk.route.lock().metered = true;
    let pending = scene.post("/novel", "prompt");
    upstream.call().await.ok("words");
    Reply::of(pending).await;
    assert!(scene.report(0).await.usage.is_some());
}

#[tokio::test]
async fn a_drain_waits_briefly_and_settles_all() {
    let (scene, mut upstream) = Scene::start(Wire::Plain).await;
    let _pending = [scene.post("/", "a"), scene.post("/", "b")];
    let (prompt, _silent) = (upstream.call().await, upstream.call().await);
    let mut drain = Box::pin(scene.gateway.drain());
    assert!((&mut drain).now_or_never().is_none());
    assert_eq!(Reply::of(scene.get("/")).await.refusal(), (503, "sandbox_stopping"));
    prompt.ok("");
    scene.report(0).await;
    skip(3).await;
    drain.await;
    let fates: Vec<_> = scene.desk().reports.iter().map(|report| report.fate).collect();
    assert_eq!(fates, [Fate::Answered(200), Fate::Unknown]);
}
