//! The crate's tests, in one binary so that they link once.

mod agents;
mod bounds;
mod budgets;
mod chains;
mod fields;
mod forgeries;
mod host;
mod journey;
mod leases;
mod malformed;
mod messages;
mod mounts;
mod moves;
mod mutation;
mod network;
mod outside;
mod pairings;
mod parts;
mod sample;
mod sleep;
mod tampering;
mod vectors;
mod verdicts;

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

/// Runs `test` on the same `cases` values every time, and shrinks one that fails.
fn for_all<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let result = runner.run(&strategy, |value| {
        test(value);
        Ok(())
    });
    if let Err(failure) = result {
        panic!("{failure}");
    }
}

/// Counts what a property test came across, to show that it did not pass by doing nothing.
#[derive(Default)]
struct Seen(std::cell::RefCell<std::collections::BTreeMap<String, u32>>);

impl Seen {
    fn note(&self, what: impl ToString) {
        *self.0.borrow_mut().entry(what.to_string()).or_default() += 1;
    }

    #[track_caller]
    fn at_least(&self, times: u32, all: &[&str]) {
        let seen = self.0.borrow();
        for what in all {
            assert!(seen.get(*what).is_some_and(|n| *n >= times), "too few of {what:?}: {seen:?}");
        }
    }
}
