//! Storage of which each task has its own copy.

use crate::task::locals;
use std::cell::{Cell, RefCell};
use std::{error, fmt, ptr};

/// Declares statics of which each task has its own copy, in the syntax of [`thread_local!`].
///
/// Unlike a `thread_local!`, each is fresh in every task and dropped as that ends, in every mode.
/// Each is a [`LocalKey`](crate::thread::LocalKey).
///
/// ```
/// # use sapwood_runtime as sapwood;
/// use std::cell::Cell;
///
/// sapwood::task_local!(static DEPTH: Cell<u32> = const { Cell::new(0) });
///
/// DEPTH.set(3);
/// assert_eq!(sapwood::thread::spawn(|| DEPTH.get()).join().unwrap(), 0);
/// assert_eq!(DEPTH.get(), 3);
/// ```
#[macro_export]
macro_rules! task_local {
    // In this edition an `expr` fragment also matches a `const` block.
    ($($(#[$attribute:meta])* $visibility:vis static $name:ident: $type:ty = $init:expr);* $(;)?) => {
        $(
            $(#[$attribute])*
            $visibility static $name: $crate::thread::LocalKey<$type> = $crate::thread::LocalKey::new(|| $init);
        )*
    };
}

/// The task's value has been dropped, or is being dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AccessError;

impl fmt::Display for AccessError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the task-local has already been destroyed")
    }
}

impl error::Error for AccessError {}

/// The key to a value that [`task_local!`](crate::task_local) declared.
///
/// A task makes its value on first use. It drops its values, newest first, after its closure has
/// ended and before it can be joined. Initialisers and destructors may park.
pub struct LocalKey<T: 'static> {
    init: fn() -> T,
}

impl<T: 'static> LocalKey<T> {
    #[doc(hidden)]
    pub const fn new(init: fn() -> T) -> LocalKey<T> {
        LocalKey { init }
    }

    /// Calls `f` with the calling task's value. `f` may park.
    ///
    /// # Panics
    ///
    /// Where [`try_with`](LocalKey::try_with) would fail.
    #[track_caller]
    pub fn with<F, R>(&'static self, f: F) -> R
    where
        F: FnOnce(&T) -> R,
    {
        self.try_with(f)
            .expect("a task-local was used during or after its destruction")
    }

    /// Like [`with`](LocalKey::with), for destructors.
    ///
    /// # Errors
    ///
    /// If the task is ending and has begun to drop this value.
    pub fn try_with<F, R>(&'static self, f: F) -> Result<R, AccessError>
    where
        F: FnOnce(&T) -> R,
    {
        self.access(self.init, f)
    }

    fn access<R>(
        &'static self,
        init: impl FnOnce() -> T,
        f: impl FnOnce(&T) -> R,
    ) -> Result<R, AccessError> {
        locals::with(ptr::from_ref(self).addr(), init, f).ok_or(AccessError)
    }

    /// Stores `new` without running the initialiser: as the first value, or else by `overwrite`.
    #[track_caller]
    fn store(&'static self, new: T, overwrite: impl FnOnce(&T, T)) {
        let new = Cell::new(Some(new));
        let first = || new.take().expect("a value is initialised once");
        let stored = self.access(first, |value| new.take().map(|new| overwrite(value, new)));
        stored.expect("a task-local was set during or after its destruction");
    }
}

impl<T: 'static> LocalKey<Cell<T>> {
    /// Sets the task's value, without running the initialiser.
    #[track_caller]
    pub fn set(&'static self, value: T) {
        self.store(Cell::new(value), |cell, new| cell.set(new.into_inner()));
    }

    /// A copy of the task's value.
    #[track_caller]
    pub fn get(&'static self) -> T
    where
        T: Copy,
    {
        self.with(Cell::get)
    }

    /// Takes the task's value and leaves the default.
    #[track_caller]
    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.with(Cell::take)
    }

    /// Sets the task's value and returns the previous one.
    #[track_caller]
    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }
}

/// Each of these panics if it conflicts with a borrow that is still held, as [`RefCell`] does.
impl<T: 'static> LocalKey<RefCell<T>> {
    /// Calls `f` with the task's value, borrowed.
    #[track_caller]
    pub fn with_borrow<F, R>(&'static self, f: F) -> R
    where
        F: FnOnce(&T) -> R,
    {
        self.with(|cell| f(&cell.borrow()))
    }

    /// Calls `f` with the task's value, borrowed mutably.
    #[track_caller]
    pub fn with_borrow_mut<F, R>(&'static self, f: F) -> R
    where
        F: FnOnce(&mut T) -> R,
    {
        self.with(|cell| f(&mut cell.borrow_mut()))
    }

    /// Sets the task's value, without running the initialiser.
    #[track_caller]
    pub fn set(&'static self, value: T) {
        self.store(RefCell::new(value), |cell, new| {
            drop(cell.replace(new.into_inner()))
        });
    }

    /// Takes the task's value and leaves the default.
    #[track_caller]
    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.with(RefCell::take)
    }

    /// Sets the task's value and returns the previous one.
    #[track_caller]
    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }
}

impl<T: 'static> fmt::Debug for LocalKey<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalKey").finish_non_exhaustive()
    }
}
