//! `arc move`, and what a bundle takes along for a server.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use serde_json::{Value, json};

use super::{Far, Server};
use crate::lab::{Done, Lab, eventually, noise};

fn move_to(owner: &Lab, far: &Far, url: &str, flags: &str) -> Done {
    owner.host(&format!("ARC_TOKEN={} arc move c --to {url} {flags}", far.key))
}

/// The URL of a way to `far` that breaks each upload: after `most` bytes, or else before its answer.
fn lossy(far: &Far, most: u64) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, server) =
        (format!("http://{}", listener.local_addr().unwrap()), far.server.url.clone());
    let pass = move |mut client: TcpStream| -> io::Result<()> {
        let (mut server, mut start) = (TcpStream::connect(&server["http://".len()..])?, [0; 16]);
        client.read_exact(&mut start)?;
        server.write_all(&start)?;
        let is_upload = start == *b"POST /v1/bundles";
        let (from, mut to) = (client.try_clone()?, server.try_clone()?);
        thread::spawn(move || {
            let _ = io::copy(&mut from.take(if is_upload { most } else { u64::MAX }), &mut to);
            to.shutdown(Shutdown::Both)
        });
        let _ = if is_upload {
            server.read(&mut [0]).map(drop)
        } else {
            io::copy(&mut server, &mut client).map(drop)
        };
        client.shutdown(Shutdown::Both)
    };
    thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(pass(client))));
    url
}

fn replies(messages: Value) -> Vec<String> {
    let all = messages.as_array().unwrap().iter();
    all.map(|message| message["reply"].as_str().unwrap_or("none yet").trim().into()).collect()
}

#[test]
fn a_queued_message_is_answered_and_a_timer_fires_on_the_new_host_alone() {
    let owner = Lab::with_computer();
    let far = Far::new(&owner);
    owner.host("mkdir work; arc mount c /w work; arc run c -- sh -c 'echo kept >disk'").ok();
    // No agent and no server is here yet, so both wait.
    owner.host("arc send c queued; arc trigger add c --at 1ms --message timer").ok();
    owner.host(r#"arc set c --priority 3 --on-message "sh -c 'cat - disk'""#).ok();

    let moved =
        move_to(&owner, &far, &far.server.url, "--json").fails(0, "bind c /w SOURCE").json();
    assert_eq!(
        json!([moved["did"], moved["epoch"], moved["unbound"]]),
        json!([owner.show()["did"], 2, ["/w"]])
    );
    let (sealed, _old) = (owner.log(""), Server::start(&owner, ""));
    eventually("both are answered there", || {
        replies(far.run(&owner, "arc messages c --json").json()) == ["queuedkept", "timerkept"]
    });
    assert_eq!(far.run(&owner, "arc show c --json").json()["priority"], 3);
    assert_eq!(replies(owner.arc("messages c --json").json()), ["none yet"]);
    assert_eq!((owner.log(""), &owner.show()["state"]), (sealed, &json!("moved")));

    // From one server to the next.
    let next = Far::new(&owner);
    let onward = format!("ARC_TO_TOKEN={} arc move c --name d --to {}", next.key, next.server.url);
    far.run(&owner, &format!("arc trigger add c --webhook; {onward}; {onward}")).ok();
    assert_eq!(far.run(&owner, "arc show c --json").json()["state"], "moved");
    far.run(&owner, "arc send c late").fails(4, "moved");
    assert_eq!(next.run(&owner, "arc send d more --wait").ok(), "morekept");
    assert_eq!(next.run(&owner, "arc trigger ls d --json").json()[0]["kind"], "webhook");
    let script = "arc --host '' checkpoint c >first; arc prove d -o all; arc verify all --json --checkpoint first";
    let verified = next.run(&owner, script).json();
    assert_eq!(json!([verified["valid"], verified["epochs"][2]["epoch"]]), json!([true, 3]));
}

#[test]
fn a_move_checks_first_and_one_that_is_cut_off_is_finished_by_the_same_command() {
    let owner = Lab::with_computer();
    let far = Far::new(&owner);
    owner.write("work/noise", noise("move", 2 << 20));
    let grant = owner.host("arc mount c /w work >&2; arc mount c /n memory:").ok();
    let url = &far.server.url;
    far.run(&owner, "arc create c").ok();
    move_to(&owner, &far, url, "").fails(2, "another computer named c");
    far.run(&owner, "arc rm c --yes").ok();
    for (key, said) in [
        (&far.server.key, "and the key is"),
        (&far.key_with("read"), "scope manage"),
        (&far.key_with("manage"), "scope read"),
    ] {
        owner.host(&format!("ARC_TOKEN={key} arc move c --to {url}")).fails(4, said);
    }
    assert_eq!(owner.show()["state"], "stopped");

    move_to(&owner, &far, &lossy(&far, 1 << 20), "--with-mounts")
        .fails(1, "the same command finishes");
    assert_eq!(
        (&owner.show()["state"], far.run(&owner, "arc ls --json").json()),
        (&json!("moved"), json!([]))
    );
    move_to(&owner, &far, &lossy(&far, u64::MAX), "--with-mounts")
        .fails(1, "the same command finishes");
    owner.arc(&format!("revoke c {grant}")).fails(4, "still in force");
    let moved =
        move_to(&owner, &far, url, "--with-mounts --json").fails(0, "as you had ordered").json();
    assert_eq!(json!([moved["epoch"], moved["unbound"]]), json!([2, []]));
    far.run(
        &owner,
        "arc run c -- cat /world/w/noise | cmp - work/noise; arc run c -- test ! -e /world/n",
    )
    .ok();
    // Files that came along are the owner's own to grant.
    far.run(&owner, "arc grant c /w --allow write").ok();
}

#[test]
fn triggers_and_queued_messages_are_in_a_backup_and_in_a_servers_bundle() {
    let owner = Lab::with_computer();
    owner
        .host("arc send c one; arc send c two --session s; arc trigger add c --cron '0 0 1 1 *'")
        .ok();
    let waits = "arc messages c --json; arc messages c --session s --json; arc trigger ls c --json";
    let before = owner.host(waits).ok();
    assert!(["one", "two", "0 0 1 1 *"].iter().all(|text| before.contains(text)));
    owner
        .host("arc backup c --to ../backups; arc rm c --yes; arc import ../backups --take-over")
        .ok();
    assert_eq!(owner.host(waits).ok(), before);

    let far = Far::new(&owner);
    move_to(&owner, &far, &far.server.url, "").ok();
    far.run(&owner, "ARC_PASSPHRASE=made-up arc export c --passphrase -o locked").ok();
    assert_eq!(owner.at("other", &format!("arc import locked >&2; {waits}")).ok(), before);
}
