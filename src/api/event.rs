//! The outcome of one command.

use std::fmt;
use std::sync::Arc;

use crate::model::{Id, Result};
use crate::runtime::Ticket;

/// Stands for a submitted command. Dropping it changes nothing.
#[derive(Clone)]
pub struct Event {
    /// `None` if the command succeeded inside `submit`.
    pending: Option<(Arc<Ticket>, Id)>,
}

impl Event {
    #[inline]
    pub(super) fn new(pending: Option<(Arc<Ticket>, Id)>) -> Self {
        Self { pending }
    }

    /// Waits for the command.
    ///
    /// # Errors
    /// The first cause, if it failed or needed the values of a command that did.
    #[inline]
    pub fn wait(&self) -> Result<()> {
        self.pending.as_ref().map_or(Ok(()), |(ticket, id)| ticket.wait(*id))
    }

    /// Whether the command has finished or failed.
    pub fn is_done(&self) -> bool {
        self.pending.as_ref().is_none_or(|(ticket, id)| ticket.poll(*id, false).is_some())
    }

    /// What [`Event::wait`] would return, if it would not have to wait.
    pub fn try_wait(&self) -> Option<Result<()>> {
        self.pending.as_ref().map_or(Some(Ok(())), |(ticket, id)| ticket.poll(*id, true))
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("done", &self.is_done()).finish()
    }
}
