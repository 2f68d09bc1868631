//! WebSockets and tunnels.

use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Data, OpCode};
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{WebSocketStream, accept_async, client_async};

use super::scene::*;
use super::upstream::*;
use crate::*;

type Client = WebSocketStream<DuplexStream>;
type Server = WebSocketStream<TcpStream>;

async fn sockets() -> (Scene, Client, Server) {
    let (listener, port) = listen().await;
    let scene = Scene::new(Service::Http, route_to(port), Egress::default());
    scene.give_secret();
    let (client, server) = open(&scene, &listener).await;
    (scene, client, server)
}

async fn open(scene: &Scene, listener: &TcpListener) -> (Client, Server) {
    let server = async { accept_async(listener.accept().await.unwrap().0).await.unwrap() };
    let (client, server) =
        tokio::join!(client_async("ws://x/v1/responses", scene.connect()), server);
    (client.unwrap().0, server)
}

async fn close_code(client: &mut Client) -> CloseCode {
    let Message::Close(Some(frame)) = client.next().await.unwrap().unwrap() else { panic!() };
    frame.code
}

#[tokio::test]
async fn messages_are_carried_scrubbed_and_metered() {
    let (scene, mut client, mut server) = sockets().await;
    assert_eq!(scene.desk().admitted, ["WebSocket GET /v1/responses"]);
    client.send("hello".into()).await.unwrap();
    assert_eq!(server.next().await.unwrap().unwrap(), "hello".into());

    let (start, end) = SECRET.split_at(5);
    for (piece, data, last) in [(start, Data::Text, false), (end, Data::Continue, true)] {
        server.send(Message::Frame(Frame::message(piece, OpCode::Data(data), last))).await.unwrap();
    }
    assert_eq!(client.next().await.unwrap().unwrap(), "*".repeat(SECRET.len()).into());

    let usage = r#"{"type":"response.completed","response":{"usage":{"input_tokens":3,"output_tokens":4}}}"#;
    server.send(usage.into()).await.unwrap();
    server.close(None).await.unwrap();
    assert!(client.next().await.unwrap().unwrap().is_text());
    assert!(client.next().await.unwrap().unwrap().is_close());
    let report = scene.desk().reports[0].clone();
    assert_eq!((report.fate, report.failure), (Fate::Answered(101), None));
    assert_eq!(report.usage.unwrap().output, 4);
    assert_eq!(scene.desk().sent, b"hello");
}

#[tokio::test]
async fn a_clients_close_is_passed_on_and_answered() {
    let (scene, mut client, mut server) = sockets().await;
    client.close(None).await.unwrap();
    assert!(server.next().await.unwrap().unwrap().is_close());
    assert!(client.next().await.unwrap().unwrap().is_close());
    assert_eq!(scene.report(0).await.failure, None);
}

#[tokio::test]
async fn a_message_over_budget_does_not_leave() {
    let (scene, mut client, mut server) = sockets().await;
    scene.set(|desk| desk.allowance = Some(3));
    client.send("four".into()).await.unwrap();
    assert_eq!(close_code(&mut client).await, CloseCode::Policy);
    assert!(server.next().await.unwrap().unwrap().is_close());
}

#[tokio::test]
async fn a_quiet_websocket_lasts_until_it_is_withdrawn() {
    let (scene, mut client, _server) = sockets().await;
    skip(20 * 60).await;
    scene.set(|desk| desk.withdrawn = true);
    assert_eq!(close_code(&mut client).await, CloseCode::Policy);
}

#[tokio::test]
async fn an_oversized_message_ends_its_websocket() {
    let (_scene, mut client, _server) = sockets().await;
    let header = [&[0x82, 0xff][..], &(17_u64 << 20).to_be_bytes(), &[0; 4]].concat();
    client.get_mut().write_all(&header).await.unwrap();
    assert_eq!(close_code(&mut client).await, CloseCode::Size);
}

const LARGE: usize = limits::SLICE * 5 / 2;

/// A gateway whose WebSockets have room for one `LARGE` message in all.
async fn cramped() -> (Scene, TcpListener) {
    let (listener, port) = listen().await;
    let scene = Scene::new(Service::Http, route_to(port), Egress::default());
    scene.gateway.messages.forget_permits(limits::MESSAGES_TOTAL / limits::SLICE - 2);
    (scene, listener)
}

