//! The owner's keys: carried, locked, rotated, recovered and published.

use serde_json::{Value, json};

use crate::lab::Lab;

/// An owner with the computers `c` and `away`, the second leased to the home `a`.
fn owner() -> Lab {
    let lab = Lab::with_computer();
    lab.at("a", "arc host card >a.card").ok();
    lab.host("mkdir work; mv ../arc/owner/recovery.key .; arc create away").ok();
    lab.host("arc export away --to a.card -o - | ARC_HOME=../a arc import -").ok();
    lab
}

fn id(lab: &Lab, home: &str) -> Value {
    lab.at(home, "arc id --json").json()
}

#[test]
fn an_exported_identity_commands_the_same_computers_elsewhere() {
    let lab = owner();
    lab.at("arc", "arc id export -o me; arc export c --move -o c.arc").ok();
    lab.at("new", "ARC_PASSPHRASE=wrong arc id import me").fails(4, "passphrase is wrong");
    lab.at("new", "arc id import c.arc").fails(2, "holds no identity");
    lab.at("new", "head -c -9 me | arc id import -").fails(2, "damaged");
    lab.at("arc", "arc id export -o recovery.key").fails(2, "is a recovery key");
    lab.at("other", "arc id; arc id import me").fails(2, "this home's owner is");
    assert_eq!(lab.at("new", "arc id import me").ok(), lab.arc("id").ok());
    lab.at("new", "arc import c.arc; arc mount c /w work; test ! -e ../new/owner/recovery.key")
        .ok();
}

#[test]
fn a_locked_key_signs_only_with_its_passphrase() {
    let lab = owner();
    let secret = lab.host("grep -o 'z3u[0-9A-Za-z]*' ../arc/owner/identity.json").ok();
    lab.host("ARC_KEY_PASSPHRASE=first arc id lock --passphrase").ok();
    lab.host(&format!("grep -r {secret} ../arc")).fails(1, "");
    lab.arc("mount c /w work").fails(4, "set ARC_KEY_PASSPHRASE");
    lab.host("ARC_KEY_PASSPHRASE=wrong arc mount c /w work").fails(4, "passphrase is wrong");
    // What takes no authority takes no passphrase.
    lab.host("arc run c -- true; arc prove c -o p; arc export c -o c.arc").ok();
    lab.arc("import c.arc --name twin").fails(4, "set ARC_KEY_PASSPHRASE");
    lab.host("export ARC_KEY_PASSPHRASE=first; arc id rotate --recovery-key recovery.key").ok();
    assert_eq!(id(&lab, "arc")["locked"], true);
    lab.host("ARC_KEY_PASSPHRASE=first arc id lock --off; arc mount c /w work").ok();
}

#[test]
fn an_age_identity_or_a_plugin_can_hold_the_key() {
    let lab = owner();
    lab.write("age-plugin-token", include_str!("age_plugin.py"));
    lab.write("token", "AGE-PLUGIN-TOKEN-1MADEUP\n");
    lab.arc("id lock --identity token").fails(2, "not an age identity file");
    lab.host("chmod +x age-plugin-token; ./age-plugin-token >token").ok();
    lab.arc("id lock --identity token").fails(4, "age-plugin-token");
    assert_eq!(id(&lab, "arc")["locked"], false);

    let plugged = |script: &str| lab.host(&format!("PATH=$PATH:$PWD; {script}"));
    plugged("arc id lock --identity token; arc mount c /w work").fails(0, "touch the token");
    plugged("UNPLUGGED=1 arc grant c /w").fails(4, "does not work");
    lab.host("ARC_HOME=../spare arc id age-key >plain").ok();
    plugged("arc id lock --identity plain").ok();
    lab.host("arc grant c /w; rm plain; arc grant c /w").fails(4, "cannot read");
}

