//! Makes up entries from the parts of known ones, since few changes to a line's bytes leave JSON.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use arc_spec::{Action, Entry, Outcome};
use serde_json::{Value, json};

use crate::input::Input;
use crate::vectors::{HISTORIES, entries, text};

/// The step that starts another draft, from one of [`DRAFTS`]. The other steps change that.
pub(super) const NEXT: u8 = 0;
/// The fields that matter of the kinds of entry that no vector has.
pub(super) const OTHERS: &str = include_str!("../../seeds/entries.jsonl");
const FORGERIES: [&str; 4] = [
    text!("spec/vectors/forgeries.jsonl"),
    text!("spec/vectors/network-forgeries.jsonl"),
    text!("spec/vectors/lease-forgeries.jsonl"),
    text!("spec/vectors/pairing-forgeries.jsonl"),
];
const MAX_DRAFTS: usize = 24;

/// [`OTHERS`], and then every entry of the vectors, valid or forged, but for births.
pub(super) static DRAFTS: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let parse = |line: &str| serde_json::from_str::<Value>(line).ok();
    let header = parse(HISTORIES[0].lines().next().unwrap()).unwrap();
    let computer = header["did"].as_str().unwrap().parse().unwrap();
    let blank = Entry::new(computer, Action::RunStart, Outcome::Ok);
    let blank = json!(Entry { session: Some("main".into()), ..blank });
    let others = OTHERS.lines().map(|line| {
        let mut draft = blank.clone();
        draft.as_object_mut().unwrap().append(&mut serde_json::from_str(line).unwrap());
        draft
    });
    let valid = HISTORIES.into_iter().flat_map(entries).filter_map(parse);
    let forged = FORGERIES.into_iter().flat_map(str::lines).filter_map(parse);
    let forged = forged.flat_map(|case| case["rest"].as_array().cloned().unwrap_or_default());
    let forged = forged.filter_map(|line| parse(line.as_str()?));
    let is_later = |draft: &Value| draft["seq"].is_u64() && draft["birth"].is_null();
    others.chain(valid).chain(forged).filter(is_later).collect()
});

/// Every value in those, with its place.
static PARTS: LazyLock<Vec<(String, Value)>> = LazyLock::new(|| {
    let mut parts = BTreeMap::new();
    for draft in DRAFTS.iter() {
        for place in places(draft, "") {
            let value = draft.pointer(&place).unwrap().clone();
            parts.insert((place, value.to_string()), value);
        }
    }
    let is_telling = |place: &str| !["/seq", "/prev", "/salt", "/order/signature"].contains(&place);
    let parts = parts.into_iter().map(|((place, _), value)| (place, value));
    parts.filter(|(place, _)| is_telling(place)).collect()
});

/// The lines that the steps make, each with whether the host is to mend it.
pub(super) fn read(mut input: Input<'_>) -> Vec<(Vec<u8>, bool)> {
    let mut drafts: Vec<(Value, bool)> = Vec::new();
    let mut lines = Vec::new();
    while !input.0.is_empty() && drafts.len() + lines.len() < MAX_DRAFTS {
        let step = input.byte();
        match (step % 8, drafts.last_mut()) {
            (NEXT, _) | (_, None) => drafts.push((input.pick(&DRAFTS).clone(), step < 0xf0)),
            (1, Some((draft, _))) => lines.push((misspell(draft, &mut input), false)),
            (step, Some((draft, _))) => _ = change(draft, step, &mut input),
        }
    }
    let spelled = drafts.iter().map(|(draft, mend)| (draft.to_string().into_bytes(), *mend));
    lines.into_iter().chain(spelled).collect()
}

fn change(draft: &mut Value, step: u8, input: &mut Input<'_>) -> Option<()> {
    let all = Some(places(draft, "")).filter(|all| !all.is_empty())?;
    let (place, value) = match step {
        2 => input.pick(&PARTS).clone(),
        3 => ("/action".into(), json!(input.pick(Action::NAMES))),
        4 => (input.pick(&all).clone(), input.pick(&PARTS).1.clone()),
        5 => {
            let (parent, key) = input.pick(&all).rsplit_once('/')?;
            return draft.pointer_mut(parent)?.as_object_mut()?.remove(key).map(drop);
        }
        _ => {
            let place = input.pick(&all).clone();
            let value = match draft.pointer(&place)? {
                Value::String(old) => json!(String::from_utf8(splice(old.as_bytes(), input)).ok()?),
                Value::Bool(old) => json!(!old),
                _ => json!(input.bytes().iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte))),
            };
            (place, value)
        }
    };
    let (parent, key) = place.rsplit_once('/')?;
    match draft.pointer_mut(parent)? {
        Value::Object(fields) => _ = fields.insert(key.into(), value),
        _ => *draft.pointer_mut(&place)? = value,
    }
    Some(())
}

/// The draft's one spelling, with some bytes replaced.
fn misspell(draft: &Value, input: &mut Input<'_>) -> Vec<u8> {
    let entry = serde_json::from_value::<Entry>(draft.clone()).ok();
    splice(&entry.and_then(|entry| entry.to_line().ok()).unwrap_or_default(), input)
}

fn splice(old: &[u8], input: &mut Input<'_>) -> Vec<u8> {
    let start = usize::from(u16::from_le_bytes([input.byte(), input.byte()])) % (old.len() + 1);
    let end = old.len().min(start + usize::from(input.byte()));
    [&old[..start], input.bytes(), &old[end..]].concat()
}

/// A JSON pointer to each value within `value`.
fn places(value: &Value, at: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Array(items) => (0..).map(|index: u32| index.to_string()).zip(items).collect(),
        Value::Object(fields) => fields.iter().map(|(key, child)| (key.clone(), child)).collect(),
        _ => Vec::new(),
    };
    let beneath = |(key, child): (String, &Value)| {
        let place = format!("{at}/{}", key.replace('~', "~0").replace('/', "~1"));
        places(child, &place).into_iter().chain([place])
    };
    children.into_iter().flat_map(beneath).collect()
}
