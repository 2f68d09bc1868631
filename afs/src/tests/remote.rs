//! A virtual machine's kernel, played by the test, which may send anything at all.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;
use std::sync::mpsc;

use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

use super::scene::{Scene, eventually};
use super::shelves::{FOREVER, Rows};
use crate::fuse::{Conversation, Fault, Remote};

const LOOKUP: u32 = 1;
const OPEN: u32 = 14;
const READ: u32 = 15;
const WRITE: u32 = 16;
const FLUSH: u32 = 25;
const INIT: u32 = 26;
const INTERRUPT: u32 = 36;
const NOTIFY_REPLY: u32 = 41;

struct Kernel {
    socket: OwnedFd,
    faults: mpsc::Receiver<Fault>,
    unique: u64,
}

impl Kernel {
    fn connect(scene: &Scene, earlier: Option<Conversation>) -> (Self, Remote) {
        let (near, far) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
                .unwrap();
        let ((sender, faults), is_new) = (mpsc::channel(), earlier.is_none());
        let remote = Remote::serve(scene.world.clone(), far, 0, earlier, move |fault| {
            _ = sender.send(fault)
        });
        let mut kernel = Self { socket: near, faults, unique: 0 };
        if is_new {
            let arguments = [7, 36, 128 << 10, u32::MAX].map(u32::to_ne_bytes);
            kernel.ask(INIT, 0, &[arguments.as_flattened(), &[0; 48]].concat()).unwrap();
        }
        (kernel, remote.unwrap())
    }

    fn message(&mut self, opcode: u32, node: u64, body: &[u8]) -> Vec<u8> {
        self.unique += 1;
        let words = [u32::try_from(40 + body.len()).unwrap(), opcode].map(u32::to_ne_bytes);
        [words.as_flattened(), [self.unique, node, 0, 0].map(u64::to_ne_bytes).as_flattened(), body]
            .concat()
    }

    fn send(&self, message: &[u8]) -> bool {
        rustix::net::send(&self.socket, message, rustix::net::SendFlags::NOSIGNAL).is_ok()
    }

    /// The body of the answer, or its error. It is 0 if the kernel was cut off.
    fn ask(&mut self, opcode: u32, node: u64, body: &[u8]) -> Result<Vec<u8>, i32> {
        let message = self.message(opcode, node, body);
        self.send(&message);
        self.answer(&message)
    }

    fn answer(&self, message: &[u8]) -> Result<Vec<u8>, i32> {
        let mut buffer = vec![0; 256 << 10];
        loop {
            let length = rustix::io::read(&self.socket, &mut buffer).unwrap_or(0);
            let Some((header, body)) = buffer[..length].split_first_chunk::<16>() else {
                return Err(0);
            };
            if header[8..] == message[8..16] {
                let error = i32::from_ne_bytes(header[4..8].try_into().unwrap());
                return if error == 0 { Ok(body.to_vec()) } else { Err(-error) };
            }
        }
    }

    fn open(&mut self, names: &[&str]) -> (u64, Vec<u8>) {
        let node = names.iter().fold(1, |parent, name| {
            let found = self.ask(LOOKUP, parent, format!("{name}\0").as_bytes()).unwrap();
            u64::from_ne_bytes(found[..8].try_into().unwrap())
        });
        let handle = self.ask(OPEN, node, &[0; 8]).unwrap();
        (node, [&handle[..8], &[0; 8], &100u32.to_ne_bytes(), &[0; 20]].concat())
    }
}

#[test]
fn an_open_file_is_read_on_in_another_world_unless_its_grant_has_gone() {
    for is_granted in [true, false] {
        let mut scene = Scene::new();
        scene.put("w/f", "text");
        let (mut kernel, remote) = Kernel::connect(&scene, None);
        let (node, read) = kernel.open(&["w", "f"]);
        drop(kernel);
        let saved = remote.save().unwrap();
        scene.reopen();
        if !is_granted {
            scene.clerk.books().grants.clear();
        }
        let (mut kernel, _remote) = Kernel::connect(&scene, Some(saved));
        assert_eq!(kernel.ask(READ, node, &read).ok(), is_granted.then(|| b"text".to_vec()));
    }
}

