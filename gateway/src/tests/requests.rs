//! What arrives upstream, and what comes back.

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::HeaderMap;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::scene::*;
use super::upstream::*;
use crate::pipe::Pipe;
use crate::*;

#[tokio::test]
async fn a_request_goes_to_its_target_as_it_was_written() {
    for wire in WIRES {
        let (scene, mut upstream) = Scene::start(wire).await;
        let headers = [("host", "other.test"), ("x_forwarded_host", "other.test"), ("x-a", "b")];
        let pending = scene.send("PUT /@scope%2fname?q=%41", &headers, text("ping"));
        let mut call = upstream.call().await;
        assert_eq!(call.request.uri().path_and_query().unwrap(), "/@scope%2fname?q=%41");
        assert_eq!(call.header("host").or(call.request.uri().host()), Some(HOST));
        assert_eq!((call.header("x_forwarded_host"), call.header("x-a")), (None, Some("b")));
        assert_eq!(call.body().await.unwrap(), "ping");
        call.ok("pong");
        assert_eq!(Reply::of(pending).await.body, "pong");

        let desk = scene.desk();
        assert_eq!(desk.admitted, ["Plain PUT /@scope/name"]);
        assert_eq!((&desk.sent[..], &desk.received[..]), (&b"ping"[..], &b"pong"[..]));
        assert_eq!(
            desk.reports,
            [Report { fate: Fate::Answered(200), failure: None, usage: None }]
        );
    }
}

#[tokio::test]
async fn an_absolute_url_chooses_no_host_and_h2c_is_ignored() {
    let (scene, mut upstream) = Scene::start(Wire::Plain).await;
    let mut stream = scene.connect();
    let head = "GET http://other.test/a?b HTTP/1.1\r\nUpgrade: h2c\r\nConnection: upgrade\r\n\r\n";
    stream.write_all(head.as_bytes()).await.unwrap();
    let call = upstream.call().await;
    assert_eq!(call.request.uri(), "/a?b");
    assert_eq!((call.header("host"), call.header("upgrade")), (Some(HOST), None));
}

#[tokio::test]
async fn what_cannot_be_judged_is_refused_before_admission() {
    let (scene, upstream) = Scene::start(Wire::Plain).await;
    for (line, header, kind) in [
        ("GET /a/..%2fb", "A: b", "ambiguous_path"),
        ("CONNECT other.test:443", "A: b", "method_refused"),
        ("TRACE /", "A: b", "method_refused"),
        ("OPTIONS *", "A: b", "bad_request"),
        ("GET /", "X-HTTP-Method-Override: DELETE", "bad_request"),
        ("GET /", "Upgrade: SPDY/3.1", "bad_request"),
        ("POST /", "Upgrade: websocket", "bad_request"),
    ] {
        let reply =
            scene.raw(&format!("{line} HTTP/1.1\r\nConnection: close\r\n{header}\r\n\r\n")).await;
        assert!(reply.contains(kind) && reply.contains("X-Should-Retry: false"), "{reply}");
        assert_eq!(scene.desk().refused.last(), Some(&kind));
    }
    assert!(scene.desk().admitted.is_empty());
    assert_eq!(upstream.connections(), 0);
}

#[tokio::test]
async fn an_ungranted_target_is_closed() {
    let (mut scene, _upstream) = Scene::start(Wire::Plain).await;
    scene.target.host = "ungranted.test".into();
    assert_eq!(scene.raw("GET / HTTP/1.1\r\n\r\n").await, "");
}

#[tokio::test]
async fn a_refusal_reaches_a_client_that_writes_all_before_it_reads() {
    let (scene, upstream) = Scene::start(Wire::Plain).await;
    scene.set(|desk| desk.deny = true);
    let mut stream = scene.connect();
    stream.write_all(b"POST / HTTP/1.1\r\nContent-Length: 2000000\r\n\r\n").await.unwrap();
    stream.write_all(&vec![0; 2_000_000]).await.unwrap();
    assert!(read_head(&mut stream).await.starts_with("HTTP/1.1 403"));
    let expected = r#"{"error":{"grant":"g1","message":"No.","type":"not_granted"}}"#;
    let reply = Reply::of(scene.get("/")).await;
    let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
    assert_eq!(json(&reply.body), json(expected));
    assert_eq!(upstream.connections(), 0);
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let (scene, mut upstream) = Scene::start(Wire::Plain).await;
    let elsewhere = Upstream::start(Wire::Plain).await;
    let location = format!("http://127.0.0.1:{}/", elsewhere.port);
    let pending = scene.get("/");
    upstream.call().await.answer(302, &[("location", &location)], text(""));
    assert_eq!(Reply::of(pending).await.headers["location"], location);
    assert_eq!(elsewhere.connections(), 0);
}

#[tokio::test]
async fn a_granted_localhost_is_reached() {
    let (mut scene, mut upstream) = Scene::start(Wire::Plain).await;
    scene.target = Target { host: "localhost".into(), port: upstream.port };
    *scene.clerk.route.lock() = Route { allow_private: true, ..Route::default() };
    let pending = scene.get("/");
    upstream.call().await.ok("local");
    assert_eq!(Reply::of(pending).await.body, "local");
}

#[tokio::test]
async fn a_head_keeps_its_length() {
    for wire in WIRES {
        let (scene, mut upstream) = Scene::start(wire).await;
        let pending = scene.send("HEAD /", &[], text(""));
        upstream.call().await.answer(200, &[("content-length", "77")], text(""));
        assert_eq!(Reply::of(pending).await.headers["content-length"], "77");
        assert_eq!(scene.report(0).await.failure, None);
    }
}

