//! The server of a machine's root.

use std::ffi::OsStr;
use std::io::Seek;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};

use arc_guest::relay::{FromFiles, ToFiles};
use arc_guest::setup::{self, RawPath};

use super::{Server, files};
use crate::scratch::Scratch;

struct Root {
    top: PathBuf,
    socket: UnixStream,
    thread: JoinHandle<()>,
}

pub(super) fn serve(
    scratch: &Scratch,
    _: &str,
    talk: &mut dyn FnMut(&mut dyn Server) -> bool,
) -> bool {
    let mut root = Root::start(scratch.at("top"));
    let is_taken = talk(&mut root);
    root.stop();
    is_taken
}

impl Root {
    fn start(top: PathBuf) -> Self {
        let ((socket, far), root) = (UnixStream::pair().unwrap(), top.clone());
        let thread = thread::spawn(move || files::serve_folder(&far, &root, &root).unwrap());
        Self { top, socket, thread }
    }

    fn stop(self) {
        self.socket.shutdown(std::net::Shutdown::Write).unwrap();
        while setup::receive::<FromFiles>(&self.socket).is_ok() {}
        self.thread.join().unwrap();
    }

    /// Whether the order was carried out.
    fn order(&self, order: &ToFiles, descriptors: &[BorrowedFd<'_>]) -> bool {
        setup::send(&self.socket, order, descriptors).unwrap();
        loop {
            if let (FromFiles::Done(result), _) = setup::receive(&self.socket).unwrap() {
                return result.is_ok();
            }
        }
    }
}

impl Server for Root {
    fn send(&mut self, message: &[u8]) {
        setup::send(&self.socket, &ToFiles::Request(message.to_vec().into()), &[]).unwrap();
    }

    fn receive(&mut self) -> Option<Vec<u8>> {
        match setup::receive(&self.socket).unwrap().0 {
            FromFiles::Message(message) => Some(message.into_vec()),
            done => panic!("{done:?} answers nothing"),
        }
    }

    fn hibernate(&mut self) {
        let mut tables = tempfile::tempfile().unwrap();
        if self.order(&ToFiles::Save, &[tables.as_fd()]) {
            std::mem::replace(self, Self::start(self.top.clone())).stop();
            tables.rewind().unwrap();
            // It may refuse, if a mode or the lack of room now keeps it from a file.
            self.order(&ToFiles::Load, &[tables.as_fd()]);
        }
    }

    fn disturb(&mut self, path: &[u8]) {
        assert!(self.order(&ToFiles::Changed(vec![RawPath::new(OsStr::from_bytes(path))]), &[]));
    }
}
