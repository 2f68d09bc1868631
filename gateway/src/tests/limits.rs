//! Hitting a limit disturbs no other request.

use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::scene::*;
use super::upstream::*;
use crate::limits;
use crate::pipe::Pipe;

async fn still_serves(scene: &Scene, upstream: &mut Upstream) {
    let pending = scene.get("/");
    upstream.call().await.ok("fine");
    assert_eq!(Reply::of(pending).await.body, "fine");
}

#[tokio::test]
async fn oversized_and_malformed_heads_are_refused_and_recorded() {
    let (scene, mut upstream) = Scene::start(Wire::Plain).await;
    let reply = Reply::of(scene.send("GET /", &[("x", &"a".repeat(70_000))], text(""))).await;
    assert_eq!(reply.refusal(), (431, "head_too_large"));
    let endless = format!("GET / HTTP/1.1\r\nX: {}", "a".repeat(1 << 20));
    assert!(scene.raw(&endless).await.starts_with("HTTP/1.1 431"));
    assert!(scene.raw("\x16\x03\x01 not HTTP\r\n\r\n").await.starts_with("HTTP/1.1 400"));
    scene.until(|desk| desk.refused == ["head_too_large", "head_too_large", "bad_request"]).await;
    still_serves(&scene, &mut upstream).await;
}

#[tokio::test]
async fn a_stalled_client_is_dropped() {
    for wire in [Wire::Plain, Wire::Tls] {
        let (scene, mut upstream) = Scene::start(wire).await;
        let mut stalled = scene.connect();
        still_serves(&scene, &mut upstream).await;
        skip(125).await;
        assert!(stalled.read_u8().await.is_err());
    }
}

#[tokio::test]
async fn a_buffered_body_is_bounded_in_size_and_time() {
    let (scene, mut upstream) = Scene::start(Wire::Plain).await;
    scene.set(|desk| desk.buffer = true);
    let (feed, endless) = Pipe::starting_with(Bytes::new());
    let pending = scene.send("POST /", &[], endless);
    let piece = Bytes::from(vec![0; 1 << 20]);
    while !pending.is_finished() && feed.send(piece.clone()).await {}
    assert_eq!(Reply::of(pending).await.refusal(), (413, "body_too_large"));

    let (_feed, stalled) = Pipe::starting_with("a".into());
    let pending = scene.send("POST /", &[], stalled);
    skip(65).await;
    assert_eq!(Reply::of(pending).await.refusal(), (408, "body_timeout"));

    let all = u32::try_from(limits::BUFFERED_TOTAL / limits::SLICE).unwrap();
    let _others = scene.gateway.memory.try_acquire_many(all).unwrap();
    assert_eq!(Reply::of(scene.post("/", "a")).await.refusal(), (503, "gateway_busy"));
    still_serves(&scene, &mut upstream).await;
}

#[tokio::test]
async fn connections_and_exchanges_are_counted() {
    let (scene, mut upstream) = Scene::start(Wire::Plain).await;
    let mut open: Vec<_> = (0..limits::CONNECTIONS).map(|_| scene.connect()).collect();
    assert_eq!(scene.raw("").await, "");

    let (waiting, spare) = open.split_at_mut(limits::EXCHANGES as usize);
    for stream in waiting.iter_mut() {
        stream.write_all(b"PUT / HTTP/1.1\r\nContent-Length: 1\r\n\r\n").await.unwrap();
    }
    scene.until(|desk| desk.admitted.len() == waiting.len()).await;
    spare[0].write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    assert!(read_head(&mut spare[0]).await.starts_with("HTTP/1.1 503"));
    assert_eq!(scene.desk().refused, ["gateway_busy"; 2]);

    waiting[0].write_all(b"x").await.unwrap();
    upstream.call().await.ok("");
    assert!(read_head(&mut waiting[0]).await.starts_with("HTTP/1.1 200"));
}

#[tokio::test]
async fn a_client_that_does_not_read_holds_back_only_its_own_reply() {
    for wire in WIRES {
        let (scene, mut upstream) = Scene::start(wire).await;
        let pending = scene.get("/");
        let feed = upstream.call().await.stream(&[]);
        let _unread = body_of(pending).await;
        let piece = Bytes::from(vec![0; 1 << 20]);
        tokio::spawn(async move { while feed.send(piece.clone()).await {} });
        scene.until(|desk| !desk.received.is_empty()).await;
        skip(5).await;
        still_serves(&scene, &mut upstream).await;
        assert!(scene.desk().received.len() < 4 << 20);
    }
}
