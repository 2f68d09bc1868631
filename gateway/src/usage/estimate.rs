//! The most that a request can use, judged by its body alone.

use super::json::{ELEMENT, Fields, Scanner, Value};
use super::{Endpoint, Usage};

/// The output of a model call that sets no limit: the most that current models write in one reply.
const DEFAULT_OUTPUT: u64 = 128_000;
/// The output charged to a call that is not known to run a model, and sets no limit.
const OTHER_OUTPUT: u64 = 4096;

/// An upper bound on a request's usage, to reserve before it is sent.
#[derive(Debug, Default)]
pub(crate) struct Estimate {
    bytes: u64,
    scanner: Scanner,
    asked: Asked,
}

impl Estimate {
    /// Reads a whole request body.
    pub(crate) fn of(request_body: &[u8]) -> Self {
        let mut estimate = Self::default();
        estimate.feed(request_body);
        estimate
    }

    /// The bound, at an endpoint that obeys every limit.
    pub(super) fn usage(&self) -> Usage {
        let Asked { tokens, completion, output, .. } = self.asked;
        self.bound(tokens.max(completion).max(output), DEFAULT_OUTPUT)
    }

    /// The same, or more if the endpoint at one of `paths` ignores the limit that the body sets.
    pub(crate) fn usage_among<'a>(&self, paths: impl Iterator<Item = &'a [u8]>) -> Usage {
        let each = paths.map(|path| self.usage_at(Endpoint::of(path)));
        each.fold(self.usage(), |one, other| std::cmp::max_by_key(one, other, |it| it.output))
    }

    pub(super) fn feed(&mut self, bytes: &[u8]) {
        self.bytes = self.bytes.saturating_add(bytes.len() as u64);
        self.scanner.feed(bytes, &mut self.asked);
    }

    /// The bound by the limits that `endpoint` obeys: one that it ignores must not lower a charge.
    pub(super) fn usage_at(&self, endpoint: Endpoint) -> Usage {
        let Asked { tokens, completion, output, .. } = self.asked;
        match endpoint {
            Endpoint::Messages => self.bound(tokens, DEFAULT_OUTPUT),
            Endpoint::Completions => self.bound(tokens.max(completion), DEFAULT_OUTPUT),
            Endpoint::Responses => self.bound(output, DEFAULT_OUTPUT),
            Endpoint::Embeddings | Endpoint::Free => self.bound(None, 0),
            Endpoint::Other => {
                self.bound(tokens.max(completion).max(output).max(Some(OTHER_OUTPUT)), OTHER_OUTPUT)
            }
        }
    }

    fn bound(&self, limit: Option<u64>, default: u64) -> Usage {
        let asked = &self.asked;
        let each = match limit {
            _ if self.bytes == 0 => 0,
            Some(limit) if self.scanner.is_whole() => limit,
            _ => limit.unwrap_or(0).max(default),
        };
        let replies = asked.choices.max(1).saturating_mul(asked.prompts.max(1));
        Usage {
            model: asked.model.clone().filter(|model| !model.is_empty()),
            // No token is shorter than a byte.
            input: self.bytes.max(1),
            output: each.saturating_mul(replies).saturating_add(asked.batched),
            estimated: true,
            ..Usage::default()
        }
    }
}

/// The agent writes the request, so where a key is repeated or odd, the dearer reading holds.
#[derive(Debug, Default)]
struct Asked {
    /// Empty if it is in doubt.
    model: Option<String>,
    tokens: Option<u64>,
    completion: Option<u64>,
    output: Option<u64>,
    choices: u64,
    prompts: u64,
    batched: u64,
}

impl Fields for Asked {
    const KEYS: &[&str] = &[
        "model",
        "max_tokens",
        "max_completion_tokens",
        "max_output_tokens",
        "n",
        "best_of",
        "prompt",
        "requests",
        "params",
    ];

    fn found(&mut self, path: &[&str], value: Value<'_>) {
        /// The most choices that OpenAI accepts.
        const MAX_CHOICES: u64 = 128;
        // Some servers take zero or less to mean no limit.
        let limit = match value {
            Value::Count(count @ 1..) => count,
            _ => DEFAULT_OUTPUT,
        };
        let raise = |slot: &mut Option<u64>| {
            if value != Value::Null || slot.is_some() {
                *slot = (*slot).max(Some(limit));
            }
        };
        match (path, value) {
            (["model"], Value::Text(name)) if self.model.is_none() => {
                self.model = Some(name.into());
            }
            (["model"], _) => self.model = Some(String::new()),
            (["max_tokens"], _) => raise(&mut self.tokens),
            (["max_completion_tokens"], _) => raise(&mut self.completion),
            (["max_output_tokens"], _) => raise(&mut self.output),
            (["n" | "best_of"], Value::Null) => {}
            (["n" | "best_of"], Value::Count(count)) => self.choices = self.choices.max(count),
            (["n" | "best_of"], _) => self.choices = self.choices.max(MAX_CHOICES),
            (["prompt", ELEMENT], Value::Text(_) | Value::Nested) => self.prompts += 1,
            (["requests", ELEMENT, "params", "max_tokens"], _) => {
                self.batched = self.batched.saturating_add(limit);
            }
            _ => {}
        }
    }
}
