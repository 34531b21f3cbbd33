//! Commands that pass data from one rank to another.

use super::{Command, Handler, World};
use crate::comm::{self, Call, Kind, Origin};
use crate::exec::Slot;
use crate::kernel::{Read, Write};
use crate::model::{Element, Error, Index, Mode};

impl<'g> Handler<'g> {
    /// Sends the elements of `from`, row by row, to rank `to`, which may be this one. With `None`, as
    /// at the edge of a domain, it does nothing.
    ///
    /// Messages to one rank with one `tag` arrive in submission order. A send never holds up a later
    /// write of its source for long: if the receiver is not ready, the message goes from a copy.
    ///
    /// ```
    /// # use syclet::prelude::*;
    /// World::run(3, |world| {
    ///     let queue = Queue::for_rank(world)?;
    ///     let (rank, size) = (world.rank(), world.size());
    ///     let x = Buffer::from([rank]);
    ///     queue.submit(|h| h.send(world, (rank + 1) % size, 0, h.read(&x)))?;
    ///     queue.submit(|h| h.receive(world, (rank + size - 1) % size, 0, h.write(&x)))?;
    ///     assert_eq!(x.to_vec()?, [(rank + size - 1) % size]);
    ///     Ok(())
    /// })
    /// # .unwrap();
    /// ```
    #[inline]
    #[track_caller]
    pub fn send<T: Element, I: Index>(
        &self,
        world: &World,
        to: impl Into<Option<usize>>,
        tag: u32,
        from: Read<'g, T, I>,
    ) -> Command<'g> {
        self.message::<T>(world, Kind::Send, to.into(), tag, &[self.data(from.slot(), Mode::Read)])
    }

    /// Receives the next message with `tag` from rank `from` into `to`, row by row. With `None` it does
    /// nothing.
    ///
    /// A shorter message leaves the remaining elements as they were. One that is longer, or of another
    /// element type, fails the world.
    #[inline]
    #[track_caller]
    pub fn receive<T: Element, I: Index>(
        &self,
        world: &World,
        from: impl Into<Option<usize>>,
        tag: u32,
        to: Write<'g, T, I>,
    ) -> Command<'g> {
        self.message::<T>(world, Kind::Receive, from.into(), tag, &[self.data(to.slot(), Mode::Write)])
    }

    /// As [`Handler::receive`], and sets the one element of `count` to how many elements came.
    #[track_caller]
    pub fn receive_counted<T: Element, I: Index>(
        &self,
        world: &World,
        from: impl Into<Option<usize>>,
        tag: u32,
        to: Write<'g, T, I>,
        count: Write<'g, usize>,
    ) -> Command<'g> {
        let len = self.len_of(count.slot());
        if len != 1 {
            self.refuse(Error::usage(format_args!("the count is one element, not {len}")));
        }
        let Some(from) = from.into() else {
            self.withdraw(to.slot());
            return self.fill(count, 0);
        };
        let slots = [self.data(to.slot(), Mode::Write), self.host_data(count.slot(), Mode::Overwrite)];
        self.message::<T>(world, Kind::Receive, Some(from), tag, &slots)
    }

    #[inline]
    #[track_caller]
    fn message<T: Element>(
        &self,
        world: &World,
        kind: Kind,
        peer: Option<usize>,
        tag: u32,
        slots: &[Slot],
    ) -> Command<'g> {
        let (data, origin) = (slots[0].binding as usize, Origin::here::<T>());
        let operation = peer.filter(|&peer| self.check_rank(world, "peer", peer)).map(|peer| {
            (Call::new(kind, tag, self.len_of(data)), origin, comm::Work::Message { peer, element: size_of::<T>() })
        });
        if operation.is_none() {
            self.withdraw(data);
        }
        self.communicate(kind, self.errand(world, operation), slots)
    }
}
