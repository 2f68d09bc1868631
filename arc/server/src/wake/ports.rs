//! Ports of the loopback that the server listens on for a session, which each connection wakes.

use std::net::Ipv4Addr;
use std::time::Duration;

use arc_aos::control::Port;
use arc_aos::{Context, Error, Result};
use arc_owner::Computer;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::app::App;

/// How many connections a port serves at once. More wait to be accepted.
const MAX_CONNECTIONS: usize = 64;

/// Where a port leads.
#[derive(Clone, PartialEq)]
pub(super) struct Destination {
    pub session: String,
    pub port: Port,
}

/// Serves the port until this is dropped, which cuts its connections.
pub(super) async fn listen(app: App, computer: Computer, to: Destination) -> Result<()> {
    let address = format!("127.0.0.1:{}", to.port.host);
    // The server may have another address, by which `localhost` would still be one origin.
    if app.url.ends_with(&format!(":{}", to.port.host)) {
        return Err(Error::input(format!("{address} would share the console's port"))
            .fix(format!("give the trigger of {} another", computer.name())));
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, to.port.host)).await;
    let (listener, mut connections) = (listener.cannot("listen on", address)?, JoinSet::new());
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(connections.spawn(relay(app.clone(), computer.clone(), to.clone(), stream))),
                // Out of descriptors.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    }
}

/// A connection that leads nowhere is reset.
async fn relay(app: App, computer: Computer, to: Destination, mut outer: TcpStream) {
    let _ = outer.set_nodelay(true);
    let relayed = async {
        // Its settings may have changed since the port was opened.
        let computer = computer.home().computer(computer.name()).ok()?;
        let mut inner = super::connect(&app, &computer, &to.session, to.port).await.ok()?;
        tokio::io::copy_bidirectional(&mut outer, &mut inner).await.ok()
    };
    if relayed.await.is_none() {
        let _ = rustix::net::sockopt::set_socket_linger(&outer, Some(Duration::ZERO));
    }
}
