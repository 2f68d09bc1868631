//! Stands between a server and the client library, which would do work without limit for whatever
//! a server says unasked.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage, ServerNotification};
use rmcp::transport::Transport;
use tokio::time::Instant;

use super::catalog::Section;
use super::lines::Excess;

/// How many messages are taken from a server in a second. The rest wait.
const PACE: u32 = 2000;
/// How many of its requests may wait for their answers to be taken. With more, it is cut off.
const MAX_OWED: u64 = 64;

/// How often the server has said that each section has changed.
pub(super) type Changes = [AtomicU64; Section::ALL.len()];

pub(super) struct Screen<T> {
    inner: T,
    changes: Arc<Changes>,
    excess: Excess,
    owed: Arc<AtomicU64>,
    /// When this second ends, and how many messages it has had.
    second: (Instant, u32),
}

impl<T> Screen<T> {
    pub(super) fn new(inner: T, changes: Arc<Changes>, excess: Excess) -> Self {
        Self { inner, changes, excess, owed: Arc::default(), second: (Instant::now(), PACE) }
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Screen<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        let is_answer = matches!(message, JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_));
        let (sent, owed) = (self.inner.send(message), self.owed.clone());
        async move {
            let sent = sent.await;
            let less = |owed: u64| owed.checked_sub(is_answer.into());
            let _ = owed.fetch_update(Ordering::Relaxed, Ordering::Relaxed, less);
            sent
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            if self.second.1 >= PACE {
                tokio::time::sleep_until(self.second.0).await;
                self.second = (Instant::now() + Duration::from_secs(1), 0);
            }
            let message = self.inner.receive().await?;
            self.second.1 += 1;
            let section = match &message {
                JsonRpcMessage::Notification(said) => match said.notification {
                    ServerNotification::PromptListChangedNotification(_) => Section::Prompts,
                    ServerNotification::ResourceListChangedNotification(_) => Section::Resources,
                    ServerNotification::ToolListChangedNotification(_) => Section::Tools,
                    _ => continue,
                },
                JsonRpcMessage::Request(_) => {
                    if self.owed.fetch_add(1, Ordering::Relaxed) < MAX_OWED {
                        return Some(message);
                    }
                    self.excess.get_or_init(|| format!("more than {MAX_OWED} requests"));
                    return None;
                }
                JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_) => return Some(message),
            };
            self.changes[section as usize].fetch_add(1, Ordering::Relaxed);
        }
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.inner.close()
    }
}
