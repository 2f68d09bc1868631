//! API keys. Each opens one owner's home, and only its hash is stored.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use arc_aos::{Context, Error, Result, ambient, files};
use arc_owner::{Home, words};
use arc_spec::{Did, Digest, Time};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use zeroize::Zeroizing;

/// How many hex digits of a key's hash are its ID.
const ID_LENGTH: usize = 12;

/// What is shown of a key.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Key)]
pub struct Token {
    /// The start of its hash, by which it is listed and removed.
    pub id: String,
    /// Whose computers it reaches.
    #[schema(value_type = String)]
    pub owner: Did,
    /// What it may do with them.
    pub scopes: Vec<Scope>,
    /// The only computers that it reaches, unless this is empty.
    pub computers: Vec<String>,
    /// What it is for.
    pub label: Option<String>,
    /// When it was made.
    #[schema(value_type = String)]
    pub created: Time,
    /// When it stops working.
    #[schema(value_type = Option<String>)]
    pub expires: Option<Time>,
}

/// What a new key is to be. The fields are those of its [`Token`].
#[allow(missing_docs)]
pub struct Terms {
    pub owner: Did,
    pub scopes: Vec<Scope>,
    pub computers: Vec<String>,
    pub expires: Option<Time>,
    pub label: Option<String>,
}

/// A kind of thing that a key may do. None includes another, and none gives an agent authority.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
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

/// A key's file.
#[derive(Serialize, Deserialize)]
pub(crate) struct Stored {
    #[serde(flatten)]
    pub token: Token,
    pub hash: Digest,
}

/// Makes a key, which is never shown again.
pub fn create(home: &Home, terms: Terms) -> Result<(Token, Zeroizing<String>)> {
    let Terms { owner, scopes, computers, expires, label } = terms;
    computers.iter().try_for_each(|name| words::name(name).map(drop))?;
    let key = Zeroizing::new(format!("e2b_{}", hex::encode(ambient::random::<20>()?)));
    let hash = Digest::of(key.as_bytes());
    let (id, created) = (id_of(&hash), ambient::now());
    let token = Token { id, owner, scopes, computers, label, created, expires };
    // This also makes the home, for its user alone.
    home.host_key()?;
    // Every node must have the same keys for an owner, before any is asked for them.
    if let Some(tether) = home.tether() {
        tether.share()?;
        home.home_of(&token.owner)?.card()?;
    }
    files::make_folder(&folder(home))?;
    let stored = Stored { token, hash };
    files::save(&folder(home).join(&stored.token.id), &stored)?;
    share(home).map(|()| (stored.token, key))
}

/// Every key, oldest first, with those that have expired.
pub fn list(home: &Home) -> Result<Vec<Token>> {
    let mut all = Vec::new();
    for entry in std::fs::read_dir(folder(home)).into_iter().flatten().flatten() {
        all.extend(load(home, &entry.file_name().to_string_lossy())?.map(|stored| stored.token));
    }
    all.sort_by_key(|token| token.created);
    Ok(all)
}

/// Revokes a key, durably. A server ends what it has open.
pub fn remove(home: &Home, id: &str) -> Result<()> {
    // What was typed is not quoted, since it may be the key itself.
    let missing = || Error::input("there is no key with that ID").fix("see `arc token ls`");
    share(home)?;
    let path = file(home, id).filter(|path| path.exists()).ok_or_else(missing)?;
    let synced = |()| std::fs::File::open(folder(home))?.sync_all();
    std::fs::remove_file(&path).and_then(synced).cannot("remove", path.display())?;
    share(home)
}

impl Scope {
    /// Those that a key has unless it is given others.
    pub const USUAL: [Self; 4] = [Self::Read, Self::Send, Self::Run, Self::Manage];
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Scope {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        serde_json::from_value(text.into()).map_err(|_| {
            Error::input(format!("{text:?} is not a scope"))
                .fix("use read, send, run, manage or host")
        })
    }
}

/// The key `id`, while it works. It is read for each request, so a removal holds at once.
pub(crate) fn find(home: &Home, id: &str) -> Result<Option<Stored>> {
    let is_live = |stored: &Stored| stored.token.expires.is_none_or(|end| ambient::now() < end);
    Ok(load(home, id)?.filter(is_live))
}

pub(crate) fn id_of(hash: &Digest) -> String {
    format!("{:.ID_LENGTH$}", hash.to_string())
}

/// Where the key `id` is stored, if that is an ID.
pub(crate) fn file(home: &Home, id: &str) -> Option<PathBuf> {
    let is_id = id.len() == ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then(|| folder(home).join(id))
}

/// On a node of a fleet, brings its keys and the store's in line.
fn share(home: &Home) -> Result<()> {
    home.tether().map_or(Ok(()), |tether| tether.share())
}

fn load(home: &Home, id: &str) -> Result<Option<Stored>> {
    file(home, id).map_or(Ok(None), |path| files::load(&path))
}

fn folder(home: &Home) -> PathBuf {
    home.path().join("tokens")
}
