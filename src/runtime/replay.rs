//! Recorded commands. Each is checked once, and planned afresh at every launch.

use std::sync::Arc;

use super::claim::refuse_claimed;
use super::queue::forbid_in_task;
use super::{QueueState, Ticket};
use crate::device::Role;
use crate::exec::Target;
use crate::model::{Id, Memory, Mode, Region, Result, Space};
use crate::plan::{Instruction, Label, Storage, Work};

pub struct Recorded {
    template: Instruction,
    target: Target,
}

impl Recorded {
    /// Takes over `command`, if `queue` could accept it.
    pub fn new(queue: &QueueState, command: &mut Instruction) -> Result<Self> {
        let check = |command: &mut Instruction| Ok((queue.check(command)?, command.again()?));
        let (target, _) = check(command).map_err(|error: crate::model::Error| error.context(&command.label))?;
        let mut template = Instruction::new(Label::here("recorded"));
        template.take_over(command);
        // The graph counts as the user's handle on each buffer.
        template.held = template.operands.iter().map(|operand| operand.storage().clone()).collect();
        template.held.iter().for_each(|storage| storage.add_view());
        if matches!(template.work, Work::Task(_)) {
            // A task's closure is state too, so its launches take turns.
            let turn = Arc::new(Storage::new([1; 3], 1, 1, Memory::Device));
            *turn.name.lock() = Some("the task's closure".into());
            template.declare(&turn, [0; 3], Region::of([1; 3]), Mode::Overwrite, Space::HOST);
        }
        Ok(Self { template, target })
    }
}

impl Drop for Recorded {
    fn drop(&mut self) {
        self.template.held.iter().for_each(Storage::remove_view);
    }
}

impl QueueState {
    /// Submits `commands` in order, and returns a ticket and the ids of those that have not run already.
    /// If one cannot be accepted, none is. `is_new` says that they may lack memory.
    pub fn launch(&self, commands: &mut [Recorded], is_new: bool) -> Result<(Arc<Ticket>, Vec<Id>)> {
        forbid_in_task("launching")?;
        // Whether this thread may communicate is known before anything is submitted.
        if let Some(Recorded { template, .. }) = commands.iter_mut().find(|command| command.template.exchange.is_some())
        {
            template.again().map_err(|error| error.context(&template.label))?;
        }
        let executor = &self.runtime.executor;
        let mut state = executor.lock();
        for Recorded { template, .. } in commands.iter_mut() {
            let mut admitted = refuse_claimed(template).map(|()| state);
            if is_new || admitted.as_ref().is_ok_and(|state| !state.guards.is_empty()) {
                admitted = admitted.and_then(|state| self.admit(state, template));
            }
            state = admitted.map_err(|error| error.context(&template.label))?;
            if let Work::Kernel(launch) = &mut template.work {
                launch.resample();
            }
        }

        let (ticket, mut ids) = (self.issue_ticket(&mut state), Vec::new());
        let mut left = commands.len();
        for Recorded { template, target } in commands {
            left -= 1;
            if !self.run_inline(&mut state, template, *target) {
                let mut command = template.again().map_err(|error| error.context(&template.label))?;
                let id = match self.is_quiet(&state, &mut command, *target) {
                    true => self.enqueue_quiet(&mut state, &mut command, *target),
                    false => self.enqueue(&mut state, &mut command, *target),
                };
                if ids.last() != Some(&id) {
                    ids.push(id);
                }
            }
            // Others get their turn at the lock, and the devices start on what there is.
            if left.is_multiple_of(32) && left > 0 {
                executor.follow_up(state, Role::Submitter);
                state = self.with_room(executor.lock());
            }
        }
        executor.follow_up(state, Role::Submitter);
        Ok((ticket, ids))
    }
}
