//! The outcome of one command.

use std::fmt;
use std::sync::Arc;

use crate::model::{Id, Result};
use crate::runtime::Ticket;

/// Stands for a submitted command, or a launched graph. Dropping it changes nothing.
#[derive(Clone)]
pub struct Event(Commands);

#[derive(Clone)]
enum Commands {
    /// They succeeded before `submit` returned.
    Done,
    One(Arc<Ticket>, Id),
    Several(Arc<Ticket>, Box<[Id]>),
    /// The command is only recorded.
    Recorded,
}

impl Event {
    pub(super) const RECORDED: Self = Self(Commands::Recorded);

    #[inline]
    pub(super) fn of_one(pending: Option<(Arc<Ticket>, Id)>) -> Self {
        Self(pending.map_or(Commands::Done, |(ticket, id)| Commands::One(ticket, id)))
    }

    pub(super) fn of_all(ticket: Arc<Ticket>, ids: Vec<Id>) -> Self {
        match ids[..] {
            [] | [_] => Self::of_one(ids.first().map(|&id| (ticket, id))),
            _ => Self(Commands::Several(ticket, ids.into())),
        }
    }

    /// Waits for the command.
    ///
    /// # Errors
    /// The first cause, if it failed or needed the values of a command that did.
    #[inline]
    pub fn wait(&self) -> Result<()> {
        match &self.0 {
            Commands::Done => Ok(()),
            Commands::One(ticket, id) => ticket.wait(&[*id]),
            Commands::Several(ticket, ids) => ticket.wait(ids),
            Commands::Recorded => Err(super::graph::not_running()),
        }
    }

    /// Whether the command has finished or failed.
    pub fn is_done(&self) -> bool {
        self.poll(false).is_some()
    }

    /// What [`Event::wait`] would return, if it would not have to wait.
    pub fn try_wait(&self) -> Option<Result<()>> {
        self.poll(true)
    }

    fn poll(&self, delivering: bool) -> Option<Result<()>> {
        match &self.0 {
            Commands::One(ticket, id) => ticket.poll(&[*id], delivering),
            Commands::Several(ticket, ids) => ticket.poll(ids, delivering),
            Commands::Done | Commands::Recorded => Some(self.wait()),
        }
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("done", &self.is_done()).finish()
    }
}
