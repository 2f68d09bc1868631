//! What a model call is charged, from its request and its reply.
//!
//! An input is a path, a media type, some flags, a size of chunks, a request, a zero and a reply.

use std::sync::LazyLock;

use arc_gateway::usage::{Meter, Prices, Usage};
use serde_json::Value;

use crate::input::Input;

const PATHS: [&str; 6] =
    ["/v1/messages", "/completions", "/responses", "/embeddings", "/responses/input_tokens", "/"];
const MEDIA: [Option<&str>; 3] = [Some("application/json"), Some("text/event-stream"), None];
const STATUSES: [u16; 4] = [200, 101, 500, 200];

static PRICES: LazyLock<Prices> = LazyLock::new(|| Prices::new(None).unwrap());

pub(crate) fn run(input: &[u8]) -> bool {
    let mut input = Input(input);
    let path = PATHS[usize::from(input.byte()) % PATHS.len()];
    let media = MEDIA[usize::from(input.byte()) % MEDIA.len()];
    let (flags, size) = (input.byte(), usize::from(input.byte()) + 1);
    let (status, is_forced, is_complete) =
        (STATUSES[usize::from(flags & 3)], flags & 4 == 0, flags & 8 == 0);
    let mut bodies = input.0.splitn(2, |byte| *byte == 0);
    let (request, reply) = (bodies.next().unwrap_or_default(), bodies.next().unwrap_or_default());

    let charge = |size| {
        let mut meter = Meter::new(path.as_bytes(), is_forced);
        request.chunks(size).for_each(|chunk| meter.sent(chunk));
        meter.answered(status, media);
        match status {
            101 => reply.split(|byte| *byte == b'\n').for_each(|text| meter.message(text)),
            _ => reply.chunks(size).for_each(|chunk| meter.received(chunk)),
        }
        meter.finish(is_complete)
    };
    let usage = charge(usize::MAX);
    assert_eq!(charge(size), usage);
    check_estimate(request);
    if status == 200 && PATHS[..4].contains(&path) {
        assert!(usage.as_ref().is_some_and(|usage| usage.total() > 0), "a model ran for nothing");
    }
    usage.is_some_and(|usage| {
        if status != 101 && media == MEDIA[0] && !usage.estimated {
            check_counts(reply, &usage);
        }
        let name = usage.model.as_deref().unwrap_or("");
        assert!(name.len() <= 128 && name.bytes().all(|byte| matches!(byte, b' '..=b'~')));
        assert!(PRICES.price(&usage) <= PRICES.price(&Usage { output: u64::MAX, ..usage.clone() }));
        !usage.estimated
    })
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let requests = [
        r#"{"model":"m\u0031","max_tokens":900,"n":2,"prompt":["a",[1]],"best_of":null}"#,
        r#"{"max_output_tokens":9,"max_completion_tokens":8,"requests":[{"params":{"max_tokens":7}}]}"#,
    ];
    let anthropic = r#""usage":{"input_tokens":10,"output_tokens":7,"cache_read_input_tokens":20,"cache_creation_input_tokens":5}"#;
    let openai = r#""usage":{"prompt_tokens":35,"completion_tokens":7,"total_tokens":42,"prompt_tokens_details":{"cached_tokens":20,"cache_write_tokens":5}}"#;
    let start = format!(r#"{{"type":"message_start","message":{{"model":"m",{anthropic}}}}}"#);
    let stop = r#"{"delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":9,"iterations":[{"input_tokens":3}]}}"#;
    let created = r#"{"type":"response.created","response":{"status":"in_progress"}}"#;
    let completed = format!(r#"{{"type":"response.completed","response":{{{openai}}}}}"#);
    let replies = [
        ([0, 0, 0], format!(r#"{{"model":"m","a":[[[[{{"b":"]\""}}]]]],{anthropic}}}"#)),
        ([0, 1, 0], format!("event: a\r\ndata: {start}\r\n\r\n: b\ndata: {stop}\n\n")),
        ([1, 0, 0], format!("{{{openai}}}")),
        ([1, 2, 8], format!("data: {{{openai}}}\n\ndata: [DONE]\n\n")),
        ([2, 2, 1], format!("{created}\n{completed}")),
    ];
    let seed = |((head, reply), request): (&([u8; 3], String), &&str)| {
        [head, &[2][..], request.as_bytes(), &[0], reply.as_bytes()].concat()
    };
    replies.iter().zip(requests.iter().cycle()).map(seed).collect()
}

/// With no reply, all is charged that a server with a whole JSON parser was asked for.
fn check_estimate(request: &[u8]) {
    let Ok(asked) = serde_json::from_slice::<Value>(request) else { return };
    let limits = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
    for (path, key) in PATHS.iter().zip(limits) {
        let mut meter = Meter::new(path.as_bytes(), true);
        meter.sent(request);
        let bound = meter.finish(false).unwrap();
        let [limit, choices] = [key, "n"].map(|key| asked[key].as_u64().unwrap_or(1));
        assert!(bound.output >= limit.saturating_mul(choices));
        assert!(bound.model.is_none_or(|model| asked["model"] == model));
    }
}

/// No fewer tokens are charged than such a parser finds in the reply.
fn check_counts(reply: &[u8], usage: &Usage) {
    let Ok(said) = serde_json::from_slice::<Value>(reply) else { return };
    let most = |keys: [&str; 2]| keys.iter().filter_map(|key| said["usage"][key].as_u64()).max();
    assert!(Some(usage.output) >= most(["output_tokens", "completion_tokens"]));
    let input = Usage { output: 0, ..usage.clone() }.total();
    assert!(Some(input) >= most(["input_tokens", "prompt_tokens"]));
}
