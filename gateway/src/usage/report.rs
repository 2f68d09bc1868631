//! What one JSON text from a provider says about usage: a reply, an event or a message.

use super::Usage;
use super::json::{ELEMENT, Fields, Value};

#[derive(Debug, Default)]
pub(super) struct Report {
    pub(super) kind: Kind,
    pub(super) model: Option<String>,
    pub(super) counts: Counts,
    /// A background response that is still running, whose counts mean nothing yet.
    pub(super) pending: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Kind {
    /// A reply begins. Any count of output is only the first.
    Start,
    /// The model has stopped.
    Stop,
    /// The provider gave up.
    Error,
    #[default]
    Other,
}

/// The numbers of a `usage` object, in either provider's terms.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Counts {
    pub(super) input: Option<u64>,
    pub(super) output: Option<u64>,
    total: Option<u64>,
    /// Anthropic counts cached tokens beside the input.
    beside: Cached,
    /// OpenAI counts them within it.
    within: Cached,
    /// The sums of Anthropic's `iterations`: input, output, cache read and cache write. Only these
    /// hold a compaction, an advisor's answer or an attempt that was declined.
    iterations: [u64; 4],
    /// The input was named `prompt_tokens`, which always holds the cached ones.
    prompt: bool,
    /// Something other than a count stood where one belongs.
    pub(super) garbled: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Cached {
    read: Option<u64>,
    write: Option<u64>,
}

impl Counts {
    /// Takes in a later event's counts, which are running totals and may leave fields out.
    pub(super) fn update(&mut self, later: Self) {
        let cached = |old: Cached, new: Cached| Cached {
            read: new.read.or(old.read),
            write: new.write.or(old.write),
        };
        *self = Self {
            // Some proxies fill in zero for an input that they have already reported.
            input: later.input.filter(|count| *count > 0).or(self.input).or(later.input),
            output: later.output.or(self.output),
            total: later.total.or(self.total),
            beside: cached(self.beside, later.beside),
            within: cached(self.within, later.within),
            iterations: std::array::from_fn(|at| self.iterations[at].max(later.iterations[at])),
            prompt: self.prompt || later.prompt,
            garbled: self.garbled || later.garbled,
        };
    }

    pub(super) fn usage(&self) -> Usage {
        let (mut input, mut output) = (self.input.unwrap_or(0), self.output.unwrap_or(0));
        let (mut cache_read, mut cache_write) =
            (self.beside.read.unwrap_or(0), self.beside.write.unwrap_or(0));
        if self.prompt || (cache_read, cache_write) == (0, 0) {
            // Some servers count reasoning in the total alone.
            output = output.max(self.total.unwrap_or(0).saturating_sub(input));
            cache_read = self.within.read.unwrap_or(cache_read).min(input);
            cache_write = self.within.write.unwrap_or(cache_write).min(input - cache_read);
            input -= cache_read + cache_write;
        }
        let totals = [input, output, cache_read, cache_write];
        let [input, output, cache_read, cache_write] =
            std::array::from_fn(|at| totals[at].max(self.iterations[at]));
        Usage { model: None, input, output, cache_read, cache_write, estimated: false }
    }

    fn found(&mut self, path: &[&str], value: Value<'_>) {
        if let (["iterations", ELEMENT, key], Value::Count(count)) = (path, value) {
            let sum = match *key {
                "input_tokens" => &mut self.iterations[0],
                "output_tokens" => &mut self.iterations[1],
                "cache_read_input_tokens" => &mut self.iterations[2],
                "cache_creation_input_tokens" => &mut self.iterations[3],
                _ => return,
            };
            *sum = sum.saturating_add(count);
        }
        let slot = match path {
            ["input_tokens" | "prompt_tokens"] => &mut self.input,
            ["output_tokens" | "completion_tokens"] => &mut self.output,
            ["total_tokens"] => &mut self.total,
            ["cache_read_input_tokens"] => &mut self.beside.read,
            ["cache_creation_input_tokens"] => &mut self.beside.write,
            ["prompt_tokens_details" | "input_tokens_details" | "input_token_details", key] => {
                match *key {
                    "cached_tokens" => &mut self.within.read,
                    "cache_write_tokens" => &mut self.within.write,
                    _ => return,
                }
            }
            _ => return,
        };
        match value {
            Value::Count(count) => {
                *slot = (*slot).max(Some(count));
                self.prompt |= path == ["prompt_tokens"];
            }
            Value::Null => {}
            _ => self.garbled = true,
        }
    }
}

impl Fields for Report {
    const KEYS: &[&str] = &[
        "type",
        "model",
        "usage",
        "delta",
        "message",
        "response",
        "status",
        "stop_reason",
        "error",
        "iterations",
        "input_tokens",
        "prompt_tokens",
        "output_tokens",
        "completion_tokens",
        "total_tokens",
        "cache_read_input_tokens",
        "cache_creation_input_tokens",
        "prompt_tokens_details",
        "input_tokens_details",
        "input_token_details",
        "cached_tokens",
        "cache_write_tokens",
    ];

    // Only the provider writes at these paths. Text, tool arguments and echoed metadata lie deeper.
    fn found(&mut self, path: &[&str], value: Value<'_>) {
        match (path, value) {
            (["usage", rest @ ..] | ["message" | "response", "usage", rest @ ..], _) => {
                self.counts.found(rest, value);
            }
            (["model"] | ["message" | "response", "model"], Value::Text(name))
                if !name.is_empty() =>
            {
                self.model = Some(name.into());
            }
            (["status"] | ["response", "status"], Value::Text("queued" | "in_progress")) => {
                self.pending = true;
            }
            (["delta", "stop_reason"], Value::Text(_)) => self.kind = Kind::Stop,
            // Chat Completions gives its events no type.
            (["error", _], _) => self.kind = Kind::Error,
            (["type"], Value::Text(name)) => match name {
                "message_start" | "response.created" => self.kind = Kind::Start,
                "message_stop" | "response.completed" | "response.incomplete" | "response.done" => {
                    self.kind = Kind::Stop;
                }
                "error" | "response.failed" => self.kind = Kind::Error,
                _ => {}
            },
            _ => {}
        }
    }
}