#[tokio::test]
async fn bodies_stream_both_ways_at_once() {
    for wire in WIRES {
        let (scene, mut upstream) = Scene::start(wire).await;
        let (asking, body) = Pipe::starting_with(Bytes::new());
        let pending = scene.send("POST /", &[], body);
        let (mut questions, answering) = upstream.call().await.converse();
        let mut answers = body_of(pending).await;
        for word in ["one", "two"] {
            asking.send(word.into()).await;
            answering.send(next(&mut questions).await).await;
            assert_eq!(next(&mut answers).await, word);
        }
        asking.end(None).await;
        questions.collect().await.unwrap();
        answering.end(None).await;
        answers.collect().await.unwrap();
    }
}

#[tokio::test]
async fn large_bodies_arrive_whole() {
    let large: String = (0..200_000).map(|number| format!("{number},")).collect();
    for (wire, buffer) in WIRES.into_iter().flat_map(|wire| [(wire, false), (wire, true)]) {
        let (scene, mut upstream) = Scene::start(wire).await;
        scene.set(|desk| desk.buffer = buffer);
        let pending = scene.post("/", &large);
        let mut call = upstream.call().await;
        assert!(call.body().await.unwrap() == large);
        call.ok(&large);
        assert!(Reply::of(pending).await.body == large);
        assert!(scene.desk().sent == large.as_bytes());
        assert!(!buffer || scene.desk().bodies[0] == large);
    }
}

#[tokio::test]
async fn trailers_come_back_scrubbed() {
    let (scene, mut upstream) = Scene::start(Wire::Http2).await;
    scene.give_secret();
    let pending = scene.send("POST /Service/Call", &[("te", "trailers")], text("x"));
    let call = upstream.call().await;
    assert_eq!(call.header("te"), Some("trailers"));
    let trailers = [("grpc-message".parse().unwrap(), SECRET.parse().unwrap())];
    call.stream(&[]).end(Some(HeaderMap::from_iter(trailers))).await;
    let reply = body_of(pending).await.collect().await.unwrap();
    assert_eq!(reply.trailers().unwrap()["grpc-message"], "*".repeat(SECRET.len()));
}

#[tokio::test]
async fn a_client_is_told_to_continue_only_once_admitted() {
    let (scene, mut upstream) = Scene::start(Wire::Plain).await;
    let head = "POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n";
    let mut stream = scene.connect();
    stream.write_all(head.as_bytes()).await.unwrap();
    assert!(read_head(&mut stream).await.starts_with("HTTP/1.1 100"));
    stream.write_all(b"hi").await.unwrap();
    assert_eq!(upstream.call().await.body().await.unwrap(), "hi");

    scene.set(|desk| desk.deny = true);
    assert!(scene.raw(head).await.starts_with("HTTP/1.1 403"));
}

#[tokio::test]
async fn connections_are_reused_within_a_route_only() {
    for wire in WIRES {
        let (scene, mut upstream) = Scene::start(wire).await;
        for (round, connections) in [1, 1, 1, 2, 2].into_iter().enumerate() {
            if round == 3 {
                scene.give_secret();
            }
            let pending = scene.post("/", "x");
            let mut call = upstream.call().await;
            call.body().await.unwrap();
            call.ok("y");
            Reply::of(pending).await;
            assert_eq!(upstream.connections(), connections, "{wire:?}");
        }
    }
}

#[tokio::test]
async fn a_connection_that_the_upstream_closed_costs_no_request() {
    let (listener, port) = listen().await;
    let scene = Scene::new(Service::Http, route_to(port), Egress::default());
    for _ in 0..5 {
        let pending = scene.post("/", "x");
        let (mut stream, _) = listener.accept().await.unwrap();
        read_head(&mut stream).await;
        stream.read_u8().await.unwrap();
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok").await.unwrap();
        assert_eq!(Reply::of(pending).await.body, "ok");
    }
}

#[tokio::test]
async fn only_a_stream_that_was_turned_away_is_sent_again() {
    let (listener, port) = listen().await;
    let authority = Authority::generate("upstream").unwrap();
    let route = Route { ca_pem: Some(authority.certificate_pem().into()), ..route_to(port) };
    let scene = Scene::new(Service::Https, route, Egress::default());
    let pending = scene.post("/", "x");
    let acceptor = tokio_rustls::TlsAcceptor::from(authority.server(HOST).unwrap());
    for refuse in [true, false] {
        let stream = acceptor.accept(listener.accept().await.unwrap().0).await.unwrap();
        let mut connection = h2::server::handshake(stream).await.unwrap();
        let (_request, mut respond) = connection.accept().await.unwrap().unwrap();
        if refuse {
            respond.send_reset(h2::Reason::REFUSED_STREAM);
        } else {
            // This says that the stream was taken, and then hangs up with no answer.
            connection.abrupt_shutdown(h2::Reason::NO_ERROR);
        }
        tokio::spawn(async move { while let Some(Ok(_)) = connection.accept().await {} });
    }
    assert_eq!(Reply::of(pending).await.refusal(), (502, "upstream_failed"));
    assert_eq!(scene.report(0).await.fate, Fate::Unknown);
    assert_eq!(scene.desk().sent, b"x");
}
