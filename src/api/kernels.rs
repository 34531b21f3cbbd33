//! Commands that run on the queue's device.

use super::{Buffer, Command, Handler};
use crate::kernel::{ForEach, Launch, Read, Reducer, Reduction, Single, Write};
use crate::model::{Element, Error, Index, IntoRange, Mode, Region};
use crate::plan::Work;

impl<'g> Handler<'g> {
    /// Runs `kernel` once for each index of `range`: `n`, `a..b`, `[rows, columns]` or
    /// `[r0..r1, c0..c1]`. Items run in no particular order, and each writes only its own elements.
    #[inline]
    pub fn parallel_for<I: Index>(&self, range: impl IntoRange<I>, kernel: impl ForEach<'g, I>) -> Command<'g> {
        self.command("parallel_for", Work::Kernel(Launch::for_each(range.into_range(), kernel)))
    }

    /// Runs `kernel` once.
    #[inline]
    pub fn single_task(&self, kernel: impl Single<'g>) -> Command<'g> {
        self.command("single_task", Work::Kernel(Launch::single(kernel)))
    }

    /// Copies `from` into `to`, which has the same shape.
    #[inline]
    pub fn copy<T: Element, I: Index>(&self, from: Read<'g, T, I>, to: Write<'g, T, I>) -> Command<'g> {
        let [source, target] = [from.slot(), to.slot()].map(|slot| self.rebase(slot));
        if source != target {
            let [source, target] = [source, target].map(|region| I::from_axes(region.end));
            self.refuse(Error::usage(format_args!("the source has shape {source:?}, and the target {target:?}")));
        }
        self.command("copy", Work::Kernel(Launch::copy(target, from, to)))
    }

    /// Sets every element of `to` to `value`.
    #[inline]
    pub fn fill<T: Element, I: Index>(&self, to: Write<'g, T, I>, value: T) -> Command<'g> {
        self.command("fill", Work::Kernel(Launch::fill(self.rebase(to.slot()), to, value)))
    }

    /// Declares that the kernel combines values with `operator`, and that the result replaces the one
    /// element of `result`. The order of combining depends on the number of items alone.
    #[inline]
    pub fn reduction<T: Element, Op: Reducer<T>>(&self, result: &Buffer<T>, _operator: Op) -> Reduction<'g, T, Op> {
        Reduction::new(self.declare(result, Mode::Overwrite))
    }

    /// Has the binding in `slot` count from its first element, and returns its region.
    #[inline]
    pub(super) fn rebase(&self, slot: usize) -> Region {
        let instruction = &mut *self.instruction();
        instruction.operands[slot].origin = instruction.region(slot).start;
        let region = &mut instruction.bindings[slot].region;
        *region = Region::of(region.extent());
        *region
    }
}
