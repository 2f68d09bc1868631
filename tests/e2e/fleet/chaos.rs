//! Three nodes in network namespaces, which are killed, frozen and cut off while messages come.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::process::Child;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use rustix::process::Signal;
use rustix::thread::move_into_link_name_space;
use serde_json::{Value, json};

use super::{Fleet, Node};
use crate::lab::{Done, Lab, as_root, eventually, noise};
use crate::network::upstream::{Upstream, reply};
use crate::server::Server;

/// These are addresses only inside the namespaces that the test makes.
const STORE: &str = "10.77.0.1";
const UPSTREAM: &str = "10.77.0.2";
const COMPUTERS: [&str; 4] = ["c", "d", "e", "f"];
const MESSAGES: usize = 500;
const FAULTS: [Fault; 6] = [
    Fault::Frozen,
    Fault::Lost,
    Fault::CutFromStore,
    Fault::Restarted,
    Fault::ServerFrozen,
    Fault::CutOff,
];
/// It calls the upstream under names that it never uses twice: for each message, and in between.
const AGENT: &str = r#"text=$(cat); call() { curl -s -m 20 -X POST "http://api.test/$(cat /proc/sys/kernel/random/uuid)" >/dev/null; }
    test -e /tmp/busy || { touch /tmp/busy; set -m; while :; do call; sleep 0.5; done >/dev/null 2>&1 </dev/null & }
    call; printf %s "$text""#;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Frozen,
    /// Its agents run on, and can reach the upstream.
    ServerFrozen,
    /// So can these.
    CutFromStore,
    CutOff,
    Restarted,
    /// It comes back with an empty disk.
    Lost,
}

/// A network namespace, which ends with its one idle process.
struct Net(Child);

impl Net {
    fn new(lab: &Lab) -> Self {
        let net =
            Self(lab.command("unshare").args(["--net", "sleep", "infinity"]).spawn().unwrap());
        let name = || std::fs::read_to_string(format!("/proc/{}/comm", net.0.id())).unwrap();
        eventually("the namespace is made", || name() == "sleep\n");
        net
    }

    fn enter(&self) -> String {
        format!("nsenter --net=/proc/{}/ns/net", self.0.id())
    }
}

