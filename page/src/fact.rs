//! Labelled lines of text, which is all that the script knows how to show.

use arc_spec::Digest;
use serde::Serialize;

#[derive(Serialize)]
pub(crate) struct Fact {
    label: &'static str,
    lines: Vec<Line>,
}

#[derive(Default, Serialize)]
pub(crate) struct Line {
    text: String,
    /// An entry to link to.
    seq: Option<String>,
    /// The hash of a disclosed payload to offer.
    payload: Option<Digest>,
    warning: bool,
}

impl Fact {
    /// With no lines, it is not shown.
    pub(crate) fn new(
        label: &'static str,
        lines: impl IntoIterator<Item = impl Into<Line>>,
    ) -> Self {
        Self { label, lines: lines.into_iter().map(Into::into).collect() }
    }

    pub(crate) fn one(label: &'static str, text: impl ToString) -> Self {
        Self::new(label, [text.to_string()])
    }

    pub(crate) fn or(mut self, none: &str) -> Self {
        if self.lines.is_empty() {
            self.lines.push(none.to_owned().into());
        }
        self
    }
}

impl Line {
    pub(crate) fn at(text: String, seq: u64) -> Self {
        Self { seq: Some(seq.to_string()), ..text.into() }
    }

    pub(crate) fn offering(self, payload: Option<Digest>) -> Self {
        Self { payload, ..self }
    }

    pub(crate) fn warning(text: String) -> Self {
        Self { warning: true, ..text.into() }
    }
}

impl From<String> for Line {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}
