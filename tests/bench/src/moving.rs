//! Export and import beside `tar | zstd | age` and its reverse, and a snapshot beside restic.
//!
//! The commands take turns on the same folder, with a warm page cache and nothing left to write back.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use crate::Lab;
use crate::report::Row;

const ROUNDS: usize = 5;
const MIB: u64 = 1 << 20;
/// Headers, documents, programs and libraries, in equal shares as far as each goes.
const SOURCES: [&str; 4] = ["/usr/include", "/usr/share", "/usr/bin", "/usr/lib"];
const SHARE: u64 = 80 * MIB;
const MAX_MEMORY: f64 = 128.0;
const PEERS: &str = "age=1.3.1 restic=0.18.1 zstd=1.5.7 time=1.9";
const DISK: &str = "computers/c/sessions/main/disk/home";

/// `m` notes a program's peak memory. zstd gets arc's level, and every core as arc does.
const PRELUDE: &str = r#"set -euo pipefail; m() { command time -ao memory -f %M "$@"; }"#;
const PACK: &str = r#"m tar -C "$DISK" -c . | m zstd -3 -T0 | m age -R recipient -o peer.age"#;
const UNPACK: &str = r#"m age -d -i key peer.age | m zstd -d | m tar -C "$OUT" -x"#;
const RESTIC: &str = r#"m restic backup --quiet "$DISK""#;

/// One set of files, on the disk of the computer `c` in a home of its own.
struct Site<'a> {
    lab: &'a Lab<'a>,
    /// How much is on the disk.
    title: String,
    folder: PathBuf,
    peers: &'a Path,
    rounds: usize,
}

/// A name, a script to prepare each turn, and the script that is timed.
type Case<'a> = (&'a str, &'a str, &'a str);

pub(crate) fn run(lab: &Lab) {
    let peers = crate::install("moving", PEERS);
    let files = choose_files();
    for (copies, rounds) in [(1, ROUNDS), (10, 1)] {
        let folder = lab.folder.path().join("site");
        fs::create_dir(&folder).unwrap();
        let mut site = Site { lab, title: String::new(), folder, peers: &peers, rounds };
        site.shell("arc create c; ARC_HOME=next arc host card >card", 0);
        site.shell("age-keygen -pq -o key; age-keygen -y key >recipient; restic init", 0);
        let bytes = site.fill(&files, copies);
        let (count, mib) = (files.len() * usize::from(copies), bytes / MIB);
        site.title = format!("{mib} MiB in {count} files");
        site.measure();
        fs::remove_dir_all(site.folder).unwrap();
    }
}

