//! What waits for a computer, and goes with it: its triggers, its queued messages and its alarms.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use arc_aos::mail::{self, Message};
use arc_aos::{Context, Error, Result};
use arc_exports::bundle::Part;
use arc_spec::{State, Time};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::draft::{Draft, malformed};
use super::{MAIL, TRIGGERS};
use crate::{Computer, triggers, words};

/// The most bytes in a line of these parts. JSON may spell a byte of text with six.
const MAX_LINE: u64 = 7 * mail::MAX_TEXT as u64;

/// The name and the bytes of a part. A webhook's secret may be among them.
pub(super) type Written = (String, Zeroizing<Vec<u8>>);

/// A line of a session's mail.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Item {
    Message(Message),
    Alarm(Time),
}

impl Computer {
    /// The parts for it and for these sessions. One that would be empty is left out.
    pub(super) fn pending<'a>(
        &self,
        sessions: impl Iterator<Item = &'a String>,
        state: &State,
    ) -> Result<Vec<Written>> {
        let mut parts = vec![(TRIGGERS.into(), lines(self.travelling_triggers()?)?)];
        for session in sessions {
            let mut queued = mail::queued(self.store(), session)?;
            // One that came since the log was read belongs to a later bundle.
            queued.retain(|message| message.id < state.size());
            let alarm = mail::alarm(self.store(), session).map(Item::Alarm);
            let items = queued.into_iter().map(Item::Message).chain(alarm);
            parts.push((format!("{MAIL}{session}"), lines(items)?));
        }
        parts.retain(|(_, bytes)| !bytes.is_empty());
        Ok(parts)
    }
}

/// Gives a draft, whose log `state` has replayed, what its `parts` hold of those.
pub(super) fn receive(draft: &Draft, parts: &[Part], state: &State) -> Result<()> {
    for Part { name, .. } in parts {
        if name == TRIGGERS {
            let mut all = Vec::new();
            read(draft, name, triggers::MOST, |trigger| {
                all.push(trigger);
                Ok(())
            })?;
            triggers::receive(&draft.store, &all)?;
        } else if let Some(session) = name.strip_prefix(MAIL) {
            let session = words::name(session).map_err(|_| malformed(name))?;
            let mut next = 0;
            read(draft, name, mail::MAX_WAITING + 1, |item| match item {
                Item::Alarm(time) => mail::set_alarm(&draft.store, &session, time),
                Item::Message(it)
                    if it.session == session && (next..state.size()).contains(&it.id) =>
                {
                    next = it.id + 1;
                    mail::install(&draft.store, &it)
                }
                Item::Message(_) => Err(malformed(name)),
            })?;
        }
    }
    Ok(())
}

fn lines(items: impl IntoIterator<Item = impl Serialize>) -> Result<Zeroizing<Vec<u8>>> {
    let mut bytes = Zeroizing::new(Vec::new());
    for item in items {
        serde_json::to_writer(&mut *bytes, &item).map_err(Error::failed)?;
        bytes.push(b'\n');
    }
    Ok(bytes)
}

/// Hands `take` each line of a part, which must be a file of at most `most`.
fn read<T: DeserializeOwned>(
    draft: &Draft,
    name: &str,
    most: usize,
    mut take: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let path = draft.staging().join(name);
    if !path.symlink_metadata().is_ok_and(|found| found.is_file()) {
        return Err(malformed(name));
    }
    let mut file = BufReader::new(File::open(&path).cannot("read", name)?);
    for _ in 0..=most {
        let mut line = Zeroizing::new(Vec::new());
        if file.by_ref().take(MAX_LINE).read_until(b'\n', &mut line).cannot("read", name)? == 0 {
            return Ok(());
        }
        let item = line.strip_suffix(b"\n").and_then(|line| serde_json::from_slice(line).ok());
        take(item.ok_or_else(|| malformed(name))?)?;
    }
    Err(malformed(name))
}
