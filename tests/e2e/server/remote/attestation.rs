//! A vault opens on a server only on the word of the TPM that its owner has named.

use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::{Far, hosted};
use crate::lab::{Done, Lab, eventually};
use crate::network::upstream::{Upstream, reply};
use crate::server::Server;
use crate::tools::from_system;

const NEEDLE: &str = "needle-4711";
const READ: &str = "arc run c -- cat /world/v/note";

struct Tpm {
    process: Child,
    socket: PathBuf,
}

impl Tpm {
    /// Starts `swtpm` at the lab's `tpm.sock`, with the seeds in the folder `state`.
    fn start(lab: &Lab, state: &str) -> Option<Self> {
        let (mut swtpm, socket) = (lab.command(from_system("swtpm")?), lab.path("tpm.sock"));
        lab.host(&format!("mkdir -p {state}; rm -f tpm.sock tpm.sock.ctrl")).ok();
        swtpm.args("socket --tpm2 --flags not-need-init,startup-clear --tpmstate".split(' '));
        swtpm.arg(format!("dir={state}")).args(["--server", "type=unixio,path=tpm.sock"]);
        swtpm.args(["--ctrl", "type=unixio,path=tpm.sock.ctrl"]);
        let process = swtpm.stderr(Stdio::null()).spawn().unwrap();
        eventually("the TPM listens", || socket.exists());
        Some(Self { process, socket })
    }

    /// Measures something into a register, as a boot does.
    fn extend(&self, lab: &Lab, register: u8) {
        let (tcti, digest) = (format!("swtpm:path={}", self.socket.display()), "ab".repeat(32));
        lab.host(&format!("tpm2_pcrextend -T {tcti} {register}:sha256={digest}")).ok();
    }
}

