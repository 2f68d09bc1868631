//! What a key reaches. These walk the OpenAPI file, so a new route is covered by itself.

use serde_json::{Value, json};

use super::Server;
use super::runs::Relayed;
use crate::lab::{Lab, eventually};

/// Every route that takes a key, as `METHOD PATH`.
fn keyed_routes(lab: &Lab, server: &Server) -> Vec<String> {
    let (file, mut open) = (server.ok(lab, "GET /v1/openapi.json", None), Vec::new());
    let mut keyed = Vec::new();
    for (path, item) in file["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            let list = if operation["security"] == json!([]) { &mut open } else { &mut keyed };
            list.push(format!("{} {path}", method.to_uppercase()));
        }
    }
    open.retain(|route| !route.starts_with("POST /v1/hooks/"));
    assert_eq!(open, ["GET /v1/health"]);
    assert!(keyed.len() > 30, "{keyed:?}");
    keyed
}

/// `route`, with `name` for its computer.
fn fill(route: &str, name: &str, run: &str) -> String {
    let known =
        [("{name}", name), ("{session}", "main"), ("{run}", run), ("{tag}", "t"), ("{id}", "1")];
    let filled = known.iter().fold(route.to_owned(), |route, (from, to)| route.replace(from, to));
    assert!(!filled.contains('{'), "give this test a value for {filled}");
    filled
}

fn body(route: &str) -> Option<Value> {
    (route.starts_with("POST") || route.starts_with("PUT")).then(|| json!({}))
}

#[test]
fn no_route_opens_without_a_key() {
    let lab = Lab::with_computer();
    let server = Server::start(&lab, "");
    assert_eq!(server.call_as(&lab, "", "GET /v1/health", None).1["status"], "ok");
    let wrong = format!("e2b_{}", "0".repeat(40));
    for route in keyed_routes(&lab, &server) {
        for key in ["", &wrong] {
            let (status, said) = server.call_as(&lab, key, &fill(&route, "c", "r"), body(&route));
            assert_eq!((status, &said["error"]["type"]), (401, &json!("no_authority")), "{route}");
        }
    }
}

#[test]
fn a_key_reaches_nothing_of_another_owner_or_beyond_its_computers() {
    let lab = Lab::new();
    let did = lab.arc("create private").ok();
    lab.host("arc create own; arc snapshot private t").ok();
    let run = lab.arc("run private --detach -- sleep 1000").ok();
    let other = lab.at("other", "arc id --json").json()["did"].as_str().unwrap().to_owned();
    let server = Server::start(&lab, "");
    let before = lab.arc("show private --json").json();
    let all = "--scope read,send,run,manage,host";
    for terms in [format!("--owner {other}"), "--computer own".into()] {
        let key = lab.arc(&format!("token create {all} {terms}")).ok();
        for route in keyed_routes(&lab, &server) {
            let ask = |name| server.call_as(&lab, &key, &fill(&route, name, &run), body(&route));
            let (status, said) = ask("private");
            if route.contains("{name}") {
                // It cannot even be told from one that does not exist.
                let absent = ask("absent").1.to_string().replace("absent", "private");
                assert_eq!((status, said.to_string()), (404, absent), "{route}");
                assert_eq!(ask("..%2F..%2F..%2Fcomputers%2Fprivate").0, 404, "{route}");
            } else if route != "GET /v1/openapi.json" {
                let said = said.to_string();
                assert!(
                    status < 500 && !said.contains("private") && !said.contains(&did),
                    "{route}: {said}"
                );
            }
        }
    }
    assert_eq!(lab.arc("show private --json").json(), before);
    let figures = server.ok(&lab, "GET /v1/metrics", None);
    assert!(
        figures.as_str().unwrap().contains("arc_sessions_up{computer=\"private\"} 1"),
        "{figures}"
    );
}

#[test]
fn a_key_that_may_only_read_changes_nothing() {
    let lab = Lab::with_computer();
    let (server, key) = (Server::start(&lab, ""), lab.arc("token create --scope read").ok());
    let before = lab.show();
    let bodies = [json!({}), json!({"text": ""}), json!({"signal": 9}), json!({"orders": []})];
    for route in keyed_routes(&lab, &server).iter().filter(|route| !route.starts_with("GET")) {
        for body in &bodies {
            let (status, said) =
                server.call_as(&lab, &key, &fill(route, "c", "r"), Some(body.clone()));
            assert!([400, 403, 422].contains(&status), "{route}: {status} {said}");
        }
    }
    for route in ["sessions/main/socket", "runs/r/socket", "runs/r/output"] {
        assert_eq!(
            server.call_as(&lab, &key, &format!("GET /v1/computers/c/{route}"), None).0,
            403
        );
    }
    assert_eq!(server.call_as(&lab, &key, "GET /v1/computers/c", None).1, before);
}

#[test]
fn a_key_that_is_removed_or_expires_loses_what_it_has_open() {
    let lab = Lab::with_computer();
    let server = Server::start(&lab, "");
    let made = lab.arc("token create --label laptop --json").json();
    let (id, key) = (made["id"].as_str().unwrap(), made["key"].as_str().unwrap());
    assert_eq!(
        lab.arc("token ls --json").json()[1],
        server.call_as(&lab, key, "GET /v1/key", None).1
    );
    lab.host(&format!("arc token ls | grep {id}.*laptop; ! grep -r {key} $ARC_HOME")).ok();

    let mut log = server.follow(&lab, key, "/v1/computers/c/log?follow=true");
    let mut run = Relayed::start(&server, key, json!({"command": ["sleep", "1000"]}));
    std::thread::scope(|scope| {
        let body = Some(json!({"command": ["sleep", "1000"]}));
        let waiting = scope
            .spawn(|| server.call_as(&lab, key, "POST /v1/computers/c/sessions/main/runs", body));
        eventually("both run", || lab.log("--action run.start").len() == 2);
        lab.arc(&format!("token rm {id}")).ok();
        assert_eq!(waiting.join().unwrap().0, 401);
    });
    assert_eq!(log.wait().unwrap().code(), Some(18), "curl's status for a stream that was cut");
    eventually("its runs have ended", || lab.show()["state"] == "stopped");
    while run.socket.read().is_ok() {}
    assert_eq!(server.call_as(&lab, key, "GET /v1/key", None).0, 401);
    lab.arc(&format!("token rm {id}")).fails(2, "no key");

    // Under load it may expire before it is used, so both refusals count.
    let script = "KEY=$(arc token create --expires 2s); api '/v1/computers/c/log?follow=true' -f";
    assert!([18, 22].contains(&server.script(&lab, script).status));
}
