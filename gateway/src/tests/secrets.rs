//! A secret goes out in credential headers only, and never comes back.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use bytes::Bytes;
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use hyper::HeaderMap;
use tokio::io::AsyncWriteExt;

use super::scene::*;
use super::upstream::*;
use crate::decode::Decoder;
use crate::pipe::Pipe;
use crate::scrub::Echoes;
use crate::*;

pub(super) fn gzip(bytes: &[u8]) -> Bytes {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap().into()
}

fn stars() -> String {
    "*".repeat(SECRET.len())
}

#[tokio::test]
async fn the_placeholder_is_swapped_in_credential_headers_only() {
    let (scene, mut upstream) = Scene::start(Wire::Tls).await;
    scene.give_secret();
    let swapped = ["authorization", "cookie", "x-api-key", "apikey", "private-token", "x-auth"];
    let kept = ["user-agent", "idempotency-key", "sec-websocket-key", "x-amz-meta-key", "x-author"];
    let headers: Vec<_> = swapped.iter().chain(&kept).map(|name| (*name, PLACEHOLDER)).collect();
    let _pending = scene.send(&format!("POST /{PLACEHOLDER}"), &headers, text(PLACEHOLDER));
    let mut call = upstream.call().await;
    assert_eq!(swapped.map(|name| call.header(name)), [Some(SECRET); 6]);
    assert_eq!(kept.map(|name| call.header(name)), [Some(PLACEHOLDER); 5]);
    assert!(call.request.uri().path().ends_with(PLACEHOLDER));
    assert_eq!(call.body().await.unwrap(), PLACEHOLDER);
}

#[tokio::test]
async fn basic_authentication_is_swapped_and_its_echo_hidden() {
    let (scene, mut upstream) = Scene::start(Wire::Plain).await;
    scene.give_secret();
    for login in ["x:{}", "xy:{}", "xyz:{}", "{}:", "{}:{}"] {
        let encode = |key| STANDARD.encode(login.replace("{}", key));
        let value = format!("Basic {}", encode(PLACEHOLDER));
        let pending = scene.send("GET /", &[("authorization", &value)], text(""));
        let call = upstream.call().await;
        assert_eq!(call.header("authorization").unwrap(), format!("Basic {}", encode(SECRET)));
        call.ok(&encode(SECRET));
        assert_eq!(Reply::of(pending).await.body, "*".repeat(encode(SECRET).len()));
    }
}

#[tokio::test]
async fn an_echo_is_hidden_in_the_status_line_and_headers() {
    let (listener, port) = listen().await;
    let scene = Scene::new(Service::Http, route_to(port), Egress::default());
    scene.give_secret();
    let upstream = async {
        let (mut stream, _) = listener.accept().await.unwrap();
        assert!(!read_head(&mut stream).await.contains("Range"));
        let reply = format!("HTTP/1.1 401 {SECRET}\r\nX-Echo: <{SECRET}>\r\n\r\n{SECRET}");
        stream.write_all(reply.as_bytes()).await.unwrap();
    };
    let client = scene.raw("GET / HTTP/1.1\r\nRange: bytes=0-3\r\nConnection: close\r\n\r\n");
    let (reply, ()) = tokio::join!(client, upstream);
    assert!(reply.starts_with("HTTP/1.1 401 Unauthorized\r\n"));
    assert_eq!(reply.matches(&stars()).count(), 2, "{reply}");
    assert_eq!(scene.desk().received, stars().as_bytes());
}

#[tokio::test]
async fn an_echo_is_hidden_when_compressed_and_split() {
    let plain = format!("a {SECRET} z sk-");
    let mut deflate = ZlibEncoder::new(Vec::new(), Compression::fast());
    deflate.write_all(plain.as_bytes()).unwrap();
    let (start, end) = plain.as_bytes().split_at(9);
    for (coding, body) in [
        ("identity", plain.clone().into_bytes()),
        ("gzip", [gzip(start), gzip(end)].concat()),
        ("deflate", deflate.finish().unwrap()),
    ] {
        let (scene, mut upstream) = Scene::start(Wire::Plain).await;
        scene.give_secret();
        let pending = scene.get("/");
        let feed = upstream.call().await.stream(&[("content-encoding", coding)]);
        let reply = tokio::spawn(Reply::of(pending));
        for byte in body {
            feed.send(vec![byte].into()).await;
        }
        feed.end(None).await;
        assert_eq!(reply.await.unwrap().body, format!("a {} z sk-", stars()));
    }
}

