//! The command of an `mcp:` source.

use crate::{Error, Result};

/// A server's command, split as a shell would. Nothing in it is expanded.
#[derive(Debug)]
pub struct ServerCommand {
    /// The `KEY=VALUE` words that come before the program.
    pub env: Vec<(String, String)>,
    /// The program.
    pub program: String,
    /// Its arguments.
    pub arguments: Vec<String>,
}

impl ServerCommand {
    /// Reads `mcp:COMMAND`.
    pub fn parse(source: &str) -> Result<Self> {
        let wrong = |why: &str| {
            Error::input(format!("a server's command {why}"))
                .fix("write it like 'mcp:mcp-server-filesystem /world/docs'")
        };
        let text = source.strip_prefix("mcp:").filter(|text| !text.contains('\0'));
        let words =
            text.and_then(shlex::split).ok_or_else(|| wrong("has a quote that does not end"))?;
        let env: Vec<_> = words.iter().map_while(|word| variable(word)).collect();
        let mut rest = words.into_iter().skip(env.len());
        let program = rest.next().filter(|program| !program.is_empty());
        Ok(Self {
            env,
            program: program.ok_or_else(|| wrong("names no program"))?,
            arguments: rest.collect(),
        })
    }

    /// Its one spelling as a source.
    pub fn source(&self) -> String {
        let quote = |word: &String| shlex::try_quote(word).unwrap_or_default().into_owned();
        let env = self.env.iter().map(|(name, value)| format!("{name}={}", quote(value)));
        let words = env.chain([&self.program].into_iter().chain(&self.arguments).map(quote));
        format!("mcp:{}", words.collect::<Vec<_>>().join(" "))
    }
}

fn variable(word: &str) -> Option<(String, String)> {
    let (name, value) = word.split_once('=')?;
    crate::secrets::Secret::name(name).ok().map(|name| (name, value.into()))
}
