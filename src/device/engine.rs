//! What carries out the instructions of one lane, without ever making a waiter block.

use std::collections::VecDeque;

use crate::model::Id;
use crate::plan::Instruction;

/// Why a thread steps an engine, which settles what it may be made to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It has just added work, and more may follow. Quick things only.
    Submitter,
    /// It waits for results, so nothing should be held back. No blocking call and no user code.
    Waiter,
    /// It is the lane's own thread, and may do anything.
    Worker,
}

/// How a step left the engine, from the least to the most active.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// Nothing is queued or under way, and it need not be stepped until more arrives.
    Idle,
    /// What is next must be done by the lane's own thread.
    NeedsWorker,
    /// Work is under way, or held back. Step again.
    Waiting,
    /// Something moved. Step again soon.
    Progress,
}

/// The instructions that pass between the executor and an engine.
#[derive(Default)]
pub struct Tray {
    /// Instructions that may start. The engine takes them when it can; until then the executor marks
    /// those whose inputs turn out to have failed.
    pub ready: VecDeque<Box<Instruction>>,
    /// Exchanges, ready or not, that a writer has started to wait for.
    pub urged: Vec<Id>,
    /// Instructions that have finished, been skipped or failed. The executor takes them.
    #[expect(clippy::vec_box, reason = "instructions are large, and keep their boxes from lane to lane")]
    pub finished: Vec<Box<Instruction>>,
}

pub trait Engine: Send {
    /// Whether it starts and finishes instructions in the order given. Then one that follows another
    /// of this lane is handed over without waiting for that to finish.
    fn is_in_order(&self) -> bool;

    /// Starts what it can, and hands back what has finished.
    fn step(&mut self, role: Role, tray: &mut Tray) -> Step;

    /// How many small instructions may gather before a submitter should step it again.
    fn patience(&self) -> usize {
        0
    }

    /// What it waits for outside the graph, for a stall report. Each line starts with a line break.
    fn awaited(&self) -> String {
        String::new()
    }
}
