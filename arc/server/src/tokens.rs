//! API keys. Each opens one owner's home, and only its hash is stored.

use std::path::PathBuf;

use arc_aos::{Result, ambient, files};
use arc_owner::Home;
use arc_spec::{Did, Digest, Time};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

/// What is stored of a key.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Token {
    /// The start of its hash, by which it is listed and removed.
    pub id: String,
    /// Whose computers it reaches.
    pub owner: Did,
    /// What it may do with them.
    pub scopes: Vec<Scope>,
    /// The only computers that it reaches, unless this is empty.
    pub computers: Vec<String>,
    /// When it was made.
    pub created: Time,
}

/// A kind of thing that a key may do. None includes another, and none gives an agent authority.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// See computers, with their logs, grants, messages and worlds.
    Read,
    /// Send messages, and see the replies.
    Send,
    /// Run commands, and start, stop, make and remove sessions.
    Run,
    /// Make, change, move and remove computers, and hand on the owner's signed orders.
    Manage,
    /// Name this machine's own folders, programs and private addresses.
    Host,
}

/// Makes a key, which is never shown again.
pub fn create(
    home: &Home,
    owner: Did,
    scopes: Vec<Scope>,
    computers: Vec<String>,
) -> Result<(Token, Zeroizing<String>)> {
    let key = Zeroizing::new(format!("e2b_{}", hex::encode(ambient::random::<20>()?)));
    let id = format!("{:.12}", Digest::of(key.as_bytes()).to_string());
    let token = Token { id, owner, scopes, computers, created: ambient::now() };
    files::make_folder(&home.path().join("tokens"))?;
    files::save(&file(home, &key), &token).map(|()| (token, key))
}

/// It is read for each request, so a key that is removed stops working at once.
pub(crate) fn find(home: &Home, key: &str) -> Result<Option<Token>> {
    files::load(&file(home, key))
}

/// The home of `owner` on the host whose own is `home`.
pub(crate) fn home_of(home: &Home, owner: &Did) -> Result<Home> {
    if home.owner_did()?.as_ref() == Some(owner) {
        return Ok(home.clone());
    }
    let name = format!("{:.32}", Digest::of(owner.as_str().as_bytes()).to_string());
    Home::at(&home.path().join("owners").join(name))
}

/// Every home that the server has, its own first.
pub(crate) fn homes(home: &Home) -> Vec<Home> {
    let others = std::fs::read_dir(home.path().join("owners")).into_iter().flatten().flatten();
    [home.clone()].into_iter().chain(others.filter_map(|one| Home::at(&one.path()).ok())).collect()
}

fn file(home: &Home, key: &str) -> PathBuf {
    home.path().join("tokens").join(Digest::of(key.as_bytes()).to_string())
}
