//! A scripted HTTPS server on loopback, which the gateway takes for a granted host.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;

use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::lab::Lab;
use super::{Miss, Tried};

/// It serves until the suite ends.
pub(super) struct Upstream(mpsc::Receiver<Request>);

#[derive(Clone)]
pub(super) struct Request {
    head: String,
    pub body: Vec<u8>,
}

type Answer = dyn Fn(&Request, &mut dyn Write) -> io::Result<()> + Send + Sync;

impl Upstream {
    /// Mounts it as `https://NAME.test`, with these further flags.
    pub(super) fn mount(
        lab: &Lab,
        name: &str,
        flags: &str,
        answer: impl Fn(&Request, &mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
    ) -> Tried<Self> {
        let made = rcgen::generate_simple_self_signed([format!("{name}.test")])?;
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        #[allow(deprecated, reason = "ring is the one TLS backend here")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], key.into())?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        let (config, answer): (_, Arc<Answer>) = (Arc::new(config), Arc::new(answer));
        let (seen, requests) = mpsc::channel();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (config, answer, seen) = (config.clone(), answer.clone(), seen.clone());
                // A conversation that breaks off shows as its client's failure.
                thread::spawn(move || drop(converse(config, socket, &*answer, &seen)));
            }
        });
        fs::write(lab.path("ca.pem"), made.cert.pem())?;
        lab.host(&format!(
            "arc mount c /{name} https://{name}.test --ca ca.pem --connect-to {address} {flags}"
        ))?;
        Ok(Self(requests))
    }

    /// One that answers every request with `ok`.
    pub(super) fn plain(lab: &Lab, name: &str, flags: &str) -> Tried<Self> {
        Self::mount(lab, name, flags, |_, out| reply(out, 200, "", b"ok"))
    }

    /// The requests that have come since the last call.
    pub(super) fn arrived(&self) -> Vec<Request> {
        self.0.try_iter().collect()
    }

    pub(super) fn last(&self) -> Tried<Request> {
        self.arrived().pop().ok_or_else(|| Miss::Failed("nothing reached the upstream".into()))
    }
}

impl Request {
    pub(super) fn is_post(&self) -> bool {
        self.head.starts_with("POST ")
    }

    pub(super) fn header(&self, name: &str) -> &str {
        let mut fields = self.head.lines().filter_map(|line| line.split_once(": "));
        fields.find(|(own, _)| own.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
    }
}

/// Writes a whole reply. Each of `headers` ends with its line break.
pub(super) fn reply(
    out: &mut dyn Write,
    status: u16,
    headers: &str,
    body: &[u8],
) -> io::Result<()> {
    write!(out, "HTTP/1.1 {status} X\r\ncontent-length: {}\r\n{headers}\r\n", body.len())?;
    out.write_all(body)
}

fn converse(
    config: Arc<ServerConfig>,
    socket: TcpStream,
    answer: &Answer,
    seen: &mpsc::Sender<Request>,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let tls = ServerConnection::new(config).map_err(io::Error::other)?;
    let mut stream = BufReader::new(StreamOwned::new(tls, socket));
    loop {
        let mut request = Request { head: String::new(), body: Vec::new() };
        while !request.head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut request.head)? == 0 {
                return Ok(());
            }
        }
        let length = request.header("content-length").parse().unwrap_or(0);
        stream.by_ref().take(length).read_to_end(&mut request.body)?;
        let _ = seen.send(request.clone());
        answer(&request, stream.get_mut())?;
        stream.get_mut().flush()?;
    }
}
