//! The commands with which a computer speaks to its owner, and to the world.

use super::{Border, plea, signing};

/// Why a command was not carried out.
pub(crate) enum Failure {
    Usage(String),
    Unrecorded(&'static str),
    SubAgent,
}

impl Border {
    /// Carries out `request` or `sign`, and returns what to print. It blocks.
    pub(crate) fn command(&self, arguments: &[Vec<u8>]) -> Result<String, Failure> {
        let words: Vec<String> =
            arguments.iter().map(|word| String::from_utf8_lossy(word).into()).collect();
        match words.first().map(String::as_str) {
            Some("request" | "sign") if self.door.is_sub_agent() => Err(Failure::SubAgent),
            Some("request") => plea::ask(&self.door, &words[1..]),
            Some("sign") => signing::sign(self, &arguments[1..]),
            _ => Err(Failure::Usage("in a sandbox, `arc` has only the commands below".into())),
        }
    }
}
