//! One-sided access to other ranks' memory.
//!
//! A get, a put or an accumulate only joins the window's epoch, and claims its local elements. The
//! fence is the command that uses them, together with all that this rank exposes.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::window_remote::{Place, Remote};
use super::{Buffer, Command, Handler, World};
use crate::comm::{self, Access, Call, Epoch, Exposed, Kind, Origin, fingerprint};
use crate::kernel::{Read, Write};
use crate::model::{Builtin, Element, Error, Index, Mode, Number, Region, Result};
use crate::plan::{Label, Storage};
use crate::runtime::Claim;

/// A region of a buffer, which counts as one of the user's views of it.
struct Held(Arc<Storage>, Region);

impl Held {
    fn new(storage: &Arc<Storage>, region: Region) -> Self {
        storage.add_view();
        Self(storage.clone(), region)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.0.remove_view();
    }
}

/// An access that waits for its fence.
pub(super) struct Pending {
    access: Access,
    local: Held,
    _claim: Claim,
}

impl Pending {
    fn mode(kind: Kind) -> Mode {
        if kind == Kind::Get { Mode::Overwrite } else { Mode::Read }
    }

    pub fn never_fenced(&self) -> Error {
        let label = Label { kind: self.access.call.kind().name(), name: None, location: self.access.origin.location };
        Error::usage(format_args!("the {label} never happened: its window was dropped before a fence"))
    }
}

/// Memory that the ranks of a world let each other read and write, with [`Handler::get`],
/// [`Handler::put`] and [`Handler::accumulate`]. The data moves inside [`Handler::fence`], so between
/// fences a rank uses its exposed buffers like any others.
///
/// ```
/// use syclet::prelude::*;
///
/// World::run(2, |world| {
///     let queue = Queue::for_rank(world)?;
///     let (own, theirs) = (Buffer::from([world.rank(); 4]), Buffer::<usize>::new(2));
///     let window = Window::over(world, &own)?;
///     let right = window.remote((world.rank() + 1) % world.size())?;
///     queue.submit(|h| h.get(&window, right.slice(1..3), h.write(&theirs)))?;
///     queue.submit(|h| h.fence(&window))?;
///     assert_eq!(theirs.to_vec()?, [right.rank(); 2]);
///     Ok(())
/// })
/// # .unwrap();
/// ```
pub struct Window {
    world: World,
    id: [u32; 2],
    /// What each rank gave to `over`. The window of a place is 0 if it gave nothing.
    founding: Vec<Place>,
    /// In the order of their numbers.
    attachments: RefCell<Vec<(Exposed, Held)>>,
    attached: Cell<u64>,
    epoch: Arc<Mutex<Vec<Pending>>>,
}

impl Window {
    /// A window in which each rank exposes `buffer`. Lengths and element types may differ between ranks.
    /// This is a collective, and waits for the other ranks.
    #[track_caller]
    pub fn over<T: Element, I: Index>(world: &World, buffer: &Buffer<T, I>) -> Result<Self> {
        Self::found(world, |window| Ok(window.attach(buffer)?.0))
    }

    /// A window with no memory, to which each rank can [`attach`](Self::attach) buffers.
    /// This is a collective, and waits for the other ranks.
    #[track_caller]
    pub fn dynamic(world: &World) -> Result<Self> {
        Self::found(world, |_| Ok(bytemuck::Zeroable::zeroed()))
    }

    #[track_caller]
    fn found(world: &World, first: impl FnOnce(&Self) -> Result<Place>) -> Result<Self> {
        let id = [world.group.context, world.windows.get() + 1];
        let (founding, attachments, attached, epoch) = Default::default();
        let mut window = Self { world: world.handle(), id, founding, attachments, attached, epoch };
        window.founding = world.meet(Kind::Window, first(&window)?)?;
        world.windows.set(id[1]);
        Ok(window)
    }

    /// The memory that `rank` gave to [`Window::over`].
    ///
    /// # Errors
    /// If there is no such rank, or it gave none.
    pub fn remote<T: Element>(&self, rank: usize) -> Result<Remote<T>> {
        match self.founding.get(rank) {
            Some(&place) if place.window == self.id => Ok(Remote::new(place)),
            Some(_) => {
                Err(Error::usage(format_args!("rank {rank} made the window dynamic: have it send what `attach` gave")))
            }
            None => Err(Error::usage(format_args!("there is no rank {rank} in a window of {}", self.founding.len()))),
        }
    }

    /// Exposes `buffer` in the fences submitted from now on. It may overlap other attachments, of this
    /// window or another. Other ranks learn of it when they are sent the result.
    ///
    /// # Errors
    /// If `buffer` is a slice that is out of range.
    pub fn attach<T: Element, I: Index>(&self, buffer: &Buffer<T, I>) -> Result<Remote<T>> {
        buffer.error.clone().map_or(Ok(()), Err)?;
        let attachment = self.attached.replace(self.attached.get() + 1);
        let held = Held::new(&buffer.storage, buffer.region().shifted(buffer.origin));
        self.attachments.borrow_mut().push((Exposed { attachment, element: &T::TYPE }, held));
        let (owner, element) = (self.world.rank(), fingerprint(T::TYPE));
        Ok(Remote::new(Place {
            window: self.id,
            owner,
            attachment,
            element,
            start: 0,
            len: buffer.len(),
            misfit: [0; 3],
        }))
    }

