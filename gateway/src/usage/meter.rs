//! Follows one exchange, and says at its end what to charge.

use super::events::{Events, Piece};
use super::json::Scanner;
use super::report::{Counts, Kind, Report};
use super::{Endpoint, Estimate, Usage};

/// What ends an OpenAI chat stream.
const DONE: &[u8] = b"[DONE]";

/// Watches the bytes of one request and its reply. It holds under 2 KiB, however many pass.
#[derive(Debug)]
pub struct Meter {
    endpoint: Endpoint,
    forced: bool,
    request: Estimate,
    status: Option<u16>,
    format: Format,
    received: u64,
    reply: Reply,
    socket: Socket,
}

#[derive(Debug)]
enum Format {
    /// To be told by the first byte.
    Unsaid,
    Json,
    Events(Events),
    Opaque,
}

/// What a body has said so far.
#[derive(Debug, Default)]
struct Reply {
    scanner: Scanner,
    report: Report,
    /// The start of the current event, without white space: enough to know `DONE`.
    head: Vec<u8>,
    model: Option<String>,
    counts: Counts,
    /// The counts came after the start, and nothing unreadable has come since.
    current: bool,
    stopped: bool,
    failed: bool,
}

/// What a WebSocket's messages have said so far.
#[derive(Debug, Default)]
struct Socket {
    sum: Option<Usage>,
    /// Bytes since the start of a response whose usage has not come.
    unreported: Option<u64>,
}

impl Meter {
    /// For a request to `path`. With `forced`, an endpoint that is not known costs something too.
    pub fn new(path: &[u8], forced: bool) -> Self {
        Self {
            endpoint: Endpoint::of(path),
            forced,
            request: Estimate::default(),
            status: None,
            format: Format::Opaque,
            received: 0,
            reply: Reply::default(),
            socket: Socket::default(),
        }
    }

    /// The next part of the request's body.
    pub fn sent(&mut self, bytes: &[u8]) {
        self.request.feed(bytes);
    }

    /// The head of the reply.
    pub fn answered(&mut self, status: u16, content_type: Option<&str>) {
        let media = content_type.and_then(|value| value.split(';').next()).unwrap_or("");
        self.status = Some(status);
        self.format = match media.trim().to_ascii_lowercase().as_str() {
            "text/event-stream" => Format::Events(Events::default()),
            _ if self.endpoint.runs_model() => Format::Unsaid,
            "application/json" => Format::Json,
            // It may be a model's own words, as a transcript is.
            _ => Format::Opaque,
        };
    }

    /// The next part of the reply's body, decompressed.
    pub fn received(&mut self, bytes: &[u8]) {
        self.received = self.received.saturating_add(bytes.len() as u64);
        let mut bytes = bytes;
        if let Format::Unsaid = self.format {
            bytes = bytes.trim_ascii_start();
            self.format = match bytes.first() {
                None => Format::Unsaid,
                Some(b'{') => Format::Json,
                Some(_) => Format::Events(Events::default()),
            };
        }
        let reply = &mut self.reply;
        match &mut self.format {
            Format::Json => reply.scanner.feed(bytes, &mut reply.report),
            Format::Events(events) => events.feed(bytes, |piece| match piece {
                Piece::Data(data) => reply.extend_event(data),
                Piece::End => reply.end_event(),
            }),
            Format::Unsaid | Format::Opaque => {}
        }
    }

    /// One whole text message from the upstream of a WebSocket.
    pub fn message(&mut self, text: &[u8]) {
        let (mut scanner, mut report) = (Scanner::default(), Report::default());
        scanner.feed(text, &mut report);
        let report = if scanner.is_whole() { report } else { Report::default() };
        self.socket.take(report, text.len() as u64);
    }

