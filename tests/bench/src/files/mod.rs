//! Work on files in a granted folder, beside two FUSE file systems that check and record nothing,
//! and on a computer's own disk.
//!
//! Each way has a folder of its own on the same file system. Cold means a new mount or a new
//! sandbox, with the host's own cache warm.

mod chart;
mod workloads;

use std::path::{Path, PathBuf};

use self::workloads::{GREP, READ, REMOVE, STAT, UNTAR, commit, insert, status, write};
use crate::Lab;
use crate::processes::until_no_keeper;
use crate::report::Row;
use crate::turns::{Shell, timed};

const ROUNDS: usize = 5;
/// How often a warm workload is run before it is timed, and then in each round.
const WARM_UP: usize = 3;
const REPEATS: usize = 5;
const FILES: usize = 4500;
/// Real source trees. The first that is large enough serves.
const SOURCES: [&str; 2] = ["/usr/share/go/src", "/usr/include"];
const TERMS: &str = "--allow write --hide .env --expires 1d --budget read=1TB --budget write=1TB";
const WAYS: [&str; 5] = ["native", "bindfs", "fuse-overlayfs", "arc", "arc's disk"];
const DISK: &str = "../arc/computers/disk/sessions/main/disk/home";
const WARM: [&str; 2] = ["grep -r, warm", "git status"];

struct Bench<'a> {
    lab: &'a Lab<'a>,
    /// One for each way.
    shells: Vec<Shell>,
    samples: Vec<(&'static str, [Vec<f64>; WAYS.len()])>,
}

pub(crate) fn run(lab: &Lab) {
    lab.script(&format!(
        "command -v bindfs fuse-overlayfs git sqlite3
        mkdir native bindfs fuse-overlayfs bound lower upper work granted
        arc create world; arc mount world /p granted {TERMS}; arc create disk
        (cd {}; find . -type f | LC_ALL=C sort | sed -n 1,{FILES}p | tar -cf - -T -) >tree.tar
        for name in world disk; do arc run $name -- sh -c 'cat >tree.tar' <tree.tar; done",
        source().display()
    ));
    let mut bench = Bench { lab, shells: Vec::new(), samples: Vec::new() };
    for round in 0..ROUNDS {
        bench.enter(round);
        bench.time("untar", UNTAR);
        bench.time("git add and commit", &commit());
        bench.enter(round);
        bench.time("stat of all, cold", STAT);
        bench.enter(round);
        bench.time("grep -r, cold", GREP);
        for (work, line) in WARM.into_iter().zip([GREP, &status()]) {
            for _ in 0..WARM_UP {
                bench.shells.iter_mut().for_each(|shell| shell.obey(line));
            }
            (0..REPEATS).for_each(|_| bench.time(work, line));
        }
        bench.time("512 MiB write", &write(512));
        bench.enter(round);
        bench.time("512 MiB read, cold", READ);
        bench.leave();
        lab.script(&format!("rm {{native,bound,upper,granted,{DISK}}}/{round}/large"));
        bench.enter(round);
        bench.time("SQLite inserts", &insert(500));
    }
    // These come last, since ext4 is slow to make files where many were just deleted.
    for round in 0..ROUNDS {
        bench.enter(round);
        bench.time("rm -rf", REMOVE);
    }
    bench.leave();
    lab.script("arc prove world -o proof; arc verify proof");
    bench.report();
}

impl Bench<'_> {
    /// Starts each way anew, in the folder of `round`.
    fn enter(&mut self, round: usize) {
        self.leave();
        let lab = self.lab;
        lab.script(
            "bindfs bound bindfs
            fuse-overlayfs -o lowerdir=lower,upperdir=upper,workdir=work fuse-overlayfs",
        );
        let on_host = |way| (lab.command("bash", ""), format!("TREE=$PWD/tree.tar; cd {way}"));
        let in_arc = |name, folder| {
            let shell = lab.command(&lab.arc, &format!("run {name} --env LANG=C -- bash"));
            (shell, format!("TREE=~/tree.tar; cd {folder}"))
        };
        let [native, bindfs, overlay] = [0, 1, 2].map(|way| on_host(WAYS[way]));
        for (shell, start) in
            [native, bindfs, overlay, in_arc("world", "/world/p"), in_arc("disk", "~")]
        {
            let mut shell = Shell::start(shell);
            shell.obey(&format!("{start}; mkdir -p {round}; cd {round}"));
            self.shells.push(shell);
        }
    }

    fn leave(&mut self) {
        if !std::mem::take(&mut self.shells).is_empty() {
            self.lab.script("fusermount3 -uz bindfs; fusermount3 -uz fuse-overlayfs");
            until_no_keeper(self.lab);
        }
    }

    fn time(&mut self, work: &'static str, line: &str) {
        if self.samples.iter().all(|(name, _)| *name != work) {
            self.samples.push((work, Default::default()));
        }
        let (_, samples) = self.samples.iter_mut().find(|(name, _)| *name == work).unwrap();
        // Each round has another way go first.
        let first = samples[0].len();
        for way in (first..first + WAYS.len()).map(|way| way % WAYS.len()) {
            self.lab.run("sync", "-f .");
            if work.starts_with("512 MiB") {
                // A virtual machine's host takes back free pages, and their next use is very slow.
                drop(std::hint::black_box(vec![1u8; 3 << 29]));
            }
            samples[way].push(timed(|| self.shells[way].obey(line)).0);
        }
    }

    fn report(&self) {
        let (report, mut bars, mut product) = (self.lab.report, Vec::new(), 1.0);
        for (work, samples) in &self.samples {
            let [native, bindfs, overlay, arc, disk] =
                [0, 1, 2, 3, 4].map(|way| Row::new(work, WAYS[way], "ms", &samples[way]));
            let better = if bindfs.median() < overlay.median() { &bindfs } else { &overlay };
            let native = report.add(native);
            let mut rows = [&bindfs, &overlay, &arc].map(|row| row.beside(&native));
            rows[2] = rows[2].clone().at_most(WARM.contains(work).then_some(1.3));
            bars.push(rows.map(|row| report.add(row)));
            report.add(arc.beside(better).at_most(1.0));
            report.add(disk.beside(&native).at_most(1.05));
            product *= arc.median() / overlay.median();
        }
        let mean = product.powf(1.0 / self.samples.len() as f64);
        report.add(Row::new("geometric mean", "arc / fuse-overlayfs", "", &[mean]).at_most(0.6));
        std::fs::write(self.lab.target.join("files.svg"), chart::draw(&bars)).unwrap();
    }
}

impl Drop for Bench<'_> {
    fn drop(&mut self) {
        self.leave();
    }
}

fn source() -> PathBuf {
    fn count(folder: &Path) -> usize {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        let each = |entry: std::fs::DirEntry| match entry.file_type().unwrap() {
            kind if kind.is_dir() => count(&entry.path()),
            kind => kind.is_file().into(),
        };
        entries.map(each).sum()
    }
    let found = SOURCES.into_iter().map(PathBuf::from).find(|source| count(source) >= FILES);
    found.unwrap_or_else(|| panic!("none of {SOURCES:?} has {FILES} files; install golang-src"))
}
