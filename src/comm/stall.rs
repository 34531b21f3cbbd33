//! Tells a deadlock between ranks from a long wait.
//!
//! A stuck rank can be woken only by a packet. Rank 0 asks all ranks, twice over, to answer when they
//! are stuck. If no tally changed in between and every packet sent has been received, none ever will be.

use std::time::{Duration, Instant};

use super::packet::{Header, Purpose, Tally};
use super::wire::Wire;
use crate::model::Result;

/// How often a rank with nothing to do looks at whether it is stuck.
const LOOK: Duration = Duration::from_millis(200);
/// The most ranks that a report quotes.
const QUOTED: usize = 16;

#[derive(Default)]
pub struct Stall {
    polls: u32,
    next_look: Option<Instant>,
    /// What the rank said of itself at the last look.
    mark: Option<u64>,
    /// Whether rank 0 is owed an answer.
    pub probed: bool,
    /// On rank 0: the answers so far to a probe that is out, and the tallies of the one before.
    answers: Option<Vec<(usize, Tally, String)>>,
    tallies: Vec<Tally>,
}

impl Stall {
    #[inline]
    pub fn progress(&mut self) {
        (self.next_look, self.mark) = (None, None);
    }

    /// Counts a fruitless step. Says, now and then, that the rank has been stuck since the last look.
    ///
    /// `stuck` gives `None` if the rank can do anything, and otherwise a number that any work changes.
    #[inline]
    pub fn look(&mut self, stuck: impl FnOnce() -> Option<u64>) -> bool {
        self.polls = self.polls.wrapping_add(1);
        if !self.polls.is_multiple_of(16) {
            return false;
        }
        let now = Instant::now();
        if now < *self.next_look.get_or_insert(now + LOOK) {
            return false;
        }
        self.next_look = Some(now + LOOK);
        std::mem::replace(&mut self.mark, stuck()).is_some_and(|before| Some(before) == self.mark)
    }

    /// Plays the part of a rank that is stuck, waiting as `awaited` says.
    pub fn speak(&mut self, wire: &mut Wire, awaited: &str) -> Result<()> {
        if wire.rank == 0 && self.answers.is_none() {
            self.answers = Some(Vec::new());
            wire.tell_all(Purpose::Probe, &[])?;
        }
        if std::mem::take(&mut self.probed) {
            let body = [bytemuck::bytes_of(&wire.tally), awaited.as_bytes()].concat();
            wire.post(0, Header::notice(Purpose::Stuck, 0), &body)?;
        }
        Ok(())
    }

    /// Takes in a `Stuck`, and returns the report if that proves a deadlock.
    pub fn hear(&mut self, size: usize, sender: usize, body: &[u8]) -> Option<String> {
        let (tally, awaited) = body.split_at(size_of::<Tally>());
        let answer = (sender, bytemuck::pod_read_unaligned(tally), String::from_utf8_lossy(awaited).into_owned());
        self.answers.as_mut()?.push(answer);
        let mut answers = self.answers.take_if(|answers| answers.len() == size)?;
        answers.sort_unstable_by_key(|(rank, ..)| *rank);
        let before = std::mem::replace(&mut self.tallies, answers.iter().map(|(_, tally, _)| *tally).collect());
        let travelling =
            before.iter().fold(0u64, |sum, tally| sum.wrapping_add(tally.sent).wrapping_sub(tally.received));
        (before == self.tallies && travelling == 0).then(|| {
            let quoted: String = answers.iter().take(QUOTED).map(|(.., awaited)| awaited.as_str()).collect();
            format!("deadlock: every rank waits for another{quoted}")
        })
    }
}
