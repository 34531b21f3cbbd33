//! A rank's view of the ranks that it works with.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use super::window::Pending;
use super::{Buffer, Handler, Queue};
use crate::comm::{self, Call, Group, Kind, Operation, Origin};
use crate::device::Device;
use crate::exec::{Errand, Slot, Switchboard};
use crate::model::{Element, Error, Memory, Mode, Optimisations, Result, Space};
use crate::plan::Work;
use crate::runtime::Runtime;

/// A buffer up to this size is communicated from its copy on the host, which the device's own stream
/// brings up to date right behind the kernel.
const SMALL_BUFFER: usize = 16 << 10;

/// What carries messages between ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// The ranks are threads of this process.
    Threads,
    /// The ranks are processes.
    Mpi {
        /// Whether this MPI takes GPU pointers, if it says.
        gpu_aware: Option<bool>,
    },
}

/// `threads`, or `MPI (GPU-aware: yes)`, with `no` or `unknown` as the case may be.
impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Threads => f.write_str("threads"),
            Self::Mpi { gpu_aware } => {
                write!(f, "MPI (GPU-aware: {})", gpu_aware.map_or("unknown", |aware| if aware { "yes" } else { "no" }))
            }
        }
    }
}

/// What all the worlds and windows of one rank share.
pub(super) struct Rank {
    pub runtime: Runtime,
    pub switchboard: Arc<Switchboard>,
    pub transport: Transport,
    pub rank_on_node: usize,
    /// The first context that none of its worlds has had.
    pub next_context: Cell<u32>,
    /// The accesses of windows that were dropped before their fence.
    pub unfenced: RefCell<Vec<Pending>>,
}

/// A set of ranks, as one of them sees it. See [`World::run`].
///
/// Ranks must submit a world's collectives in the same order, so a world stays on its rank's thread:
/// it is neither `Send` nor `Sync`.
pub struct World {
    pub(super) shared: Rc<Rank>,
    pub(super) group: Arc<Group>,
    /// How many windows have been made on it.
    pub(super) windows: Cell<u32>,
}

/// Declares that a task calls MPI itself. See [`Handler::communicator`].
pub struct Communicator<'g> {
    #[cfg_attr(not(feature = "mpi"), expect(dead_code))]
    group: Arc<Group>,
    _brand: PhantomData<fn(&'g ()) -> &'g ()>,
}

impl World {
    /// This rank's number, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.group.rank
    }

    /// How many ranks there are.
    #[inline]
    pub fn size(&self) -> usize {
        self.group.size()
    }

    /// This rank's number among the job's ranks on its machine, which picks its device.
    pub fn rank_on_node(&self) -> usize {
        self.shared.rank_on_node
    }

    /// What carries the messages.
    pub fn transport(&self) -> Transport {
        self.shared.transport
    }

    /// How many of `len` elements each rank gets when they are dealt as evenly as can be.
    /// The first ranks get the extra ones.
    pub fn shares(&self, len: usize) -> Vec<usize> {
        (0..self.size()).map(|rank| comm::even_share(len, self.size(), rank).len()).collect()
    }

    /// The world of the ranks that pass the same `color`, numbered in order of `key`, and then of rank.
    /// This is a collective, and waits for the other ranks.
    ///
    /// ```
    /// # use syclet::prelude::*;
    /// World::run(4, |world| {
    ///     let row = world.split(world.rank() / 2, world.rank())?;
    ///     assert_eq!(row.rank(), world.rank() % 2);
    ///     Ok(())
    /// })
    /// # .unwrap();
    /// ```
    #[track_caller]
    pub fn split(&self, color: usize, key: usize) -> Result<World> {
        let choices = self.meet(Kind::Split, [color, key, self.shared.next_context.get() as usize])?;
        let group = Arc::new(self.group.split(&choices));
        self.shared.next_context.set(group.context + 1);
        if self.transport() != Transport::Threads {
            let origin = Origin::here::<u8>();
            let made = self.own_queue()?.submit(|h| {
                let mut errand = h.errand(self, Some((Call::new(Kind::Task, 0, 0), origin, comm::Work::Task)));
                errand.split = Some((self.group.context, group.clone()));
                h.exchange(errand);
                h.command("split", Work::Nothing)
            });
            made?.wait()?;
        }
        Ok(World { shared: self.shared.clone(), group, windows: Cell::new(0) })
    }

    /// Another handle on the same ranks, for a window to keep.
    pub(super) fn handle(&self) -> Self {
        Self { shared: self.shared.clone(), group: self.group.clone(), windows: Cell::new(0) }
    }

    fn own_queue(&self) -> Result<Queue> {
        Queue::of(self.shared.runtime.clone(), &Device::cpu(), Optimisations::empty())
    }

    /// Waits for every rank's `value`.
    #[track_caller]
    pub(super) fn meet<T: Element>(&self, kind: Kind, value: T) -> Result<Vec<T>> {
        let (own, all, origin) = (Buffer::from([value]), Buffer::new(self.size()), Origin::here::<T>());
        self.own_queue()?.submit(|h| h.all_gather_as(self, kind, origin, h.read(&own), h.write(&all)))?;
        all.to_vec()
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of {} on {}", self.rank(), self.size(), self.transport())
    }
}

