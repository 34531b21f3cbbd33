//! Sends a run of small instructions as one launch of the batch kernel.
//!
//! Wide groups share a stage until one needs all items of another. Narrow ones, and small transfers,
//! go in the tail of a stage, where one block runs them in order.

use std::sync::Arc;

use smallvec::SmallVec;

use super::catalogue::{BatchKernel, Pages};
use super::driver::{Grid, Relaunch};
use super::group::{Group, Run};
use super::linger::{Fate, Linger, Listener};
use super::stream::Stream;
use super::timer::Timer;
use super::workspace::Workspace;
use crate::kernel::batch::{CAPACITIES, List, MOST_ROWS};
use crate::kernel::{Launch, Pattern, Recipe};
use crate::model::{Binding, Optimisations, Result, Space, Span};
use crate::plan::{Hazard, Instruction, Planned, Work};

/// Beyond this a kernel is better off with a launch, and all the blocks, of its own.
const MOST_ITEMS: usize = 1 << 21;
/// The same for a heavy kernel: one with more operations for each item than this, or an unknown number.
const MOST_HEAVY_ITEMS: usize = 1 << 17;
const LIGHT: u64 = 128;
/// A long body would take registers from all the others.
const MOST_VALUES: usize = 768;
/// Each size of reduced element takes shared memory for every thread of a block.
const MOST_REDUCED_BYTES: usize = 16;
const MOST_MOVED_BYTES: usize = 8 << 10;
/// The most kernels in the shared part of a stage, each of which is compared with the others.
const MOST_SHARED: usize = 24;
const CAPACITY: usize = CAPACITIES[CAPACITIES.len() - 1];

#[inline]
fn is_light(kernel: Planned<'_>) -> bool {
    kernel.launch.program().operations.is_some_and(|operations| operations <= LIGHT)
}

/// Whether a kernel is small enough to be batched, and may be.
#[inline]
pub fn is_batchable(kernel: Planned<'_>) -> bool {
    let Planned { instruction, launch } = kernel;
    let program = launch.program();
    let mut reduced = program.accesses.iter().filter(|access| access.pattern == Pattern::Reduction);
    instruction.optimisations.contains(Optimisations::BATCH)
        && launch.range().len() <= if is_light(kernel) { MOST_ITEMS } else { MOST_HEAVY_ITEMS }
        && program.ir.values.len() <= MOST_VALUES
        && reduced.all(|access| MOST_REDUCED_BYTES.is_multiple_of(instruction.bindings[launch.slot(access)].size))
}

/// The target and source of a transfer that a batch can make.
fn small_move(instruction: &Instruction) -> Option<(Span, Option<Span>)> {
    let on_host = instruction.operands.iter().any(|operand| operand.space == Space::HOST);
    let (to, from) = match instruction.work {
        Work::Transfer { pageable: false } if on_host => {
            (instruction.bindings[0].span(), Some(instruction.bindings[1].span()))
        }
        Work::Zero => (instruction.bindings[0].span(), None),
        _ => return None,
    };
    let allowed = instruction.failure.is_none() && instruction.optimisations.contains(Optimisations::BATCH);
    (allowed && to.is_contiguous() && to.bytes() <= MOST_MOVED_BYTES).then_some((to, from))
}

/// A launch while its list is being written.
#[derive(Default)]
struct Stages<'a> {
    /// The kernels in the shared part of this stage.
    shared: SmallVec<[Planned<'a>; MOST_SHARED]>,
    /// Their reductions, each as its group's number and where its parameters are.
    unfinished: SmallVec<[(usize, usize); 8]>,
    in_tail: bool,
    /// Some thread other than the first has worked since the block last met.
    scattered: bool,
    cooperative: bool,
    writes_to_host: bool,
    /// The most tiles of a wide group, and of a narrow one.
    tiles: [usize; 2],
    scratch_bytes: usize,
}

impl<'a> Stages<'a> {
    fn enter_tail(&mut self, list: &mut List) {
        if !std::mem::replace(&mut self.in_tail, true) {
            list.arrive();
            self.shared.clear();
            self.scattered = false;
        }
        // The first thread stores each result.
        self.unfinished.drain(..).for_each(|(number, start)| list.finish(number, start));
    }

    /// Makes way for a step in the tail, which uses the first thread only or all of them.
    #[inline]
    fn before_narrow(&mut self, list: &mut List, first_thread_only: bool) {
        let follows_work = self.in_tail || !self.unfinished.is_empty();
        if !self.in_tail {
            self.enter_tail(list);
        }
        if follows_work && (self.scattered || !first_thread_only) {
            list.sync();
        }
        self.scattered = !first_thread_only;
    }

    fn needs_new_stage(&self, group: &Group<'a>) -> bool {
        self.in_tail
            || self.shared.len() + group.members.len() > MOST_SHARED
            || group
                .kernels()
                .any(|kernel| self.shared.iter().any(|earlier| kernel.hazard(earlier) == Hazard::AllItems))
    }
}

