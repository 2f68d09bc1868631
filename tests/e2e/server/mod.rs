//! `arc serve`, on a port of the loopback that it picks.

mod api;
mod capacity;
mod console;
mod guards;
mod keys;
mod remote;
mod runs;
mod survival;
mod waking;

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::lab::{Done, Lab};

/// A server that ends with this value.
pub(crate) struct Server {
    pub url: String,
    /// A key of the home's own owner, with the usual scopes.
    pub key: String,
    pub process: Child,
}

impl Server {
    pub(crate) fn start(lab: &Lab, flags: &str) -> Self {
        Self::with(lab, flags, |_| ())
    }

    pub(crate) fn with(lab: &Lab, flags: &str, amend: impl FnOnce(&mut Command)) -> Self {
        let key = lab.arc("token create").ok().trim().to_owned();
        let listen = if flags.contains("--listen") { "" } else { " --listen 127.0.0.1:0" };
        let mut command = lab.prepare(format!("serve{listen} {flags}").trim());
        amend(&mut command);
        Self::of(command, key)
    }

    /// Runs a command that serves.
    pub(crate) fn of(mut command: Command, key: String) -> Self {
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let url = BufReader::new(process.stdout.take().unwrap()).lines().next();
        Self { url: url.expect("the server did not start").unwrap(), key, process }
    }

    /// The status and the body of one request with `key`. A body that is not JSON is a string.
    pub(crate) fn call_as(
        &self,
        lab: &Lab,
        key: &str,
        route: &str,
        body: Option<Value>,
    ) -> (u16, Value) {
        let (method, path) = route.split_once(' ').unwrap();
        let mut curl = lab.command("curl");
        curl.args(["-sg", "--path-as-is", "-m", "120", "-w", "%{http_code}", "-X", method]);
        curl.args(["-H", &format!("authorization: Bearer {key}"), &format!("{}{path}", self.url)]);
        if let Some(body) = body {
            curl.args(["--json", &body.to_string()]);
        }
        let said = Done::of(&mut curl).out;
        let (body, status) = said.split_at(said.len() - 3);
        (status.parse().unwrap(), serde_json::from_str(body).unwrap_or_else(|_| body.into()))
    }

    /// As in `call(&lab, "GET /v1/computers", None)`.
    pub(crate) fn call(&self, lab: &Lab, route: &str, body: Option<Value>) -> (u16, Value) {
        self.call_as(lab, &self.key, route, body)
    }

    /// The body of a request that must succeed.
    #[track_caller]
    pub(crate) fn ok(&self, lab: &Lab, route: &str, body: Option<Value>) -> Value {
        let (status, body) = self.call(lab, route, body);
        assert!((200..300).contains(&status), "{route}: {status} {body}");
        body
    }

    /// `curl` on a stream that has begun. Its first byte is gone from the output.
    pub(crate) fn follow(&self, lab: &Lab, key: &str, path: &str) -> Child {
        let mut curl = lab.command("curl");
        curl.args(["-sfN", "-m", "120", "-H", &format!("x-api-key: {key}")]);
        let mut curl =
            curl.arg(format!("{}{path}", self.url)).stdout(Stdio::piped()).spawn().unwrap();
        curl.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        curl
    }

    /// Runs a script on the host, in which `api PATH [OPTION]...` is `curl` with the key.
    pub(crate) fn script(&self, lab: &Lab, script: &str) -> Done {
        let Self { url, key, .. } = self;
        lab.host(&format!(
            "URL={url} KEY={key}; api() {{ curl -sSN -m 120 -H \"x-api-key: $KEY\" \"$URL$@\"; }}; {script}"
        ))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