#[test]
fn after_a_rotation_the_old_key_authorises_nothing_new() {
    let lab = owner();
    lab.host("arc mount c /w work; arc export c -o old.arc; cp -a ../arc ../thief").ok();
    let before = id(&lab, "arc");
    lab.arc("id rotate").fails(4, "--recovery-key");
    lab.at("other", "arc id; arc id rotate --recovery-key recovery.key").fails(2, "owner is");
    lab.host("arc start c; arc id rotate --recovery-key recovery.key").fails(0, "away still obeys");
    let after = id(&lab, "arc");
    assert_eq!((&after["did"], &after["unreached"][0]["name"]), (&before["did"], &json!("away")));
    assert_ne!(after["key"], before["key"]);
    assert_eq!(lab.log("--action owner.rotate --action did.update").len(), 2);

    // Grants by the old key hold, its bundles open, and the whole history verifies.
    lab.host("arc run c -- ls /world/w; arc grant c /w; arc prove c -o proof").ok();
    lab.arc("import old.arc --name twin").fails(3, "older than a rotation");
    let verify =
        |key: &Value| lab.arc(&format!("verify proof --owner-key {}", key.as_str().unwrap()));
    verify(&after["key"]).ok();
    verify(&before["key"]).fails(3, "the owner's key in it");
    lab.arc("prove c 2 3 -o proof").ok();
    verify(&after["key"]).ok();

    // The thief can neither open a new bundle, nor command what is in it, nor pass an old one off.
    lab.at("arc", "arc export c --passphrase -o open.arc; arc export c --to a.card -o new.arc")
        .ok();
    lab.at("thief", "arc rm c --yes; arc import new.arc").fails(4, "not encrypted to");
    lab.at("thief", "arc import open.arc --take-over").fails(4, "replaced by a rotation");
    lab.at("a", "arc import new.arc; arc rm c --yes").ok();
    lab.at("thief", "for n in 1 2 3; do arc import old.arc --take-over; arc rm c --yes; done").ok();
    lab.at("thief", "arc import old.arc --take-over; arc export c --to a.card -o stolen.arc").ok();
    lab.at("a", "arc import stolen.arc").fails(3, "older than a rotation");

    // Nor does a later DID log lend its key to the thief's lease.
    let logs =
        lab.host("arc prove c 2 -o - | sed -n 2p").json()["anchor"]["owner_logs"].to_string();
    let text = lab.at("thief", "arc prove c 2 -o -").out;
    let place = r#""lease":{"serial""#;
    lab.write("proof", text.replacen(place, &format!(r#""owner_logs":{logs},{place}"#), 1));
    verify(&before["key"]).ok();
    verify(&after["key"]).fails(3, "the owner's key in it");

    // At home, no order by the old key passes, on a new computer or on one that is away.
    lab.host("arc host card >home.card").ok();
    lab.at("thief", "arc create new; arc export new --to home.card -o new.arc").ok();
    lab.arc("import new.arc").fails(3, "a key that you have replaced");
    lab.at("a", "arc export away -o away.arc").ok();
    lab.at("thief", "arc import away.arc --take-over; arc export away --move -o away.arc").ok();
    lab.arc("import away.arc").fails(3, "a key that you have replaced");

    // The lease that takes a computer back brings it the new key.
    lab.at("a", "arc export away --move -o - | ARC_HOME=../arc arc import -").ok();
    assert_eq!(id(&lab, "arc")["unreached"], json!([]));
    assert_eq!(
        lab.host("arc prove away -o - | arc verify - --json").json()["owner_key"],
        after["key"]
    );
}

#[test]
fn the_recovery_key_and_a_bundle_bring_a_computer_back() {
    let lab = owner();
    lab.host("cp recovery.key paper; arc id rotate --recovery-key recovery.key").ok();
    lab.host("arc run c -- sh -c 'echo kept >f'; arc export c -o c.arc").ok();
    lab.at("a", "arc export away -o away.arc").ok();
    let (lost, did) = (id(&lab, "arc"), lab.show()["did"].clone());
    lab.host("rm -r ../arc; arc id recover c.arc").fails(2, "c.arc");

    // The copy on paper does not know of the rotation.
    lab.arc("id recover paper c.arc").fails(0, "check `arc grants`");
    let found = id(&lab, "arc");
    assert_eq!((&found["did"], &lab.show()["did"]), (&lost["did"], &did));
    assert_ne!(found["key"], lost["key"]);
    assert_eq!(lab.host("arc mount c /w work >&2; arc run c -- cat f").ok(), "kept");
    lab.verify();

    lab.arc("import away.arc --take-over").fails(4, "arc id recover");
    lab.arc("id recover paper").fails(0, "recovered.key");
    lab.arc("import away.arc --take-over").fails(0, "the DID log of the computer stays");
    assert_eq!(id(&lab, "arc")["key"], found["key"]);
    lab.host("arc export away --to a.card -o later.arc").ok();
    lab.at("a", "arc rm away --yes; arc import later.arc; arc prove away -o - | arc verify -").ok();
}

#[test]
fn a_published_did_keeps_its_lasting_name() {
    let lab = owner();
    let did = lab.arc("id").ok();
    for wrong in ["localhost", "10.0.0.1", "example.test/../x", "example.test:0", "a_b.test"] {
        lab.arc(&format!("id publish {wrong}")).fails(2, "is not a domain");
    }
    lab.arc("id publish example.test").fails(4, "--recovery-key");
    let published = lab
        .arc("id publish example.test:8443 --recovery-key recovery.key --computer c --json")
        .json();
    let scid = did.rsplit(':').next().unwrap();
    assert_eq!(published["published"][0]["did"], format!("did:webvh:{scid}:example.test%3A8443"));
    assert_eq!(published["published"][1]["url"], "https://example.test:8443/computers/c/did.jsonl");
    let resolve = |file: &str| arc_spec::webvh::resolve(&lab.read(file), None).unwrap();
    assert_eq!(resolve("site/.well-known/did.jsonl").did.as_str(), did);

    // The computer's DID log follows its leases, and writing the files again takes no recovery key.
    lab.host("arc export c --to a.card -o - | ARC_HOME=../a arc import -").ok();
    lab.at("a", "arc export c --move -o - | ARC_HOME=../arc arc import -").ok();
    lab.host("arc id publish example.test:8443 --computer c; arc create new").ok();
    let log = resolve("site/computers/c/did.jsonl");
    assert_eq!(
        lab.arc("host card").json()["host"],
        format!("did:key:{}", log.signing_key().unwrap().0)
    );
    assert_eq!(lab.read("site/computers/c/did.jsonl").lines().count(), 4);
    assert_eq!((lab.arc("id").ok(), &id(&lab, "arc")["unreached"]), (did, &json!([])));
    lab.verify();
}
