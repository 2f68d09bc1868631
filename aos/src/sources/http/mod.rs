//! An HTTP mount as files: reading one is a GET, and a program sends any other request.

mod files;
mod names;
mod requests;

use std::sync::Arc;
use std::time::Duration;

use arc_afs::{Path, Provider, Shelf};
use arc_spec::WorldPath;
use async_trait::async_trait;

use self::files::Replies;
pub(crate) use self::names::{Meaning, base, meaning};
use self::requests::Requests;
use super::{Opening, Source, tool_file};
use crate::worlds::MAX_TOOL_BYTES;
use crate::{Error, Result};

pub(super) const GUIDE: &str = r#"### HTTP as files

Besides `curl`, you can read a URL as a file: with `https://host/v1` at `/world/api`, `cat /world/api/users/7` is one GET of `/v1/users/7`. The mount's key is sent as a Bearer token.

- Nothing is listed, and every name seems to exist until it is read. If a read fails, `/world/.self/errors` has the status and the reply.
- A name with a `?` or an extension is a file, and any other is a folder that `cat` can also read. So for `cp`, `tar` or `test -f`, end the name with `?`, as in `'/world/api/users/7?'`. A query goes there too: `'/world/api/users?page=2'`.
- `%` escapes work as in a URL. Write a dot as `%2E` in a name that is to be a folder.
- For other methods or headers: `/world/api/.request '{"method": "POST", "path": "/users", "body": {"name": "Ada"}}'`.
"#;

const HELP: &str = r#"Sends one HTTP request, and prints the body of the reply. A status other than 2xx is a failure.
Its input is JSON:

  path      Beneath the mount's URL, with any query: "/users?page=2"
  method    GET if there is no body, and else POST
  headers   An object of strings. Unless one holds the mount's key, that is sent as a Bearer token
  body      A string is sent as it is, and any other JSON as application/json
"#;

/// How long each MiB of a reply to the program may take. A model writes slowly.
const PATIENCE: Duration = Duration::from_secs(300);

struct Api {
    requests: Arc<Requests>,
    files: Shelf,
}

pub(super) fn open(Opening { mount, border, runtime, .. }: Opening) -> Result<Arc<dyn Source>> {
    let base = base(&mount).ok_or_else(|| Error::failed("it has no files"))?;
    let program = WorldPath::from_bytes(&[&mount.path.to_bytes(), names::REQUEST].concat());
    let program = tool_file(&program.map_err(Error::failed)?, HELP);
    let requests = Arc::new(Requests { placeholder: border.placeholder(&mount), border, base });
    let files = Shelf::new(Arc::new(Replies { requests: requests.clone(), runtime, program }));
    Ok(Arc::new(Api { requests, files }))
}

#[async_trait]
impl Source for Api {
    fn files(&self) -> Arc<dyn Provider> {
        Arc::new(self.files.clone())
    }

    async fn call(&self, tool: &Path, input: Vec<u8>) -> Result<Vec<u8>, String> {
        if tool.as_bytes() != names::REQUEST {
            return Err("it is not a tool".into());
        }
        let request = self.requests.read(&input).map_err(|error| error.to_string())?;
        let reply = self.requests.send(request, MAX_TOOL_BYTES, PATIENCE).await;
        reply.map_err(|error| error.to_string())
    }
}