async fn passes(client: &mut Client, server: &mut Server, bytes: usize) -> bool {
    let (_, heard) = tokio::join!(client.send(vec![0; bytes].into()), server.next());
    heard.unwrap().unwrap().len() == bytes
}

#[tokio::test]
async fn websockets_share_room_for_their_largest_messages_until_they_close() {
    let (scene, listener) = cramped().await;
    let (mut first, mut its_server) = open(&scene, &listener).await;
    for _ in 0..3 {
        assert!(passes(&mut first, &mut its_server, LARGE).await);
    }

    let (mut second, mut server) = open(&scene, &listener).await;
    let small = || futures_util::stream::repeat(Message::from(vec![0; limits::SLICE - 1])).take(9);
    let (mut sent, heard) = (small().map(Ok), second.by_ref().take(9).map(Result::unwrap));
    let (_, heard) = tokio::join!(server.send_all(&mut sent), heard.collect::<Vec<_>>());
    assert!(heard == small().collect::<Vec<_>>().await);
    server.send(vec![0; LARGE].into()).await.unwrap();
    assert_eq!(close_code(&mut second).await, CloseCode::Error);
    assert!(scene.report(0).await.failure.unwrap().contains("large messages"));

    drop(first);
    while let Some(Ok(_)) = its_server.next().await {}
    let (mut third, mut server) = open(&scene, &listener).await;
    assert!(passes(&mut third, &mut server, LARGE).await);
}

#[tokio::test]
async fn pongs_take_room_only_while_they_are_not_read() {
    let (scene, listener) = cramped().await;
    let (mut client, mut server) = open(&scene, &listener).await;
    tokio::spawn(async move { while let Some(Ok(_)) = server.next().await {} });
    let ping = [&[0x89, 0x80 | 125][..], &[0; 4 + 125]].concat();
    for _ in 0..2_000 {
        client.get_mut().write_all(&ping).await.unwrap();
        assert!(client.next().await.unwrap().unwrap().is_pong());
    }
    let _ = client.get_mut().write_all(&ping.repeat(20_000)).await;
    assert!(scene.desk().reports[0].failure.as_ref().unwrap().contains("large messages"));
}

#[tokio::test]
async fn an_upstream_may_decline_a_websocket_but_not_impose_one() {
    let (scene, mut upstream) = Scene::start(Wire::Plain).await;
    let decline = async { upstream.call().await.answer(426, &[], text("")) };
    let (opened, ()) = tokio::join!(client_async("ws://x/", scene.connect()), decline);
    assert!(matches!(opened, Err(Error::Http(reply)) if reply.status() == 426));

    let pending = scene.get("/");
    upstream.call().await.answer(101, &[("upgrade", "websocket")], text(""));
    assert_eq!(Reply::of(pending).await.refusal(), (502, "upstream_failed"));
}

#[tokio::test]
async fn a_tunnel_passes_a_half_close() {
    let (listener, port) = listen().await;
    let scene = Scene::new(Service::Tcp, route_to(port), Egress::default());
    let mut client = scene.connect();
    client.write_all(b"question").await.unwrap();
    client.shutdown().await.unwrap();
    let (mut server, _) = listener.accept().await.unwrap();
    let mut heard = String::new();
    server.read_to_string(&mut heard).await.unwrap();
    server.write_all(b"answer").await.unwrap();
    drop(server);
    client.read_to_string(&mut heard).await.unwrap();
    assert_eq!(heard, "questionanswer");
    assert_eq!(scene.desk().admitted, ["Tunnel  /"]);
    assert_eq!(
        scene.desk().reports,
        [Report { fate: Fate::Connected, failure: None, usage: None }]
    );
}

#[tokio::test]
async fn a_quiet_tunnel_is_cut_when_withdrawn() {
    let (listener, port) = listen().await;
    let scene = Scene::new(Service::Tcp, route_to(port), Egress::default());
    let mut client = scene.connect();
    let (mut server, _) = listener.accept().await.unwrap();
    scene.set(|desk| desk.withdrawn = true);
    assert!(client.read_u8().await.is_err() && server.read_u8().await.is_err());
    assert!(scene.report(0).await.failure.unwrap().starts_with("revoked"));
}
