//! Commands that run the user's own code on a host thread.

use std::marker::PhantomData;

use super::{Accessor, Command, Handler, View, ViewMut};
use crate::device::DeviceKind;
use crate::kernel::Write;
use crate::model::{Binding, Element, Index, Result};
use crate::plan::{self, Native, TaskContext, TaskKind, Work};

/// A running task's way to its accessors.
pub struct Task<'g> {
    /// Valid while the task is borrowed; it is never handed out by value.
    context: *const TaskContext<'static>,
    /// The accessors are in host memory.
    on_host: bool,
    _brand: PhantomData<fn(&'g ()) -> &'g ()>,
}

impl<'g> Handler<'g> {
    /// Runs Rust code that sees its accessors in host memory, through [`Task::slice`] and
    /// [`Task::view`]. It may block. An error or a panic fails the command.
    ///
    /// ```
    /// # use syclet::prelude::*;
    /// # let queue = Queue::new()?;
    /// let values = Buffer::from(vec![3, 1, 2]);
    /// queue.submit(|h| {
    ///     let mut values = h.read_write(&values);
    ///     h.host_task(move |t| {
    ///         t.slice_mut(&mut values).sort();
    ///         Ok(())
    ///     })
    /// })?;
    /// assert_eq!(values.to_vec()?, [1, 2, 3]);
    /// # Ok::<(), syclet::Error>(())
    /// ```
    #[inline]
    pub fn host_task(&self, mut task: impl FnMut(&Task<'g>) -> Result<()> + Send + 'g) -> Command<'g> {
        self.task("host_task", TaskKind::Host, move |context| task(&Task::new(context, true)))
    }

    /// Runs Rust code that gets the device's own pointers to finished data, through [`Task::ptr`] and
    /// [`Task::ptr_mut`], with the device current on its thread. It may block, and must have finished
    /// with the pointers when it returns.
    pub fn native_task(&self, task: impl FnMut(&Task<'g>) -> Result<()> + Send + 'g) -> Command<'g> {
        self.device_task("native_task", TaskKind::Native, task)
    }

    /// Runs Rust code that enqueues work on the stream in [`Task::native`], with the device's own
    /// pointers. The data may not be ready yet, but will be when the stream gets there. It should not
    /// block. The command is finished when the stream has passed what it enqueued.
    pub fn stream_task(&self, task: impl FnMut(&Task<'g>) -> Result<()> + Send + 'g) -> Command<'g> {
        self.device_task("stream_task", TaskKind::Stream, task)
    }

    fn device_task(
        &self,
        name: &'static str,
        kind: TaskKind,
        mut task: impl FnMut(&Task<'g>) -> Result<()> + Send + 'g,
    ) -> Command<'g> {
        let device = self.device().clone();
        self.task(name, kind, move |context| {
            device.make_current()?;
            task(&Task::new(context, device.kind() == DeviceKind::Cpu))
        })
    }

    #[inline]
    fn task(
        &self,
        name: &'static str,
        kind: TaskKind,
        body: impl FnMut(&TaskContext<'_>) -> Result<()> + Send + 'g,
    ) -> Command<'g> {
        // SAFETY: the group's closure works for every `'g`, so what it captures for `'g` is either
        // `'static` or an accessor, which borrows nothing.
        self.command(name, Work::Task(unsafe { plan::Task::new(kind, body) }))
    }
}

impl<'g> Task<'g> {
    #[inline]
    fn new(context: &TaskContext<'_>, on_host: bool) -> Self {
        Self { context: std::ptr::from_ref(context).cast(), on_host, _brand: PhantomData }
    }

    #[inline]
    pub(super) fn context(&self) -> &TaskContext<'_> {
        // SAFETY: a task is made for one call, by the caller that holds the context.
        unsafe { &*self.context }
    }

    #[inline]
    fn binding<T, I>(&self, accessor: &impl Accessor<'g, T, I>) -> &Binding {
        &self.context().bindings[accessor.slot_number()]
    }

    #[inline]
    #[track_caller]
    fn on_host<T, I>(&self, accessor: &impl Accessor<'g, T, I>) -> &Binding {
        assert!(self.on_host, "this task's data is in device memory: use `ptr` or `ptr_mut`, or a host_task");
        self.binding(accessor)
    }

    /// The accessor's elements, indexed as in a kernel.
    ///
    /// # Panics
    /// If they are in device memory.
    #[inline]
    #[track_caller]
    pub fn view<'a, T: Element, I: Index>(&'a self, accessor: &'a impl Accessor<'g, T, I>) -> View<'a, T, I> {
        // SAFETY: the graph keeps writers away while the task runs, no other accessor of the command
        // writes here, and this one is borrowed.
        unsafe { View::new(self.on_host(accessor)) }
    }

    /// The accessor's elements, mutably.
    ///
    /// # Panics
    /// If they are in device memory.
    #[inline]
    #[track_caller]
    pub fn view_mut<'a, T: Element, I: Index>(&'a self, accessor: &'a mut Write<'g, T, I>) -> ViewMut<'a, T, I> {
        // SAFETY: the graph keeps all others away while the task runs, no other accessor of the
        // command overlaps this one, and it is borrowed mutably.
        unsafe { ViewMut::new(self.on_host(accessor)) }
    }

    /// The accessor's elements as a slice, from its first.
    ///
    /// # Panics
    /// If they are in device memory, or there are gaps between their rows.
    #[inline]
    #[track_caller]
    pub fn slice<'a, T: Element, I: Index>(&'a self, accessor: &'a impl Accessor<'g, T, I>) -> &'a [T] {
        self.view(accessor).as_slice().expect("there are gaps between the rows: use `view`")
    }

    /// The accessor's elements as a mutable slice, from its first.
    ///
    /// # Panics
    /// As for [`Task::slice`].
    #[inline]
    #[track_caller]
    pub fn slice_mut<'a, T: Element, I: Index>(&'a self, accessor: &'a mut Write<'g, T, I>) -> &'a mut [T] {
        self.view_mut(accessor).into_slice().expect("there are gaps between the rows: use `view_mut`")
    }

    /// The address of the accessor's first element: on the device in a native or stream task, and on
    /// the host in a host task. It is valid until the command finishes.
    pub fn ptr<T: Element, I: Index>(&self, accessor: &impl Accessor<'g, T, I>) -> *const T {
        self.binding(accessor).span().ptr.cast()
    }

    /// As [`Task::ptr`], for writing.
    pub fn ptr_mut<T: Element, I: Index>(&self, accessor: &mut Write<'g, T, I>) -> *mut T {
        self.ptr(accessor).cast_mut()
    }

    /// The accessor's length on each axis.
    pub fn shape<T: Element, I: Index>(&self, accessor: &impl Accessor<'g, T, I>) -> I {
        I::from_axes(self.binding(accessor).region.extent())
    }

    /// How many elements apart neighbours are on each axis. A matrix's first is its leading dimension.
    pub fn strides<T: Element, I: Index>(&self, accessor: &impl Accessor<'g, T, I>) -> I {
        let [plane, row] = self.binding(accessor).stride;
        I::from_axes([plane, row, 1])
    }

    /// The stream that a stream task enqueues its work on.
    ///
    /// # Panics
    /// In any other kind of task.
    #[track_caller]
    pub fn native(&self) -> Native {
        self.context().native.expect("only a stream_task has a stream")
    }
}