impl Queue {
    /// A queue on this rank's device: its number on the node, modulo the number of devices of the best
    /// kind. `SYCLET_DEVICE` can name another kind, or one device for all ranks.
    pub fn for_rank(world: &World) -> Result<Self> {
        let runtime = &world.shared.runtime;
        Self::of(runtime.clone(), &runtime.device()?, Optimisations::empty())
    }
}

impl<'g> Handler<'g> {
    /// Declares that this group's host task or native task calls MPI, on the communicator that
    /// `Task::mpi` gives it. That is the task's own duplicate, so its tags meet no others.
    ///
    /// Such tasks run one at a time in submission order, once the rank's earlier collectives have
    /// finished and its earlier sends have started. No other communication moves meanwhile. If the
    /// task fails, so does the world.
    #[track_caller]
    pub fn communicator(&self, world: &World) -> Communicator<'g> {
        if world.transport() == Transport::Threads {
            let how = if cfg!(feature = "mpi") { "start" } else { "build with the `mpi` feature, and start" };
            self.refuse(Error::usage(format_args!(
                "these ranks are threads, with no MPI: {how} the program with mpirun"
            )));
        }
        self.exchange(self.errand(world, Some((Call::new(Kind::Task, 0, 0), Origin::here::<u8>(), comm::Work::Task))));
        Communicator { group: world.group.clone(), _brand: PhantomData }
    }

    /// The exchange for a command of `world`, as yet with no data.
    #[inline]
    pub(super) fn errand(&self, world: &World, operation: Option<(Call, Origin, comm::Work)>) -> Box<Errand> {
        let switchboard = &world.shared.switchboard;
        if !switchboard.serves(&self.queue.runtime.executor) {
            self.refuse(Error::usage("the world has ended, or the queue is another rank's: use Queue::for_rank"));
        }
        let group = || world.group.clone();
        Errand::new(switchboard, operation.map(|(call, origin, work)| Operation { group: group(), call, origin, work }))
    }

    /// Says whether `rank` is one of the world's, and refuses the command if not.
    #[inline]
    pub(super) fn check_rank(&self, world: &World, role: &str, rank: usize) -> bool {
        if rank >= world.size() {
            self.refuse(Error::usage(format_args!("the {role} is rank {rank}, in a world of {}", world.size())));
        }
        rank < world.size()
    }

    /// How many elements the accessor in `slot` covers.
    #[inline]
    pub(super) fn len_of(&self, slot: usize) -> usize {
        self.instruction().bindings[slot].region.len()
    }

    /// Takes back the access in `slot`, which this rank's part in the command does not need.
    #[inline]
    pub(super) fn withdraw(&self, slot: usize) {
        let region = &mut self.instruction().bindings[slot].region;
        region.end = region.start;
    }

    /// Makes the accessor in `slot` data of a message, used as `mode` says.
    #[inline]
    pub(super) fn data(&self, slot: usize, mode: Mode) -> Slot {
        let instruction = &mut *self.instruction();
        instruction.bindings[slot].mode = mode;
        let operand = &mut instruction.operands[slot];
        // To keep old values, the host's copy would first have to be brought up to date.
        if operand.space != Space::HOST && mode != Mode::Write && operand.storage().bytes() <= Some(SMALL_BUFFER) {
            operand.place(Space::HOST);
        }
        self.slot_of(slot, operand.space, operand.storage().memory)
    }

    /// Makes the accessor in `slot` data that the engine reads or writes itself.
    pub(super) fn host_data(&self, slot: usize, mode: Mode) -> Slot {
        let instruction = &mut *self.instruction();
        instruction.bindings[slot].mode = mode;
        instruction.operands[slot].place(Space::HOST);
        Slot { binding: slot as u32, on_device: false }
    }

    /// Managed memory is left to the GPU, since a touch by the host would drag its pages over.
    #[inline]
    pub(super) fn slot_of(&self, slot: usize, space: Space, memory: Memory) -> Slot {
        let on_device = space != Space::HOST || (memory == Memory::Managed && self.device().kind().is_gpu());
        Slot { binding: slot as u32, on_device }
    }

    /// Completes a command that the communication lane carries out on `slots`.
    #[inline]
    pub(super) fn communicate(&self, kind: Kind, mut errand: Box<Errand>, slots: &[Slot]) -> super::Command<'g> {
        errand.slots.extend_from_slice(slots);
        errand.device = slots.iter().any(|slot| slot.on_device).then(|| self.device().clone());
        self.exchange(errand);
        self.command(kind.name(), Work::Nothing)
    }
}

#[cfg(feature = "mpi")]
impl<'g> super::Task<'g> {
    /// The `mpi` crate's communicator for the world that [`Handler::communicator`] was given.
    /// Every request that the task starts must have finished when it returns.
    pub fn mpi(&self, communicator: &Communicator<'g>) -> &mpi::topology::SimpleCommunicator {
        let lent = self.context().loan.and_then(|loan| loan.downcast_ref::<comm::Communicators>());
        lent.expect("a task with a communicator runs on the communication lane").get(communicator.group.context).get()
    }
}
