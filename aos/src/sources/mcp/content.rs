//! A server's results, as the bytes that a program prints or a file holds.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

/// Each block on its own lines: text as it is, and anything else as JSON.
pub(super) fn of_call(result: &Value) -> Result<Vec<u8>, String> {
    check_complete(result)?;
    let mut text: String = items(&result["content"]).map(block).collect();
    if text.is_empty() && !result["structuredContent"].is_null() {
        text = format!("{}\n", result["structuredContent"]);
    }
    match (result["isError"] == true, text.trim_end()) {
        (false, _) => Ok(text.into()),
        (true, "") => Err("it failed, and gave no reason".into()),
        (true, reason) => Err(reason.into()),
    }
}

/// The messages. Who speaks is said only in a conversation.
pub(super) fn of_prompt(result: &Value) -> Result<Vec<u8>, String> {
    check_complete(result)?;
    let has_replies = items(&result["messages"]).any(|message| message["role"] == "assistant");
    let show = |message: &Value| match (has_replies, message["role"] == "assistant") {
        (false, _) => block(&message["content"]),
        (true, false) => format!("[user]\n{}", block(&message["content"])),
        (true, true) => format!("[assistant]\n{}", block(&message["content"])),
    };
    Ok(items(&result["messages"]).map(show).collect::<String>().into())
}

/// The bytes of each part, with a newline between two.
pub(super) fn of_resource(result: &Value) -> Result<Vec<u8>, String> {
    check_complete(result)?;
    let bytes = |part: &Value| match part["text"].as_str() {
        Some(text) => Some(text.as_bytes().to_vec()),
        None => BASE64_STANDARD.decode(part["blob"].as_str()?).ok(),
    };
    let parts: Option<Vec<_>> = items(&result["contents"]).map(bytes).collect();
    Ok(parts.ok_or("the server gave neither text nor base64")?.join(&b'\n'))
}

fn check_complete(result: &Value) -> Result<(), String> {
    match result["resultType"].as_str() {
        None | Some("complete") if result.is_object() && result["task"].is_null() => Ok(()),
        _ => Err("the server wants more than one exchange for this, which arc does not do".into()),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn block(content: &Value) -> String {
    match content["text"].as_str() {
        Some(text) => format!("{}\n", text.strip_suffix('\n').unwrap_or(text)),
        None => format!("{content}\n"),
    }
}
