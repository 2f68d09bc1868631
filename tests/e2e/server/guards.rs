//! Requests that are malformed, too large, too many or from another site, and TLS.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::Server;
use crate::lab::Lab;

/// The status of `api ARGUMENTS`, which must come with a reason.
#[track_caller]
fn refusal(lab: &Lab, server: &Server, arguments: &str) -> u16 {
    let said = server.script(lab, &format!("api {arguments} -w '%{{http_code}}'")).ok();
    let (body, status) = said.split_at(said.len() - 3);
    let body: Value = body.parse().unwrap_or_else(|_| panic!("{arguments}: {said}"));
    assert!(
        body["error"]["message"].as_str().is_some_and(|it| !it.is_empty()),
        "{arguments}: {said}"
    );
    status.parse().unwrap()
}

#[test]
fn a_bad_request_is_told_why() {
    let lab = Lab::with_computer();
    let server = Server::start(&lab, "");
    lab.write("large", vec![b' '; 10 << 20]);
    lab.write("deep", format!("{{\"command\": {}", "[".repeat(100_000)));
    let (runs, long) = ("/v1/computers/c/sessions/main/runs", "a".repeat(40_000));
    for (arguments, status) in [
        ("/v1/nothing".to_owned(), 404),
        ("/v1/computers/%ff".into(), 404),
        ("/v1/computers/c/grants -X DELETE".into(), 405),
        ("/v1/computers/c/log?last=many".into(), 400),
        ("/v1/computers/c/log?action=dance".into(), 400),
        ("/v1/computers/c/why".into(), 400),
        ("/v1/computers/c/sessions/..%2Fx/start -X POST".into(), 400),
        ("/v1/computers/c/sessions/main/socket".into(), 400),
        (format!("{runs} --json '{{'"), 400),
        (format!("{runs} --json '{{\"comand\": []}}'"), 422),
        (format!("{runs} --json @deep"), 422),
        (format!("{runs} -d '{{}}'"), 415),
        (format!("{runs} --json @large"), 413),
        (format!("{runs} --json @large -H Expect: -H 'transfer-encoding: chunked'"), 413),
        (format!("/v1/computers?{long}"), 414),
        (format!("/v1/computers -H 'a: {long}'"), 431),
    ] {
        assert_eq!(refusal(&lab, &server, &arguments), status, "{arguments:.100}");
    }
    assert_eq!(lab.log("--action run"), Vec::<Value>::new());
}

#[test]
fn a_page_of_another_site_is_refused_even_with_a_key() {
    let lab = Lab::with_computer();
    let server = Server::start(&lab, "");
    let upgrade = "/v1/computers/c/sessions/main/socket -H 'connection: upgrade' \
        -H 'upgrade: websocket' -H 'sec-websocket-version: 13' -H 'sec-websocket-key: bWFkZSB1cCBmb3IgdGVzdA=='";
    for request in ["/v1/computers", "/v1/computers -X OPTIONS", "/", upgrade] {
        for headers in [
            "-H 'origin: https://other.test'",
            "-H 'origin: http://127.0.0.1:1'",
            "-H 'origin: null'",
            "-H 'host: rebound.test' -H 'origin: http://rebound.test'",
            "-H 'host: rebound.test'",
        ] {
            assert_eq!(refusal(&lab, &server, &format!("{request} {headers}")), 403, "{headers}");
        }
    }
    let own = server.script(&lab, "api /v1/computers -fi -H \"origin: $URL\"").ok();
    assert!(own.contains("nosniff") && !own.contains("access-control"), "{own}");
}

#[test]
fn rates_are_limited_for_each_key_and_for_wrong_ones() {
    let lab = Lab::new();
    let server = Server::start(&lab, "--rate 1");
    let statuses = |key: &str, count: u32| {
        let ask = format!("api '/v1/key?[1-{count}]' -o /dev/null -w '%{{http_code}}\\n'");
        server.script(&lab, &format!("KEY={key}; {ask} | sort -u")).ok()
    };
    assert_eq!(statuses(&server.key, 200), "200\n429");
    assert_eq!(statuses("e2b_00", 1000), "401\n429");
    assert_eq!(statuses(&lab.arc("token create").ok(), 5), "200");
}

#[test]
fn slow_and_silent_clients_hold_up_nobody() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let lab = Lab::with_computer();
    let server = Server::start(&lab, "");
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let send = |text: &str| {
        let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
        stream.write_all(text.as_bytes()).map(|()| stream).unwrap()
    };
    let head = |route: &str, key: &str| {
        format!("{route} HTTP/1.1\r\nhost: localhost\r\nx-api-key: {key}\r\n")
    };
    let status = |stream: &mut TcpStream| {
        let mut start = [0; 12];
        stream
            .read_exact(&mut start)
            .map(|()| String::from_utf8_lossy(&start[9..]).into_owned())
            .unwrap()
    };

    let greedy = lab.arc("token create").ok();
    let follow = head("GET /v1/computers/c/log?follow=true", &greedy) + "\r\n";
    let mut streams: Vec<TcpStream> = (0..512).map(|_| send(&follow)).collect();
    streams.iter_mut().for_each(|stream| assert_eq!(status(stream), "200"));
    assert_eq!(status(&mut send(&follow)), "429");

    let post = head("POST /v1/computers/c/sessions", &server.key);
    let mut slow =
        send(&format!("{post}content-type: application/json\r\ncontent-length: 2\r\n\r\n{{"));
    // Together they are more than the server keeps open.
    let _silent: Vec<TcpStream> = (0..1700).map(|_| send("GET /v1/hea")).collect();
    assert_eq!(server.ok(&lab, "GET /v1/computers/c", None)["name"], "c");
    slow.write_all(b"}").unwrap();
    assert_eq!(status(&mut slow), "201");
}

#[test]
fn keys_cross_a_network_only_under_tls() {
    let lab = Lab::new();
    lab.arc("serve --listen 0.0.0.0:0").fails(2, "--tls-cert");
    lab.arc("serve --behind-proxy http://arc.test").fails(2, "HTTPS");
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    lab.write("cert", made.cert.pem());
    lab.write("key", made.signing_key.serialize_pem());
    lab.write("other", rcgen::KeyPair::generate().unwrap().serialize_pem());
    lab.arc("serve --tls-cert cert --tls-key other").fails(2, "cannot serve TLS");
    lab.arc("serve --tls-cert cert --tls-key cert").fails(2, "cannot read cert");

    let server = Server::start(&lab, "--tls-cert cert --tls-key key");
    assert!(server.url.starts_with("https://"));
    assert_eq!(
        server.script(&lab, "api /v1/computers --cacert cert -H \"origin: $URL\"").ok(),
        "[]"
    );
    drop(server);

    // A proxy's URL does not say which port was picked. No other test takes ports at this address.
    let address = std::net::TcpListener::bind("127.0.0.2:0").unwrap().local_addr().unwrap();
    let mut server =
        Server::start(&lab, &format!("--listen {address} --behind-proxy https://arc.test/"));
    assert_eq!(std::mem::replace(&mut server.url, format!("http://{address}")), "https://arc.test");
    let through = "api /v1/computers -H 'host: arc.test' -H 'origin: https://arc.test'";
    assert_eq!(server.script(&lab, through).ok(), "[]");
    assert_eq!(refusal(&lab, &server, "/v1/computers -H 'host: other.test'"), 403);
}
