//! A machine's first process. It stays outside the sandbox that it builds, and relays for it.
//!
//! If it fails, it says why on the console and exits, which ends the machine.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use arc_guest::relay::{self, Boot, Lane, MAX_BODY, Notice, Order, VERSION};
use arc_guest::{protocol, setup};
use rustix::process::{Pid, Signal, WaitOptions};

use super::link::{Chore, Link, done};
use super::root::{self, Connections};
use super::scratch::Scratch;
use super::{Context, hardware, programs, sys};
use crate::init;

pub(super) fn run(connect: fn() -> io::Result<File>) -> io::Result<()> {
    rustix::process::umask(rustix::fs::Mode::empty());
    hardware::prepare()?;
    let connections = Connections::mount()?;
    let stream = connect()?;
    let link = Link::new(stream.try_clone()?);
    let (mut stream, mut body) = (BufReader::with_capacity(MAX_BODY, stream), Vec::new());
    link.tell(&Notice::Hello(VERSION))?;
    relay::read(&mut stream, &mut body)?;
    let Order::Boot(boot, surroundings) = protocol::decode(&body)? else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    hardware::adopt(&surroundings)?;
    programs::create(&boot.limits)?;
    let (channel, inner) = UnixStream::pair()?;
    match sys::fork_init().cannot("start init")? {
        Some(init) => {
            drop(inner);
            supervise(&link, stream, &connections, (init, &channel), &boot)
        }
        None => {
            drop((link, stream, connections, channel));
            let entered = programs::join().and_then(|()| root::enter(&boot));
            setup::send(&inner, &entered.as_ref().map_err(ToString::to_string), &[])?;
            entered.and_then(|()| init::serve(inner.into(), None))
        }
    }
}

fn supervise(
    link: &Link,
    stream: BufReader<File>,
    connections: &Connections,
    (init, mut channel): (Pid, &UnixStream),
    boot: &Boot,
) -> io::Result<()> {
    let ((chores, queue), (to_init, for_init)) = (mpsc::channel(), mpsc::channel::<Vec<u8>>());
    thread::scope(|scope| {
        scope.spawn(move || vital(link.receive(stream, connections, &chores)));
        scope.spawn(|| vital(link.forward(Lane::Root, &connections.root)));
        scope.spawn(|| vital(link.forward(Lane::World, &connections.world)));
        // A frozen init reads nothing, which must not hold up the order to thaw it.
        scope.spawn(move || for_init.iter().for_each(|bytes| drop(channel.write_all(&bytes))));

        let mut scratch = Scratch::default();
        let entered = setup::receive::<Result<(), String>>(channel);
        let entered = entered.and_then(|(entered, _)| entered.map_err(io::Error::other));
        vital(link.tell(&done(entered.and_then(|()| scratch.show(&boot.shown)))));
        scope.spawn(move || vital(see_out(link, init, channel)));
        vital(work(link, &queue, &to_init, scratch, init));
    });
    Ok(())
}

fn work(
    link: &Link,
    queue: &Receiver<Chore<'_>>,
    to_init: &Sender<Vec<u8>>,
    mut scratch: Scratch,
    init: Pid,
) -> io::Result<()> {
    for chore in queue {
        match chore {
            // It fails if the kernel has forgotten the node already.
            Chore::Notify(mut connection, message) => drop(connection.write(&message)),
            Chore::Echo(number) => link.echo(number)?,
            Chore::Channel(bytes) => drop(to_init.send(bytes)),
            Chore::Obey(Order::Show(paths)) => link.tell(&done(scratch.show(&paths)))?,
            Chore::Obey(Order::Freeze) => link.tell(&done(programs::freeze()))?,
            Chore::Obey(Order::Drowse) => {
                link.tell(&done(programs::freeze().and_then(|()| programs::drop_caches())))?;
            }
            Chore::Obey(Order::Thaw) => programs::thaw()?,
            // The kernel ends every process in a PID namespace with its first.
            Chore::Obey(Order::Stop) => drop(rustix::process::kill_process(init, Signal::KILL)),
            Chore::Obey(Order::Boot(..) | Order::Rest | Order::Wake(_) | Order::Abandon) => {
                return Err(io::ErrorKind::InvalidData.into());
            }
        }
    }
    Ok(())
}

/// Relays for init until it has gone, and then for the pages that programs left behind.
fn see_out(link: &Link, init: Pid, channel: &UnixStream) -> io::Result<()> {
    // An init that is killed may leave half a message.
    let _ = link.speak_for(channel, programs::kills);
    rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(init), WaitOptions::empty()))?;
    programs::write_back()?;
    link.tell(&Notice::Stopped(programs::kills()))
}

/// The machine cannot go on without any one of its threads.
fn vital(result: io::Result<()>) {
    if let Err(error) = result {
        let _ = writeln!(io::stderr(), "the relay failed: {error}");
        std::process::exit(1);
    }
}
