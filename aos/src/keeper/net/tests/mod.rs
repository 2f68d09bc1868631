//! Real sandboxes, whose outside is the test itself. No name here is ever resolved or dialled.

mod hostile;
mod names;
mod streams;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use arc_guest::protocol::{FromGuest, Slot};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;

use super::*;
use crate::backend::Booted;
use crate::backend::tests::{PATIENCE, cannot_run, each_backend, spawn};
use crate::keeper::{guest, wire};

/// Grants what a test lists, and names that end in `.any.test`.
struct Scripted {
    granted: Mutex<Vec<(String, u16)>>,
    connections: Queue<(String, u16, Stream)>,
}

impl Scripted {
    fn new() -> Arc<Self> {
        Arc::new(Self { granted: Mutex::default(), connections: Queue::new(1024) })
    }
}

impl Outside for Scripted {
    fn resolve(&self, host: &str) -> Vec<u16> {
        let granted = self.granted.lock();
        let ports = granted.iter().filter(|(name, _)| name == host).map(|(_, port)| *port);
        ports.chain((1..=64).filter(|_| host.ends_with(".any.test"))).collect()
    }

    fn literals(&self) -> Vec<(String, u16)> {
        self.granted.lock().clone()
    }

    fn connected(self: Arc<Self>, host: String, port: u16, stream: Stream) {
        assert!(self.connections.add((host, port, stream)));
    }
}

impl Callee for Scripted {
    fn called(self: Arc<Self>, _: Stream) {}
}

/// A run's output so far, and who waits for its end.
type Running = (Vec<u8>, oneshot::Sender<(u8, String)>);

struct Scene {
    outside: Arc<Scripted>,
    net: Net,
    runs: RefCell<BTreeMap<Slot, Running>>,
    slots: Cell<Slot>,
}

fn in_sandbox(test: impl AsyncFn(&Scene)) {
    each_backend(|bench| {
        let Booted { channel, sandbox: _sandbox, .. } = bench.booted();
        let ((guest, outbox), outside) = (Guest::new(), Scripted::new());
        let net = Net::new(outside.clone(), outside.clone(), guest);
        let scene = Scene { outside, net, runs: RefCell::default(), slots: Cell::new(0) };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let (deliver, channel) = (|m| scene.deliver(m), wire::adopt(channel).unwrap());
            tokio::select! {
                cause = guest::converse(deliver, &scene.net, channel, outbox) => panic!("{cause}"),
                done = tokio::time::timeout(PATIENCE, test(&scene)) => done.unwrap(),
            }
        });
    });
}

impl Scene {
    async fn grant(&self, hosts: &[(&str, u16)]) {
        *self.outside.granted.lock() = hosts.iter().map(|(h, port)| ((*h).into(), *port)).collect();
        self.net.refresh().await;
    }

    /// Starts a script at once. The future gives its status and all that it printed.
    fn run(&self, script: &str) -> impl Future<Output = (u8, String)> + use<> {
        let (slot, (sender, ended)) =
            (self.slots.replace(self.slots.get() + 1), oneshot::channel());
        self.runs.borrow_mut().insert(slot, (Vec::new(), sender));
        self.net.guest.send(ToGuest::Prepare(slot, spawn(&["bash", "-ec", script])));
        async { ended.await.unwrap() }
    }

    /// The same, for a script that must succeed.
    fn sh(&self, script: &str) -> impl Future<Output = String> + use<> {
        let (ended, script) = (self.run(script), script.to_owned());
        async move {
            let (status, printed) = ended.await;
            assert_eq!(status, 0, "{script}: {printed}");
            printed
        }
    }

    async fn has(&self, program: &str) -> bool {
        let found = self.run(&format!("command -v {program}")).await.0 == 0;
        if !found {
            cannot_run(&format!("{program} is not installed"));
        }
        found
    }

    async fn accept(&self) -> Stream {
        self.outside.connections.next().await.2
    }

    /// The output of a script whose connections are each told, over HTTP, whom they were for.
    async fn echoed(&self, script: &str) -> String {
        let serve = async {
            loop {
                let (host, port, mut stream) = self.outside.connections.next().await;
                let reply = format!("HTTP/1.0 200 OK\r\n\r\n{host} {port}\n");
                stream.write_all(reply.as_bytes()).await.unwrap();
                stream.shutdown().await.unwrap();
                let _ = stream.read_to_end(&mut Vec::new()).await;
            }
        };
        tokio::select! { printed = self.sh(script) => printed, never = serve => never }
    }

    fn deliver(&self, message: FromGuest) -> bool {
        let mut runs = self.runs.borrow_mut();
        match message {
            FromGuest::Prepared(slot, _) => self.net.guest.send(ToGuest::Start(slot)),
            FromGuest::Output(slot, _, bytes) => {
                runs.get_mut(&slot).unwrap().0.extend_from_slice(&bytes);
                self.net.guest.send(ToGuest::Credit(slot, bytes.len().try_into().unwrap()));
            }
            FromGuest::Exited(slot, status) => {
                let (printed, ended) = runs.remove(&slot).unwrap();
                let _ = ended.send((status, String::from_utf8_lossy(&printed).trim_end().into()));
            }
            FromGuest::Started(..) => {}
            other => panic!("{other:?}"),
        }
        true
    }
}