impl Drop for Tpm {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

/// A server with a TPM, whose computer `c` has a locked vault that trusts it.
fn attested() -> Option<(Lab, Far, Tpm)> {
    let (owner, lab) = (Lab::new(), Lab::new());
    let tpm = Tpm::start(&lab, "first")?;
    tpm.extend(&lab, 7);
    let server = Server::with(&lab, "", |serve| _ = serve.env("ARC_TPM", &tpm.socket));
    let did = owner.arc("id").ok();
    let key = lab.arc(&format!("token create --owner {did}")).ok();
    owner.write("tpm.json", lab.host("ARC_TPM=tpm.sock arc host tpm").ok());
    let far = Far { server, lab, key, owner: did };
    let set_up = "arc create c; arc mount c /v vault:v --allow write; arc vault trust c v tpm.json
        arc vault open c v; arc run c -- sh -c 'printf %s-%s needle 4711 >/world/v/note'; arc vault close c v";
    far.run(&owner, set_up).ok();
    Some((owner, far, tpm))
}

#[track_caller]
fn stays_locked(owner: &Lab, far: &Far, tried: Done, reason: &str) {
    tried.fails(3, reason);
    assert_ne!(far.run(owner, READ).status, 0);
    assert_eq!(far.run(owner, "arc log c --action vault.release --json | wc -l").ok(), "1");
}

#[test]
fn the_right_measurements_open_it_and_a_stranger_can_check_them() {
    let Some((owner, far, _tpm)) = attested() else { return };
    assert_ne!(far.run(&owner, READ).status, 0);
    assert_eq!(far.run(&owner, &format!("arc vault open c v; {READ}")).ok(), NEEDLE);
    let key = far.run(&owner, "arc vault key c v").ok();
    far.lab.host(&format!("grep -r -l -e {NEEDLE} -e {key} $ARC_HOME")).fails(1, "");
    // The key was in that keeper alone.
    far.inside("kill -KILL $(arc show c --json | python3 -c 'import json; print(json.load(open(0))[\"keeper_pid\"])')").ok();
    eventually("it is locked", || {
        far.run(&owner, "arc vault ls c --json").json()[0]["open"] == false
    });
    assert_ne!(far.run(&owner, READ).status, 0);

    far.run(&owner, "arc prove c -o proof").ok();
    assert!(owner.read("proof").contains(r#""evidence":{"tpm2":{"attest":"#));
    assert_eq!(owner.at("stranger", "arc verify proof --json").json()["valid"], true);
}

#[test]
fn a_changed_measurement_and_another_tpm_do_not() {
    let Some((owner, far, tpm)) = attested() else { return };
    tpm.extend(&far.lab, 4);
    stays_locked(&owner, &far, far.run(&owner, "arc vault open c v"), "measurements are not those");

    drop(tpm);
    let other = Tpm::start(&far.lab, "second").unwrap();
    other.extend(&far.lab, 7);
    stays_locked(
        &owner,
        &far,
        far.run(&owner, "arc vault open c v"),
        "not from a TPM that the vault trusts",
    );

    // The first, after the same boot once more.
    drop(other);
    let tpm = Tpm::start(&far.lab, "first").unwrap();
    tpm.extend(&far.lab, 7);
    assert_eq!(far.run(&owner, &format!("arc vault open c v; {READ}")).ok(), NEEDLE);
}

#[test]
fn a_replayed_quote_a_swapped_one_time_key_and_no_evidence_do_not() {
    let Some((owner, far, _tpm)) = attested() else { return };
    let nonce = serde_json::json!({"nonce": "00".repeat(32)});
    let (_, earlier) = far.call("POST /v1/computers/c/vaults/v/challenge", nonce);
    type Lie = Box<dyn Fn(&mut Value) + Send>;
    let lie = Arc::new(Mutex::new(Box::new(|_: &mut Value| ()) as Lie));
    let (url, key, told) = (far.server.url.clone(), far.key.clone(), lie.clone());
    let liar = Upstream::new(move |seen, out| {
        let (method, path) = seen.line.split_once(' ').unwrap();
        let mut curl = std::process::Command::new("curl");
        curl.env_clear().env("PATH", crate::lab::PATH);
        curl.args([
            "-sg",
            "-X",
            method,
            "-H",
            &format!("x-api-key: {key}"),
            &format!("{url}{path}"),
        ]);
        curl.args((method == "POST").then_some(["--json", &seen.body]).into_iter().flatten());
        let mut body = Done::of(&mut curl).out;
        if path.ends_with("/challenge") {
            let mut offer = serde_json::from_str(&body).unwrap();
            told.lock().unwrap()(&mut offer);
            body = offer.to_string();
        }
        reply(out, 200, "", &body);
    });
    let open = format!("arc --host http://127.0.0.1:{} vault open c v --unattested", liar.port);
    let own = earlier["recipient"].clone();
    let lies: [(Lie, &str); 3] = [
        (Box::new(move |offer| *offer = earlier.clone()), "another nonce or one-time key"),
        (Box::new(move |offer| offer["recipient"] = own.clone()), "another nonce or one-time key"),
        (Box::new(|offer| offer["evidence"] = Value::Null), "gave no evidence"),
    ];
    for (next, reason) in lies {
        *lie.lock().unwrap() = next;
        stays_locked(&owner, &far, far.run(&owner, &open), reason);
    }
    assert!(liar.lines().iter().all(|line| !line.ends_with("/orders")));
    *lie.lock().unwrap() = Box::new(|_| ());
    assert_eq!(far.run(&owner, &format!("{open}; {READ}")).ok(), NEEDLE);
}

#[test]
fn with_no_tpm_named_the_owner_must_say_so() {
    let (owner, far) = hosted();
    far.run(&owner, "arc mount c /v vault:v --allow write").ok();
    far.run(&owner, "arc vault open c v").fails(4, "--unattested");
    far.run(&owner, "arc vault open c v --unattested; arc run c -- touch /world/v/note").ok();
    owner.write("tpm.json", "{}");
    far.run(&owner, "arc vault trust c v tpm.json").fails(2, "does not describe a TPM");
    far.lab.host("ARC_TPM=none arc host tpm").fails(1, "cannot use the TPM at none");
}
