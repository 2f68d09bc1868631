//! The memory and descriptors of the processes that last the whole run.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use super::{HOMES, STEADY, Stage};
use crate::Lab;
use crate::processes::{arguments, keepers_in, mebibytes};
use crate::report::Row;

const EVERY: Duration = Duration::from_secs(5);
/// What is counted, and by how much its median may rise from the second quarter to the last.
const KINDS: [(&str, f64); 3] = [("MiB", 2.0), ("descriptors", 8.0), ("threads", 4.0)];

/// By each process's name and number.
pub(super) type Samples = BTreeMap<(String, u32), Vec<[f64; 3]>>;

pub(super) fn watch(stage: &Stage, server: u32) -> Samples {
    let steady: Vec<String> = (0..STEADY).map(|number| format!("c{number}")).collect();
    let mut samples = Samples::new();
    while stage.pause(EVERY) {
        let named = |pid| Some((arguments(pid).into_iter().find(|it| steady.contains(it))?, pid));
        let keepers = keepers_in(&stage.home(HOMES[2])).into_iter().filter_map(named);
        for (name, pid) in keepers.chain([("the server".into(), server)]) {
            samples.entry((name, pid)).or_default().extend(sample(pid));
        }
    }
    samples
}

pub(super) fn report(lab: &Lab, stage: &Stage, samples: &Samples) {
    let is_whole = samples.len() as u64 == STEADY + 1;
    stage.expect(is_whole, || format!("one that was not killed ended: {:?}", samples.keys()));
    for ((name, _), all) in samples.iter().filter(|(_, all)| all.len() >= 4) {
        let quarter = all.len() / 4;
        for (index, (unit, rise)) in KINDS.into_iter().enumerate() {
            let row = |way, part: &[[f64; 3]]| {
                let figures: Vec<f64> = part.iter().map(|sample| sample[index]).collect();
                Row::new(&format!("{name}, {unit}"), way, "", &figures)
            };
            let early = lab.report.add(row("second quarter", &all[quarter..2 * quarter]));
            let late = lab.report.add(row("last quarter", &all[3 * quarter..]));
            stage.expect(late.median() <= early.median() + rise, || format!("{name} leaks {unit}"));
        }
    }
}

fn sample(pid: u32) -> Option<[f64; 3]> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let count = |what| Some(fs::read_dir(format!("/proc/{pid}/{what}")).ok()?.count() as f64);
    let memory = status.contains("RssAnon:").then(|| mebibytes(&status, "RssAnon:"))?;
    Some([memory, count("fd")?, count("task")?])
}
