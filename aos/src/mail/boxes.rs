//! A session's two folders of messages. A file moves from the first to the second, and never back.
//!
//! Its name is the message's ID, and the hash of its sender and key if it has a key.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use arc_spec::Digest;

use super::{Message, Record, Step};
use crate::{Context, Result, Store, files};

/// How many finished messages are kept.
const KEPT: usize = 2000;

#[derive(Clone)]
pub(crate) struct Mailbox {
    open: PathBuf,
    done: PathBuf,
}

impl Mailbox {
    pub(crate) fn of(store: &Store, session: &str) -> Self {
        let folder = store.session(session).join("mail");
        Self { open: folder.join("open"), done: folder.join("done") }
    }

    pub(crate) fn has_waiting(&self) -> bool {
        let mut files = fs::read_dir(&self.open).into_iter().flatten().flatten();
        files.any(|file| file.file_name().to_str().and_then(id_of).is_some())
    }

    pub(crate) fn count_waiting(&self) -> Result<usize> {
        Ok(names(&self.open)?.len())
    }

    pub(super) fn oldest(&self) -> Option<u64> {
        names(&self.open).ok()?.into_keys().next()
    }

    pub(super) fn queued(&self) -> Result<Vec<Message>> {
        let mut messages = self.read_all(names(&self.open)?.into_values())?;
        messages.retain(|message| !message.state.is_final());
        Ok(messages)
    }

    pub(super) fn latest(
        &self,
        most: usize,
        mut counts: impl FnMut(&Message) -> Option<bool>,
    ) -> Result<Vec<Message>> {
        let (mut names, mut messages) = (self.all_names()?.into_values().rev(), Vec::new());
        while let Some(name) = names.next().filter(|_| messages.len() < most) {
            let Some(Record { message, .. }) = self.read(&name)? else { continue };
            let Some(counts) = counts(&message) else { break };
            messages.extend(counts.then_some(message));
        }
        messages.reverse();
        Ok(messages)
    }

    pub(crate) fn find(&self, id: u64) -> Result<Option<Message>> {
        let record = match self.read(&id.to_string())? {
            None => self.all_names()?.get(&id).map(|name| self.read(name)).transpose()?.flatten(),
            found => found,
        };
        Ok(record.map(|record| record.message))
    }

    /// The message that `sender` has sent with `key`.
    pub(crate) fn twin(&self, sender: &str, key: &str) -> Result<Option<Message>> {
        let suffix = suffix(sender, key);
        let twins = self.all_names()?.into_values().filter(|name| name.ends_with(&suffix));
        Ok(self.read_all(twins)?.pop())
    }

    /// The oldest message that is not finished. What a crash left in its way is cleared.
    pub(crate) fn head(&self) -> Result<Option<Record>> {
        for name in names(&self.open)?.into_values() {
            match self.read(&name)? {
                Some(record) if !record.message.state.is_final() => return Ok(Some(record)),
                _ => self.retire(&name)?,
            }
        }
        Ok(None)
    }

    /// Stores a new message, durably.
    pub(crate) fn add(&self, message: &Message) -> Result<()> {
        let (path, is_first) = (self.open.join(name(message)), !self.open.exists());
        if is_first {
            files::make_folder(&self.open)?;
        }
        let mut file =
            files::options().create_new(true).open(&path).cannot("make", path.display())?;
        let mut write = || {
            file.write_all(&Record::first_line(message)?)?;
            file.sync_data()?;
            // With the first, so may every folder up to the computer's be new.
            let mut folders = self.open.ancestors().take(if is_first { 5 } else { 1 });
            folders.try_for_each(|folder| File::open(folder)?.sync_all())
        };
        write().inspect_err(|_| drop(fs::remove_file(&path))).cannot("write", path.display())
    }

    /// Adds a step. Only a last one is synced: losing another costs one more delivery at most.
    pub(crate) fn advance(&self, record: &mut Record, step: Step) -> Result<()> {
        let name = name(&record.message);
        let path = self.open.join(&name);
        let line = step.line();
        record.take(step);
        let is_final = record.message.state.is_final();
        let write = || {
            let mut file = files::options().append(true).open(&path)?;
            file.write_all(&line?)?;
            if is_final { file.sync_data() } else { Ok(()) }
        };
        write().cannot("write", path.display())?;
        if is_final { self.retire(&name) } else { Ok(()) }
    }

