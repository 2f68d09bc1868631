//! A home has one server, since two would both fire its timers.

use std::fs::{File, TryLockError};
use std::time::Duration;

use arc_aos::{Context, Error, ErrorKind, Result, files};
use arc_owner::Home;
use serde::{Deserialize, Serialize};

const LOCK: &str = "server.lock";
const ADDRESS: &str = "server.json";

#[derive(Serialize, Deserialize)]
struct Address {
    url: String,
}

/// The URL of the server of `home`, if one is running.
pub fn url(home: &Home) -> Option<String> {
    let is_held = File::open(home.path().join(LOCK)).ok()?.try_lock_shared().is_err();
    let address: Address = files::load(&home.path().join(ADDRESS)).ok()?.filter(|_| is_held)?;
    Some(address.url)
}

/// Makes this process the server of `home`, for as long as it keeps what this returns.
pub(super) fn claim(home: &Home) -> Result<File> {
    // This also makes the home, for its user alone.
    home.host_key()?;
    let path = home.path().join(LOCK);
    let lock = File::create(&path).cannot("open", path.display())?;
    // The last server may be on its way out, or a command may be looking for it.
    for _ in 0..100 {
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
            taken => return taken.map(|()| lock).cannot("lock", path.display()),
        }
    }
    let cause = format!("this home has a server already, at {}", url(home).unwrap_or_default());
    Err(Error::new(ErrorKind::Busy, cause).fix("use that one, or stop it first"))
}

pub(super) fn publish(home: &Home, url: &str) -> Result<()> {
    files::save(&home.path().join(ADDRESS), &Address { url: url.into() })
}
