//! The host's own proxy.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::scene::*;
use super::upstream::*;
use crate::proxy::Proxy;
use crate::*;

const LOGIN: &str = "Proxy-Authorization: Basic bWU6cEBzcw==\r\n";

/// Loopback never goes through a proxy, so the target is the proxy's own port at 0.0.0.0. Even
/// a gateway that went round the proxy would reach only this test.
async fn behind_proxy(service: Service) -> (Scene, TcpListener) {
    let (listener, port) = listen().await;
    let url = Some(format!("http://me:p%40ss@127.0.0.1:{port}/"));
    let egress = Egress { https_proxy: url.clone(), http_proxy: url, ..Egress::default() };
    let mut scene = Scene::new(service, Route { allow_private: true, ..Route::default() }, egress);
    scene.target = Target { host: "0.0.0.0".into(), port };
    (scene, listener)
}

#[tokio::test]
async fn a_tunnel_goes_through_the_proxy_and_loses_no_greeting() {
    let (scene, listener) = behind_proxy(Service::Tcp).await;
    let mut client = scene.connect();
    let (mut stream, _) = listener.accept().await.unwrap();
    let head = read_head(&mut stream).await;
    assert!(head.starts_with(&format!("CONNECT 0.0.0.0:{} ", scene.target.port)));
    assert!(head.contains(LOGIN));
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\nSSH-2.0").await.unwrap();
    drop(stream);
    let mut greeting = String::new();
    client.read_to_string(&mut greeting).await.unwrap();
    assert_eq!(greeting, "SSH-2.0");
}

#[tokio::test]
async fn https_is_verified_inside_the_proxys_tunnel() {
    let (scene, listener) = behind_proxy(Service::Https).await;
    let authority = Authority::generate("upstream").unwrap();
    let route = Route {
        ca_pem: Some(authority.certificate_pem().into()),
        ..scene.clerk.route.lock().clone()
    };
    let to = dial::Destination::new(&scene.target, Service::Https, &route);
    let proxy = async {
        let (mut stream, _) = listener.accept().await.unwrap();
        assert!(read_head(&mut stream).await.starts_with("CONNECT "));
        stream.write_all(b"HTTP/1.0 200 Connection established\r\n\r\n").await.unwrap();
        tokio_rustls::TlsAcceptor::from(authority.server("0.0.0.0").unwrap()).accept(stream).await
    };
    let (dialled, _stream) =
        tokio::join!(scene.gateway.dialler.dial(&to, trust::Offer::Both), proxy);
    assert!(dialled.unwrap().http2);
}

#[tokio::test]
async fn plain_http_is_handed_to_a_proxy_that_will_not_tunnel_it() {
    let (scene, listener) = behind_proxy(Service::Http).await;
    let pending = scene.get("/a");
    let url = format!("GET http://0.0.0.0:{}/a ", scene.target.port);
    for (start, reply) in [("CONNECT", "403 No\r\n\r\n"), (&url, "200 OK\r\n\r\nforwarded")] {
        let (mut stream, _) = listener.accept().await.unwrap();
        let head = read_head(&mut stream).await;
        assert!(head.starts_with(start) && head.contains(LOGIN), "{head}");
        stream.write_all(format!("HTTP/1.1 {reply}").as_bytes()).await.unwrap();
    }
    assert_eq!(Reply::of(pending).await.body, "forwarded");
}

#[tokio::test]
async fn a_proxys_refusal_shows_neither_its_words_nor_the_password() {
    let (scene, listener) = behind_proxy(Service::Http).await;
    let pending = scene.get("/");
    let (mut stream, _) = listener.accept().await.unwrap();
    read_head(&mut stream).await;
    stream.write_all(b"HTTP/1.1 407 p@ss\r\n\r\n").await.unwrap();
    let reply = Reply::of(pending).await;
    assert_eq!(reply.refusal(), (502, "upstream_unreachable"));
    assert!(reply.body.contains("407") && !reply.body.contains("p@ss"));
}

#[test]
fn loopback_and_exceptions_skip_the_proxy() {
    let mut egress = Egress {
        https_proxy: Some("proxy.test:3128".into()),
        no_proxy: Some(".a.test, B.test:443,c.test:8443,10.0.0.0/8,[fd00::1]".into()),
        ..Egress::default()
    };
    let choose = |egress: &Egress, host: &str| {
        Proxy::choose(egress, &Target { host: host.into(), port: 443 }, Service::Https)
    };
    for host in
        ["localhost", "127.0.0.2", "::1", "a.test", "x.a.test", "b.test", "10.1.2.3", "fd00::1"]
    {
        assert!(choose(&egress, host).unwrap().is_none(), "{host}");
    }
    for host in ["xa.test", "c.test", "11.0.0.1"] {
        assert_eq!(choose(&egress, host).unwrap().unwrap().target.port, 3128);
    }
    egress.https_proxy = Some("socks5://proxy.test".into());
    assert!(choose(&egress, "x.test").is_err());
}
