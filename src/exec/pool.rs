//! The CPU's cores, as a pool of workers that waiters join.
//!
//! A rank with `width` cores has `width - 1` workers. The last seat is for a thread that waits; a
//! spare thread takes it when none does. So a program that submits and waits is never descheduled.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock, Weak};

use crossbeam::deque::Injector;
use crossbeam::utils::CachePadded;

use super::job::Job;
use super::standby::{Lull, Standby};
use super::{Executor, Goal};
use crate::device::Role;
use crate::plan::Instruction;

/// How far down the ready queue a waiter looks for something that it awaits.
const LOOKAHEAD: usize = 8;

/// The cores that this process may use.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// What threads use without the rank's lock.
#[derive(Default)]
pub struct Pool {
    /// One for each further thread that a running job could use. Added only under the rank's lock.
    invitations: Injector<Arc<Job>>,
    has_ready: CachePadded<AtomicBool>,
    /// A thread is on its way to the ready queue, so the others need not crowd the lock.
    starting: CachePadded<AtomicBool>,
    /// Workers that are awake and have no job.
    seeking: CachePadded<AtomicUsize>,
    /// Waiters that are in a job, and whether one has been since the spare last looked.
    helpers: CachePadded<(AtomicUsize, AtomicBool)>,
    sharers: AtomicUsize,
}

/// The part of the pool that the rank's lock guards.
pub struct PoolQueue {
    executor: Weak<Executor>,
    shared: Arc<Pool>,
    ready: VecDeque<Box<Instruction>>,
    /// Jobs that have started and not finished.
    running: usize,
    /// Each worker, and whether it is awake.
    workers: Vec<(Standby, bool)>,
    spare: Standby,
}

impl PoolQueue {
    pub fn new(executor: &Weak<Executor>, shared: &Arc<Pool>) -> Self {
        let weak = executor.clone();
        let spare = move |_| weak.upgrade().is_some_and(|executor| executor.pool.stand_in(&executor));
        Self {
            executor: executor.clone(),
            shared: shared.clone(),
            ready: VecDeque::new(),
            running: 0,
            workers: Vec::new(),
            spare: Standby::new("syclet cpu 0".into(), spare),
        }
    }

    pub fn push(&mut self, instruction: Box<Instruction>) {
        self.ready.push_back(instruction);
        self.shared.has_ready.store(true, Release);
        self.call(self.ready.len());
    }

    pub fn is_busy(&self) -> bool {
        self.running > 0 || !self.ready.is_empty()
    }

    fn invite(&mut self, job: &Arc<Job>, threads: usize) {
        (0..threads).for_each(|_| self.shared.invitations.push(job.clone()));
        self.call(threads);
    }

    /// Sees to it that `threads` are looking for work, as far as there are any.
    fn call(&mut self, threads: usize) {
        let mut missing = threads.saturating_sub(self.shared.seeking.load(Relaxed));
        for seat in 1..self.shared.width() {
            if missing == 0 {
                break;
            }
            if self.workers.len() < seat {
                let executor = self.executor.clone();
                let duty = move |_| {
                    executor.upgrade().inspect(|executor| executor.pool.work(executor, seat));
                    false
                };
                self.workers.push((Standby::new(format!("syclet cpu {seat}"), duty), false));
            }
            let (worker, awake) = &mut self.workers[seat - 1];
            if !*awake && worker.summon() {
                *awake = true;
                self.shared.seeking.fetch_add(1, Relaxed);
                missing -= 1;
            }
        }
        self.spare.arm();
    }
}

impl Pool {
    pub fn share_cores(&self, sharers: usize) -> usize {
        self.sharers.swap(sharers, Relaxed)
    }

    fn width(&self) -> usize {
        (cores() / self.sharers.load(Relaxed).max(1)).max(1)
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        self.has_ready.load(Acquire) || !self.invitations.is_empty()
    }