    /// What to charge, if anything. `complete` says that the reply's body came to its proper end.
    pub fn finish(mut self, complete: bool) -> Option<Usage> {
        if self.status == Some(101) || self.socket.sum.is_some() {
            return self.socket.finish();
        }
        if !self.forced && self.endpoint == Endpoint::Other {
            return None;
        }
        match self.format {
            Format::Json if self.reply.scanner.is_whole() => {
                self.reply.take_report();
                self.reply.stopped = true;
            }
            Format::Events(_) if self.reply.scanner.is_whole() || complete => {
                self.reply.end_event();
            }
            _ => {}
        }
        let bound = self.request.usage_at(self.endpoint);
        let Reply { model, counts, current, stopped, failed, .. } = self.reply;
        let read = Usage { model: model.or(bound.model), ..counts.usage() };
        let has_input = counts.input.is_some() && !counts.garbled && read.total() > 0;
        let has_output = counts.output.is_some() || self.endpoint == Endpoint::Embeddings;
        if has_input && has_output && current && (stopped || complete) {
            return Some(read);
        }
        let refused = self.status.is_some_and(|status| status >= 300);
        if !has_input && (refused || self.endpoint == Endpoint::Free) {
            return None;
        }
        // The reply's size is the better guess, but it misses hidden reasoning and whatever is
        // made after a hang-up. So it serves only where the agent has nothing to gain.
        let by_size = complete && (failed || !self.forced);
        let output = if by_size { bound.output.min(self.received) } else { bound.output };
        let output = output.max(read.output);
        let input = if has_input { read.input } else { read.input.max(bound.input) };
        Some(Usage { input, output, estimated: true, ..read })
    }
}

impl Reply {
    fn extend_event(&mut self, data: &[u8]) {
        let room = DONE.len() + 1 - self.head.len();
        self.head.extend(data.iter().filter(|byte| !byte.is_ascii_whitespace()).take(room));
        self.scanner.feed(data, &mut self.report);
    }

    fn end_event(&mut self) {
        if self.head == DONE {
            self.stopped = true;
        } else if self.scanner.is_whole() {
            self.take_report();
        } else if !self.head.is_empty() && !self.stopped {
            self.current = false;
        }
        self.report = Report::default();
        self.head.clear();
        self.scanner.reset();
    }

    fn take_report(&mut self) {
        let Report { kind, model, counts, pending } = std::mem::take(&mut self.report);
        self.model = model.or(self.model.take());
        if !pending && counts != Counts::default() {
            self.counts.update(counts);
            self.current = kind != Kind::Start;
        }
        self.stopped |= kind == Kind::Stop;
        self.failed |= kind == Kind::Error;
    }
}

impl Socket {
    fn take(&mut self, report: Report, size: u64) {
        let Report { kind, model, counts, .. } = report;
        if kind == Kind::Start {
            self.settle();
            self.unreported = Some(0);
        }
        self.unreported = self.unreported.map(|bytes| bytes.saturating_add(size));
        let reported = counts.input.is_some() && counts.output.is_some() && !counts.garbled;
        match kind {
            Kind::Stop | Kind::Error if reported => {
                self.unreported = None;
                self.add(Usage { model, ..counts.usage() });
            }
            Kind::Stop => self.unreported = self.unreported.or(Some(size)),
            Kind::Start => self.add(Usage { model, ..Usage::default() }),
            Kind::Error | Kind::Other => {}
        }
    }

    fn finish(mut self) -> Option<Usage> {
        self.settle();
        self.sum
    }

    fn settle(&mut self) {
        if let Some(output) = self.unreported.take() {
            self.add(Usage { output, estimated: true, ..Usage::default() });
        }
    }

    fn add(&mut self, usage: Usage) {
        let sum = self.sum.take().unwrap_or_default();
        self.sum = Some(Usage {
            model: usage.model.or(sum.model),
            input: sum.input.saturating_add(usage.input),
            output: sum.output.saturating_add(usage.output),
            cache_read: sum.cache_read.saturating_add(usage.cache_read),
            cache_write: sum.cache_write.saturating_add(usage.cache_write),
            estimated: sum.estimated || usage.estimated,
        });
    }
}
