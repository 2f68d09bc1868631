//! The upstream, the two proxies, and the client's way through each.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::{HOST, KEY, KEY_NAME};
use crate::Lab;

pub(super) const WAYS: [Way; 3] = [Way::Direct, Way::Mitmproxy, Way::Arc];
const PINS: &str = include_str!("../../mitmproxy.txt");

#[derive(Clone, Copy)]
pub(super) enum Way {
    Direct,
    Mitmproxy,
    Arc,
}

pub(super) struct Stage<'a> {
    lab: &'a Lab<'a>,
    /// This program, optimised, alone in a folder that the sandbox is shown.
    player: PathBuf,
    upstream: Server,
    mitmproxy: Server,
}

/// A process that listens on loopback, and ends when this is dropped.
struct Server {
    process: Child,
    address: String,
}

impl<'a> Stage<'a> {
    pub(super) fn set(lab: &'a Lab) -> Self {
        let (project, tool) = (lab.folder.path().join("project"), lab.folder.path().join("tool"));
        let player = tool.join("arc-bench");
        fs::create_dir(&tool).unwrap();
        fs::copy(lab.target.join("release/arc-bench"), &player).unwrap();
        write_certificates(&project);
        let upstream = start_upstream(lab, &player);
        let mitmproxy = start_mitmproxy(lab, &upstream.address);
        let stage = Self { lab, player, upstream, mitmproxy };

        output(lab.command(&lab.arc, "create bench --tool").arg(tool));
        fs::write(project.join("key"), KEY).unwrap();
        let key = fs::File::open(project.join("key")).unwrap();
        output(lab.command(&lab.arc, &format!("secret set bench {KEY_NAME}")).stdin(key));
        let options =
            format!("--secret {KEY_NAME} --ca root.pem --connect-to {}", stage.upstream.address);
        lab.run(&lab.arc, &format!("mount bench /api https://{HOST} {options}"));
        lab.run(&lab.arc, "start bench");
        stage
    }

    /// The figures that the client prints for `task`.
    pub(super) fn measure(&self, way: Way, task: &str) -> Vec<f64> {
        let outside = |server: &Server| {
            let mut client =
                self.lab.command(&self.player, &format!("--client {}", server.address));
            client.env("SSL_CERT_FILE", "root.pem").env(KEY_NAME, KEY);
            client
        };
        let mut client = match way {
            Way::Direct => outside(&self.upstream),
            Way::Mitmproxy => outside(&self.mitmproxy),
            Way::Arc => {
                let mut run = self.lab.command(&self.lab.arc, "run bench --");
                run.arg(&self.player).args(["--client", &format!("{HOST}:443")]);
                run
            }
        };
        output(client.args(task.split(' '))).lines().map(|line| line.parse().unwrap()).collect()
    }

    /// The most MiB that a way's proxy has held since it started.
    pub(super) fn peak_memory(&self, way: Way) -> f64 {
        let pid = if let Way::Arc = way {
            let shown = output(&mut self.lab.command(&self.lab.arc, "show bench --json"));
            serde_json::from_str::<serde_json::Value>(&shown).unwrap()["keeper_pid"].to_string()
        } else {
            self.mitmproxy.process.id().to_string()
        };
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let mut words = status.split_whitespace().skip_while(|word| *word != "VmHWM:");
        words.nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
    }
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        let _ = self.lab.command(&self.lab.arc, "stop bench").status();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Writes `root.pem`, and `leaf.pem` with its key, which the upstream and mitmproxy both show.
fn write_certificates(folder: &Path) {
    let mut root = CertificateParams::default();
    root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    root.distinguished_name.push(DnType::CommonName, "benchmark root");
    let root = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let leaf = CertificateParams::new([HOST.into(), "127.0.0.1".into()]).unwrap();
    let leaf = leaf.signed_by(&key, &root).unwrap();
    fs::write(folder.join("root.pem"), root.pem()).unwrap();
    fs::write(folder.join("leaf.pem"), key.serialize_pem() + &leaf.pem()).unwrap();
}

fn start_upstream(lab: &Lab, player: &Path) -> Server {
    let mut command = lab.command(player, "--upstream leaf.pem");
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let port = BufReader::new(process.stdout.take().unwrap()).lines().next();
    Server { process, address: format!("127.0.0.1:{}", port.unwrap().unwrap()) }
}

fn start_mitmproxy(lab: &Lab, upstream: &str) -> Server {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let arguments = format!(
        "--quiet --mode reverse:https://{upstream}@{address} --certs leaf.pem \
         --set ssl_verify_upstream_trusted_ca=root.pem --set stream_large_bodies=1k"
    );
    let process = lab.command(install_mitmproxy(&lab.target), &arguments).spawn().unwrap();
    let server = Server { process, address: address.to_string() };
    let is_up = (0..300).any(|_| {
        std::thread::sleep(Duration::from_millis(100));
        TcpStream::connect(address).is_ok()
    });
    assert!(is_up, "mitmproxy did not start");
    server
}

fn install_mitmproxy(target: &Path) -> PathBuf {
    let venv = target.join("tools/mitmproxy");
    // Written last, so an install that was interrupted is done again.
    let installed = venv.join("installed.txt");
    if fs::read_to_string(&installed).ok().as_deref() != Some(PINS) {
        output(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&venv));
        let pins = PINS.lines().filter(|line| !line.starts_with('#'));
        output(Command::new(venv.join("bin/pip")).args(["install", "--no-deps"]).args(pins));
        fs::write(installed, PINS).unwrap();
    }
    venv.join("bin/mitmdump")
}

/// What a command prints, which must succeed.
fn output(command: &mut Command) -> String {
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{command:?} gave {}", output.status);
    String::from_utf8(output.stdout).unwrap()
}