    /// Lets a waiter do some of the work that it awaits, for as long as `go_on` says. Returns whether
    /// there was any.
    pub fn help(&self, executor: &Executor, goal: &Goal, go_on: &mut dyn FnMut() -> bool) -> bool {
        let Some(job) = self.find(executor, Some(goal)) else { return false };
        let (helpers, attended) = &*self.helpers;
        helpers.fetch_add(1, Relaxed);
        self.run(executor, job, 0, go_on);
        attended.store(true, Relaxed);
        helpers.fetch_sub(1, Relaxed);
        true
    }

    /// A worker's duty. It counts as seeking when it starts.
    fn work(&self, executor: &Executor, seat: usize) {
        let mut lull = Lull::default();
        loop {
            if let Some(job) = self.find(executor, None) {
                self.seeking.fetch_sub(1, Relaxed);
                self.run(executor, job, seat, &mut || true);
                self.seeking.fetch_add(1, Relaxed);
                lull.end();
            } else if lull.spin() > Lull::SPIN {
                let mut state = executor.lock();
                if !self.has_work() {
                    state.dispatch.pool.workers[seat - 1].1 = false;
                    self.seeking.fetch_sub(1, Relaxed);
                    return;
                }
            }
        }
    }

    /// The spare's duty. Returns whether it left work to a waiter.
    fn stand_in(&self, executor: &Executor) -> bool {
        let (helpers, attended) = &*self.helpers;
        let mut is_free = || helpers.load(Relaxed) == 0 && !attended.load(Relaxed);
        let mut lull = Lull::default();
        while is_free() {
            if let Some(job) = self.find(executor, None) {
                self.run(executor, job, 0, &mut is_free);
                lull.end();
            } else if !self.has_work() && (lull.spin() > Lull::SPIN / 8 || self.width() == 1) {
                return false;
            }
        }
        attended.store(false, Relaxed);
        self.has_work()
    }

    /// Joins a running job, or starts a ready one. With a `goal`, only one that leads to it.
    #[inline]
    fn find(&self, executor: &Executor, goal: Option<&Goal>) -> Option<Arc<Job>> {
        while let Some(job) = self.invitations.steal().success() {
            if job.is_open() {
                if goal.is_none_or(|goal| goal.awaits(&executor.lock().dispatch.schedule, job.id)) {
                    return Some(job);
                }
                executor.lock().dispatch.pool.invite(&job, 1);
                break;
            }
        }
        if !self.has_ready.load(Acquire) || self.starting.load(Relaxed) || self.starting.swap(true, Acquire) {
            return None;
        }
        let job = self.start(executor, goal);
        self.starting.store(false, Release);
        job
    }

    fn start(&self, executor: &Executor, goal: Option<&Goal>) -> Option<Arc<Job>> {
        let dispatch = &mut executor.lock().dispatch;
        let queue = &mut dispatch.pool;
        let awaited = |ready: &Instruction| goal.is_none_or(|goal| goal.awaits(&dispatch.schedule, ready.id));
        let position = queue.ready.iter().take(LOOKAHEAD).position(|ready| awaited(ready))?;
        let instruction = queue.ready.remove(position)?;
        self.has_ready.store(!queue.ready.is_empty(), Release);
        queue.running += 1;
        let job = Job::new(instruction, self.width());
        queue.invite(&job, job.threads() - 1);
        Some(job)
    }

    fn run(&self, executor: &Executor, mut job: Arc<Job>, seat: usize, go_on: &mut dyn FnMut() -> bool) {
        use super::job::Outcome;
        loop {
            match job.work(seat, go_on) {
                Outcome::Left if job.is_open() => return executor.lock().dispatch.pool.invite(&job, 1),
                Outcome::Left => return,
                Outcome::NextPhase(next) => {
                    executor.lock().dispatch.pool.invite(&next, next.threads() - 1);
                    job = next;
                }
                Outcome::Finished(mut instructions) => {
                    let state = executor.retire_with(&mut instructions, |dispatch| dispatch.pool.running -= 1);
                    return executor.follow_up(state, Role::Waiter);
                }
            }
        }
    }
}
