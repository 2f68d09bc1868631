//! Pairing, and the routes that the console adds. `tests/console` has the pages, in Chromium.

use arc_spec::{Order, SecretKey};
use serde_json::{Value, json};

use super::Server;
use crate::lab::Lab;

/// `order`, as a browser that holds `key` would sign it under `pairing`.
fn signed(lab: &Lab, order: Order, pairing: &Value, key: &SecretKey) -> Value {
    let computer = lab.show()["did"].as_str().unwrap().parse().unwrap();
    let mut order = json!(order.sign(&computer, pairing["serial"].as_u64().unwrap(), key).unwrap());
    order["by"] = pairing["by"].clone();
    order
}

#[test]
fn a_browser_revokes_only_with_its_own_key_and_while_it_is_paired() {
    let (lab, grant) = Lab::mounted("");
    let (server, revoke) = (Server::start(&lab, ""), Order::Revoke(grant.trim().parse().unwrap()));
    let [key, other] = [8, 9].map(|seed| SecretKey::from_seed(&[seed; 32]));
    let pair = || {
        lab.arc(&format!("pair --browser {}", key.did())).ok();
        server.call(&lab, "GET /v1/computers/c/pairings", None).1[0].clone()
    };
    let send = |order| server.call(&lab, "POST /v1/computers/c/answers", Some(order));
    let refused = |order, reason: &str| {
        let (status, body) = send(order);
        assert!(status / 100 == 4 && body.to_string().contains(reason), "{status} {body}");
    };
    let first = pair();
    assert_eq!(pair(), first);
    refused(signed(&lab, revoke.clone(), &first, &other), "browser did not sign");
    refused(signed(&lab, Order::Pair(other.did()), &first, &key), "may only approve");
    refused(lab.log("--action browser.pair")[0]["order"].clone(), "no paired browser");
    lab.arc(&format!("unpair {} c", key.did())).ok();
    refused(signed(&lab, revoke.clone(), &first, &key), "not in force");
    let second = pair();
    lab.arc("id rotate").ok();
    assert_eq!(lab.arc("pair --list --json").json(), json!([]));
    refused(signed(&lab, revoke.clone(), &second, &key), "did not pair");

    let order = signed(&lab, revoke, &pair(), &key);
    assert_eq!(send(order.clone()).0, 204);
    refused(order, "not in force");
    assert_eq!(lab.arc("grants c --json").json()[0]["state"], "revoked");
    assert!(lab.arc("log c --action grant.revoke").ok().contains(key.did().as_str()));
    lab.arc("grant c /p").ok();
    lab.verify();
}

#[test]
fn pairing_says_what_it_lacks() {
    let lab = Lab::with_computer();
    lab.arc("pair").fails(2, "arc serve");
    lab.arc("pair nobody").fails(2, "nobody");
    lab.arc(&format!("pair --browser {}", lab.arc("id").ok().trim())).fails(2, "copy the key");
    lab.arc("unpair abcdefgh").fails(2, "arc pair --list");
    let server = Server::start(&lab, "");
    let join = |code| server.call_as(&lab, code, "POST /console/join", Some(json!({}))).0;
    assert_eq!([join("0123"), join("../tokens"), join(&server.key)], [401; 3]);
}

#[test]
fn a_look_at_the_world_shows_only_what_is_granted_and_leaves_no_trace() {
    let lab = Lab::with_computer();
    for name in ["p/seen", "p/secret/inner", "outside/file"] {
        lab.write(name, "text");
    }
    lab.arc("mount c /p p --hide secret --sensitive").ok();
    lab.host("ln -s ../outside p/out; arc mount c /none outside --allow none").ok();
    lab.arc("mount c /notes memory:").ok();
    let (server, before) = (Server::start(&lab, ""), lab.show()["log"].clone());
    let look = |path: &str| {
        server.call(&lab, &format!("GET /v1/computers/c/sessions/main/world?path={path}"), None)
    };
    let names = |path| {
        let listed = look(path).1["names"].as_array().unwrap().clone();
        listed.iter().map(|one| one["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!([names("/"), names("/p")], [".self README.md notes p", "out seen"]);
    assert_eq!(look("/notes").1["unopened"], true);
    for path in ["/p/secret", "/p/out", "/p/seen", "/p/../none", "/none", "%00", "p"] {
        assert_eq!(look(path).0, 400, "{path}");
    }
    assert_eq!(lab.show()["log"], before);
}