#[tokio::test]
async fn a_compressed_event_is_not_delayed() {
    let (scene, mut upstream) = Scene::start(Wire::Plain).await;
    scene.give_secret();
    let pending = scene.get("/");
    let feed = upstream.call().await.stream(&[("content-encoding", "gzip")]);
    let mut body = body_of(pending).await;
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    for event in ["data: 1\n\n", "data: 2\n\n"] {
        encoder.write_all(event.as_bytes()).unwrap();
        encoder.flush().unwrap();
        feed.send(std::mem::take(encoder.get_mut()).into()).await;
        assert_eq!(next(&mut body).await, event);
    }
}

#[tokio::test]
async fn an_encoding_is_refused_only_where_it_could_hide_a_secret() {
    let (scene, mut upstream) = Scene::start(Wire::Plain).await;
    let pending = scene.get("/");
    upstream.call().await.answer(200, &[("content-encoding", "br")], text("opaque"));
    assert_eq!(Reply::of(pending).await.body, "opaque");

    scene.give_secret();
    for header in [
        ("content-encoding", "br"),
        ("content-encoding", "gzip, gzip"),
        ("grpc-encoding", "gzip"),
        ("transfer-encoding", "gzip, chunked"),
    ] {
        let pending = scene.get("/");
        upstream.call().await.answer(200, &[header], Pipe::whole(gzip(SECRET.as_bytes())));
        assert_eq!(Reply::of(pending).await.refusal(), (502, "reply_illegible"));
    }
}

#[test]
fn a_bomb_is_decoded_in_small_pieces_and_a_cut_one_fails() {
    let coding = ("content-encoding".parse().unwrap(), "gzip".parse().unwrap());
    let mut decoder = Decoder::for_reply(&mut HeaderMap::from_iter([coding])).unwrap().unwrap();
    let mut input = gzip(&vec![0; 4 << 20]);
    input.truncate(input.len() - 4);
    let mut total = 0;
    while !input.is_empty() {
        let piece = decoder.step(&mut input).unwrap().len();
        assert!(piece < 1200 << 10);
        total += piece;
    }
    assert_eq!(total, 4 << 20);
    assert!(decoder.finish().is_err());
}

#[test]
fn escaped_and_encoded_echoes_are_hidden() {
    let mut echoes = Echoes::default();
    echoes.add(SECRET);
    let left = |echo: &str| {
        echoes.scrub(echo.to_owned().into()).iter().filter(|&&byte| byte != b'*').count()
    };
    for echo in [
        "sk-made%2Fup%2BKey%3D9f8e7d6c",
        "sk-made%2fup%2bKey%3d9f8e7d6c",
        "sk-made/up%2BKey%3D9f8e7d6c",
        r"sk-made\/up+Key=9f8e7d6c",
        concat!(r"sk-made/up\", "u002BKey=9f8e7d6c"),
        concat!(r"sk-made/up+Key\", "u003d9f8e7d6c"),
    ] {
        assert_eq!(left(echo), 0, "{echo}");
    }
    for before in ["", "a", "ab"] {
        let text = format!("{before}{SECRET}!");
        assert!(left(&STANDARD.encode(&text)) <= 8 && left(&URL_SAFE_NO_PAD.encode(&text)) <= 8);
    }
}

#[tokio::test]
async fn a_secret_shows_in_no_error() {
    let (scene, upstream) = Scene::start(Wire::Plain).await;
    let credential = Credential::fixed(PLACEHOLDER.into(), format!("{SECRET}\r\nX: y").into());
    scene.clerk.route.lock().credential = Some(credential);
    let reply = Reply::of(scene.send("GET /", &[("x-api-key", PLACEHOLDER)], text(""))).await;
    assert_eq!(reply.refusal(), (403, "secret_unusable"));
    let shown =
        format!("{} {:?} {:?}", reply.body, scene.report(0).await, scene.clerk.route.lock());
    assert!(!shown.contains(SECRET));
    assert_eq!(upstream.connections(), 0);
}
