//! Values that a recorded kernel takes afresh at each launch.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::capture::{Capture, Packer};
use super::cpu::{Folder, Frame};
use super::launch::Launch;
use super::stage::Raw;
use crate::model::Element;

/// A value that can change between the launches of a recorded graph. Clones share it.
///
/// A kernel reads it as `param.get()`, and sees what it held when the kernel was submitted or its
/// graph was launched.
#[derive(Clone, Default)]
pub struct Param<T>(Arc<Mutex<T>>);

impl<T: Element> Param<T> {
    /// Makes a parameter that holds `value`.
    pub fn new(value: T) -> Self {
        Self(Arc::new(Mutex::new(value)))
    }

    /// What it holds now.
    pub fn get(&self) -> T {
        *self.0.lock()
    }

    /// Changes it for later submissions and launches.
    pub fn set(&self, value: T) {
        *self.0.lock() = value;
    }
}

impl<T: Element + fmt::Debug> fmt::Debug for Param<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Param").field(&self.get()).finish()
    }
}

/// The cell of a parameter, with its type forgotten.
pub(super) trait Cell: Send + Sync {
    fn sample(&self, words: &mut [u64]);
}

impl<T: Element> Cell for Mutex<T> {
    fn sample(&self, words: &mut [u64]) {
        bytemuck::cast_slice_mut(words)[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&*self.lock()));
    }
}

/// A kernel's parameters, each with its first word. They are behind one pointer, since most kernels have none.
pub(super) type Cells = Option<Arc<Vec<(usize, Arc<dyn Cell>)>>>;

/// What `param.get()` captures.
pub struct Sampled<T>(Param<T>);

/// Captures `param.get()`.
pub fn sampled<T: Element>(param: &Param<T>) -> Sampled<T> {
    Sampled(param.clone())
}

impl<T: Element> Capture<'_> for Sampled<T> {
    const WORDS: usize = T::WORDS;
    type View<Rule> = T;

    fn pack(self, packer: &mut Packer) {
        let word = packer.next;
        self.0.get().pack(packer);
        Arc::make_mut(packer.cells.get_or_insert_default()).push((word, self.0.0));
    }

    fn declare(folders: &mut Vec<Folder>) -> Raw {
        T::declare(folders)
    }

    #[inline(always)]
    unsafe fn bind<Rule>(frame: &mut Frame) -> T {
        // SAFETY: the caller's promise.
        unsafe { frame.value() }
    }
}

impl Launch {
    /// Whether it has any parameters to sample.
    pub fn has_params(&self) -> bool {
        self.cells.is_some()
    }

    /// Takes the present value of each [`Param`]. What [`Self::refine`] decided still holds.
    pub fn resample(&mut self) {
        for (word, cell) in self.cells.iter().flat_map(|cells| cells.iter()) {
            cell.sample(&mut self.words[*word..]);
        }
    }
}
