//! Fifty computers write, call, spawn, sleep and move between two homes, while processes are killed
//! and the disk fills. Then all that was acknowledged must be there, and nothing else be left.
//!
//! It needs root, for a file system of its own. `ARC_STRESS_MINUTES` gives another length.

mod audit;
mod faults;
mod growth;
mod upstream;
mod worker;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use self::upstream::Upstream;
use self::worker::Worker;
use crate::Lab;
use crate::report::Row;

const COMPUTERS: u64 = 50;
/// The first few stay started and are never killed, so that a keeper's leak would add up. A keeper
/// ends when it cannot write its log, so their home is not on the disk that fills.
const STEADY: u64 = 5;
const MINUTES: u64 = 30;
/// The owner's, an operator's, and that of the steady computers.
const HOMES: [&str; 3] = ["owner", "operator", "../steady"];

/// What every thread shares.
struct Stage {
    arc: PathBuf,
    /// The top of the file system that fills.
    top: PathBuf,
    upstream: Upstream,
    end: Instant,
    /// How often each thing happened.
    counts: Mutex<BTreeMap<String, u32>>,
    /// What must not have happened.
    wrongs: Mutex<Vec<String>>,
}

/// Seeded, so that each computer tries the same things in every run.
struct Dice(u64);

pub(crate) fn run(lab: &Lab) {
    let minutes = std::env::var("ARC_STRESS_MINUTES").map_or(MINUTES, |it| it.parse().unwrap());
    let mounts = || std::fs::read_to_string("/proc/self/mounts").unwrap().lines().count();
    lab.script(
        "mkdir top; truncate -s 1G disk; /sbin/mkfs.ext4 -q -m 0 disk; mount -o loop disk top",
    );
    let mounted = mounts();
    let stage = &Stage {
        arc: lab.arc.clone(),
        top: lab.folder.path().join("project/top"),
        upstream: Upstream::start(),
        end: Instant::now() + Duration::from_secs(60 * minutes),
        counts: Mutex::default(),
        wrongs: Mutex::default(),
    };
    let card = stage.arc(HOMES[1], "host card").output().unwrap().stdout;
    std::fs::write(stage.top.join("card"), card).unwrap();
    let mut workers: Vec<_> = (0..COMPUTERS).map(|number| Worker::new(stage, number)).collect();
    let mut servers = HOMES.map(|home| stage.serve(home));
    let [steady, killed, _] = &mut servers;
    let samples = thread::scope(|scope| {
        workers.iter_mut().for_each(|worker| drop(scope.spawn(|| worker.work())));
        scope.spawn(|| faults::kill(stage, killed));
        scope.spawn(|| faults::fill(stage));
        growth::watch(stage, steady.id())
    });
    workers.iter_mut().for_each(Worker::settle);
    workers.iter().for_each(|worker| audit::computer(stage, worker));
    for mut server in servers {
        server.kill().and_then(|()| server.wait()).unwrap();
    }
    audit::leftovers(stage);
    stage.expect(mounts() == mounted, || "a mount is left".into());

    growth::report(lab, stage, &samples);
    for (what, count) in stage.counts.lock().unwrap().iter() {
        println!("{count:>8}  {what}");
    }
    let wrongs = stage.wrongs.lock().unwrap();
    wrongs.iter().take(50).for_each(|wrong| println!("WRONG: {wrong}"));
    lab.report.add(Row::new("all checks", "wrong", "", &[wrongs.len() as f64]).at_most(0.0));
    if !wrongs.is_empty() {
        println!("The homes are still mounted, at {}", stage.top.display());
        std::process::exit(1);
    }
    // This fails if anything there is still open.
    lab.script("umount top");
}

impl Stage {
    fn home(&self, home: &str) -> PathBuf {
        home.strip_prefix("../").map_or(self.top.join(home), |it| self.top.with_file_name(it))
    }

    /// `arc` in one of the homes, with arguments that are split at spaces.
    fn arc(&self, home: &str, arguments: &str) -> Command {
        let mut command = Command::new(&self.arc);
        command.args(arguments.split_whitespace()).current_dir(&self.top).stdin(Stdio::null());
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", &self.top);
        command.env("ARC_HOME", self.home(home));
        command
    }

    fn serve(&self, home: &str) -> std::process::Child {
        let mut serve = self.arc(home, "serve --listen 127.0.0.1:0");
        serve.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    }

    /// Waits, and says whether the run is still on.
    fn pause(&self, length: Duration) -> bool {
        thread::sleep(length.min(self.end.saturating_duration_since(Instant::now())));
        Instant::now() < self.end
    }

    fn count(&self, what: impl Into<String>) {
        *self.counts.lock().unwrap().entry(what.into()).or_default() += 1;
    }

    fn expect(&self, holds: bool, otherwise: impl FnOnce() -> String) {
        self.wrongs.lock().unwrap().extend((!holds).then(otherwise));
    }
}

impl Dice {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) % bound
    }

    fn pick<'a, T>(&mut self, all: &'a [T]) -> Option<&'a T> {
        all.get(usize::try_from(self.below(all.len().max(1) as u64)).unwrap())
    }
}
