//! The files of an HTTP mount. Only fetching one asks the server anything.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use arc_afs::Path;
use arc_afs::records::{About, MAX_RECORD, Named, Records};
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::names::{REQUEST, is_file};
use super::requests::Requests;
use crate::sources::fetching::wait;

/// How long a GET may take.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Replies {
    pub requests: Arc<Requests>,
    pub runtime: Handle,
    /// The bytes of [`REQUEST`].
    pub program: Vec<u8>,
}

impl Records for Replies {
    fn about(&self, path: &Path) -> io::Result<About> {
        Ok(match path.as_bytes() {
            REQUEST => About::program(self.program.len() as u64),
            path if is_file(path) => About::File { size: None, modified: None, executable: false },
            _ => About::Folder,
        })
    }

    fn get(&self, path: &Path) -> io::Result<Vec<u8>> {
        if path.as_bytes() == REQUEST {
            return Ok(self.program.clone());
        }
        let (request, requests) = (self.requests.get(path.as_bytes())?, self.requests.clone());
        wait(&self.runtime, async move {
            let late = |_| io::Error::new(ErrorKind::TimedOut, "the server did not answer in time");
            timeout(PATIENCE, requests.send(request, MAX_RECORD, PATIENCE)).await.map_err(late)?
        })
    }

    fn page(&self, folder: &Path, after: Option<&[u8]>, _: usize) -> io::Result<Vec<Named>> {
        let program = (REQUEST[1..].into(), About::program(self.program.len() as u64));
        Ok(Vec::from_iter((folder.as_bytes() == b"/" && after.is_none()).then_some(program)))
    }

    fn patience(&self) -> Duration {
        // So the request is over, and settled, before its reader is told.
        PATIENCE * 2
    }

    fn is_live(&self) -> bool {
        true
    }

    fn stand_in(&self, folder: &[u8]) -> Option<Vec<u8>> {
        Some([folder, b"?"].concat())
    }
}
