//! Without the scope `host`, nothing that an owner sends leads to the server's own things.

use serde_json::json;

use super::{Far, Trap, hosted};
use crate::lab::Lab;

const REFUSED: &str = "lacks the scope host";

/// Makes the operator's own files, and returns their folder.
fn private(far: &Far) -> String {
    far.lab.host("mkdir -p own/bin; echo private >own/file; : >own/app.db").ok();
    far.lab.host(r"printf '#!/bin/sh\necho ran\n' >own/bin/tool; chmod -R a+rX,u+x own; chmod a+x own/bin/tool").ok();
    far.lab.path("own").display().to_string()
}

#[test]
fn no_setting_names_the_servers_files_programs_or_addresses() {
    let ((owner, far), trap) = (hosted(), Trap::new());
    let (own, before) = (private(&far), far.run(&owner, "arc show c --json").json());
    let flags = [
        format!("--tool {own}/bin"),
        format!("--tool {own}/absent"),
        "--tool python".into(),
        format!("--image dir:{own}"),
        format!("--image oci:{own}"),
        format!("--image docker-archive:{own}/file"),
        format!("--backend qemu --kernel {own}/file"),
        "--backend mine".into(),
    ];
    for flag in flags {
        far.run(&owner, &format!("arc create d {flag}")).fails(4, REFUSED);
        far.run(&owner, &format!("arc set c {flag}")).fails(4, REFUSED);
    }
    let image = format!("127.0.0.1:{}/an/image:1", trap.port());
    far.run(&owner, &format!("arc set c --image {image}")).fails(2, "cannot use the image");
    let token = format!("--client-id x --token-url http://127.0.0.1:{}/token", trap.port());
    far.run(&owner, &format!("echo made-up | arc secret set c K {token}")).fails(4, REFUSED);
    assert_eq!(far.run(&owner, "arc ls --json").json(), json!([before]));
    assert!(!trap.is_sprung());

    // A command brings in no program of the server's, whatever the settings say of themselves.
    let mut settings = before;
    settings["on_message"] = json!([format!("{own}/bin/tool")]);
    (settings["imported"], settings["folder"]) = (json!(false), json!(own));
    let (status, saved) = far.call("PUT /v1/computers/c/settings", settings);
    assert_eq!((status, &saved["imported"], &saved["folder"]), (200, &json!(true), &json!(null)));
    far.run(&owner, "arc send c x --wait").fails(1, "never answered");
    far.run(&owner, &format!("arc run c -- {own}/bin/tool")).fails(127, "");

    far.trusted(&owner, &format!("arc set c --tool {own}/bin")).ok();
    assert_eq!(far.run(&owner, "arc set c --env A=1; arc run c -- tool").ok(), "ran");
}

#[test]
fn no_mount_and_no_run_does() {
    let ((owner, far), trap) = (hosted(), Trap::new());
    let (own, port) = (private(&far), trap.port());
    let sources = [
        own.clone(),
        format!("{own}/absent"),
        format!("sqlite:{own}/app.db"),
        format!("http://127.0.0.1:{port}"),
        format!("http://localhost:{port}"),
        format!("tcp://127.0.0.1:{port}"),
        format!("postgres://me@127.0.0.1:{port}/db"),
        format!("mcp+http://127.0.0.1:{port}/mcp"),
        format!("'s3://bucket?endpoint=http://127.0.0.1:{port}'"),
        format!("http://api.test --connect-to 127.0.0.1:{port}"),
    ];
    let before = far.run(&owner, "arc log c --json").ok();
    for source in sources {
        far.run(&owner, &format!("arc mount c /m {source}")).fails(4, REFUSED);
        far.run(&owner, &format!("arc run c --write {source} -- true")).fails(125, REFUSED);
    }
    far.run(&owner, &format!("arc run c --tool {own}/bin -- tool")).fails(125, REFUSED);
    owner.write("arc.toml", format!("name = 'd'\n[mounts.m]\nsource = '{own}'\n"));
    far.run(&owner, "arc apply --yes").fails(4, REFUSED);
    far.run(&owner, "arc show d").fails(2, "no computer");
    let narrow = format!("ARC_TOKEN={}", far.key_with("read,run"));
    far.run(&owner, &format!("{narrow} arc mount c /m memory:")).fails(4, "scope manage");
    far.run(&owner, &format!("{narrow} arc run c --read memory: -- true"))
        .fails(125, "scope manage");
    assert_eq!(far.run(&owner, "arc log c --json").ok(), before);
    assert!(!trap.is_sprung());

    assert_eq!(far.trusted(&owner, &format!("arc run c --tool {own}/bin -- tool")).ok(), "ran");
    far.trusted(&owner, &format!("arc mount c /m {own}")).ok();
    assert_eq!(far.run(&owner, "arc run c -- cat /world/m/file").ok(), "private");
    far.run(&owner, "arc grant c /m --allow write").fails(4, REFUSED);
    far.run(&owner, "arc unmount c /m").ok();
}

