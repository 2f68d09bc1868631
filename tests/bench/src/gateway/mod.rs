//! The gateway beside a direct connection and mitmproxy, with one client and one upstream for all.
//!
//! The ways take turns, so that whatever else the machine does falls on all of them alike.

mod client;
mod stage;
mod upstream;

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

use self::stage::{Stage, WAYS, Way};
use crate::Lab;
use crate::report::Row;

const HOST: &str = "bench.test";
/// The variable that holds the key, or in a sandbox its placeholder.
const KEY_NAME: &str = "BENCH_KEY";
const KEY: &str = "sk-made-up-for-the-benchmark-0123456789";
const DOWNLOAD: u64 = 2 << 30;
const ROUNDS: usize = 5;
const NAMES: [&str; 3] = ["direct", "mitmproxy", "arc"];
const CROWD: usize = 16;

pub(crate) fn run(lab: &Lab) {
    let stage = Stage::set(lab);
    let rows = |work: &str, unit, figures: &[Vec<f64>; 3]| {
        let [direct, mitmproxy, arc] =
            [0, 1, 2].map(|way| Row::new(work, NAMES[way], unit, &figures[way]));
        lab.report.add(direct);
        arc.beside(&lab.report.add(mitmproxy))
    };
    for clients in [CROWD, 1] {
        let rates = take_turns(&stage, ROUNDS, &format!("requests {clients}"));
        lab.report
            .add(rows(&format!("requests, {clients} at once"), "a second", &rates).at_least(5.0));
    }
    let delays = take_turns(&stage, ROUNDS, "events");
    lab.report.add(rows("an event's delay", "µs", &delays));
    for (work, rank) in [("added to the median", 50), ("added to the 99th percentile", 99)] {
        let added = percentile(&delays[2], rank) - percentile(&delays[0], rank);
        lab.report.add(Row::new(work, "arc", "µs", &[added]).at_most(1000.0));
    }
    lab.report.add(rows("a 2 GiB download", "MiB/s", &take_turns(&stage, 1, "download")));
    let memory = |name, way| Row::new("peak memory", name, "MiB", &[stage.peak_memory(way)]);
    lab.report.add(memory("mitmproxy", Way::Mitmproxy));
    lab.report.add(memory("arc", Way::Arc).at_most(64.0));
}

/// Acts as the upstream or the client, if the benchmark started this process to be one.
pub(crate) fn play_part(arguments: &[String]) -> bool {
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--upstream", pem] => upstream::serve(pem.as_ref()),
        ["--client", address, ref task @ ..] => client::work(address, task),
        _ => return false,
    }
    true
}

/// All the figures that the client gives for `task` in each way, in rising order.
fn take_turns(stage: &Stage<'_>, rounds: usize, task: &str) -> [Vec<f64>; 3] {
    let mut figures = WAYS.map(|_| Vec::new());
    for _ in 0..rounds {
        for (way, figures) in WAYS.into_iter().zip(&mut figures) {
            figures.extend(stage.measure(way, task));
        }
    }
    figures.iter_mut().for_each(|figures| figures.sort_by(f64::total_cmp));
    figures
}

fn percentile(sorted: &[f64], rank: usize) -> f64 {
    sorted[sorted.len() * rank / 100]
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the one backend here")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Microseconds on the one clock that a sandbox shares with its host.
fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_micros().try_into().unwrap()
}
