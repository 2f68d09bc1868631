use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const JSON: Option<&str> = Some("application/json");
const EVENTS: Option<&str> = Some("text/event-stream; charset=utf-8");
const REQUEST: &str = r#"{"model":"asked","max_tokens":900,"max_output_tokens":900}"#;

/// Each reports 10 tokens of input, 7 of output, 20 read from the cache and 5 written to it.
const REPLIES: [(&str, Option<&str>, &str); 6] = [
    (
        "/v1/messages",
        JSON,
        r#"{"model":"m","content":[{"type":"tool_use","input":{"usage":{"input_tokens":99}}}],
        "usage":{"input_tokens":10,"output_tokens":7,"cache_read_input_tokens":20,
        "cache_creation_input_tokens":5,"cache_creation":{"ephemeral_5m_input_tokens":5}}}"#,
    ),
    (
        "/v1/messages",
        EVENTS,
        r#"event: message_start
data: {"type":"message_start","message":{"model":"m","usage":{"input_tokens":10,
data: "cache_read_input_tokens":20,"cache_creation_input_tokens":5,"output_tokens":1}}}

: a comment

data: {"delta":{"text":"\"}}\n\ndata: {\"usage\":{\"output_tokens\":99}}\n\n\\"}}

data: {"type":"message_delta","delta":{"stop_reason":null},"usage":{"output_tokens":3}}

data: {"delta":{"stop_reason":"end_turn"},"usage":{"input_tokens":null,"output_tokens":7}}"#,
    ),
    (
        "/v1/chat/completions",
        JSON,
        r#"{"model":"m","choices":[{"message":{"content":"é\u00e9","a":[[{"b":"]}"}]]}}],"usage":
        {"prompt_tokens":35,"completion_tokens":7,"total_tokens":42,
        "prompt_tokens_details":{"cached_tokens":20,"cache_write_tokens":5}}}"#,
    ),
    (
        "/v1/chat/completions",
        EVENTS,
        r#"data: {"model":"m","choices":[{"delta":{"content":"[DONE]"}}],"usage":null}

data:{"choices":[],"usage":{"prompt_tokens":35,"completion_tokens":7,
data:"prompt_tokens_details":{"cached_tokens":20,"cache_write_tokens":5}}}

data: [DONE]

"#,
    ),
    (
        "/v1/responses",
        JSON,
        r#"{"model":"m","status":"completed","metadata":{"usage":"0"},"usage":{"input_tokens":35,
        "output_tokens":7,"input_tokens_details":{"cached_tokens":20,"cache_write_tokens":5}}}"#,
    ),
    (
        "/backend/responses",
        None,
        r#"data: {"type":"response.created","response":{"model":"m","usage":null}}

data: {"type":"response.completed","response":{"usage":{"input_tokens":35,"output_tokens":7,
data: "input_tokens_details":{"cached_tokens":20,"cache_write_tokens":5}}}}"#,
    ),
];

fn reported() -> Usage {
    let model = Some("m".into());
    Usage { model, input: 10, output: 7, cache_read: 20, cache_write: 5, estimated: false }
}

fn bound(output: u64) -> Usage {
    let (model, input) = (Some("asked".into()), REQUEST.len() as u64);
    Usage { model, input, output, estimated: true, ..Usage::default() }
}

fn meter(path: &str, forced: bool, status: u16, media: Option<&str>, reply: &[u8]) -> Meter {
    let mut meter = Meter::new(path.as_bytes(), forced);
    meter.sent(REQUEST.as_bytes());
    meter.answered(status, media);
    meter.received(reply);
    meter
}

#[test]
fn model_calls_are_known_under_any_prefix() {
    for path in ["/v1/messages", "/a/v1/messages/", "/x/chat/completions", "/embeddings"] {
        assert!(is_model_call("POST", path.as_bytes()), "{path}");
        assert!(!is_model_call("GET", path.as_bytes()), "{path}");
    }
    for path in ["", "/channels/1/messages", "/v1/messages/count_tokens", "/v1/myresponses"] {
        assert!(!is_model_call("POST", path.as_bytes()), "{path}");
    }
}

#[test]
fn every_format_is_read_with_any_line_ending() {
    for (path, media, reply) in REPLIES {
        for (ending, complete) in [("\n", true), ("\r\n", false), ("\r", true)] {
            let reply = reply.replace('\n', ending);
            let usage = meter(path, true, 200, media, reply.as_bytes()).finish(complete);
            assert_eq!(usage, Some(reported()), "{reply}");
        }
    }
    assert_eq!(reported().total(), 42);
    let reply = br#"{"data":[{"embedding":[-1e-3]}],"usage":{"prompt_tokens":8,"total_tokens":8}}"#;
    let usage = meter("/v1/embeddings", true, 200, JSON, reply).finish(true).unwrap();
    assert_eq!((usage.total(), usage.estimated), (8, false));
}

