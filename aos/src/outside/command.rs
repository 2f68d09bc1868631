//! The `arc` command inside a sandbox.

use super::{Border, plea, signing};
use crate::keeper::net::Answer;

const USAGE: &str = "usage: arc request (/PATH | URL) [--allow read|write] --purpose TEXT
       arc sign FILE

`request` asks your owner for a grant. If they give it, it shows in /world/README.md.
`sign` prints a credential, by this computer's DID, that it made the file.
";

/// Why a call was not carried out.
pub(super) enum Failure {
    Usage(String),
    Unrecorded(&'static str),
}

pub(super) fn call(border: &Border, arguments: &[Vec<u8>]) -> Answer {
    let words: Vec<String> =
        arguments.iter().map(|word| String::from_utf8_lossy(word).into()).collect();
    let wants_help = words.iter().any(|word| matches!(word.as_str(), "--help" | "-h"));
    let done = match words.first().map(String::as_str) {
        _ if wants_help || words == ["help"] => Ok(USAGE.into()),
        Some("request") => plea::ask(&border.door, &words[1..]),
        Some("sign") => signing::sign(border, &arguments[1..]),
        _ => Err(Failure::Usage("in a sandbox, the commands are `request` and `sign`".into())),
    };
    let (status, err) = match done {
        Ok(out) => return Answer { status: 0, out, err: String::new() },
        Err(Failure::Usage(cause)) => (2, format!("{}\n{USAGE}", arc_spec::printable(&cause))),
        Err(Failure::Unrecorded(cause)) => (5, format!("{cause}\n")),
    };
    Answer { status, out: String::new(), err: format!("arc: {err}") }
}
