//! An HTTPS server that does as little as it can, but insists on the key.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::{DOWNLOAD, KEY, now, provider};

const EVENTS: usize = 650;
/// Long enough for every process on an event's way to have gone back to sleep.
const BETWEEN_EVENTS: Duration = Duration::from_millis(2);
const BLOCK: u32 = 1 << 20;

/// Prints its port, and serves until its input closes. `pem` holds its key and its certificate.
pub(super) fn serve(pem: &Path) {
    let (certificate, key) =
        (CertificateDer::from_pem_file(pem), PrivateKeyDer::from_pem_file(pem));
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.unwrap()], key.unwrap());
    let config = Arc::new(config.unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    println!("{}", listener.local_addr().unwrap().port());
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let tls = ServerConnection::new(config.clone()).unwrap();
            // Clients leave without a goodbye, and each reports its own failures.
            thread::spawn(move || drop(converse(tls, socket)));
        }
    });
    io::copy(&mut io::stdin(), &mut io::sink()).unwrap();
}

fn converse(tls: ServerConnection, socket: TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut stream = BufReader::new(StreamOwned::new(tls, socket));
    let small = head("application/json", "content-length: 256") + &format!("{:<256}", "{}");
    let mut request = String::new();
    while stream.read_line(&mut request)? > 0 {
        if !request.ends_with("\r\n\r\n") {
            continue;
        }
        let out = stream.get_mut();
        match request.split(' ').nth(1).filter(|_| request.contains(KEY)) {
            Some("/small") => out.write_all(small.as_bytes())?,
            Some("/events") => events(out)?,
            Some("/download") => download(out)?,
            _ => out.write_all(b"HTTP/1.1 401 Unauthorized\r\ncontent-length: 0\r\n\r\n")?,
        }
        out.flush()?;
        request.clear();
    }
    Ok(())
}

/// Each event says when it was written.
fn events(out: &mut impl Write) -> io::Result<()> {
    out.write_all(head("text/event-stream", "transfer-encoding: chunked").as_bytes())?;
    for _ in 0..EVENTS {
        thread::sleep(BETWEEN_EVENTS);
        let event =
            format!("data: {{\"type\":\"delta\",\"text\":\"a few words\",\"at\":{}}}\n\n", now());
        out.write_all(format!("{:x}\r\n{event}\r\n", event.len()).as_bytes())?;
        out.flush()?;
    }
    out.write_all(b"0\r\n\r\n")
}

fn download(out: &mut impl Write) -> io::Result<()> {
    // Zeros would flatter a search for the secret.
    let block: Vec<u8> =
        (0..BLOCK).map(|n| n.wrapping_mul(n).wrapping_mul(0x9e37_79b1).to_be_bytes()[0]).collect();
    out.write_all(
        head("application/octet-stream", &format!("content-length: {DOWNLOAD}")).as_bytes(),
    )?;
    (0..DOWNLOAD / u64::from(BLOCK)).try_for_each(|_| out.write_all(&block))
}

fn head(kind: &str, framing: &str) -> String {
    format!("HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\n{framing}\r\n\r\n")
}
