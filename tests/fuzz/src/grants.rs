//! Grants: their tokens, their policies and their hidden patterns.
//!
//! An input is a form, and then a token, or lines of text. The first line has paths to ask about.
//! The rest is a delegation's fields as JSON, or patterns, which the vectors' owner then signs.

use std::sync::LazyLock;

use arc_spec::ucan::{Delegation, Policy};
use arc_spec::{
    Action, Allow, Grant, Hide, Order, Reach, Request, State, Subject, Terms, Time, WorldPath,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use ignore::gitignore::GitignoreBuilder;
use ipld_core::ipld;
use serde_json::{Value, json};

use crate::input::Input;
use crate::vectors::{HISTORIES, entries, owner_key, text};

const PATHS: &str = "a b/c conf/key a.pem";

/// A computer with a lease and the mount `/repo`.
static MOUNTED: LazyLock<State> = LazyLock::new(|| {
    let lines = entries(HISTORIES[0]);
    let mut state = State::begin(lines[0].as_bytes()).unwrap();
    lines[1..3].iter().for_each(|line| state.replay(line.as_bytes()).unwrap());
    state
});

pub(crate) fn run(input: &[u8]) -> bool {
    let mut input = Input(input);
    let (form, text) = (input.byte() % 3, str::from_utf8(input.0).unwrap_or_default());
    let (paths, rest) = text.split_once('\n').unwrap_or((PATHS, ""));
    let grant = match form {
        0 => from_token(input.0),
        1 => from_fields(rest),
        _ => from_patterns(rest),
    };
    let Some(grant) = grant else { return false };
    assert_eq!(grant.to_string().parse().as_ref(), Ok(&grant));
    assert_eq!(issue(grant.terms()).unwrap().terms(), grant.terms());

    let mut state = MOUNTED.clone();
    let order = Order::Grant(grant.clone());
    let order = order.sign(&state.identity().did, state.next_serial(), owner_key(&state)).unwrap();
    if state.rehearse(order, None, Time::default()).is_err() {
        return false;
    }
    let top = grant.terms().path.as_str();
    let paths = paths.split(' ').take(4).filter_map(|path| format!("{top}/{path}").parse().ok());
    let paths: Vec<WorldPath> = paths.collect();
    check_decisions(&state, &grant, &paths);
    true
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let vector: Value =
        serde_json::from_str(text!("spec/vectors/tokens.jsonl").lines().next().unwrap()).unwrap();
    let token = BASE64_STANDARD.decode(vector["text"].as_str().unwrap()).unwrap();
    let Delegation { pol, meta, exp, .. } = from_token(&token).unwrap().delegation().clone();
    let more = json!([
        ["or", [["!=", ".action", "write"], ["==", ".approved", true]]],
        ["==", ".server", "/s"],
        ["not", ["like", ".path", "*\\*.k*y"]],
        [
            "or",
            [
                ["any", ".", ["==", ".", "read"]],
                ["and", [[">", ".a.b", 1.5]]],
                ["all", ".", ["<", ".", 2]]
            ]
        ],
    ]);
    let fields = |rest: &[Value]| {
        let pol: Vec<Value> = pol[..3].iter().map(|it| json!(it)).chain(rest.to_vec()).collect();
        json!({"pol": pol})
    };
    let more = more.as_array().unwrap();
    let all =
        [json!({"pol": pol, "meta": meta, "exp": exp}), fields(&more[..2]), fields(&more[2..])];
    let patterns = ["*.pem\n!a.pem\nconf/key", "/a/**/b\n{a,b}/[c-d]?\nb/", "**/c/*\n\\a "];
    let texts = all.iter().map(|fields| format!("\x01{PATHS}\n{fields}"));
    let texts = texts.chain(patterns.map(|patterns| format!("\x02{PATHS}\n{patterns}")));
    texts.map(String::into_bytes).chain([[vec![0], token].concat()]).collect()
}

fn from_token(bytes: &[u8]) -> Option<Grant> {
    let text = BASE64_STANDARD.encode(bytes);
    let grant: Grant = text.parse().ok()?;
    assert_eq!(grant.to_string(), text);
    grant.delegation().sign(owner_key(&MOUNTED)).unwrap().try_into().ok()
}

fn from_fields(text: &str) -> Option<Grant> {
    let who = MOUNTED.identity();
    let mut fields = json!({
        "iss": who.owner, "sub": who.owner, "aud": who.did, "cmd": "/arc/world", "nonce": [0],
    });
    fields.as_object_mut()?.append(&mut serde_json::from_str(text).ok()?);
    let delegation: Delegation = serde_json::from_value(fields).ok()?;
    delegation.sign(owner_key(&MOUNTED)).ok()?.try_into().ok()
}

fn from_patterns(text: &str) -> Option<Grant> {
    issue(&Terms {
        mount: "repo".into(),
        path: "/repo".parse().unwrap(),
        allow: Allow { write: true, exec: false },
        hide: Hide::new(text.split('\n').map(String::from).collect()).ok()?,
        ask: Allow::default(),
        budgets: Vec::new(),
        server: None,
        expires: None,
        purpose: None,
        parent: None,
    })
}

fn issue(terms: &Terms) -> Option<Grant> {
    let who = MOUNTED.identity();
    Grant::issue(terms, &who.owner, &who.owner, &who.did, owner_key(&MOUNTED), [0; 12]).ok()
}

fn check_decisions(state: &State, grant: &Grant, paths: &[WorldPath]) {
    let (terms, time) = (grant.terms(), state.clock(Time::default()));
    let subject = Subject { actor: &state.identity().did, session: "main", time };
    let policy = Policy::parse(&grant.delegation().pol[..3]).unwrap();
    let mut patterns = GitignoreBuilder::new(".");
    terms.hide.patterns().iter().for_each(|line| _ = patterns.add_line(None, line).unwrap());
    let patterns = patterns.build().unwrap();
    // As git decides, with none of the grant's short cuts.
    let is_hidden = |path: &str| {
        let relative = &path[terms.path.as_str().len() + 1..];
        let mut folders = relative.match_indices('/').map(|(end, _)| &relative[..end]);
        folders.any(|folder| patterns.matched(folder, true).is_ignore())
            || patterns.matched(relative, false).is_ignore()
    };

    for path in paths {
        let is_shown = state.reach(subject, path, false) >= Reach::Read;
        assert!(!(is_shown && is_hidden(path.as_str())), "{path} shows");
        for (action, name) in [(Action::FileRead, "read"), (Action::FileWrite, "write")] {
            let args = ipld!({"mount": "repo", "path": path.as_str(), "action": name});
            let is_allowed = state.authorize(subject, &Request::new(action, path)).is_ok();
            assert!(!is_allowed || is_shown && policy.allows(&args), "{name} {path}");
        }
        let (folder, name) = path.as_str().rsplit_once('/').unwrap();
        let ending = name.rfind('.').map_or("", |dot| &name[dot..]);
        let is_promised = grant.shows_all(&folder.parse().unwrap(), ending);
        assert!(!(is_promised && is_hidden(path.as_str())), "{path} was said to show");
    }

    // A folder that may move hides the same things in its new place.
    let [from, to, inside @ ..] = paths else { return };
    let rename =
        Request { to: Some(to), is_folder: true, ..Request::new(Action::FileRename, from) };
    if state.authorize(subject, &rename).is_ok() {
        for rest in inside.iter().filter_map(|path| path.relative_to(&terms.path)) {
            let [before, after] =
                [from, to].map(|top| is_hidden(&format!("{top}/{rest}", top = top.as_str())));
            assert_eq!(before, after, "{rest}, as {from} moves to {to}");
        }
    }
}
