//! Proofs, and the replay behind them.
//!
//! An input that starts with a zero is a proof. Any other is a host's forgery: a place in one of
//! the vectors' histories, and steps that make up what follows.

mod drafts;
mod host;

use std::io::BufReader;

use arc_spec::proof::{self, Expect, Item};

use self::drafts::{DRAFTS, NEXT};
use self::host::PLACES;
use crate::input::{Input, Trickle, choice};
use crate::vectors::{HISTORIES, entries, text};

const INCLUSION: &str = text!("spec/vectors/inclusion.jsonl");

pub(crate) fn run(input: &[u8]) -> bool {
    let mut input = Input(input);
    if input.byte() == 0 {
        return verify(input.0);
    }
    let mut host = input.pick(&PLACES).clone();
    let mut is_taken = true;
    for (draft, is_mended) in drafts::read(input) {
        is_taken &= host.add(&draft, is_mended);
    }
    host.check();
    is_taken
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let forgery = |place: usize, drafts: &[usize]| {
        let steps = drafts.iter().flat_map(|draft| [&[NEXT][..], &choice(*draft)].concat());
        [1].into_iter().chain(choice(place)).chain(steps).collect()
    };
    // Each entry at its own place, and then the kinds that no vector has.
    let mut seeds: Vec<Vec<u8>> = Vec::new();
    for (place, host) in PLACES.iter().enumerate() {
        let next = DRAFTS.iter().position(|draft| host.is_followed_by(draft));
        seeds.extend(next.map(|draft| forgery(place, &[draft])));
    }
    let others: Vec<usize> = (0..drafts::OTHERS.lines().count()).collect();
    seeds.push(forgery(entries(HISTORIES[0]).len() - 1, &others));
    let proofs = [INCLUSION, HISTORIES[2]].map(|proof| [&[0], proof.as_bytes()].concat());
    seeds.into_iter().chain(proofs).collect()
}

/// With no key, nothing verifies but what the vectors say, however the proof is read.
fn verify(bytes: &[u8]) -> bool {
    let mut is_known = true;
    let whole = proof::read(bytes, &Expect::default(), |item| {
        if let Item::Entry(_, line) = item {
            let mut lines = HISTORIES.iter().chain([&INCLUSION]).flat_map(|proof| proof.lines());
            is_known &= lines.any(|known| known.as_bytes() == line);
        }
    });
    assert!(whole.is_err() || is_known, "a forgery verifies");
    let pieces = proof::verify(BufReader::new(Trickle(bytes, 61)), &Expect::default());
    let [whole, pieces] = [whole, pieces].map(|result| result.map_err(|error| error.to_string()));
    assert_eq!(whole, pieces);
    assert!(!whole.as_ref().is_err_and(|error| error.contains('\x1b')), "{whole:?}");
    whole.is_ok()
}
