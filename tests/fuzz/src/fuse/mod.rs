//! A virtual machine's kernel, which may send anything to the servers of its world and its root.
//!
//! An input is a server, and then steps. Each is an opcode, one of the nodes that answers have
//! named, and a body.

#[path = "../../../../guest/src/vm/files/mod.rs"]
#[expect(dead_code, reason = "it is the guest program's, which has no library for it")]
mod files;
mod root;
mod world;

use std::os::unix::fs::symlink;

use crate::input::Input;
use crate::scratch::Scratch;

const LOOKUP: u8 = 1;
const INIT: u8 = 26;
/// FORGET, INTERRUPT, NOTIFY_REPLY and BATCH_FORGET.
const UNANSWERED: [u8; 4] = [2, 36, 41, 42];
/// LOOKUP, SYMLINK, MKNOD, MKDIR, LINK and CREATE.
const NAMING: [u8; 6] = [1, 6, 8, 9, 13, 35];
/// RENAME, LINK and RENAME2, whose bodies start with another node.
const TWO_NODES: [u8; 3] = [12, 13, 45];
// Steps that are no opcode. The body of the first is a whole message.
const RAW: u8 = 0xf0;
const HIBERNATE: u8 = 0xf1;
const DISTURB: u8 = 0xf2;

trait Server {
    fn send(&mut self, message: &[u8]);

    /// The next answer or notification, unless the kernel was cut off.
    fn receive(&mut self) -> Option<Vec<u8>>;

    /// Carries on in a new server, from what this one saves.
    fn hibernate(&mut self);

    /// Changes what may be seen, from the host's side.
    fn disturb(&mut self, how: &[u8]);
}

pub(crate) fn run(input: &[u8]) -> bool {
    // No input holds its own hash, so this shows only if the file was read.
    let secret = blake3::hash(input).to_hex();
    let (scratch, mut input) = (Scratch::new(), Input(input));
    scratch.put("outside/f", secret.as_bytes());
    scratch.put("top/w/f", "text");
    symlink(scratch.at("outside"), scratch.at("top/w/out")).unwrap();
    symlink("../../outside/f", scratch.at("top/w/l")).unwrap();
    let serve = if input.byte().is_multiple_of(2) { world::serve } else { root::serve };
    scratch.sparing(&["", "outside", "outside/f"], || {
        serve(&scratch, &secret, &mut |server| converse(server, Input(input.0), &secret))
    })
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let step = |opcode: u8, node: u8, numbers: &[u32], names: &str| {
        let body: Vec<u8> =
            numbers.iter().flat_map(|it| it.to_ne_bytes()).chain(names.bytes()).collect();
        [vec![opcode, node, body.len().try_into().unwrap()], body].concat()
    };
    // The nodes are now the root, `w` and `w/f`.
    let start = [
        step(INIT, 0, &[7, 36, 1 << 17, u32::MAX, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], ""),
        step(LOOKUP, 0, &[], "w\0"),
        step(LOOKUP, 1, &[], "f\0"),
    ];
    let transfer = |size| [1, 0, 0, 0, size, 0, 0, 0, 0, 0];
    let (read, write) = (step(15, 2, &transfer(99), ""), step(16, 2, &transfer(2), "ab"));
    let mut settings = [0; 22];
    (settings[0], settings[4], settings[17]) = (0x39, 2, 0o600);
    let rests = [
        vec![step(3, 2, &[0; 4], ""), step(4, 2, &settings, ""), step(17, 1, &[], "")],
        vec![write, step(20, 2, &[0; 4], ""), step(18, 2, &[1, 0, 0, 0, 0, 0], "")],
        vec![step(HIBERNATE, 0, &[], ""), read.clone(), step(DISTURB, 0, &[], "/w/f")],
        vec![step(9, 1, &[0o755, 0], "d\0"), step(12, 1, &[3, 0], "f\0g\0"), read],
        vec![step(9, 1, &[0o755, 0], "d\0"), step(30, 3, &[0; 4], ""), step(11, 1, &[], "d\0")],
        vec![step(35, 1, &[2, 0o100_644, 0, 0], "n\0"), step(45, 1, &[1, 0, 2, 0], "n\0f\0")],
        vec![step(6, 1, &[], "s\0../f\0"), step(5, 3, &[], ""), step(LOOKUP, 1, &[], "out\0")],
        vec![step(8, 1, &[0o10_644, 0, 0, 0], "p\0"), step(13, 1, &[2, 0], "h\0")],
        vec![step(43, 2, &[1, 0, 0, 0, 9, 0, 0, 0], ""), step(10, 1, &[], "f\0")],
        vec![
            step(44, 1, &transfer(4096), ""),
            step(2, 2, &[1, 0], ""),
            step(42, 0, &[1, 0, 2, 0, 1, 0], ""),
        ],
    ];
    let seed = |server, rest: &Vec<Vec<u8>>| [vec![server], start.concat(), rest.concat()].concat();
    rests.iter().flat_map(|rest| [seed(0, rest), seed(1, rest)]).collect()
}

/// Each request is answered or ends the talk. Returns whether all succeeded.
fn converse(server: &mut dyn Server, mut input: Input<'_>, secret: &str) -> bool {
    let (mut nodes, mut is_taken) = (vec![1_u64], true);
    for unique in (1_u64 << 32..).take(64) {
        if input.0.is_empty() {
            break;
        }
        let node = |index: u8| nodes.get(usize::from(index)).copied().unwrap_or(index.into());
        let (opcode, about, mut body) = (input.byte(), node(input.byte()), input.bytes().to_vec());
        if let Some(other) = body.first_chunk_mut().filter(|_| TWO_NODES.contains(&opcode)) {
            *other = node(other[0]).to_ne_bytes();
        }
        match opcode {
            RAW => server.send(&body),
            HIBERNATE => server.hibernate(),
            DISTURB => server.disturb(&body),
            _ => server.send(&message(opcode, unique, about, &body)),
        }
        if [RAW, HIBERNATE, DISTURB].contains(&opcode) || UNANSWERED.contains(&opcode) {
            continue;
        }
        let answer = loop {
            let Some(answer) = server.receive() else { return false };
            assert_eq!(answer[..4], u32::try_from(answer.len()).unwrap().to_ne_bytes());
            assert_eq!(memchr::memmem::find(&answer, secret.as_bytes()), None, "a secret shows");
            if answer[8..16] == unique.to_ne_bytes() {
                break answer;
            }
        };
        is_taken &= answer[4..8] == [0; 4];
        let named = answer[16..].first_chunk().filter(|_| NAMING.contains(&opcode));
        nodes.extend(named.copied().map(u64::from_ne_bytes));
    }
    is_taken
}

fn message(opcode: u8, unique: u64, node: u64, body: &[u8]) -> Vec<u8> {
    let words = [u32::try_from(40 + body.len()).unwrap(), opcode.into()].map(u32::to_ne_bytes);
    [words.as_flattened(), [unique, node, 0, 0].map(u64::to_ne_bytes).as_flattened(), body].concat()
}