#[derive(Default)]
pub struct Batcher {
    list: List,
    parameters: Vec<u64>,
    /// The batch kernels that launches in flight may use. The last is the current one.
    kernels: Vec<Arc<BatchKernel>>,
    /// A one-node graph for each entry point of the current kernel.
    graphs: [Option<Box<dyn Relaunch>>; CAPACITIES.len()],
    /// The lengths of the fused groups in the last batch, by their positions.
    pub fused: Vec<(usize, usize)>,
}

/// Where a batch goes.
pub struct Outlet<'a> {
    pub stream: &'a mut Stream,
    pub workspace: &'a mut Workspace,
    pub recipe: &'a mut Recipe,
    /// The number of the run's first instruction.
    pub first: u64,
    /// The stream is empty, so latency is all that matters.
    pub is_idle: bool,
}

impl Batcher {
    /// Lets go of the batch kernels that have been replaced. Nothing may be in flight.
    pub fn rest(&mut self) {
        self.kernels.drain(..self.kernels.len().saturating_sub(1));
    }

    /// Whether the last list, which ends at `count`, is known to have run or to be on the stream. If it
    /// was posted too late, it is launched now.
    #[inline]
    pub fn is_delivered(&mut self, stream: &mut Stream, linger: &mut Linger, count: u64) -> Result<bool> {
        match linger.fate(stream.flagged()) {
            Fate::Done => Ok(true),
            Fate::Unknown => stream.check_now_and_then().map(|()| false),
            Fate::Missed(Listener { function, grid, .. }) => {
                stream.gpu.make_current()?;
                // SAFETY: as in `send`; the list is the one that was posted, and did not run.
                unsafe {
                    stream.gpu.driver.launch(stream.handle, function, &grid, &[self.list.words.as_ptr().cast()])
                }?;
                stream.expect_flag(count);
                Ok(true)
            }
        }
    }

    /// Launches what it can of the first `most` instructions of `run`, and returns how many. A group
    /// is not split, and may go past `most`.
    pub fn launch(&mut self, pages: &mut Pages, run: &Run, most: usize, outlet: Outlet<'_>) -> Result<usize> {
        let Some(kernel) = pages.batch.clone() else { return Ok(0) };
        let Outlet { stream, workspace, recipe, first, is_idle } = outlet;
        let scratch = workspace.scratch(stream, Workspace::SCRATCH_BYTES)?;
        let (list, parameters, mut stages) = (&mut self.list, &mut self.parameters, Stages::default());
        list.clear();
        self.fused.clear();
        let (mut taken, mut has_kernel) = (0, false);

        while taken < most.min(run.len()) {
            let instruction = &*run[taken];
            let room = CAPACITY.saturating_sub(list.words.len() + List::RESERVE + stages.unfinished.len());
            if let Some((to, from)) = instruction.is_transfer().then(|| small_move(instruction)).flatten() {
                if room < 4 {
                    break;
                }
                stages.before_narrow(list, false);
                list.copy(&to, from.as_ref());
                stages.writes_to_host |= instruction.operands[0].space == Space::HOST;
                taken += 1;
                continue;
            }
            let Some(group) = Group::at(run, taken).filter(|group| group.kernels().all(is_batchable)) else { break };
            group.describe(recipe);
            let Some(number) = pages.case(recipe) else { break };
            let (tiles, reduces) = (group.tiles(), recipe.reduces());
            let is_wide = tiles > if group.kernels().all(is_light) { MOST_ROWS } else { 1 };
            let new_stage = is_wide && stages.needs_new_stage(&group);
            parameters.clear();
            group.pack(workspace, first, scratch.wrapping_add(stages.scratch_bytes), parameters);
            stages.scratch_bytes += if reduces { group.scratch_bytes() } else { 0 };
            if parameters.len() >= room
                || stages.scratch_bytes > Workspace::SCRATCH_BYTES
                || (new_stage && !stream.gpu.properties.cooperative)
            {
                break;
            }

            if new_stage {
                stages.enter_tail(list);
                list.release();
                (stages.in_tail, stages.cooperative) = (false, true);
            } else if !is_wide {
                stages.before_narrow(list, recipe.is_single());
            }
            let start = list.group(number, recipe.is_single(), parameters);
            match (is_wide, reduces) {
                (true, true) => stages.unfinished.push((number, start)),
                (false, true) => {
                    list.sync();
                    list.finish(number, start);
                }
                (_, false) => {}
            }
            if is_wide {
                stages.shared.extend(group.kernels());
            }
            let most_tiles = &mut stages.tiles[usize::from(!is_wide)];
            *most_tiles = tiles.max(*most_tiles);
            stages.writes_to_host |= group
                .kernels()
                .any(|kernel| kernel.instruction.operands.iter().any(|operand| operand.space == Space::HOST));
            if group.members.len() > 1 {
                self.fused.push((taken, group.members.len()));
            }
            (taken, has_kernel) = (taken + group.members.len(), true);
        }
        if !has_kernel {
            return Ok(0);
        }

        let outlet = Outlet { stream, workspace, recipe, first, is_idle };
        Ok(if self.send(pages, &kernel, stages, first + taken as u64, outlet) { taken } else { 0 })
    }