    /// Withdraws an attachment from the fences submitted from now on. Using it there fails the world.
    ///
    /// # Errors
    /// If it is not attached to this window on this rank.
    pub fn detach<T: Element>(&self, remote: Remote<T>) -> Result<()> {
        let (place, mut attachments) = (remote.0, self.attachments.borrow_mut());
        match attachments.binary_search_by_key(&place.attachment, |(exposed, _)| exposed.attachment) {
            Ok(index) if (place.window, place.owner) == (self.id, self.world.rank()) => {
                attachments.remove(index);
                Ok(())
            }
            _ => Err(Error::usage(format_args!("cannot detach {remote:?}: it is not attached to this window here"))),
        }
    }
}

impl Drop for Window {
    /// Accesses with no fence are reported when the rank ends, so as not to hide an earlier cause.
    fn drop(&mut self) {
        self.world.shared.unfenced.borrow_mut().append(&mut self.epoch.lock());
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "window {} of {:?}", self.id[1], self.world)
    }
}

impl<'g> Handler<'g> {
    /// Has the window's next fence copy `from` into `to`, as `from` was before that fence. Until the
    /// fence is submitted, any other use of `to` is refused. Gets into the same elements land in order.
    #[track_caller]
    pub fn get<T: Element, I: Index>(&self, window: &Window, from: Remote<T>, to: Write<'g, T, I>) -> Command<'g> {
        self.access(window, Call::new(Kind::Get, 0, from.len()), from, to.slot())
    }

    /// Has the window's next fence copy `from` into `to`. Until the fence is submitted, writing `from`
    /// is refused. If another put or an accumulate of that fence overlaps `to`, the world fails.
    #[track_caller]
    pub fn put<T: Element, I: Index>(&self, window: &Window, from: Read<'g, T, I>, to: Remote<T>) -> Command<'g> {
        self.access(window, Call::new(Kind::Put, 0, to.len()), to, from.slot())
    }

    /// As [`Handler::put`], but combines `from` with what `to` holds. Accumulates may overlap each
    /// other; they apply in order of rank, and then of submission.
    #[track_caller]
    pub fn accumulate<T: Number, Op: Builtin<T>, I: Index>(
        &self,
        window: &Window,
        _operator: Op,
        from: Read<'g, T, I>,
        to: Remote<T>,
    ) -> Command<'g> {
        self.access(window, Call::new(Kind::Accumulate, 0, to.len()).with_operator(Op::OPERATOR), to, from.slot())
    }

    #[track_caller]
    fn access<T: Element>(&self, window: &Window, call: Call, remote: Remote<T>, slot: usize) -> Command<'g> {
        remote.check(window.id, self.len_of(slot)).unwrap_or_else(|error| self.refuse(error));
        let (Place { owner, attachment, start, .. }, kind) = (remote.0, call.kind());
        self.check_rank(&window.world, "owner", owner);
        let local = {
            let instruction = self.instruction();
            Held::new(instruction.operands[slot].storage(), instruction.region(slot))
        };
        self.withdraw(slot);
        let access = Access {
            call,
            origin: Origin::here::<T>(),
            owner,
            attachment,
            offset: start.saturating_mul(size_of::<T>()),
        };
        let (label, epoch) = (Label::here(kind.name()), window.epoch.clone());
        let mut errand = self.errand(&window.world, None);
        errand.commit = Some(Box::new(move || {
            let _claim = Claim::new(&local.0, local.1, Pending::mode(kind), label);
            epoch.lock().push(Pending { access, local, _claim });
        }));
        self.communicate(kind, errand, &[])
    }

    /// Carries out all ranks' gets, puts and accumulates since the window's last fence. This is a
    /// collective. It reads and writes all that this rank exposes, so later commands see the results.
    #[track_caller]
    pub fn fence(&self, window: &Window) -> Command<'g> {
        let (attachments, pending) = (window.attachments.borrow(), window.epoch.lock());
        let exposed = attachments.iter().map(|(_, held)| (held, Mode::Write));
        let local = pending.iter().map(|pending| (&pending.local, Pending::mode(pending.access.call.kind())));
        let declare = |(Held(storage, region), mode): (&Held, Mode)| {
            let instruction = &mut *self.instruction();
            let slot =
                instruction.declare(storage, region.start, Region::of(region.extent()), mode, self.device().space());
            self.slot_of(slot, instruction.operands[slot].space, storage.memory)
        };
        let slots: Vec<_> = exposed.chain(local).map(declare).collect();

        let exposed = attachments.iter().map(|(exposed, _)| *exposed).collect();
        let work =
            comm::Work::Fence(Epoch { exposed, accesses: pending.iter().map(|pending| pending.access).collect() });
        let mut errand =
            self.errand(&window.world, Some((Call::new(Kind::Fence, window.id[1], 0), Origin::here::<u8>(), work)));
        let epoch = window.epoch.clone();
        errand.commit = Some(Box::new(move || epoch.lock().clear()));
        self.communicate(Kind::Fence, errand, &slots)
    }
}
