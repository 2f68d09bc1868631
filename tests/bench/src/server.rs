//! `arc serve`, and a client of it that starts no process.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use crate::Lab;

/// It ends with this value.
pub(crate) struct Server {
    pub process: Child,
    address: String,
    key: String,
}

impl Server {
    /// `serve` is for the lab's own home.
    pub(crate) fn start(lab: &Lab, mut serve: Command) -> Self {
        let mut process = serve.stdout(Stdio::piped()).spawn().unwrap();
        let url = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let key = lab.command(&lab.arc, "token create").output().unwrap().stdout;
        let address = url.trim_start_matches("http://").into();
        Self { process, address, key: String::from_utf8(key).unwrap().trim().into() }
    }

    /// Sends a message, and checks its reply.
    pub(crate) fn ask(&self, name: &str) {
        let route = format!("POST /v1/computers/{name}/sessions/main/messages");
        let answer = self.call(&route, r#"{"text": "ping", "wait": "60s"}"#);
        assert!(answer.contains(r#""reply":"ping""#), "{answer}");
    }

    /// The whole answer to one request, on a new connection.
    pub(crate) fn call(&self, route: &str, body: &str) -> String {
        let Self { address, key, .. } = self;
        let request = format!(
            "{route} HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {key}\r\n\
            content-type: application/json\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{body}",
            body.len()
        );
        let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
