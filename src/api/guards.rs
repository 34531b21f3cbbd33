//! Reading and writing a buffer from the submitting program.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::{Buffer, View, ViewMut};
use crate::model::{Element, Index, Mode, Result, Space};
use crate::plan::{Instruction, Label};
use crate::runtime::Guard;

impl<T: Element, I: Index> Buffer<T, I> {
    /// Waits for the commands that write this range, and borrows its elements in host memory. Until
    /// the guard is dropped, submitting a command that writes them is an error.
    ///
    /// # Errors
    /// The first cause, if any of the values failed to be computed; or a guard of this thread is in
    /// the way. (Another thread's is waited for, unless that thread waits for one of this thread's.)
    #[track_caller]
    pub fn host_read(&self) -> Result<HostRead<T, I>> {
        Ok(HostRead(self.guard("host_read", Mode::Read, true)?, PhantomData))
    }

    /// Waits for the commands that use this range, and borrows its elements mutably in host memory.
    /// Until the guard is dropped, submitting a command that uses them is an error.
    ///
    /// # Errors
    /// As for [`Buffer::host_read`].
    #[track_caller]
    pub fn host_write(&self) -> Result<HostWrite<T, I>> {
        Ok(HostWrite(HostRead(self.writer("host_write", true)?, PhantomData)))
    }

    /// Waits for the commands that write this range, and copies out its elements, row by row.
    ///
    /// # Errors
    /// As for [`Buffer::host_read`].
    #[track_caller]
    pub fn to_vec(&self) -> Result<Vec<T>> {
        Ok(HostRead::<T, I>(self.guard("to_vec", Mode::Read, false)?, PhantomData).view().to_vec())
    }

    /// As [`Buffer::to_vec`]; but the last handle on a buffer that took over a vector gives that vector
    /// back, with no copy on the host.
    ///
    /// # Errors
    /// As for [`Buffer::host_read`].
    #[track_caller]
    pub fn into_vec(self) -> Result<Vec<T>> {
        let is_vector = |owner: &Box<dyn std::any::Any + Send + Sync>| owner.is::<Vec<T>>();
        if self.extent == self.storage.extent
            && self.storage.has_one_view()
            // A guard for writing lets the commands finish, and brings the values to the vector.
            && self.writer("into_vec", false).is_ok()
            && Arc::strong_count(&self.storage) == 1
            && let Some(vector) = self.storage.allocations.lock().extract_if(.., |owner| is_vector(owner)).next()
        {
            return Ok(*vector.downcast().expect("its type was checked"));
        }
        self.to_vec()
    }

    #[track_caller]
    fn writer(&self, kind: &'static str, held: bool) -> Result<Guard> {
        // A writer that fails spoils its whole range, so find out as a reader first.
        drop(self.guard(kind, Mode::Read, false)?);
        self.guard(kind, Mode::Write, held)
    }

    #[track_caller]
    fn guard(&self, kind: &'static str, mode: Mode, held: bool) -> Result<Guard> {
        self.error.clone().map_or(Ok(()), Err)?;
        let mut request = Instruction::new(Label::here(kind));
        request.declare(&self.storage, self.origin, self.region(), mode, Space::HOST);
        Guard::acquire(request, held)
    }
}

/// A buffer's elements, borrowed for reading. In one dimension it is a slice; in more it is indexed
/// by arrays. It stays on the thread that asked for it.
pub struct HostRead<T, I = usize>(Guard, PhantomData<*const (T, I)>);

/// A buffer's elements, borrowed for writing. It is used as [`HostRead`] is.
pub struct HostWrite<T, I = usize>(HostRead<T, I>);

impl<T: Element, I: Index> HostRead<T, I> {
    /// The elements, with their shape and their rows.
    pub fn view(&self) -> View<'_, T, I> {
        // SAFETY: while the guard lives these elements are valid in host memory, and nothing else writes them.
        unsafe { View::new(self.0.binding()) }
    }
}

impl<T: Element, I: Index> HostWrite<T, I> {
    /// The elements, with their shape and their rows.
    pub fn view(&self) -> View<'_, T, I> {
        self.0.view()
    }

    /// The elements, mutably.
    pub fn view_mut(&mut self) -> ViewMut<'_, T, I> {
        // SAFETY: while the guard lives nothing else uses these elements, and this borrows it mutably.
        unsafe { ViewMut::new(self.0.0.binding()) }
    }
}

macro_rules! readable {
    ($($guard:ident)*) => {$(
        impl<T: Element> Deref for $guard<T> {
            type Target = [T];

            #[inline]
            fn deref(&self) -> &[T] {
                self.view().as_slice().expect("one dimension is contiguous")
            }
        }

        impl<T: Element, const N: usize> std::ops::Index<[usize; N]> for $guard<T, [usize; N]>
        where
            [usize; N]: Index,
        {
            type Output = T;

            #[inline]
            #[track_caller]
            fn index(&self, index: [usize; N]) -> &T {
                self.view().at(index)
            }
        }

        impl<T: Element + fmt::Debug, I: Index> fmt::Debug for $guard<T, I> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_list().entries(self.view().rows().flatten()).finish()
            }
        }
    )*};
}
readable!(HostRead HostWrite);

impl<T: Element> DerefMut for HostWrite<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        self.view_mut().into_slice().expect("one dimension is contiguous")
    }
}

impl<T: Element, const N: usize> std::ops::IndexMut<[usize; N]> for HostWrite<T, [usize; N]>
where
    [usize; N]: Index,
{
    #[inline]
    #[track_caller]
    fn index_mut(&mut self, index: [usize; N]) -> &mut T {
        self.view_mut().into_element(index)
    }
}
