//! A log of a million entries, beside one of a thousand and beside `jq`.
//!
//! Real runs make both. Each reads a folder of files, and writes and changes as many others. The
//! long log starts and ends with the same small run as the short one.

use std::path::Path;

use crate::Lab;
use crate::processes::until_no_keeper;
use crate::report::Row;
use crate::startup::{BUBBLEWRAP, ROUNDS};

const ENTRIES: u64 = 1_000_000;
const ON_DISK: usize = 100_000;
/// It takes the name of the folder to write in, and a count. Each file makes five entries.
const WORKER: &str = "
import os, sys
folder = '/world/p/' + sys.argv[1]
os.makedirs(folder, exist_ok=True)
for name in range(int(sys.argv[2])):
    with open(f'/world/p/in/{name}') as source, open(f'{folder}/{name}', 'w') as result:
        result.write(source.read())
    os.chmod(f'{folder}/{name}', 0o600)";

pub(crate) fn run(lab: &Lab) {
    let arc = lab.arc.as_path();
    lab.script(
        "command -v jq /usr/bin/time; mkdir in; for n in $(seq 0 1999); do echo $n >in/$n; done
        for name in short long; do arc create $name; arc mount $name /p . --allow write; done",
    );
    let work = |name: &str, arguments: &str| {
        let mut run = lab.command(arc, &format!("run {name} -- python3 -c"));
        assert!(run.arg(WORKER).args(arguments.split(' ')).status().unwrap().success());
    };
    let size = || {
        let shown = lab.command(arc, "show long --json").output().unwrap().stdout;
        serde_json::from_slice::<serde_json::Value>(&shown).unwrap()["log"]["size"]
            .as_u64()
            .unwrap()
    };
    ["short", "long"].into_iter().for_each(|name| work(name, &format!("{name}/first 100")));
    while size() < ENTRIES {
        work("long", "between 2000");
    }
    ["short", "long"].into_iter().for_each(|name| work(name, &format!("{name}/last 100")));
    lab.script(&format!(
        "arc run long -- sh -c 'seq {ON_DISK} | xargs touch'; arc prove long -o proof; sync -f ."
    ));
    until_no_keeper(lab);

    let run = |(program, arguments): &(&Path, &str)| lab.run(program, arguments);
    let ways = [
        ("jq empty", (Path::new("jq"), "empty proof"), None),
        ("arc verify", (arc, "verify proof"), Some(0.5)),
    ];
    lab.compare(("a proof of a million entries", 5), ways, || (), run);
    lab.script("/usr/bin/time -o peak -f %M arc verify proof");
    let peak = std::fs::read_to_string(lab.folder.path().join("project/peak")).unwrap();
    let peak = peak.trim().parse::<f64>().unwrap() / 1024.0;
    lab.report.add(
        Row::new("a proof of a million entries", "its peak memory", "MiB", &[peak]).at_most(64.0),
    );

    for (work, arguments) in [
        ("why, of a recent file", "why NAME /p/NAME/last/99 --json"),
        ("why, of the oldest file", "why NAME /p/NAME/first/0 --json"),
        ("why, of an entry", "why NAME 400 --json"),
        ("a proof of one entry", "prove NAME 400 -o -"),
    ] {
        let [short, long] = ["short", "long"].map(|name| arguments.replace("NAME", name));
        let ways = [("a thousand", short, None), ("a million", long, Some(2.0))];
        lab.compare((work, 60), ways, || (), |arguments| lab.run(arc, arguments));
    }

    let ways = |target| {
        [
            ("bubblewrap", (Path::new("bwrap"), BUBBLEWRAP), None),
            ("arc run, cold", (arc, "run long -- true"), target),
        ]
    };
    lab.compare(("true, there with a folder", ROUNDS), ways(None), || (), run);
    lab.run(arc, "unmount long /p");
    lab.compare(("true, at a million entries", ROUNDS), ways(Some(3.0)), || (), run);
}
