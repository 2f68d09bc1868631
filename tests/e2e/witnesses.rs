//! A witness holds a computer's hosts to one history.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::Value;

use crate::lab::{Lab, eventually};

/// `arc witness`, in the home `box`, for the lab's owner.
struct Witness {
    child: Child,
    url: String,
    key: String,
}

impl Witness {
    fn start(lab: &Lab, flags: &str) -> Self {
        let mut command = lab.prepare(&format!("witness --json {flags}"));
        command.env("ARC_HOME", "../box").stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let said: Value = serde_json::from_str(&line).unwrap();
        let text = |name: &str| said[name].as_str().unwrap().to_owned();
        Self { child, url: text("url"), key: text("key") }
    }

    /// One that the lab's computer `c` sends to.
    fn of(lab: &Lab) -> Self {
        let witness =
            Self::start(lab, &format!("--listen 127.0.0.1:0 --owner {}", lab.arc("id").ok()));
        lab.host(&witness.add()).ok();
        witness
    }

    fn add(&self) -> String {
        format!("arc witness add c {} {}", self.url, self.key)
    }

    fn verify(&self, proof: &str) -> String {
        format!("verify {proof} --json --witness {} --witness-url {}", self.key, self.url)
    }

    /// The size that it has cosigned of `c`, in its first epoch.
    fn size(&self, lab: &Lab) -> String {
        let origin = lab.show()["did"].as_str().unwrap().rsplit(':').next().unwrap().to_owned();
        let hash = arc_spec::checkpoint::origin_hash(&format!("{origin}/1"));
        lab.host(&format!("curl -s {}/{hash}/checkpoint | sed -n 2p", self.url)).ok()
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

#[test]
fn a_verifier_can_require_a_witness_and_learns_of_a_fork_or_a_rollback() {
    let lab = Lab::with_computer();
    lab.arc("prove c -o unseen").ok();
    let witness = Witness::of(&lab);
    lab.arc(&format!("verify unseen --witness {}", witness.key)).fails(3, "has not cosigned");
    lab.host("arc prove c -o early; cp -a ../arc ../cheat; arc run c -- true").ok();
    let size = lab.show()["log"]["size"].to_string();
    eventually("the keeper has shown its last head", || witness.size(&lab) == size);

    lab.host("arc prove c -o whole; arc prove c 2 -o chosen; arc checkpoint c >head").ok();
    for proof in ["whole", "chosen"] {
        assert_eq!(lab.arc(&witness.verify(proof)).json()["witnesses"][0]["key"], witness.key);
    }
    lab.arc("verify whole --checkpoint head").ok();
    lab.arc(&format!("verify early --witness {}", witness.key)).ok();
    assert!(lab.arc(&witness.verify("early")).fails(3, "rollback").out.contains(r#""rollback""#));

    lab.at("cheat", "arc witness ls c").fails(3, "This is a rollback");
    lab.at("cheat", "arc run c -- true; arc run c -- true; arc witness ls c")
        .fails(3, "This is a fork");
    lab.at("cheat", "arc prove c -o forked").fails(0, "This is a fork");
    lab.arc(&witness.verify("forked")).fails(3, "has not cosigned");
    lab.arc("verify forked --checkpoint head").fails(3, "This is a fork");

    // What it has seen outlives it.
    let flags = format!("--listen {} --owner {}", &witness.url[7..], lab.arc("id").ok());
    lab.at("box", &format!("arc witness {flags}")).fails(5, "running already");
    drop(witness);
    lab.host("arc run c -- true; arc prove c -o alone").fails(0, "cannot reach the witness");
    let witness = Witness::start(&lab, &flags);
    lab.at("cheat", "arc witness ls c").fails(3, "This is a");
    assert_eq!(lab.arc("witness ls c --json").json()[0]["cosigned"], lab.show()["log"]["size"]);
    assert_eq!(
        lab.host(&format!("arc witness rm c {}; arc witness ls c --json", witness.url)).ok(),
        "[]"
    );
}

#[test]
fn a_witness_follows_the_leases_and_drops_the_host_left_behind() {
    let lab = Lab::with_computer();
    let witness = Witness::of(&lab);
    lab.at("a", "arc host card >a.card").ok();
    lab.arc("export c --to a.card -o 1.arc").ok();
    // A bundle's word opens no private address.
    lab.at("a", "arc import 1.arc").fails(0, "not public");
    lab.at("a", &format!("{}; arc prove c -o at-a; cp -a ../a ../stale", witness.add())).ok();
    lab.arc(&witness.verify("at-a")).ok();

    lab.at("a", "arc export c --move -o - | ARC_HOME=../arc arc import -").ok();
    lab.at("stale", "for n in 1 2; do arc run c -- true; done; arc witness ls c")
        .fails(1, "has given epoch 3 to another lease");
    lab.arc(&witness.verify("at-a")).fails(3, "rollback");
    lab.host("arc export c -o backup.arc; arc run c -- true; arc prove c -o home").ok();
    lab.arc(&witness.verify("home")).ok();

    // Only the owner can make it accept a shorter history.
    lab.host("arc export c --move -o lost.arc; arc import backup.arc --take-over").ok();
    lab.arc("prove c -o after").ok();
    assert_eq!(lab.arc(&witness.verify("after")).json()["epochs"][3]["gap"], true);
    lab.arc(&witness.verify("home")).fails(3, "fork");
}

#[test]
fn it_answers_as_the_protocol_says() {
    let lab = Lab::with_computer();
    let first = lab.arc("checkpoint c --json").json();
    let witness = Witness::start(
        &lab,
        &format!("--listen 127.0.0.1:0 --log {}", first["verifier_key"].as_str().unwrap()),
    );
    let post = |body: &[u8]| {
        lab.write("body", body);
        lab.host(&format!(
            "curl -s -w '%{{http_code}} %{{content_type}}' --data-binary @body {}/add-checkpoint",
            witness.url
        ))
        .ok()
    };
    let signed = first["checkpoint"].as_str().unwrap();
    let stranger = lab.host("arc create d >&2; arc checkpoint d").ok();
    for (body, answer) in [
        (format!("old 0\n\n{stranger}\n"), "404"),
        (format!("old 0\n\n{}", signed.replace("\n2\n", "\n3\n")), "403"),
        (format!("old 3\n\n{signed}"), "400"),
        (format!("old 00\n\n{signed}"), "400"),
        (format!("old 1\n\n{signed}"), "0\n409 text/x.tlog.size"),
        (format!("old 0\n{}=\n\n{signed}", "A".repeat(43)), "422"),
        (format!("old 0\n\n{signed}"), "200"),
        (format!("old 0\n\n{signed}"), "2\n409 text/x.tlog.size"),
        (format!("old 2\n\n{signed}"), "200"),
        ("x".repeat(513 << 10), "413"),
    ] {
        let found = post(body.as_bytes());
        assert!(found.contains(&format!("\n{answer}")) || found == answer, "{answer}: {found}");
    }
    assert!(post(b"\xff").contains("\n400"));

    lab.host(&witness.add().replace(" c ", " d ")).fails(1, "--owner did:");
    let other = lab.arc("witness key").ok();
    lab.arc(&format!("witness add c {} {other}", witness.url)).fails(1, "does not sign with");
    lab.arc(&format!("witness add c ftp://127.0.0.1 {other}")).fails(2, "not the URL");
    assert_eq!(lab.arc("witness ls c --json").ok(), "[]");
    lab.host(&witness.add()).ok();
}

#[test]
fn a_witness_takes_the_new_key_over_the_old() {
    let lab = Lab::with_computer();
    let witness = Witness::of(&lab);
    lab.host("arc export c -o old.arc; cp -a ../arc ../thief").ok();
    lab.host("arc id publish example.test; arc id rotate; arc witness ls c").ok();
    lab.at("thief", "arc rm c --yes; arc import old.arc --take-over").ok();
    lab.at("thief", &witness.add()).fails(1, "another lease");
    lab.host("arc run c -- true; arc prove c -o proof").ok();
    lab.arc(&witness.verify("proof")).ok();
}
