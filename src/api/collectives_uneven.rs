//! Collectives in which the ranks have different numbers of elements.
//!
//! The parts lie side by side, in rank order. A buffer may be longer than the counts call for, and
//! its remaining elements are left alone.

use super::collectives::Arguments;
use super::{Command, Handler, World};
use crate::comm::{self, Call, Kind};
use crate::kernel::{Read, Write};
use crate::model::{Element, Error, Index, Mode, Number};

/// One count for each rank: a slice, array or vector of `usize`; or a [`Read`] accessor of `usize`,
/// `u64`, `i64`, `u32` or `i32`, whose values an earlier command may compute.
pub trait Counts<'g>: sealed::Counts {}

mod sealed {
    use crate::model::Scalar;

    pub enum Source {
        Given(Vec<usize>),
        Held(usize, Scalar),
    }

    pub trait Counts {
        fn source(self) -> Source;
    }
}
use sealed::Source;

macro_rules! counts {
    ($([$($parameters:tt)*] $given:ty),*; $($held:ty),*) => {
        $(impl<$($parameters)*> Counts<'_> for $given {}
        impl<$($parameters)*> sealed::Counts for $given {
            fn source(self) -> Source {
                Source::Given(self.to_vec())
            }
        })*
        $(impl<'g> Counts<'g> for Read<'g, $held> {}
        impl sealed::Counts for Read<'_, $held> {
            fn source(self) -> Source {
                Source::Held(self.slot(), <$held>::SCALAR)
            }
        })*
    };
}
counts! {
    [] &[usize], [] Vec<usize>, [] &Vec<usize>, [const N: usize] [usize; N], [const N: usize] &[usize; N];
    usize, u64, i64, u32, i32
}

impl<'g> Handler<'g> {
    /// As [`Handler::scatter`], with rank `r` getting `counts[r]` elements. All ranks give the same counts.
    #[track_caller]
    pub fn scatter_uneven<T: Element, I: Index, J: Index>(
        &self,
        world: &World,
        root: usize,
        counts: impl Counts<'g>,
        from: Read<'g, T, I>,
        to: Write<'g, T, J>,
    ) -> Command<'g> {
        let call = self.rooted(world, Kind::Scatter, root, to.slot());
        self.at_root(world, root, from.slot(), || ());
        self.uneven(Arguments::new::<T>(world, call, [from.slot(), to.slot()]), vec![counts.source()], from)
    }

    /// As [`Handler::gather`], with rank `r` giving `counts[r]` elements. All ranks give the same counts;
    /// where each knows only its own, all-gather them first.
    #[track_caller]
    pub fn gather_uneven<T: Element, I: Index, J: Index>(
        &self,
        world: &World,
        root: usize,
        counts: impl Counts<'g>,
        from: Read<'g, T, I>,
        to: Write<'g, T, J>,
    ) -> Command<'g> {
        let call = self.rooted(world, Kind::Gather, root, from.slot());
        self.at_root(world, root, to.slot(), || ());
        self.uneven(Arguments::new::<T>(world, call, [from.slot(), to.slot()]), vec![counts.source()], from)
    }

    /// As [`Handler::all_gather`], with rank `r` giving `counts[r]` elements. All ranks give the same counts.
    #[track_caller]
    pub fn all_gather_uneven<T: Element, I: Index, J: Index>(
        &self,
        world: &World,
        counts: impl Counts<'g>,
        from: Read<'g, T, I>,
        to: Write<'g, T, J>,
    ) -> Command<'g> {
        let call = Call::new(Kind::AllGather, 0, self.len_of(from.slot()));
        self.uneven(Arguments::new::<T>(world, call, [from.slot(), to.slot()]), vec![counts.source()], from)
    }

    /// As [`Handler::all_to_all`], sending `sent[r]` elements to rank `r` and getting `received[r]` from it.
    /// An `all_to_all` of `sent` gives `received`.
    #[track_caller]
    pub fn all_to_all_uneven<T: Element, I: Index, J: Index>(
        &self,
        world: &World,
        sent: impl Counts<'g>,
        from: Read<'g, T, I>,
        received: impl Counts<'g>,
        to: Write<'g, T, J>,
    ) -> Command<'g> {
        let call = Call::new(Kind::AllToAll, 0, self.len_of(from.slot()));
        self.uneven(
            Arguments::new::<T>(world, call, [from.slot(), to.slot()]),
            vec![sent.source(), received.source()],
            from,
        )
    }

    fn uneven<T: Element, I: Index>(
        &self,
        arguments: Arguments<'_>,
        sources: Vec<Source>,
        from: Read<'g, T, I>,
    ) -> Command<'g> {
        let (world, lens) = (arguments.world, arguments.slots.map(|slot| self.len_of(slot)));
        let (mut given, mut held, mut counts) = (Vec::new(), Vec::new(), Vec::new());
        for source in sources {
            let len = match source {
                Source::Given(list) => {
                    given.extend((list.len() == world.size()).then(|| list.clone()));
                    let len = list.len();
                    counts.push(comm::Counts::Given(list));
                    len
                }
                Source::Held(slot, scalar) => {
                    held.push(self.host_data(slot, Mode::Read));
                    counts.push(comm::Counts::Held(scalar));
                    self.len_of(slot)
                }
            };
            if len != world.size() {
                self.refuse(Error::usage(format_args!("there are {len} counts, for {} ranks", world.size())));
            }
        }

        let needs = (given.len() == counts.len())
            .then(|| comm::needs(&arguments.call, arguments.element, lens, world.rank(), &given));
        match needs.and_then(|needs| needs.map_err(|error| self.refuse(error)).ok()) {
            Some(needs) if needs == lens && world.size() == 1 => self.even(arguments, from),
            Some(needs) if needs[1] == lens[1] => self.collective(arguments, Mode::Overwrite, counts, &held),
            _ => self.collective(arguments, Mode::Write, counts, &held),
        }
    }
}