    /// Launches what it can of `tasks`, which are from the packet that is instruction number `first`.
    /// Returns how many; the flag then counts the packet if they were all.
    pub fn launch_tasks<'t>(
        &mut self,
        pages: &mut Pages,
        tasks: impl Iterator<Item = (&'t Launch, &'t [Binding])>,
        outlet: Outlet<'_>,
    ) -> usize {
        let Some(kernel) = pages.batch.clone() else { return 0 };
        let (lent, mut stages) = (outlet.workspace.lend(outlet.first, std::ptr::null_mut()), Stages::default());
        self.list.clear();
        stages.enter_tail(&mut self.list);
        let (mut taken, mut all, mut number) = (0, true, None);
        outlet.recipe.members.clear();
        for (launch, bindings) in tasks {
            let member = (launch.program(), launch.variant(bindings));
            if outlet.recipe.members != [member] {
                outlet.recipe.become_plain(member);
                number = pages.case(outlet.recipe);
            }
            self.parameters.clear();
            launch.pack(member.1, bindings, &lent, 0, &mut self.parameters);
            match number {
                Some(number) if self.list.words.len() + self.parameters.len() + List::RESERVE < CAPACITY => {
                    self.list.group(number, true, &self.parameters);
                    taken += 1;
                }
                _ => {
                    all = false;
                    break;
                }
            }
        }
        let count = outlet.first + u64::from(all);
        if taken > 0 && self.send(pages, &kernel, stages, count, outlet) { taken } else { 0 }
    }

    /// Ends the list so that it sets the flag to `count`, and launches it. Returns whether that worked.
    fn send(
        &mut self,
        pages: &mut Pages,
        kernel: &Arc<BatchKernel>,
        mut stages: Stages<'_>,
        count: u64,
        outlet: Outlet<'_>,
    ) -> bool {
        let (Outlet { stream, workspace, is_idle, .. }, list) = (outlet, &mut self.list);
        stages.enter_tail(list);
        let size = list.end(workspace.control(stream), count, stages.tiles[0] == 0, stages.writes_to_host);
        let ([wide, narrow], multiprocessors) = (stages.tiles, stream.gpu.properties.multiprocessors as usize);
        let rows = wide.div_ceil(multiprocessors).max(narrow).clamp(1, MOST_ROWS);
        let blocks = wide.div_ceil(rows).clamp(1, multiprocessors) as u32;
        let mut grid =
            Grid { blocks: [blocks, 1, 1], threads: [256, rows as u32, 1], shared_bytes: 0, cooperative: blocks > 1 };
        let function = kernel.entries[size];
        // A timeline needs each list to be a launch of its own.
        let (taker, lingering) =
            if is_idle && size == 0 && !stream.is_timed() && (blocks == 1 || stream.gpu.properties.cooperative) {
                workspace.linger.offer(function, grid, list.ticket())
            } else {
                workspace.linger.dismiss();
                (None, None)
            };
        lingering.inspect(|&lingering| list.linger(lingering));
        if let Some(taker) = taker {
            workspace.linger.post(taker, &list.words, count);
            return true;
        }
        grid.cooperative &= stages.cooperative || lingering.is_some();
        if self.kernels.last().is_none_or(|current| !Arc::ptr_eq(current, kernel)) {
            self.graphs = Default::default();
            self.kernels.push(kernel.clone());
        }

        stream.time(Timer::start);
        let (driver, arguments) = (stream.gpu.driver, [list.words.as_ptr().cast()]);
        // SAFETY: the list is the entry point's parameter. What its instructions follow has finished, is
        // ahead on the stream or is ordered by the list's barriers; and they hold their buffers.
        let launched = unsafe {
            match &mut self.graphs[size] {
                _ if grid.cooperative || !is_idle => driver.launch(stream.handle, function, &grid, &arguments),
                Some(graph) => graph.launch(stream.handle, &grid, &arguments),
                empty => driver
                    .relaunch(function, &grid, &arguments)
                    .and_then(|graph| empty.insert(graph).launch(stream.handle, &grid, &arguments)),
            }
        };
        if launched.is_err() {
            // The device may be shared in a way that this launch does not fit. Plain ones will tell.
            pages.withdraw_batch();
            workspace.linger.reset();
            return false;
        }
        stream.expect_flag(count);
        true
    }
}
