//! A scripted HTTP/1.1 server on loopback, which remembers what arrived.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub(crate) struct Upstream {
    pub port: u16,
    seen: Arc<Mutex<Vec<Seen>>>,
}

/// One request.
#[derive(Debug, Clone)]
pub(crate) struct Seen {
    /// Its method and target.
    pub line: String,
    head: String,
    pub body: String,
}

impl Upstream {
    /// Answers every request with 200 and `ok`.
    pub(crate) fn plain() -> Self {
        Self::new(|_, out| reply(out, 200, "", "ok"))
    }

    pub(crate) fn new(answer: impl Fn(&Seen, &mut TcpStream) + Send + Sync + 'static) -> Self {
        Self::at("127.0.0.1", answer)
    }

    /// The same at an address in a network namespace of the test's own.
    pub(crate) fn at(
        ip: &str,
        answer: impl Fn(&Seen, &mut TcpStream) + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind((ip, 0)).unwrap();
        let upstream = Self { port: listener.local_addr().unwrap().port(), seen: Arc::default() };
        let (seen, answer) = (upstream.seen.clone(), Arc::new(answer));
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (seen, answer, mut reader) =
                    (seen.clone(), answer.clone(), BufReader::new(stream.try_clone().unwrap()));
                thread::spawn(move || {
                    while let Some(request) = read(&mut reader) {
                        seen.lock().unwrap().push(request.clone());
                        answer(&request, &mut stream);
                    }
                });
            }
        });
        upstream
    }

    /// The flag that points a mount here.
    pub(crate) fn flag(&self) -> String {
        format!("--connect-to 127.0.0.1:{}", self.port)
    }

    pub(crate) fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        self.seen().into_iter().map(|request| request.line).collect()
    }
}

impl Seen {
    pub(crate) fn header(&self, name: &str) -> &str {
        let fields = self.head.lines().filter_map(|line| line.split_once(": "));
        fields
            .into_iter()
            .find(|(own, _)| own.eq_ignore_ascii_case(name))
            .map_or("", |(_, value)| value)
    }
}

/// Writes a whole reply. Each of `headers` ends with its line break.
pub(crate) fn reply(out: &mut TcpStream, status: u16, headers: &str, body: &str) {
    let _ = out.write_all(
        format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n{headers}\r\n{body}", body.len())
            .as_bytes(),
    );
}

/// Starts a reply, and adds a line to it every few milliseconds until its reader has gone.
pub(crate) fn drip(out: &mut TcpStream) {
    let mut written = out.write_all(b"HTTP/1.1 200 X\r\ntransfer-encoding: chunked\r\n\r\n");
    while written.is_ok() {
        written = out.write_all(b"5\r\ndrip\n\r\n");
        thread::sleep(std::time::Duration::from_millis(5));
    }
}

fn read(reader: &mut BufReader<TcpStream>) -> Option<Seen> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        reader.read_line(&mut head).ok().filter(|length| *length > 0)?;
    }
    let mut request = Seen { line: head.split(" HTTP/").next()?.into(), head, body: String::new() };
    let length = request.header("content-length").parse().unwrap_or(0);
    let mut body = Vec::new();
    reader.take(length).read_to_end(&mut body).ok()?;
    request.body = String::from_utf8_lossy(&body).into();
    Some(request)
}
