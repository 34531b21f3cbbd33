//! The user's own thread as an instruction: it starts when the guard is handed out, and finishes
//! when the guard is dropped.

use std::sync::Arc;
use std::thread::ThreadId;

use super::queue::forbid_in_task;
use super::submit::{Planning, watch};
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
        refuse_deadlock(&state.guards, &request, thread).map_err(|error| error.context(&request.label))?;

        let State { planner, dispatch, guards } = &mut *state;
        let edges = planner.plan(&mut request, &mut Planning { dispatch, log: None, device: None });
        watch(dispatch, &mut request, None);
        let (id, label) = (request.id, request.label.clone());
        let (buffer, region, mode) = (request.operands[0].buffer, request.region(0), request.bindings[0].mode);
        guards.push(LiveGuard { id, buffer, region, mode, thread, held, label });
        let request = dispatch.boxed(&mut request);
        dispatch.add(request, Target::Guard, None, edges);
        executor.follow_up(state, Role::Submitter);

        let (mut state, _) = executor.wait(executor.lock(), Goal::Released(id), Patience::Forever);
        let node = state.dispatch.schedule.node(id);
        let (instruction, failure) = (node.instruction.take(), node.failure.clone());
        failure.iter().for_each(|error| state.dispatch.accounts.mark_seen(error));
        drop(state);
        drop(instruction.as_ref().map(|instruction| instruction.stopwatch()));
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

/// Refuses an identified command that would wait for a guard which the user holds.
pub(super) fn refuse_conflicts(guards: &[LiveGuard], command: &Instruction) -> Result<()> {
    for slot in 0..command.operands.len() {
        if let Some(guard) = in_the_way(guards, command, slot).find(|guard| guard.held) {
            return Err(held_by(guard, command, slot));
        }
    }
    Ok(())
}

/// Refuses a request of `thread` that would wait for a guard of its own, or for threads that do.
fn refuse_deadlock(guards: &[LiveGuard], request: &Instruction, thread: ThreadId) -> Result<()> {
    if let Some(own) = in_the_way(guards, request, 0).find(|guard| guard.thread == thread) {
        return Err(held_by(own, request, 0));
    }
    let mut awaited: Vec<_> = in_the_way(guards, request, 0).collect();
    let mut followed = Vec::new();
    while let Some(next) = awaited.pop() {
        if followed.contains(&next.thread) {
            continue;
        }
        followed.push(next.thread);
        // A thread can be waiting only for the last guard that it asked for.
        let last = guards.iter().rposition(|guard| guard.thread == next.thread).expect("it has one");
        let LiveGuard { buffer, region, mode, label, .. } = &guards[last];
        for earlier in guards[..last].iter().filter(|earlier| earlier.conflicts(*buffer, region, *mode)) {
            if earlier.thread == thread {
                let (storage, own) = (request.operands[0].storage(), &earlier.label);
                return Err(Error::usage(format_args!(
                    "deadlock: {storage} would come after another thread's {label}, which waits for this thread's \
                     {own}: drop that guard first"
                )));
            }
            awaited.push(earlier);
        }
    }
    Ok(())
}

fn in_the_way<'a>(guards: &'a [LiveGuard], of: &Instruction, slot: usize) -> impl Iterator<Item = &'a LiveGuard> {
    let (buffer, region, mode) = (of.operands[slot].buffer, of.region(slot), of.bindings[slot].mode);
    guards.iter().filter(move |guard| guard.conflicts(buffer, &region, mode))
}

fn held_by(guard: &LiveGuard, refused: &Instruction, slot: usize) -> Error {
    let storage = refused.operands[slot].storage();
    Error::usage(format_args!("{storage} is held by the {}: drop that guard first", guard.label))
}
