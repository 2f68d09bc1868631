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

const HOST: &str = "bench.test";
/// The variable that holds the key, or in a sandbox its placeholder.
const KEY_NAME: &str = "BENCH_KEY";
const KEY: &str = "sk-made-up-for-the-benchmark-0123456789";
const DOWNLOAD: u64 = 2 << 30;
const ROUNDS: usize = 5;
const CROWD: usize = 16;

pub(crate) fn run(lab: &Lab) {
    let stage = Stage::set(lab);
    println!("{:<34}{:>10}{:>11}{:>10}  target", "", "direct", "mitmproxy", "arc");
    for clients in [CROWD, 1] {
        let rates = take_turns(&stage, ROUNDS, &format!("requests {clients}"))
            .map(|rates| percentile(&rates, 50));
        let ratio = rates[2] / rates[1];
        let target = format!("5 times mitmproxy: {ratio:.1}, {}", verdict(ratio >= 5.0));
        row(&format!("requests a second, {clients} at once"), rates, &target);
    }
    let delays = take_turns(&stage, ROUNDS, "events");
    for (name, rank) in [("median", 50), ("99th percentile", 99)] {
        let delays = delays.each_ref().map(|delays| percentile(delays, rank));
        let added = delays[2] - delays[0];
        let target = format!("adds under 1000: {added:.0}, {}", verdict(added < 1000.0));
        row(&format!("event delay, {name}, µs"), delays, &target);
    }
    row("2 GiB download, MiB/s", take_turns(&stage, 1, "download").map(|speeds| speeds[0]), "");
    let [mitmproxy, arc] = [Way::Mitmproxy, Way::Arc].map(|way| stage.peak_memory(way));
    let target = format!("under 64, {}", verdict(arc < 64.0));
    row("peak memory, MiB", [0.0, mitmproxy, arc], &target);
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

fn row(name: &str, [direct, mitmproxy, arc]: [f64; 3], target: &str) {
    println!("{name:<34}{direct:>10.0}{mitmproxy:>11.0}{arc:>10.0}  {target}");
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the one backend here")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Microseconds on the one clock that a sandbox shares with its host.
fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_micros().try_into().unwrap()
}
