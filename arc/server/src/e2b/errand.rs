//! One piece of work on files, which the guest program does in the sandbox. So the world's grants
//! and the log hold for it, and no path is ever resolved on the host.

use std::ffi::OsString;
use std::io::{self, ErrorKind};

use arc_aos::control::{Ending, Job};
use arc_aos::{Error, ambient};
use arc_guest::files::{Entry, Report, SUBCOMMAND};
use arc_guest::protocol::{self, GUEST_PROGRAM, Stream};
use arc_owner::Unattended;
use axum::http::StatusCode;
use bytes::{Buf, Bytes, BytesMut};

use super::access::{Halt, Visitor};
use super::dialect::{gone, refusal};
use crate::failure::{Answer, Failure};
use crate::live::{Event, Live};

/// More than any report needs, which has two paths at most.
const MAX_REPORT: usize = 64 << 10;

/// Dropping it ends the work.
pub(super) struct Errand {
    pub live: Live,
    halt: Halt,
    /// The verb and the path, as a failure names them.
    what: [String; 2],
    unread: BytesMut,
}

impl Visitor {
    /// `path` is absolute. See [`arc_guest::files`] for the words.
    pub(super) async fn errand(
        &self,
        verb: &str,
        path: &str,
        more: Option<&str>,
    ) -> Answer<Errand> {
        let words = [GUEST_PROGRAM, SUBCOMMAND, verb, path].into_iter().chain(more);
        let command = words.map(OsString::from).collect();
        let job = Job { id: ambient::new_id()?, command, ..Job::default() };
        let started = self.admit(|operator, computer, session| {
            Live::new(operator.run(computer, session, job, &mut Unattended)?)
        });
        let (live, halt) = started.await?;
        Ok(Errand { live, halt, what: [verb.into(), path.into()], unread: BytesMut::new() })
    }
}

impl Errand {
    /// The next report that is no failure. There is none once the work is done.
    pub(super) async fn report(&mut self) -> Answer<Option<Report>> {
        loop {
            if let Some((header, rest)) = self.unread.split_first_chunk() {
                let length = protocol::body_length(*header).ok().filter(|it| *it <= MAX_REPORT);
                if let Some(body) = rest.get(..length.ok_or_else(garbled)?) {
                    let (report, length) = (protocol::decode(body), header.len() + body.len());
                    self.unread.advance(length);
                    return match report.map_err(|_| garbled())? {
                        Report::Failed(errno) => Err(self.failure(errno)),
                        report => Ok(Some(report)),
                    };
                }
            }
            match self.output().await? {
                Some(bytes) => self.unread.extend_from_slice(&bytes),
                None if self.unread.is_empty() => return Ok(None),
                None => return Err(garbled()),
            }
        }
    }

    pub(super) async fn entry(&mut self) -> Answer<Entry> {
        match self.report().await? {
            Some(Report::Entry(entry)) => Ok(entry),
            _ => Err(garbled()),
        }
    }

    /// Waits until the work is done, and in the log.
    pub(super) async fn finish(mut self) -> Answer<()> {
        self.report().await?.map_or(Ok(()), |_| Err(garbled()))
    }

    /// More of what follows the reports.
    pub(super) async fn bytes(&mut self) -> Answer<Option<Bytes>> {
        if self.unread.is_empty() {
            return Ok(self.output().await?.map(Bytes::from));
        }
        Ok(Some(self.unread.split().freeze()))
    }

    async fn output(&mut self) -> Answer<Option<Vec<u8>>> {
        loop {
            let event = tokio::select! {
                biased;
                _ = self.halt.changed() => None,
                event = self.live.next() => event,
            };
            return match event.ok_or_else(gone)? {
                Event::Output(Stream::Out, bytes) => Ok(Some(bytes)),
                Event::Output(Stream::Err, _) => continue,
                Event::Ended(Ok(Ending { status: 0, .. })) => Ok(None),
                Event::Ended(Ok(Ending { cause: Some(error), .. }) | Err(error)) => {
                    Err(error.into())
                }
                Event::Ended(Ok(Ending { status, .. })) => {
                    let [verb, path] = &self.what;
                    Err(Error::failed(format!("cannot {verb} {path}: status {status}")).into())
                }
            };
        }
    }

    fn failure(&self, errno: i32) -> Failure {
        let (error, [verb, path]) = (io::Error::from_raw_os_error(errno), &self.what);
        let status = match error.kind() {
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::NotADirectory if verb == "stat" => StatusCode::NOT_FOUND,
            ErrorKind::AlreadyExists => StatusCode::CONFLICT,
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => StatusCode::FORBIDDEN,
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => StatusCode::INSUFFICIENT_STORAGE,
            _ => StatusCode::BAD_REQUEST,
        };
        refusal(status, Error::io(verb, path, error))
    }
}

pub(super) fn garbled() -> Failure {
    Error::failed("the sandbox's answer is malformed").into()
}