impl Site<'_> {
    fn measure(&self) {
        let (clear, synced) = ("rm -f peer.age", &format!("{PACK}; sync peer.age ."));
        self.take_turns(
            &[
                ("arc export", "rm -f c.arc", "m arc export c -o c.arc"),
                ("tar | zstd | age", clear, PACK),
                ("that, and a sync", clear, synced),
            ],
            self.rounds,
            Some(1.0),
        );

        let snapshot = "m arc snapshot c";
        self.take_turns(&[("arc snapshot, first", "", snapshot), ("restic", "", RESTIC)], 1, None);
        let change = r#"echo "$OUT" >>"$DISK/0/changed""#;
        let cases = [("arc snapshot, 1 change", change, snapshot), ("restic", change, RESTIC)];
        self.take_turns(&cases, self.rounds, Some(0.2));

        // Every turn keeps its folder: ext4 is slow to make files where many were just deleted.
        self.shell(
            &format!("rm -r c.arc peer.age restic; arc export c --to card -o c.arc; {PACK}"),
            0,
        );
        let (empty, synced) = (r#"mkdir "$OUT""#, &format!("{UNPACK}; sync -f ."));
        self.take_turns(
            &[
                ("arc import", r#"cp -a next "$OUT""#, "ARC_HOME=$OUT m arc import c.arc"),
                ("age | zstd | tar", empty, UNPACK),
                ("that, and a sync", empty, synced),
            ],
            self.rounds,
            Some(1.2),
        );
        self.shell(&format!(r#"diff -r "$DISK" out-0/{DISK}; diff -r "$DISK" out-1"#), 0);
    }

    /// Reports a row for each case. The first is arc's, and the second is what `target` is a multiple of.
    fn take_turns(&self, cases: &[Case<'_>], rounds: usize, target: Option<f64>) {
        let mut figures = vec![(Vec::new(), 0.0_f64); cases.len()];
        for turn in 0..rounds * cases.len() {
            let (_, prepare, timed) = cases[turn % cases.len()];
            self.shell(prepare, turn);
            self.shell("rm -f memory; sync -f .", turn);
            let start = Instant::now();
            self.shell(timed, turn);
            let (times, peak) = &mut figures[turn % cases.len()];
            times.push(start.elapsed().as_secs_f64());
            let memory = fs::read_to_string(self.folder.join("memory")).unwrap();
            *peak = peak.max(memory.lines().map(|kib| kib.parse::<f64>().unwrap() / 1024.0).sum());
        }
        let row = |case: usize| Row::new(&self.title, cases[case].0, "s", &figures[case].0);
        (1..cases.len()).for_each(|peer| drop(self.lab.report.add(row(peer))));
        self.lab.report.add(row(0).beside(&row(1)).at_most(target.filter(|_| rounds > 1)));
        let peak = Row::new(&self.title, "its peak memory", "MiB", &[figures[0].1]);
        self.lab.report.add(peak.at_most(MAX_MEMORY));
    }

    /// Each copy has its own number added to every byte. It then compresses much as the real
    /// files do, and shares no chunk with another copy.
    fn fill(&self, files: &[PathBuf], copies: u8) -> u64 {
        let (disk, mut total) = (self.folder.join("arc").join(DISK), 0);
        for file in files {
            let mut bytes = fs::read(file).unwrap();
            for copy in 0..copies {
                let path = disk.join(copy.to_string()).join(file.strip_prefix("/usr").unwrap());
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, &bytes).unwrap();
                total += bytes.len() as u64;
                bytes.iter_mut().for_each(|byte| *byte = byte.wrapping_add(1));
            }
        }
        total
    }

    fn shell(&self, script: &str, turn: usize) {
        let (home, built) = (self.folder.join("arc"), self.lab.arc.parent().unwrap());
        let mut command = self.lab.command("bash", "-c");
        command.arg(format!("{PRELUDE}\n{script}")).current_dir(&self.folder);
        command.env("PATH", format!("{}:{}:/usr/bin:/bin", built.display(), self.peers.display()));
        command.env("DISK", home.join(DISK)).env("ARC_HOME", home).env("HOME", &self.folder);
        command.env("OUT", self.folder.join(format!("out-{turn}")));
        command.env("RESTIC_REPOSITORY", "restic").env("RESTIC_PASSWORD", "made-up");
        let done = command.output().unwrap();
        assert!(done.status.success(), "{script}: {}", String::from_utf8_lossy(&done.stderr));
    }
}

fn choose_files() -> Vec<PathBuf> {
    let (mut files, mut total, mut wanted) = (Vec::new(), 0, 0);
    for source in SOURCES {
        wanted += SHARE;
        let mut waiting = vec![PathBuf::from(source)];
        while let Some(path) = waiting.pop().filter(|_| total < wanted) {
            let Ok(found) = path.symlink_metadata() else { continue };
            if found.is_dir() {
                let inside = fs::read_dir(path).into_iter().flatten().flatten();
                let mut inside: Vec<_> = inside.map(|entry| entry.path()).collect();
                inside.sort_by(|a, b| b.cmp(a));
                waiting.extend(inside);
            } else if found.is_file() && found.len() < SHARE / 2 && fs::File::open(&path).is_ok() {
                total += found.len();
                files.push(path);
            }
        }
    }
    assert!(total >= 300 * MIB, "{SOURCES:?} hold too little");
    files
}
