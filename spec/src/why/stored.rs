//! An account as it stands between two entries, for an index to start from later.

use std::collections::HashMap;
use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Account, Inquiry, Output, Why};
use crate::State;

impl Inquiry {
    /// Goes on from where `state` and `account` both stand.
    pub fn resume(state: State, account: Account) -> Self {
        Self { state: Some(state), account }
    }

    /// What the entries so far add up to.
    pub fn state(&self) -> Option<&State> {
        self.state.as_ref()
    }

    /// Stores the account, and returns its place. `store` gives some bytes a place. Long lists get
    /// places of their own, which the next call's account refers to as well.
    pub fn store(&mut self, mut store: impl FnMut(&[u8]) -> io::Result<u64>) -> io::Result<u64> {
        let Account { sandboxes, chains, .. } = &mut self.account;
        for activity in sandboxes.values_mut() {
            (activity.basis, activity.births) = Default::default();
            activity.inputs.shed(|_| true, &mut store)?;
            activity.outputs.shed(|sent: &Output| !chains.contains_key(&sent.seq), &mut store)?;
        }
        store(&serde_json::to_vec(&self.account)?)
    }
}

impl Account {
    /// One that was [stored](Inquiry::store), asked about the later entry `seq`. The
    /// [basis](Why::basis) of its answer is whole only if the entry's activity began after that.
    pub fn load(stored: &[u8], seq: u64) -> io::Result<Self> {
        Ok(Self { seq, ..serde_json::from_slice(stored)? })
    }
}

impl Why {
    /// Completes the lists of an answer from a stored account.
    pub fn recall(&mut self, mut load: impl FnMut(u64) -> io::Result<Vec<u8>>) -> io::Result<()> {
        self.activity.inputs.recall(&mut load)?;
        self.activity.outputs.recall(&mut load)?;
        // One that was open was stored later than its turn.
        self.activity.outputs.items.make_contiguous().sort_by_key(|sent| sent.seq);
        Ok(())
    }
}

/// Stores a map whose keys are no strings as a list of pairs.
pub(super) fn serialize<S: Serializer>(
    map: &HashMap<impl Serialize, impl Serialize>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(map)
}

pub(super) fn deserialize<'de, D, K, V, M>(deserializer: D) -> Result<M, D::Error>
where
    D: Deserializer<'de>,
    (K, V): DeserializeOwned,
    M: FromIterator<(K, V)>,
{
    Vec::deserialize(deserializer).map(M::from_iter)
}
