//! A rank's shared state, and the retirement of finished instructions into it.

use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::thread::ThreadId;

use crossbeam::utils::CachePadded;
use parking_lot::{Mutex, MutexGuard};

use super::Dispatch;
use super::host::Hosts;
use super::lane::Fresh;
use super::pool::Pool;
use crate::device::Role;
use crate::model::{BufferId, Id, Mode, Region};
use crate::plan::{Instruction, Planner};

/// A host guard that the user holds, or is waiting for.
pub struct LiveGuard {
    pub id: Id,
    pub buffer: BufferId,
    pub region: Region,
    pub mode: Mode,
    pub thread: ThreadId,
    pub location: &'static Location<'static>,
}

/// All that the rank's lock guards.
pub struct State {
    pub planner: Planner,
    pub dispatch: Dispatch,
    pub guards: Vec<LiveGuard>,
}

pub type Locked<'a> = MutexGuard<'a, State>;

pub struct Executor {
    state: CachePadded<Mutex<State>>,
    /// Rises whenever a lane becomes busy, so that waiters know to look again.
    pub(super) lanes_changed: Arc<CachePadded<AtomicU64>>,
    pub(super) pool: Arc<Pool>,
    pub(super) hosts: Arc<Hosts>,
}

impl Executor {
    pub fn new() -> Arc<Self> {
        Arc::new_cyclic(|this| {
            let (pool, hosts, lanes_changed) = (Arc::<Pool>::default(), Arc::<Hosts>::default(), Arc::default());
            let dispatch = Dispatch::new(this, &pool, &hosts, &lanes_changed);
            let state = State { planner: Planner::default(), dispatch, guards: Vec::new() };
            Self { state: Mutex::new(state).into(), lanes_changed, pool, hosts }
        })
    }

    /// Takes the rank's lock. It is held briefly, so spinning beats being put to sleep and woken.
    #[inline]
    pub fn lock(&self) -> Locked<'_> {
        self.state.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    #[cold]
    fn lock_contended(&self) -> Locked<'_> {
        for round in 0..64 {
            (0..1 << round.min(4)).for_each(|_| std::hint::spin_loop());
            if let Some(state) = self.state.try_lock() {
                return state;
            }
        }
        self.state.lock()
    }

    /// Has the CPU's share be one in `sharers` of the cores, and returns the old number.
    pub fn share_cores(&self, sharers: usize) -> usize {
        self.pool.share_cores(sharers)
    }

    /// Retires finished instructions in order, and returns the lock. `first` runs under it too.
    #[inline]
    #[expect(clippy::vec_box, reason = "instructions keep their boxes")]
    pub(super) fn retire_with(
        &self,
        finished: &mut Vec<Box<Instruction>>,
        first: impl FnOnce(&mut Dispatch),
    ) -> Locked<'_> {
        finished.iter_mut().for_each(|instruction| instruction.let_go());
        let mut state = self.lock();
        first(&mut state.dispatch);
        finished.drain(..).for_each(|instruction| state.retire(instruction));
        state.dispatch.settle();
        state
    }

    /// Retires one instruction, and starts what that makes ready.
    pub fn retire(&self, mut instruction: Box<Instruction>) {
        instruction.let_go();
        let mut state = self.lock();
        state.retire(instruction);
        state.dispatch.settle();
        self.follow_up(state, Role::Waiter);
    }

    /// Unlocks, and steps the lanes that were given work under the lock.
    #[inline]
    pub fn follow_up(&self, mut state: Locked<'_>, role: Role) {
        if !state.dispatch.lanes.fresh.is_empty() {
            let fresh = std::mem::take(&mut state.dispatch.lanes.fresh);
            drop(state);
            self.step_all(fresh, role);
        }
    }

    pub(super) fn step_all(&self, mut fresh: Fresh, role: Role) {
        while let Some(lane) = fresh.pop() {
            lane.step(self, role, &mut fresh);
        }
    }
}

impl State {
    #[inline]
    fn retire(&mut self, mut instruction: Box<Instruction>) {
        let schedule = &mut self.dispatch.schedule;
        // On an in-order lane it may have run on the output of a failure. That is the first cause.
        if let Some(inherited) = schedule.node(instruction.id).failure.take() {
            instruction.failure = Some(inherited);
        } else if let Some(error) = &instruction.failure {
            self.dispatch.lanes.overtaken |= schedule.spread_failure(instruction.id, error);
        }
        self.planner.retire(&instruction);
        self.dispatch.remove(instruction);
    }
}
