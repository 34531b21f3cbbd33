//! Loom's threads and locks, in the shape that `standby.rs` expects.
//!
//! Loom has no clock. A nap ends at once. A long sleep ends only when it is notified, or else at once,
//! as `LINGERS` says. The clock leaps each time that it is read, so nothing is ever still alert.

use real::cell::Cell;
use real::ops::{Deref, DerefMut};
use real::time::Duration;

real::thread_local! {
    pub static LINGERS: Cell<bool> = const { Cell::new(false) };
    static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

#[derive(Default)]
pub struct Mutex<T>(loom::sync::Mutex<T>);

pub struct MutexGuard<'a, T>(&'a Mutex<T>, Option<loom::sync::MutexGuard<'a, T>>);

impl<T> Mutex<T> {
    pub fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard(self, Some(self.0.lock().unwrap()))
    }
}

impl<T> MutexGuard<'_, T> {
    pub fn unlocked<R>(guard: &mut Self, work: impl FnOnce() -> R) -> R {
        guard.1 = None;
        let result = work();
        *guard = guard.0.lock();
        result
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.1.as_ref().unwrap()
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.1.as_mut().unwrap()
    }
}

#[derive(Default)]
pub struct Condvar(loom::sync::Condvar);

pub struct Wake(bool);

impl Wake {
    pub fn timed_out(&self) -> bool {
        self.0
    }
}

impl Condvar {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn notify_one(&self) {
        self.0.notify_one();
    }

    pub fn wait_for<T>(&self, guard: &mut MutexGuard<'_, T>, limit: Duration) -> Wake {
        let times_out = limit < Duration::from_secs(1) || !LINGERS.get();
        if times_out {
            MutexGuard::unlocked(guard, || {});
        } else {
            guard.1 = Some(self.0.wait(guard.1.take().unwrap()).unwrap());
        }
        Wake(times_out)
    }
}

pub mod thread {
    pub use loom::thread::yield_now;
    pub use real::thread::park_timeout;

    /// Ignores the name and the size of stack.
    #[derive(Default)]
    pub struct Builder;

    impl Builder {
        pub fn new() -> Self {
            Self
        }

        pub fn name(self, _: String) -> Self {
            self
        }

        pub fn stack_size(self, _: usize) -> Self {
            self
        }

        pub fn spawn(self, body: impl FnOnce() + 'static) -> real::io::Result<loom::thread::JoinHandle<()>> {
            Ok(loom::thread::spawn(body))
        }
    }
}

pub mod time {
    pub use real::time::Duration;

    #[derive(Clone, Copy, PartialEq, PartialOrd)]
    pub struct Instant(Duration);

    impl Instant {
        pub fn now() -> Self {
            super::NOW.set(super::NOW.get() + Duration::from_secs(1));
            Self(super::NOW.get())
        }

        pub fn elapsed(&self) -> Duration {
            Self::now() - *self
        }
    }

    impl real::ops::Add<Duration> for Instant {
        type Output = Self;

        fn add(self, later: Duration) -> Self {
            Self(self.0 + later)
        }
    }

    impl real::ops::Sub for Instant {
        type Output = Duration;

        fn sub(self, earlier: Self) -> Duration {
            self.0 - earlier.0
        }
    }
}
