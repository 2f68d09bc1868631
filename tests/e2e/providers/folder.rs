//! A host's folder.

use super::{New, Sample};
use crate::lab::Lab;

#[test]
fn a_folder_passes_the_provider_suite() {
    passes(&Lab::with_computer(), ".");
}

#[test]
fn a_folder_under_review_passes_the_provider_suite() {
    passes(&Lab::with_computer(), ". --review --scratch target");
}

fn passes(lab: &Lab, source: &str) {
    lab.write("a/one", "the one\n");
    lab.write("b/two", "the other\n");
    let sample = Sample {
        source,
        explained: "`/world/s`: read only",
        file: ("a/one", "the one"),
        other: "b/two",
        new: Some(New { path: "a/new", content: "the first" }),
        ..Sample::default()
    };
    sample.passes(lab);
}
