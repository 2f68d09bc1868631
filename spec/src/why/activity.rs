//! What one sandbox has read, sent and spent.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Listed;
use crate::{Action, Cost, Digest, Entry, Meter, Net, Outcome, Text, Url, Usage, WorldPath};

/// What one sandbox did.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Activity {
    /// Its root.
    pub image: Option<String>,
    /// The starts of its runs that were live, and of the last one if none was.
    pub runs: Vec<Entry>,
    /// The calls to each model, and their tokens.
    pub models: BTreeMap<String, (u64, Usage)>,
    /// What it read, oldest first.
    pub inputs: Listed<Input>,
    /// What it sent, oldest first.
    pub outputs: Listed<Output>,
    /// What it spent.
    pub cost: Cost,
    /// The `seq` of its first entry.
    pub since: Option<u64>,
    pub(super) last_run: Option<Entry>,
    /// The entries that changed any of this.
    #[serde(skip)]
    pub(super) basis: Vec<u64>,
    /// The starts of the sub-agents whose actions are among them.
    #[serde(skip)]
    pub(super) births: BTreeSet<u64>,
    /// The paths of its requests that have no result yet, by the `seq` of their first entries.
    pub(super) open: BTreeMap<u64, WorldPath>,
}

/// A file that was read, or a reply.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Input {
    /// Its entry.
    pub seq: u64,
    /// Where it is in the world.
    pub path: WorldPath,
    /// Its hash, unless it is very large or has not ended.
    pub content: Option<Digest>,
    /// Its size.
    pub bytes: u64,
}

/// A request that left, or may have, or a call to a tool.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Output {
    /// Its first entry.
    pub seq: u64,
    /// Its method.
    pub method: String,
    /// Its URL.
    pub url: String,
    /// Its host.
    pub host: String,
    /// The hash of its line and headers.
    pub head: Option<Digest>,
    /// The hash of its body.
    pub content: Option<Digest>,
    /// The size of its body.
    pub bytes: u64,
}

impl Activity {
    /// The command behind the entry: that of the latest of its runs.
    pub fn command(&self) -> Option<&[Text]> {
        self.runs.last()?.command.as_deref()
    }

    pub(super) fn add(&mut self, entry: &Entry) {
        self.cost = self.cost.plus(entry.cost);
        match (entry.action, entry.outcome, &entry.net) {
            (_, Outcome::Denied, _) => {}
            (Action::SandboxStart, ..) => {
                *self = Self { image: entry.image.clone(), ..Self::default() }
            }
            (Action::RunStart, ..) => self.runs.push(entry.clone()),
            (Action::RunEnd, ..) => {
                self.last_run = self.runs.extract_if(.., |start| start.run == entry.run).last()
            }
            (Action::FileRead, ..) => self.read(entry, entry.content),
            (Action::ToolCall, ..) => self.call(entry),
            (Action::NetRequest, _, Some(net)) => self.exchange(entry, net),
            _ => {}
        }
        self.since.get_or_insert(entry.seq);
        let counts = matches!(
            entry.action,
            Action::SandboxStart | Action::FileRead | Action::NetRequest | Action::ToolCall
        );
        if entry.outcome != Outcome::Denied && (counts || !entry.cost.is_zero()) {
            self.basis.push(entry.seq);
        }
    }

    /// A request counts as having left from its first entry on, unless its result says otherwise.
    fn exchange(&mut self, entry: &Entry, net: &Net) {
        let Some(began) = entry.began else {
            let host = net.url.parse().map(|url: Url| url.host).unwrap_or_default();
            self.open.extend(entry.path.clone().map(|path| (entry.seq, path)));
            return self.outputs.push(Output {
                seq: entry.seq,
                method: net.method.clone(),
                url: net.url.clone(),
                host,
                head: net.head,
                content: None,
                bytes: 0,
            });
        };
        if entry.outcome == Outcome::Pending {
            return;
        }
        self.open.remove(&began);
        if let Ok(index) = self.outputs.items.binary_search_by_key(&began, |output| output.seq) {
            let output = &mut self.outputs.items[index];
            (output.content, output.bytes) = (net.sent, entry.cost[Meter::Write]);
            if entry.cost[Meter::Calls] == 0 {
                self.outputs.items.remove(index);
            }
        }
        if net.received.is_some() {
            self.read(entry, net.received);
        }
        if let Some(usage) = &net.usage {
            let (calls, sum) =
                self.models.entry(usage.model.clone().unwrap_or_default()).or_default();
            *calls += 1;
            *sum = Usage {
                model: usage.model.clone(),
                input: sum.input.saturating_add(usage.input),
                output: sum.output.saturating_add(usage.output),
                cache_read: sum.cache_read.saturating_add(usage.cache_read),
                cache_write: sum.cache_write.saturating_add(usage.cache_write),
                estimated: sum.estimated || usage.estimated,
            };
        }
    }

    /// What a tool is given has left, since arc cannot tell what the tool does with it.
    fn call(&mut self, entry: &Entry) {
        if let Some(path) = entry.path.as_ref().filter(|_| entry.began.is_none()) {
            self.outputs.push(Output {
                seq: entry.seq,
                method: "CALL".into(),
                url: format!("tool:{path}"),
                host: path.to_string(),
                head: None,
                content: entry.content,
                bytes: 0,
            });
        }
        let Some(began) = entry.began.filter(|_| entry.outcome != Outcome::Pending) else { return };
        if let Ok(index) = self.outputs.items.binary_search_by_key(&began, |output| output.seq) {
            self.outputs.items[index].bytes = entry.cost[Meter::Write];
        }
        if entry.content.is_some() {
            self.read(entry, entry.content);
        }
    }

    fn read(&mut self, entry: &Entry, content: Option<Digest>) {
        if let Some(path) = entry.path.clone() {
            self.inputs.push(Input {
                seq: entry.seq,
                path,
                content,
                bytes: entry.cost[Meter::Read],
            });
        }
    }
}
