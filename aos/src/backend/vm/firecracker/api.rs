//! The requests that set a Firecracker machine up and start it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use arc_guest::relay::{SUBCOMMAND, VSOCK};
use serde_json::{Value, json};

use crate::backend::AGENT_HOME;
use crate::backend::vm::quote;
use crate::backend::vm::shape::{KERNEL_OPTIONS, Shape};

/// Firecracker passes the guest's connection to the socket with this name, `_` and the port.
pub(super) const VSOCK_SOCKET: &str = "vsock";

/// The lowest that a guest may have. No other machine is on its bus.
const CONTEXT_ID: u32 = 3;
const MAX_RESPONSE: u64 = 16 << 10;

pub(super) fn start(socket: &UnixStream, kernel: &Path, shape: &Shape) -> io::Result<()> {
    socket.set_read_timeout(Some(shape.patience))?;
    let kernel =
        kernel.to_str().ok_or_else(|| io::Error::other("the kernel's path is not UTF-8"))?;
    let options = format!(
        "{KERNEL_OPTIONS} reboot=k i8042.noaux i8042.nomux i8042.dumbkbd -- {SUBCOMMAND} {VSOCK}"
    );
    let source = json!({"kernel_image_path": kernel, "initrd_path": "/proc/self/fd/3", "boot_args": options});
    let vsock =
        json!({"guest_cid": CONTEXT_ID, "uds_path": format!("{AGENT_HOME}/{VSOCK_SOCKET}")});
    put(
        socket,
        "/machine-config",
        &json!({"vcpu_count": shape.cores, "mem_size_mib": shape.mebibytes}),
    )?;
    put(socket, "/boot-source", &source)?;
    put(socket, "/vsock", &vsock)?;
    put(socket, "/actions", &json!({"action_type": "InstanceStart"}))
}

fn put(mut socket: &UnixStream, path: &str, body: &Value) -> io::Result<()> {
    let body = body.to_string();
    let request = format!(
        "PUT {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n\
         Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    socket.write_all(request.as_bytes())?;
    let mut response = BufReader::new(socket.take(MAX_RESPONSE));
    let is_header = |line: &io::Result<String>| !line.as_ref().is_ok_and(String::is_empty);
    let head = (&mut response).lines().take_while(is_header).collect::<io::Result<Vec<_>>>()?;
    let status = head.first().map_or("no answer", String::as_str);
    if status.split(' ').nth(1) == Some("204") {
        return Ok(());
    }
    let length =
        |line: &String| line.to_lowercase().strip_prefix("content-length:")?.trim().parse().ok();
    let fault: Value =
        serde_json::from_reader(response.take(head.iter().find_map(length).unwrap_or(0)))
            .unwrap_or_default();
    let reason = quote(fault["fault_message"].as_str().unwrap_or(status));
    Err(io::Error::other(format!("it refused PUT {path}: {reason}")))
}
