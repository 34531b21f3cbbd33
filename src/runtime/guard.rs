//! The user's own thread as an instruction: it starts when the guard is handed out, and finishes
//! when the guard is dropped.

use std::sync::Arc;
use std::thread::ThreadId;

use super::queue::forbid_in_task;
use super::submit::Planning;
use super::{Runtime, memory};
use crate::device::Role;
use crate::exec::{Executor, Goal, LiveGuard, Patience, State, Target};
use crate::model::{Binding, Error, Result};
use crate::plan::Instruction;

/// Access to one region of a buffer in host memory.
pub struct Guard {
    executor: Arc<Executor>,
    instruction: Option<Box<Instruction>>,
}

impl Guard {
    /// Waits for the commands that `request`, with its one binding, must follow. While a `held` guard
    /// lives, conflicting commands are refused. Others wait their turn, as the caller drops it soon.
    pub fn acquire(mut request: Instruction, held: bool) -> Result<Self> {
        forbid_in_task(request.label.kind)?;
        super::claim::refuse_claimed(&request).map_err(|error| error.context(&request.label))?;
        let runtime = Runtime::current();
        let home = request.operands[0].storage().home.get().and_then(|home| home.rank.clone().downcast().ok());
        let executor: Arc<Executor> = home.unwrap_or_else(|| runtime.executor.clone());

        let mut state = executor.lock();
        if !state.planner.identify(&mut request) {
            drop(state);
            state = memory::provide(&runtime, &executor, &mut request, None)
                .map_err(|error| error.context(&request.label))?;
        }
        let thread = std::thread::current().id();
        refuse_conflicts(&state.guards, &request, Some(thread)).map_err(|error| error.context(&request.label))?;

        let State { planner, dispatch, guards } = &mut *state;
        let edges = planner.plan(&mut request, &mut Planning { dispatch, log: None });
        let (id, location) = (request.id, request.label.location);
        if held {
            let (buffer, region, mode) = (request.operands[0].buffer, request.region(0), request.bindings[0].mode);
            guards.push(LiveGuard { id, buffer, region, mode, thread, location });
        }
        let request = dispatch.boxed(&mut request);
        dispatch.add(request, Target::Guard, None, edges);
        executor.follow_up(state, Role::Submitter);

        let (mut state, _) = executor.wait(executor.lock(), Goal::Released(id), Patience::Forever);
        let node = state.dispatch.schedule.node(id);
        let (instruction, failure) = (node.instruction.take(), node.failure.clone());
        failure.iter().for_each(|error| state.dispatch.accounts.mark_seen(error));
        drop(state);
        let guard = Self { executor, instruction };
        failure.map_or(Ok(guard), Err)
    }

    pub fn binding(&self) -> &Binding {
        &self.instruction.as_ref().expect("it is held until the guard is dropped").bindings[0]
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if let Some(instruction) = self.instruction.take() {
            self.executor.lock().guards.retain(|guard| guard.id != instruction.id);
            self.executor.retire(instruction);
        }
    }
}

/// Refuses an identified instruction that would wait for a live guard: one of `thread`, or any.
pub(super) fn refuse_conflicts(
    guards: &[LiveGuard],
    instruction: &Instruction,
    thread: Option<ThreadId>,
) -> Result<()> {
    for (slot, operand) in instruction.operands.iter().enumerate() {
        let conflicts = |guard: &&LiveGuard| {
            guard.buffer == operand.buffer
                && thread.is_none_or(|thread| thread == guard.thread)
                && (guard.mode.writes() || instruction.bindings[slot].mode.writes())
                && guard.region.overlaps(&instruction.region(slot))
        };
        if let Some(LiveGuard { mode, location, .. }) = guards.iter().find(conflicts) {
            let kind = if mode.writes() { "host_write" } else { "host_read" };
            let (storage, file, line) = (operand.storage(), location.file(), location.line());
            return Err(Error::usage(format_args!(
                "{storage} is held by the {kind} at {file}:{line}: drop that guard first"
            )));
        }
    }
    Ok(())
}