impl Drop for Net {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn nothing_acknowledged_is_lost_and_nothing_unrecorded_leaves() {
    if !as_root("a fleet in network namespaces") {
        return;
    }
    let hub = Net::new(&Lab::new());
    let namespace = std::fs::File::open(format!("/proc/{}/ns/net", hub.0.id())).unwrap();
    let within = std::thread::spawn(move || {
        move_into_link_name_space(namespace.as_fd(), None).unwrap();
        let bridge = format!(
            "ip link set lo up; ip link add hub type bridge; ip link set hub address 02:00:00:00:00:01 up
            ip address add {STORE}/24 dev hub; ip address add {UPSTREAM}/24 dev hub"
        );
        Lab::new().host(&bridge).ok();
        Fleet::at(STORE).iter().for_each(run);
    });
    within.join().unwrap();
}

fn run(fleet: &Fleet) {
    let (lab, upstream) = (&fleet.lab, Upstream::at(UPSTREAM, |_, out| reply(out, 200, "", "ok")));
    let nets = [(); 3].map(|()| Net::new(lab));
    let url = |number: usize| format!("http://10.77.0.1{number}:7420");
    let flags = |number| {
        format!("--listen 10.77.0.1{number}:7420 --behind-proxy https://arc.test --linger 1s")
    };
    for (number, net) in nets.iter().enumerate() {
        let (pid, enter) = (net.0.id(), net.enter());
        lab.host(&format!(
            "ip link add node{number} type veth peer name eth0 netns {pid}; ip link set node{number} master hub up
            {enter} sh -ec 'ip link set lo up; ip link set eth0 up; ip address add 10.77.0.1{number}/24 dev eth0'"
        ))
        .ok();
    }
    let start = |number: usize| {
        fleet.node_within(&nets[number].enter(), &format!("node{number}"), &flags(number))
    };
    let mut nodes = [0, 1, 2].map(|number| Some(start(number)));
    let key = nodes[0].as_ref().unwrap().server.key.clone();
    let owner = |number: usize, script: &str| {
        let arc = format!("arc() {{ command arc --host {} --allow-http \"$@\"; }}", url(number));
        lab.host(&format!("export ARC_TOKEN={key}; {arc}; {script}"))
    };
    lab.write("agent", AGENT);
    for (number, name) in COMPUTERS.iter().enumerate() {
        let to = format!("--allow write --connect-to {UPSTREAM}:{}", upstream.port);
        let create =
            format!(r#"arc create {name} --sleep-after 20s --on-message "bash -c '$(cat agent)'""#);
        owner(number % 3, &format!("{create}; arc mount {name} /api http://api.test {to}")).ok();
    }
    let call = |number: usize, path: &str, body: Option<Value>| {
        let mut curl = lab.command("curl");
        curl.args(["-fsm", "8", "--connect-timeout", "1", "-H", &format!("x-api-key: {key}")]);
        curl.args(body.iter().flat_map(|body| ["--json".into(), body.to_string()]));
        let done = Done::of(curl.arg(format!("{}/v1/computers/{path}", url(number % 3))));
        (done.status == 0).then(|| done.json())
    };

    let (sent, allowed, checkpoints) =
        (AtomicUsize::new(0), AtomicUsize::new(0), Mutex::new(Vec::new()));
    // Each message is tried at one node after another, until one acknowledges it.
    let sender = |name: &'static str| {
        let (mut acknowledged, mut at) = (BTreeMap::new(), 0);
        while let Some(number) = Some(sent.fetch_add(1, SeqCst)).filter(|number| *number < MESSAGES)
        {
            eventually("it may be sent", || number < allowed.load(SeqCst));
            let body = json!({"text": number.to_string(), "key": number.to_string()});
            at += usize::from(number % 8 == 0);
            eventually("a message is acknowledged", || {
                let message =
                    call(at, &format!("{name}/sessions/main/messages"), Some(body.clone()));
                at += usize::from(message.is_none());
                let id = message.map(|message| message["id"].as_u64().unwrap());
                id.map(|id| assert_eq!(acknowledged.insert(id, number.to_string()), None)).is_some()
            });
            let head = (number % 10 == 0).then(|| call(at, &format!("{name}/checkpoint"), None));
            checkpoints.lock().unwrap().extend(head.flatten().map(|head| (name, head)));
        }
        acknowledged
    };
    let acknowledged = std::thread::scope(|scope| {
        let senders = COMPUTERS.map(|name| scope.spawn(move || sender(name)));
        let share = MESSAGES.div_ceil(FAULTS.len());
        for (round, (fault, die)) in
            FAULTS.into_iter().zip(noise("chaos", FAULTS.len())).enumerate()
        {
            allowed.store((round + 1) * share, SeqCst);
            eventually("some are sent", || sent.load(SeqCst) > round * share + share / 3);
            std::thread::sleep(Duration::from_millis(die.into()));
            let held = |number: &usize| nodes[*number].as_ref().unwrap().computers();
            let victim = (0..3).max_by_key(|number| held(number).len()).unwrap();
            let names: Vec<_> =
                held(&victim).iter().map(|it| it.file_name().unwrap().to_owned()).collect();
            assert!(!names.is_empty());
            let (enter, node) = (nets[victim].enter(), nodes[victim].as_mut().unwrap());
            let flip = |node: &Node, is_on: bool| match (fault, is_on) {
                (Fault::Frozen | Fault::ServerFrozen, _) => {
                    let signal = if is_on { Signal::STOP } else { Signal::CONT };
                    node.signal(signal);
                    (fault == Fault::Frozen).then(|| node.signal_keepers(signal));
                }
                (Fault::CutFromStore, true) => drop(
                    lab.host(&format!(
                        "{enter} ip neighbour replace {STORE} lladdr 02:00:00:00:00:99 dev eth0"
                    ))
                    .ok(),
                ),
                (Fault::CutFromStore, false) => {
                    drop(lab.host(&format!("{enter} ip neighbour delete {STORE} dev eth0")).ok())
                }
                (Fault::CutOff, _) => drop(
                    lab.host(&format!(
                        "ip link set node{victim} {}",
                        if is_on { "nomaster" } else { "master hub" }
                    ))
                    .ok(),
                ),
                (Fault::Restarted | Fault::Lost, _) => {}
            };
            flip(node, true);
            match fault {
                Fault::Restarted => {
                    node.signal(Signal::KILL);
                    node.server.process.wait().unwrap();
                    node.server = Server::of(
                        fleet.serve(&enter, &format!("node{victim}"), &flags(victim)),
                        key.clone(),
                    );
                    continue;
                }
                Fault::Lost => {
                    nodes[victim] = None;
                    eventually("its disk is gone", || {
                        std::fs::remove_dir_all(fleet.home(&format!("node{victim}"))).is_ok()
                    });
                }
                _ => {}
            }
            // The fault lasts until another node has run one of its computers.
            eventually("another node takes over", || {
                let others = nodes.iter().enumerate().filter(|(number, _)| *number != victim);
                let mut theirs = others.flat_map(|(_, node)| node.as_ref().unwrap().computers());
                theirs.any(|it| names.iter().any(|name| it.ends_with(name)))
            });
            std::thread::sleep(Duration::from_secs(1));
            flip(nodes[victim].get_or_insert_with(|| start(victim)), false);
        }
        senders.map(|sender| sender.join().unwrap())
    });

    assert_eq!(acknowledged.iter().map(BTreeMap::len).sum::<usize>(), MESSAGES);
    let (mut again, checkpoints) = (0, checkpoints.into_inner().unwrap());
    for (name, acknowledged) in COMPUTERS.iter().zip(acknowledged) {
        let mut stored = Vec::new();
        let answered =
            |stored: &[Value]| stored.iter().filter(|it| it["state"] == "answered").count();
        while let Some(before) = Some(answered(&stored)).filter(|count| *count < acknowledged.len())
        {
            eventually("one more is answered", || {
                std::thread::sleep(Duration::from_millis(300));
                let all = call(0, &format!("{name}/sessions/main/messages?limit=1000"), None);
                stored = all.and_then(|all| all.as_array().cloned()).unwrap_or_default();
                answered(&stored) > before
            });
        }
        let pair = |it: &Value| (it["id"].as_u64().unwrap(), it["reply"].as_str().unwrap().into());
        assert_eq!(stored.iter().map(pair).collect::<BTreeMap<_, String>>(), acknowledged);
        again += stored.iter().filter(|message| message["attempts"] != 1).count();
    }
    // What arrives after this may be in no proof yet.
    let (seen, mut proofs) = (upstream.lines(), String::new());
    for name in COMPUTERS {
        let mut flags = String::new();
        for (number, (_, head)) in
            checkpoints.iter().enumerate().filter(|(_, (own, _))| *own == name)
        {
            lab.write(&format!("head{number}"), head["checkpoint"].as_str().unwrap());
            flags += &format!(" --checkpoint head{number}");
        }
        owner(1, &format!("arc prove {name} -o proof; arc verify proof {flags}")).ok();
        proofs += &lab.read("proof");
    }
    let recorded: std::collections::HashSet<_> = proofs.split(['/', '"']).collect();
    let unrecorded: Vec<_> =
        seen.iter().filter(|line| !recorded.contains(&line["POST /".len()..])).collect();
    assert_eq!(unrecorded, [] as [&String; 0]);
    assert!(seen.len() >= MESSAGES && checkpoints.len() >= MESSAGES / 20);
    println!(
        "{MESSAGES} messages, {again} delivered again; {} requests; {} checkpoints",
        seen.len(),
        checkpoints.len()
    );
}