    /// Deletes all but the latest finished messages.
    pub(crate) fn prune(&self) {
        let old = names(&self.done).unwrap_or_default().into_values().rev().skip(KEPT);
        old.for_each(|name| drop(fs::remove_file(self.done.join(name))));
    }

    fn retire(&self, name: &str) -> Result<()> {
        files::make_folder(&self.done)?;
        let path = self.open.join(name);
        fs::rename(&path, self.done.join(name)).cannot("move", path.display())
    }

    /// Here and below the open folder comes first, so that a file on the move is not missed.
    fn all_names(&self) -> Result<BTreeMap<u64, String>> {
        let mut all = names(&self.open)?;
        all.append(&mut names(&self.done)?);
        Ok(all)
    }

    fn read(&self, name: &str) -> Result<Option<Record>> {
        for path in [&self.open, &self.done].map(|folder| folder.join(name)) {
            match fs::read(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                read => {
                    return read.and_then(|it| Record::parse(&it)).cannot("read", path.display());
                }
            }
        }
        Ok(None)
    }

    fn read_all(&self, names: impl Iterator<Item = String>) -> Result<Vec<Message>> {
        let records = names.filter_map(|name| self.read(&name).transpose());
        records.map(|record| Ok(record?.message)).collect()
    }
}

fn names(folder: &Path) -> Result<BTreeMap<u64, String>> {
    let files = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(BTreeMap::new()),
        files => files.and_then(Iterator::collect::<io::Result<Vec<_>>>),
    };
    let files = files.cannot("read", folder.display())?;
    let names = files.into_iter().filter_map(|file| file.file_name().into_string().ok());
    Ok(names.filter_map(|name| Some((id_of(&name)?, name))).collect())
}

fn id_of(name: &str) -> Option<u64> {
    name.split('.').next()?.parse().ok()
}

fn name(Message { id, sender, key, .. }: &Message) -> String {
    format!("{id}{}", key.as_ref().map_or(String::new(), |key| suffix(sender, key)))
}

fn suffix(sender: &str, key: &str) -> String {
    format!(".{:.32}", Digest::of(format!("{sender}\0{key}").as_bytes()).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mail::Progress;

    fn message(id: u64) -> Message {
        Message {
            id,
            session: "main".into(),
            sender: "local".into(),
            key: Some(format!("key {id}")),
            text: "two\nlines".into(),
            time: Default::default(),
            state: Progress::Queued,
            attempts: 0,
            reply: None,
            reason: None,
        }
    }

    #[test]
    fn a_file_cut_anywhere_is_the_message_as_it_once_stood() {
        let home = tempfile::tempdir().unwrap();
        let mailbox = Mailbox::of(&Store::new(home.path(), "c"), "main");
        mailbox.add(&message(9)).unwrap();
        mailbox.add(&message(10)).unwrap();
        let (mut first, name) = (mailbox.head().unwrap().unwrap(), name(&message(9)));
        let stored = fs::read(mailbox.open.join(&name)).unwrap().len();
        mailbox.advance(&mut first, Step::Delivered { run: "r".into() }).unwrap();
        mailbox.advance(&mut first, Step::Answered { reply: Some("yes".into()) }).unwrap();
        let whole = fs::read(mailbox.done.join(&name)).unwrap();
        for length in 0..=whole.len() {
            fs::remove_file(mailbox.done.join(&name)).unwrap();
            fs::write(mailbox.open.join(&name), &whole[..length]).unwrap();
            let mut head = mailbox.head().unwrap().unwrap();
            assert_eq!(head.message.id == 9, (stored..whole.len()).contains(&length));
            if head.message.id == 9 {
                mailbox.advance(&mut head, Step::Answered { reply: Some("yes".into()) }).unwrap();
            }
            let reply = mailbox.twin("local", "key 9").unwrap().and_then(|twin| twin.reply);
            assert_eq!(reply.as_deref(), (length >= stored).then_some("yes"));
        }
    }

    #[test]
    fn only_the_oldest_finished_messages_are_pruned() {
        let home = tempfile::tempdir().unwrap();
        let mailbox = Mailbox::of(&Store::new(home.path(), "c"), "main");
        mailbox.add(&message(0)).unwrap();
        files::make_folder(&mailbox.done).unwrap();
        (1..=KEPT + 5).for_each(|id| fs::write(mailbox.done.join(id.to_string()), "").unwrap());
        mailbox.prune();
        let left: Vec<u64> = mailbox.all_names().unwrap().into_keys().collect();
        assert_eq!((left.len(), &left[..2]), (KEPT + 1, &[0, 6][..]));
    }
}
