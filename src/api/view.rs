//! Elements in host memory, as guards and host tasks lend them.

use std::marker::PhantomData;
use std::ops;
use std::ptr::{NonNull, slice_from_raw_parts_mut};

use crate::model::{Binding, Element, Index};

/// Borrowed elements in host memory, indexed as the accessor or guard that they came from is.
#[derive(Clone, Copy)]
pub struct View<'a, T, I = usize> {
    binding: &'a Binding,
    _element: PhantomData<(&'a T, I)>,
}

/// Mutably borrowed elements in host memory.
pub struct ViewMut<'a, T, I = usize>(View<'a, T, I>, PhantomData<&'a mut T>);

impl<'a, T: Element, I: Index> View<'a, T, I> {
    /// # Safety
    /// For `'a`, the binding's region holds `T`s in host memory that nothing writes.
    #[inline]
    pub(super) unsafe fn new(binding: &'a Binding) -> Self {
        Self { binding, _element: PhantomData }
    }

    /// The length on each axis.
    pub fn shape(&self) -> I {
        I::from_axes(self.binding.region.extent())
    }

    /// All the elements, if no gap lies between the rows.
    #[inline]
    pub fn as_slice(&self) -> Option<&'a [T]> {
        // SAFETY: the promise made to `new`.
        self.whole().map(|elements| unsafe { &*elements })
    }

    /// Each run along the last axis, in order.
    pub fn rows(&self) -> impl Iterator<Item = &'a [T]> + use<'a, T, I> {
        // SAFETY: the promise made to `new`.
        self.raw_rows().map(|row| unsafe { &*row })
    }

    /// A copy of the elements, row by row.
    pub fn to_vec(&self) -> Vec<T> {
        let mut values = Vec::with_capacity(self.binding.region.len());
        self.rows().for_each(|row| values.extend_from_slice(row));
        values
    }

    #[inline]
    #[track_caller]
    pub(super) fn at(&self, index: I) -> &'a T {
        // SAFETY: the promise made to `new`.
        unsafe { &*self.element(index) }
    }

    #[inline]
    fn whole(&self) -> Option<*mut [T]> {
        let (span, len) = (self.binding.span(), self.binding.region.len());
        let first = if len == 0 { NonNull::dangling().as_ptr() } else { span.ptr.cast() };
        span.is_contiguous().then(|| slice_from_raw_parts_mut(first, len))
    }

    fn raw_rows(&self) -> impl Iterator<Item = *mut [T]> + use<T, I> {
        let (span, region) = (self.binding.span(), self.binding.region);
        let rows = span.rows().take(if region.is_empty() { 0 } else { usize::MAX });
        rows.map(move |row| slice_from_raw_parts_mut(row.cast(), region.extent()[2]))
    }

    #[inline]
    #[track_caller]
    fn element(&self, index: I) -> *mut T {
        let (axes, region) = (index.to_axes(0), &self.binding.region);
        let inside = (3 - I::DIMENSIONS..3).all(|axis| (region.start[axis]..region.end[axis]).contains(&axes[axis]));
        assert!(inside, "index {index:?} is out of bounds for {}", region.display(I::DIMENSIONS));
        self.binding.base.cast::<T>().wrapping_add(self.binding.offset(axes))
    }
}

impl<'a, T: Element, I: Index> ViewMut<'a, T, I> {
    /// # Safety
    /// For `'a`, the binding's region holds `T`s in host memory that nothing else uses.
    #[inline]
    pub(super) unsafe fn new(binding: &'a Binding) -> Self {
        Self(View { binding, _element: PhantomData }, PhantomData)
    }

    /// The same elements, for reading.
    pub fn view(&self) -> View<'_, T, I> {
        self.0
    }

    /// All the elements, if no gap lies between the rows.
    #[inline]
    pub fn into_slice(self) -> Option<&'a mut [T]> {
        // SAFETY: the promise made to `new`; the view is used up.
        self.0.whole().map(|elements| unsafe { &mut *elements })
    }

    /// Each run along the last axis, in order.
    pub fn rows_mut(&mut self) -> impl Iterator<Item = &mut [T]> {
        // SAFETY: the promise made to `new`; rows do not overlap, and the view is borrowed mutably.
        self.0.raw_rows().map(|row| unsafe { &mut *row })
    }

    #[inline]
    #[track_caller]
    pub(super) fn into_element(self, index: I) -> &'a mut T {
        // SAFETY: the promise made to `new`; the view is used up.
        unsafe { &mut *self.0.element(index) }
    }
}

impl<T: Element, I: Index> ops::Index<I> for View<'_, T, I> {
    type Output = T;

    #[inline]
    #[track_caller]
    fn index(&self, index: I) -> &T {
        self.at(index)
    }
}

impl<T: Element, I: Index> ops::Index<I> for ViewMut<'_, T, I> {
    type Output = T;

    #[inline]
    #[track_caller]
    fn index(&self, index: I) -> &T {
        self.0.at(index)
    }
}

impl<T: Element, I: Index> ops::IndexMut<I> for ViewMut<'_, T, I> {
    #[inline]
    #[track_caller]
    fn index_mut(&mut self, index: I) -> &mut T {
        ViewMut(self.0, PhantomData).into_element(index)
    }
}