#[test]
fn a_kernel_that_lies_about_a_length_is_cut_off() {
    let scene = Scene::new();
    let long = [&[0; 16][..], &u32::MAX.to_ne_bytes(), &[0; 20]].concat();
    for (opcode, body) in [(READ, &long[..]), (WRITE, &long), (INIT, &[7, 0, 0, 0]), (42, &[9; 8])]
    {
        let (mut kernel, _remote) = Kernel::connect(&scene, None);
        assert_eq!(kernel.ask(opcode, 1, body), Err(0), "{opcode}");
        assert_eq!(kernel.faults.recv(), Ok(Fault::Malformed));
    }
}

/// The keeper aborts on a panic. Here one would only end fuser's thread, and leave this waiting.
#[test]
fn whatever_a_kernel_sends_it_is_answered_or_cut_off() {
    let scene = Scene::new();
    let mut noise = blake3::Hasher::new().finalize_xof();
    let (mut served, mut cut) = (0, 0);
    for opcode in (0..56).filter(|opcode| *opcode != NOTIFY_REPLY) {
        // A request may have set any mode, and that binds a plain user.
        for name in ["w", "w/f"] {
            let _ = rustix::fs::chmod(scene.host(name), rustix::fs::Mode::RWXU);
        }
        scene.put("w/f", "text");
        let mut link = None;
        for length in (0..136).step_by(4).chain([1, 9, 41]) {
            let (kernel, _, nodes) = link.get_or_insert_with(|| {
                let (mut kernel, remote) = Kernel::connect(&scene, None);
                let patience = Some(std::time::Duration::from_secs(60));
                let kind = rustix::net::sockopt::Timeout::Recv;
                rustix::net::sockopt::set_socket_timeout(&kernel.socket, kind, patience).unwrap();
                let nodes = [1, kernel.open(&["w", "f"]).0, 2, u64::MAX];
                (kernel, remote, nodes)
            });
            let mut body = vec![0; length];
            noise.fill(&mut body);
            let fill = body.first().map_or(0, |byte| byte % 4);
            body.iter_mut().for_each(|byte| *byte = [*byte, 0, 0xff, *byte & 1][usize::from(fill)]);
            let message = kernel.message(opcode, nodes[length / 4 % 4], &body);
            kernel.send(&message);
            if kernel.ask(LOOKUP, 1, b"w\0") == Err(0) {
                let fault = kernel.faults.recv_timeout(std::time::Duration::from_secs(60));
                assert_eq!(fault, Ok(Fault::Malformed), "opcode {opcode}, {body:?}");
                (link, cut) = (None, cut + 1);
            } else {
                served += 1;
            }
        }
    }
    assert!(served > 1000 && cut > 100, "{served} and {cut}");
}

#[test]
fn a_wait_for_a_dead_source_can_be_interrupted() {
    let scene = Scene::new();
    let rows = Rows::in_scene(&scene, FOREVER);
    let (mut kernel, _remote) = Kernel::connect(&scene, None);
    rows.set_down(true);
    let lookup = kernel.message(LOOKUP, scene.node("/s").0, b"a.row\0");
    kernel.send(&lookup);
    eventually(|| rows.waiting.load(Ordering::SeqCst) == 1);
    let interrupt = kernel.message(INTERRUPT, 0, &lookup[8..16]);
    kernel.send(&interrupt);
    assert_eq!(kernel.answer(&lookup), Err(libc::EINTR));
    rows.set_down(false);
}

#[test]
fn a_draft_does_not_outlast_hibernation() {
    let mut scene = Scene::new();
    let before = Rows::in_scene(&scene, FOREVER);
    let (mut kernel, remote) = Kernel::connect(&scene, None);
    let (node, _) = kernel.open(&["s", "a.row"]);
    let flags = u64::from((libc::O_WRONLY | libc::O_TRUNC).cast_unsigned());
    let handle = kernel.ask(OPEN, node, &flags.to_ne_bytes()).unwrap();
    let write = [&handle[..8], &[0; 8], &3u32.to_ne_bytes(), &[0; 20], b"{a}"].concat();
    kernel.ask(WRITE, node, &write).unwrap();
    drop(kernel);
    let conversation = remote.save();
    scene.reopen();
    let after = Rows::in_scene(&scene, FOREVER);
    let (mut kernel, _remote) = Kernel::connect(&scene, conversation);
    assert_eq!(kernel.ask(WRITE, node, &write), Err(libc::ESTALE));
    assert_eq!(kernel.ask(FLUSH, node, &[&handle[..8], &[0; 16]].concat()), Err(libc::ESTALE));
    assert_eq!([before, after].map(|rows| rows.text("/a.row").unwrap()), ["{old}"; 2]);
}
