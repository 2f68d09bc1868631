//! On a node of a fleet, a computer's truth is its head in the store, which the node's server writes.
//! This is how any other process there asks the server to bring that up to date.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Context, Error, ErrorKind, Result, Store, files};

const SOCKET: &str = "node.sock";
/// How long a server may take to start again, and then to answer.
const RESTART: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_SAID: u64 = 16 << 10;

/// The way to the server of a node.
#[derive(Debug, Clone)]
pub struct Tether(PathBuf);

/// What the server is asked. It answers with how much longer no other node can take the computer.
#[derive(Debug, Serialize, Deserialize)]
pub enum Plea {
    /// Put all that the computer in this folder has recorded under its head.
    Commit(PathBuf),
    /// Only answer.
    Check(PathBuf),
    /// Give the other nodes this one's changes to API keys.
    Share,
}

impl Tether {
    /// The folder whose presence makes `home` a node.
    pub fn folder(home: &Path) -> PathBuf {
        home.join("fleet")
    }

    /// That of `home`, if it is a node or is another owner's home on one.
    pub fn of(home: &Path) -> Option<Self> {
        let owners = home.parent().filter(|above| above.ends_with("owners"));
        let folder = Self::folder(owners.and_then(Path::parent).unwrap_or(home));
        folder.exists().then_some(Self(folder))
    }

    /// Returns once all that the computer has recorded would outlive this node.
    pub fn commit(&self, store: &Store) -> Result<()> {
        self.ask(&Plea::Commit(store.folder()), RESTART).map(drop)
    }

    /// Returns once the store has this home's API keys as they are now.
    pub fn share(&self) -> Result<()> {
        self.ask(&Plea::Share, Duration::ZERO).map(drop)
    }

    /// Until when no other node can take the computer.
    pub(crate) fn check(&self, store: &Store) -> Result<Instant> {
        let asked = Instant::now();
        self.ask(&Plea::Check(store.folder()), Duration::ZERO).map(|left| asked + left)
    }

    /// The server's end.
    pub fn listen(&self) -> Result<UnixListener> {
        let bind = |path: &Path| {
            let _ = std::fs::remove_file(path);
            UnixListener::bind(path)
        };
        files::at_socket(&self.0, SOCKET, bind).cannot("listen in", self.0.display())
    }

    /// Answers one connection to that.
    pub fn answer(stream: &UnixStream, grant: impl FnOnce(Plea) -> Result<Duration>) {
        let _ = hear(stream).and_then(|plea| say(stream, &grant(plea)));
    }

    fn ask(&self, plea: &Plea, patience: Duration) -> Result<Duration> {
        let began = Instant::now();
        loop {
            let stream = files::at_socket(&self.0, SOCKET, |path| UnixStream::connect(path));
            match stream.and_then(|stream| say(&stream, plea).and_then(|()| hear(&stream))) {
                Ok(answer) => return answer,
                Err(_) if began.elapsed() < patience => std::thread::sleep(RESTART / 100),
                Err(_) => {
                    return Err(Error::new(ErrorKind::Busy, "this node's server does not answer")
                        .fix("start `arc serve --store URL`"));
                }
            }
        }
    }
}

fn say(mut stream: &UnixStream, value: &impl Serialize) -> io::Result<()> {
    stream.write_all(&serde_json::to_vec(value)?)?;
    stream.shutdown(Shutdown::Write)
}

fn hear<T: DeserializeOwned>(stream: &UnixStream) -> io::Result<T> {
    let mut said = Vec::new();
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.take(MAX_SAID).read_to_end(&mut said)?;
    Ok(serde_json::from_slice(&said)?)
}