#[test]
fn hanging_up_at_any_byte_saves_nothing() {
    for (path, media, reply) in REPLIES {
        for cut in 0..reply.len() {
            let meter = meter(path, false, 200, media, &reply.as_bytes()[..cut]);
            let usage = meter.finish(false).unwrap();
            assert!(usage == reported() || usage.estimated && usage.output == 900, "{cut} {reply}");
            assert!(usage.total() - usage.output >= 35);
        }
    }
}

#[test]
fn unreadable_usage_is_estimated() {
    for (media, reply) in [
        (JSON, "{}"),
        (JSON, "<html>"),
        (JSON, r#"{"usage":{"prompt_tokens":0,"completion_tokens":0}}"#),
        (JSON, r#"{"usage":{"prompt_tokens":-1,"completion_tokens":"2"}}"#),
        (JSON, r#"{"usage":{"prompt_tokens":1,"completion_tokens":1}} more"#),
        (JSON, r#"{"status":"queued","usage":{"input_tokens":1,"output_tokens":0}}"#),
        (EVENTS, "data: {\"choices\":[]}\n\ndata: [DONE]\n\n"),
    ] {
        let charge = |forced| meter("/completions", forced, 200, media, reply.as_bytes());
        assert_eq!(charge(true).finish(true), Some(bound(900)), "{reply}");
        assert_eq!(charge(false).finish(true), Some(bound(reply.len() as u64)), "{reply}");
    }
    let mut unanswered = Meter::new(b"/v1/messages", false);
    unanswered.sent(REQUEST.as_bytes());
    assert_eq!(unanswered.finish(false), Some(bound(900)));
}

#[test]
fn errors_and_counting_are_free_but_other_endpoints_are_not_under_a_budget() {
    assert_eq!(meter("/v1/messages", true, 529, JSON, b"{}").finish(true), None);
    let (path, media, reply) = REPLIES[0];
    assert_eq!(meter(path, true, 500, media, reply.as_bytes()).finish(true), Some(reported()));
    let counted = meter("/v1/messages/count_tokens", true, 200, JSON, br#"{"input_tokens":9}"#);
    assert_eq!(counted.finish(true), None);
    let transcript =
        |forced| meter("/v1/audio", forced, 200, Some("text/plain"), reply.as_bytes()).finish(true);
    assert_eq!(transcript(false), None);
    assert_eq!(transcript(true), Some(bound(4096)));
}

#[test]
fn iterations_that_the_totals_leave_out_are_counted() {
    let usage =
        r#""usage":{"input_tokens":4,"output_tokens":2,"cache_read_input_tokens":20,"iterations":[
        {"type":"compaction","input_tokens":6,"output_tokens":5,"cache_creation_input_tokens":5},
        {"type":"message","input_tokens":4,"output_tokens":2,"cache_read_input_tokens":20}]}"#
            .replace('\n', "");
    let start = r#"{"type":"message_start","message":{"model":"m","usage":{"input_tokens":4}}}"#;
    for (media, reply) in [
        (JSON, format!(r#"{{"model":"m",{usage}}}"#)),
        (EVENTS, format!("data: {start}\n\ndata: {{{usage}}}\n\ndata: {{{usage}}}\n\n")),
    ] {
        let usage = meter("/v1/messages", true, 200, media, reply.as_bytes()).finish(true);
        assert_eq!(usage, Some(reported()), "{reply}");
    }
}

#[test]
fn a_chat_stream_that_ends_in_an_error_is_charged_by_its_size() {
    let reply = b"data: {\"error\":{\"message\":\"overloaded\",\"type\":\"server_error\"}}\n\n";
    let usage = meter("/v1/chat/completions", true, 200, EVENTS, reply).finish(true);
    assert_eq!(usage, Some(bound(reply.len() as u64)));
}

#[test]
fn moderation_is_free_under_a_budget() {
    assert_eq!(meter("/v1/moderations", true, 200, JSON, br#"{"results":[]}"#).finish(true), None);
}

#[test]
fn a_socket_sums_its_responses() {
    let created = br#"{"type":"response.created","response":{"model":"m"}}"#;
    let completed = br#"{"type":"response.completed","response":{"usage":{"input_tokens":4,
        "output_tokens":3,"input_tokens_details":{"cached_tokens":1}}}}"#;
    let after = |messages: &[&[u8]]| {
        let mut meter = meter("/v1/responses", false, 101, None, b"");
        messages.iter().for_each(|message| meter.message(message));
        meter.finish(true).map(|usage| (usage.total(), usage.cache_read, usage.estimated))
    };
    assert_eq!(after(&[b"hello"]), None);
    assert_eq!(after(&[created, completed, created, completed]), Some((14, 2, false)));
    assert_eq!(after(&[created, completed, created]), Some((7 + created.len() as u64, 1, true)));
}

#[test]
fn an_estimate_takes_the_dearer_reading() {
    let deep = format!(r#"{{"a":{}{},"max_tokens":5,"n":2}}"#, "[".repeat(9999), "]".repeat(9999));
    for (body, output) in [
        (r#"{"max_completion_tokens":10,"n":3,"max_tokens":null}"#, 30),
        (r#"{"max_tokens":1,"max_tok\u0065ns":70,"max_tokens":2}"#, 70),
        (r#"{"max_tokens":10,"prompt":["a",[1,2]],"best_of":2}"#, 40),
        (r#"{"max_tokens":1,"n":2.0}"#, 128),
        (r#"{"max_tokens":-1}"#, 128_000),
        (r#"{"max_tokens":1,"max_tokens":null}"#, 128_000),
        (r#"{"max_tokens":1"#, 128_000),
        (r#"{"metadata":{"max_tokens":1}}"#, 128_000),
        (r#"{"requests":[{"params":{"max_tokens":7}},{"params":{"max_tokens":8}}]}"#, 128_015),
        (r#"{"max_tokens":18446744073709551615,"n":9}"#, u64::MAX),
        (&deep, 10),
    ] {
        let usage = Estimate::of(body.as_bytes()).usage();
        assert_eq!((usage.input, usage.output), (body.len() as u64, output), "{body}");
    }
    let long = format!(r#"{{"model":"{}"}}"#, "m".repeat(129));
    for body in [r#"{"model":"cheap","model":"dear"}"#, r#"{"model":"a\u001b"}"#, &long] {
        assert_eq!(Estimate::of(body.as_bytes()).usage().model, None);
    }
    let mut ignored = Meter::new(b"/v1/responses", true);
    ignored.sent(br#"{"max_tokens":1}"#);
    assert_eq!(ignored.finish(false).unwrap().output, 128_000);
}

#[test]
fn the_longest_prefix_sets_the_price() {
    let own = "\u{feff}m = { input = 0.1, output = 2 }\r\n[gpt-5]\r\ninput = 0\r\noutput = 0\r\n";
    let prices = Prices::new(Some(own)).unwrap();
    let price = |model: &str| prices.price(&Usage { model: Some(model.into()), ..reported() });
    assert_eq!(price("m-1"), 18);
    assert_eq!(price("gpt-5-2025"), 0);
    assert_eq!(price("claude-opus-4-5-20251101"), 50 + 175 + 10 + 32);
    assert_eq!(price("unknown"), 300 + 1260 + 600 + 188);
    assert_eq!(prices.price(&bound(u64::MAX)), u64::MAX);
    for wrong in ["{ input = -1, output = 1 }", "{ input = nan, output = 1 }", "{ inptu = 1 }", "3"]
    {
        let error = Prices::new(Some(&format!("# mine\n\nm = {wrong}"))).unwrap_err();
        assert!(error.starts_with("line 3: "), "{error}");
    }
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 1000,
        ..Config::default()
    })]

    #[test]
    fn chunking_changes_nothing_even_for_damaged_replies(
        (path, media, reply) in prop::sample::select(&REPLIES[..]),
        ending in prop::sample::select(&["\n", "\r\n", "\r"][..]),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..3),
        size in 1..40_usize,
        complete: bool,
    ) {
        let mut reply = reply.replace('\n', ending).into_bytes();
        for (place, byte) in damage {
            *place.get_mut(&mut reply) = byte;
        }
        let mut split = Meter::new(path.as_bytes(), true);
        REQUEST.as_bytes().chunks(size).for_each(|chunk| split.sent(chunk));
        split.answered(200, media);
        reply.chunks(size).for_each(|chunk| split.received(chunk));
        let whole = meter(path, true, 200, media, &reply).finish(complete);
        prop_assert!(whole.as_ref().is_some_and(|usage| usage.total() > 0));
        prop_assert_eq!(split.finish(complete), whole);
    }

    #[test]
    fn a_model_cannot_write_its_own_usage(
        text in r#"(["\\{}\[\],:\n\r]|data: |"usage":\{"prompt_tokens":1\}|\[DONE\]){0,20}"#,
    ) {
        let event = serde_json::json!({ "choices": [{ "delta": { "content": text } }] });
        let reply = format!("data: {event}\n\n");
        let usage = meter("/completions", true, 200, EVENTS, reply.as_bytes()).finish(true);
        prop_assert_eq!(usage, Some(bound(900)));
    }
}
