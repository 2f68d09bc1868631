//! The `gvisor` backend: programs talk to gVisor's kernel, and only it talks to the host's.

use std::path::{Path, PathBuf};
use std::time::Duration;

use arc_guest::setup::{GUEST_ROOT, GVISOR, Item, RawPath};
use serde_json::{Value, json};

use crate::backend::{Backend, Booted, Limits, Outfit, Plan, Probe, Refusal, image};

const ARGUMENTS: [&str; 10] = [
    "--root=/tmp/runsc",
    // The jail has one user, and already has its limits.
    "--rootless",
    "--ignore-cgroups",
    "--network=none",
    // Every use of a file asks the host, so that revocations and the host's edits hold.
    "--file-access=shared",
    // Or it would keep a closed file open on the host, where a record is stored at its close.
    "--dcache=0",
    // Later versions would keep changes to the root to themselves.
    "--overlay2=none",
    "run",
    "--bundle=/etc/runsc",
    "arc",
];
const CONFIG: &str = "/etc/runsc/config.json";
/// How many of the host's threads one in the sandbox may take, and how many gVisor needs besides.
const THREADS: (u32, u32) = (4, 256);

pub(in crate::backend) struct Gvisor;

impl Backend for Gvisor {
    fn boot(&self, plan: &Plan) -> Result<Booted, Refusal> {
        let config = Item::File(RawPath::new(CONFIG), config(plan).to_string());
        let pids = plan.limits.pids.map(|n| n.saturating_mul(THREADS.0).saturating_add(THREADS.1));
        let plan = Plan { limits: Limits { pids, ..plan.limits }, ..plan.clone() };
        super::boot(&plan, &runsc(&plan.outfit)?, &ARGUMENTS, vec![config])
    }

    fn patience(&self) -> Duration {
        super::PATIENCE
    }

    fn probe(&self, outfit: &Outfit, arc_home: &Path) -> Vec<Probe> {
        let result = runsc(outfit).and_then(|runsc| {
            super::try_out(self, outfit, arc_home).map(|()| format!("{} boots", runsc.display()))
        });
        vec![Probe { feature: "gVisor", required: true, result }]
    }
}

fn runsc(outfit: &Outfit) -> Result<PathBuf, Refusal> {
    outfit.program("runsc").ok_or_else(|| Refusal {
        cause: "the gvisor backend needs runsc, which is not on PATH".into(),
        fix: "install the package runsc".into(),
    })
}

/// The sandbox, as the OCI runtime specification describes one.
fn config(plan: &Plan) -> Value {
    // Init sets the network up and becomes the agent, and then drops these.
    let powers = ["CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_NET_ADMIN", "CAP_SETPCAP"];
    let processes = |count| json!({"type": "RLIMIT_NPROC", "soft": count, "hard": count});
    let namespaces = ["pid", "network", "ipc", "uts", "mount"].map(|kind| json!({"type": kind}));
    let tmp = format!("{GUEST_ROOT}/tmp");
    json!({
        "ociVersion": "1.0.2",
        "hostname": image::hostname(&plan.hostname),
        "root": {"path": GUEST_ROOT},
        "process": {
            "args": super::init(plan),
            "env": [format!("{GVISOR}=1")],
            "cwd": "/",
            "user": {"uid": 0, "gid": 0},
            "capabilities": {"bounding": powers, "effective": powers, "permitted": powers},
            "rlimits": Vec::from_iter(plan.limits.pids.map(processes)),
        },
        "mounts": [
            {"destination": "/proc", "type": "proc"},
            // Or gVisor would put one of its own there, over the tools that lie beneath.
            {"destination": "/tmp", "source": tmp, "type": "bind", "options": ["rbind", "rslave"]},
            {"destination": "/dev/shm", "type": "tmpfs"},
        ],
        "linux": {"namespaces": namespaces, "rootfsPropagation": "rslave"},
    })
}
