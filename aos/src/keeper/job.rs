//! Turns what a client asked to run into what the guest is sent, and what the log says of it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use arc_guest::protocol::Spawn;
use arc_spec::{Digest, Text};
use serde_bytes::ByteBuf;

use crate::backend::{AGENT_HOME, COMMANDS, Tool};
use crate::control::{Job, abridged};
use crate::outside::variables;
use crate::worlds::View;

/// The most of a command that an entry gives, counting a byte for each word's end.
const MAX_RECORDED: usize = 128 << 10;

/// What to send the guest. Nothing comes from the keeper's own environment.
pub(super) fn spawn(
    job: &Job,
    lasting: &[Tool],
    view: &View,
    base: &BTreeMap<String, String>,
) -> Spawn {
    let tools = || job.tools.iter().chain(lasting);
    let home = job.env.iter().rfind(|(name, _)| name == "HOME").and_then(|(_, home)| home.to_str());
    let own_programs = format!("{}/.local/bin", home.unwrap_or(AGENT_HOME));
    let folders = tools().flat_map(|tool| &tool.path).map(|folder| folder.as_os_str());
    let path = std::iter::once(OsStr::new(COMMANDS))
        .chain(folders)
        .chain(base.get("PATH").into_iter().chain([&own_programs]).map(OsStr::new))
        .collect::<Vec<_>>()
        .join(OsStr::new(":"));
    let mut env: BTreeMap<&OsStr, &OsStr> =
        base.iter().map(|(name, value)| (name.as_ref(), value.as_ref())).collect();
    env.insert("PATH".as_ref(), &path);
    env.extend(
        tools()
            .rev()
            .flat_map(|tool| &tool.env)
            .map(|(name, value)| (OsStr::new(name), OsStr::new(value))),
    );
    let (settings, placeholders) = variables(&view.door);
    env.extend(settings.iter().map(|(name, value)| (OsStr::new(name), OsStr::new(value))));
    env.extend(job.env.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str())));

    // Last, so that `--env KEY` does not undo `--secret KEY`.
    env.extend(placeholders.iter().map(|(name, value)| (OsStr::new(name), OsStr::new(value))));

    let in_world = job.caller_folder.as_ref().and_then(|folder| view.locate(Path::new(folder)));
    let start = in_world.map_or(AGENT_HOME.into(), |path| {
        OsString::from_vec([b"/world", &path.to_bytes()[..]].concat())
    });
    let workdir: PathBuf = [&start].into_iter().chain(&job.workdir).collect();
    Spawn {
        command: job.command.iter().map(|word| bytes(word)).collect(),
        env: env.into_iter().map(|(name, value)| (bytes(name), bytes(value))).collect(),
        workdir: bytes(workdir.as_os_str()),
        terminal: job.terminal,
        merged: job.merged,
    }
}

/// A command as an entry gives it. One that has to be cut comes with the hash of all its words,
/// each followed by a NUL.
pub(super) fn recorded(command: &[OsString]) -> (Vec<Text>, Option<Digest>) {
    let whole: Vec<u8> =
        command.iter().flat_map(|word| word.as_bytes().iter().copied().chain([0])).collect();
    (abridged(command, MAX_RECORDED), (whole.len() > MAX_RECORDED).then(|| Digest::of(&whole)))
}

fn bytes(text: &OsStr) -> ByteBuf {
    text.as_bytes().to_vec().into()
}
