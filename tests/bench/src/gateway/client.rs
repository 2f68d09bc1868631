//! An HTTPS client that does as little as it can, and prints what it measured, one figure a line.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::{DOWNLOAD, HOST, KEY_NAME, now, provider};

const SPELL: Duration = Duration::from_millis(1500);
const PATIENCE: Duration = Duration::from_secs(30);
/// mitmproxy holds back the start of a stream, until it has seen that it is long.
const EARLY_EVENTS: usize = 50;

struct Connection {
    stream: BufReader<StreamOwned<ClientConnection, TcpStream>>,
    key: String,
}

pub(super) fn work(address: &str, task: &[&str]) {
    let mut roots = RootCertStore::empty();
    let file = std::env::var("SSL_CERT_FILE").unwrap();
    roots.add_parsable_certificates(CertificateDer::pem_file_iter(file).unwrap().flatten());
    let config = Arc::new(
        ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth(),
    );
    let connect = || Connection::open(address, config.clone());
    let figures = match task {
        ["requests", clients] => {
            vec![requests((0..clients.parse().unwrap()).map(|_| connect()).collect())]
        }
        ["events"] => events(connect()),
        ["download"] => vec![download(connect())],
        _ => panic!("{task:?} is no task"),
    };
    figures.iter().for_each(|figure| println!("{figure}"));
}

/// Requests a second, once every connection has made one.
fn requests(connections: Vec<Connection>) -> f64 {
    let ready = &Barrier::new(connections.len());
    let rate = |mut connection: Connection| {
        connection.get("/small", |_| ());
        ready.wait();
        let (start, mut count) = (Instant::now(), 0.0);
        while start.elapsed() < SPELL {
            assert_eq!(connection.get("/small", |_| ()), 256);
            count += 1.0;
        }
        count / start.elapsed().as_secs_f64()
    };
    thread::scope(|scope| {
        let clients: Vec<_> =
            connections.into_iter().map(|one| scope.spawn(move || rate(one))).collect();
        clients.into_iter().map(|client| client.join().unwrap()).sum()
    })
}

/// Microseconds from the writing of each event to the arrival of its last byte.
fn events(mut connection: Connection) -> Vec<f64> {
    let (mut text, mut delays) = (String::new(), Vec::new());
    connection.get("/events", |bytes| {
        let arrived = now();
        text += str::from_utf8(bytes).unwrap();
        while let Some((event, rest)) = text.split_once("}\n\n") {
            let written: u64 = event.rsplit(':').next().unwrap().parse().unwrap();
            delays.push(arrived.saturating_sub(written) as f64);
            text = rest.into();
        }
    });
    delays.split_off(EARLY_EVENTS)
}

/// MiB a second.
fn download(mut connection: Connection) -> f64 {
    let start = Instant::now();
    assert_eq!(connection.get("/download", |_| ()), DOWNLOAD);
    (DOWNLOAD >> 20) as f64 / start.elapsed().as_secs_f64()
}

impl Connection {
    fn open(address: &str, config: Arc<ClientConfig>) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let tls = ClientConnection::new(config, HOST.try_into().unwrap()).unwrap();
        let stream = BufReader::with_capacity(64 << 10, StreamOwned::new(tls, socket));
        Self { stream, key: std::env::var(KEY_NAME).unwrap() }
    }

    /// Hands the body to `take` as it comes, and returns its size.
    fn get(&mut self, path: &str, mut take: impl FnMut(&[u8])) -> u64 {
        let request = format!(
            "GET {path} HTTP/1.1\r\nhost: {HOST}\r\nauthorization: Bearer {}\r\n\r\n",
            self.key
        );
        self.stream.get_mut().write_all(request.as_bytes()).unwrap();
        let status = self.line();
        assert!(status.starts_with("http/1.1 200"), "{status}");
        let headers = std::iter::repeat_with(|| self.line()).take_while(|line| !line.is_empty());
        let length =
            headers.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last();
        if let Some(length) = length {
            self.pass(length, &mut take);
            return length;
        }
        let mut total = 0;
        loop {
            let size = u64::from_str_radix(&self.line(), 16).unwrap();
            self.pass(size, &mut take);
            self.line();
            if size == 0 {
                return total;
            }
            total += size;
        }
    }

    fn pass(&mut self, mut left: u64, take: &mut impl FnMut(&[u8])) {
        while left > 0 {
            let bytes = self.stream.fill_buf().unwrap();
            let count = bytes.len().min(left.try_into().unwrap());
            assert!(count > 0, "the body was cut short");
            take(&bytes[..count]);
            self.stream.consume(count);
            left -= count as u64;
        }
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.stream.read_line(&mut line).unwrap();
        line.trim_end().to_ascii_lowercase()
    }
}
