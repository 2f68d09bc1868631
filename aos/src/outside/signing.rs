//! `arc sign`: the computer puts its name to a file, in its log and in a credential.

use arc_spec::proof::{self, Header};
use arc_spec::{Action, Entry, Text, work};

use super::Border;
use super::command::Failure;
use crate::log::History;
use crate::{Error, Result};

const MAX_NAME: usize = 255;

/// The guest has put the file's last name and its hash in place of its path.
pub(super) fn sign(border: &Border, words: &[Vec<u8>]) -> Result<String, Failure> {
    let wrong = || Failure::Usage("name one file to sign".into());
    let [name, hash] = words else { return Err(wrong()) };
    let content = str::from_utf8(hash).ok().and_then(|hash| hash.parse().ok());
    let content = content.filter(|_| (1..=MAX_NAME).contains(&name.len())).ok_or_else(wrong)?;
    let blank = border.door.blank(Action::FileSign);
    let entry = Entry { source: Some(Text::from_bytes(name)), content: Some(content), ..blank };
    // The cause could name the host's paths.
    credential(border, entry).map_err(|_| Failure::Unrecorded("the signature cannot be recorded"))
}

fn credential(border: &Border, entry: Entry) -> Result<String> {
    let network = &border.network;
    let seq = border.door.put(entry)?;
    let history = History::open(&network.store)?;
    let (index, key) = (history.index()?, network.store.host_key()?);
    let (entry, line) =
        (index.entry(seq)?, format!("{}\n", String::from_utf8_lossy(&index.line(seq)?)));
    let proof = [
        Header::new(history.state(), Some(1), Vec::new()).to_line(),
        proof::opening(&index.lineage()?, history.checkpoint()?.into()).map_err(Error::failed)?,
        line,
        proof::audit(&index, seq).map_err(Error::failed)?,
    ];
    Ok(format!("{}\n", work::sign(&entry, &proof.concat(), &key).map_err(Error::failed)?))
}
