//! What an owner's `arc` believes of a server, and where it sends its key.

use std::process::Stdio;

use super::{Far, Trap, hosted};
use crate::lab::{Lab, eventually};

#[test]
fn a_server_that_rolls_back_or_rewrites_what_the_owner_has_seen_is_caught() {
    let (owner, far) = hosted();
    let run = |script: &str| far.run(&owner, script);
    let at_rest = r#"cd "$ARC_HOME"; flock computers/c/keeper.lock true"#;
    let grant = run("arc mount c /m memory:").ok();
    far.inside(&format!("{at_rest}; cp -a computers/c before")).ok();
    run(&format!("arc revoke c {grant}")).ok();
    far.inside(&format!("{at_rest}; rm -r computers/c; mv before computers/c")).ok();
    run("arc grants c").fails(3, "entries, and had");

    far.inside("arc run c -- true").ok();
    let before = far.inside("arc log c --json").ok();
    run("arc mount c /n memory:").fails(3, "does not hold");
    // The home remembers the head even without its mirror.
    run(r#"rm -r "$ARC_HOME/mirrors"; arc log c"#).fails(3, "that this home has seen");
    assert_eq!(far.inside("arc log c --json").ok(), before);
    run("arc rm c --yes; arc create c; arc create d; arc show c").ok();

    far.inside(r#"cd "$ARC_HOME/computers"; rm -r c; mv d c"#).ok();
    run("arc show c").fails(3, "another computer");
}

#[test]
fn a_key_crosses_a_network_only_in_tls_or_on_the_users_word() {
    let (owner, lab, trap) = (Lab::new(), Lab::new(), Trap::new());
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    lab.write("cert", made.cert.pem());
    lab.write("key", made.signing_key.serialize_pem());
    owner.write("ca", made.cert.pem());
    let far = Far::on(lab, &owner, "--tls-cert cert --tls-key key");
    far.run(&owner, "arc ls").fails(1, "--host-ca");
    let script = "arc --host-ca ca create c >&2; echo hi | ARC_HOST_CA=ca arc run c -- cat";
    assert_eq!(far.run(&owner, script).ok(), "hi");
    far.run(&owner, "ARC_TOKEN= arc ls").fails(4, "ARC_TOKEN");
    far.run(&owner, "ARC_TOKEN=e2b_00 arc --host-ca ca ls").fails(4, "no valid key");

    // This address leads to the test's own port, and arc does not count it as loopback.
    let plain = format!("http://0.0.0.0:{}", trap.port());
    far.run(&owner, &format!("arc --host {plain} ls")).fails(2, "--allow-http");
    far.run(&owner, &format!("arc --host '' move c --to {plain}")).fails(2, "--allow-http");
    let other = format!("arc --host-ca ca move c --to http://127.0.0.1:{}", trap.port());
    far.run(&owner, &other).fails(4, "ARC_TO_TOKEN");
    assert!(!trap.is_sprung());
    let mut allowed = far.prepare(&owner, &format!("exec arc --host {plain} --allow-http ls"));
    let mut client = allowed.stderr(Stdio::null()).spawn().unwrap();
    eventually("it dials", || trap.is_sprung());
    assert_eq!(client.wait().unwrap().code(), Some(1));
}