#[test]
fn no_bundle_does() {
    let (owner, trap) = (Lab::with_computer(), Trap::new());
    let far = Far::new(&owner);
    let (own, url) = (private(&far), format!("http://127.0.0.1:{}", trap.port()));
    // Both homes are on one machine, so the owner can name the server's paths at home.
    owner
        .host(&format!("arc mount c /m {own}; arc mount c /u {url}; arc set c --tool {own}/bin"))
        .ok();
    owner.host("arc export c -o copy").ok();
    far.run(&owner, "arc import copy").fails(4, "not encrypted to");
    far.run(&owner, "arc host card >card; arc --host '' export c --to card -o leased").ok();

    let stranger = Lab::with_computer();
    stranger.write("card", owner.read("card"));
    stranger.arc("export c --to card -o theirs").ok();
    far.run(&owner, &format!("arc import {}", stranger.path("theirs").display()))
        .fails(4, "and the key is");

    far.run(&owner, &format!("arc import leased --bind /m={own}")).fails(0, REFUSED);
    far.run(&owner, &format!("arc bind c /m {own}")).fails(4, REFUSED);
    far.run(&owner, &format!("arc bind c /u {url}")).fails(4, REFUSED);
    assert_eq!(far.run(&owner, "arc run c -- ls /world").ok(), "README.md");
    far.run(&owner, "arc run c -- tool").fails(127, "");
    far.run(&owner, "arc import leased --name twin").fails(2, "here already, as c");
    assert!(!trap.is_sprung());

    // What was bound for it is not bound again when it comes back with wider grants.
    far.trusted(&owner, &format!("arc bind c /m {own}")).ok();
    assert_eq!(far.run(&owner, "arc run c -- cat /world/m/file").ok(), "private");
    far.run(&owner, "arc export c --move -o back; arc --host '' import back").ok();
    let again = "unset ARC_HOST; arc grant c /m --allow write >&2; arc move c --json --to";
    let moved = far.run(&owner, &format!("{again} {}", far.server.url)).json();
    assert_eq!((&moved["epoch"], &moved["unbound"]), (&json!(4), &json!(["/m", "/u"])));
}

#[test]
fn a_birth_and_an_order_count_once_and_only_for_their_owner() {
    let (owner, far) = hosted();
    far.run(&owner, "arc mount c /m memory:").ok();
    let log = far.run(&owner, "arc log c --json").ok();
    let order = |seq: usize| {
        serde_json::from_str::<serde_json::Value>(log.lines().nth(seq).unwrap()).unwrap()["order"]
            .clone()
    };
    let give = |order| far.call("POST /v1/computers/c/orders", json!({"orders": [order]})).0;
    assert_eq!(give(order(2)), 409);
    let mut forged = order(2);
    forged["serial"] = json!(4);
    assert_eq!(give(forged), 400);

    let settings = far.run(&owner, "arc show c --json").json();
    let birth =
        json!({"name": "d", "birth": log.lines().next(), "lease": order(1), "settings": settings});
    assert_eq!(far.server.call(&far.lab, "POST /v1/computers", Some(birth.clone())).0, 403);
    far.run(&owner, "arc rm c --yes").ok();
    let (status, said) = far.call("POST /v1/computers", birth);
    assert!(status == 400 && said.to_string().contains("born already"), "{said}");
    far.run(&owner, &format!("ARC_TOKEN={} arc create e", far.server.key))
        .fails(4, "and the key is");
}
