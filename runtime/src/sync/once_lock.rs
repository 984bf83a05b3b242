//! `OnceLock`: std's cell for the value, and our `Once` for the waiting.

use std::fmt;

use super::Once;
use crate::{Deadline, WaitError};

/// A value that is set one time, as [`std::sync::OnceLock`]. The initialiser may park.
///
/// Sharing one needs a value that can be both sent and shared:
///
/// ```compile_fail,E0277
/// static CELL: sapwood_runtime::sync::OnceLock<std::cell::Cell<u8>> =
///     sapwood_runtime::sync::OnceLock::new();
/// ```
pub struct OnceLock<T> {
    once: Once,
    /// Set only from inside `once`, with a finished value, so it never blocks.
    value: std::sync::OnceLock<T>,
}

impl<T> OnceLock<T> {
    /// Makes an empty cell.
    #[must_use]
    pub const fn new() -> Self {
        Self {
            once: Once::new(),
            value: std::sync::OnceLock::new(),
        }
    }

    /// The value, if it has been set. Never waits.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        let value = self.value.get();
        crate::wait::polled(value.is_some());
        value
    }

    /// The value, for changing, if it has been set.
    pub fn get_mut(&mut self) -> Option<&mut T> {
        self.value.get_mut()
    }

    /// Waits until somebody sets the value.
    pub fn wait(&self) -> &T {
        self.once.wait_force();
        self.filled()
    }

    /// [`wait`](Self::wait), unless `limit` or the enclosing deadline passes, or the task is
    /// cancelled.
    pub fn wait_within(&self, limit: impl Into<Deadline>) -> Result<&T, WaitError> {
        self.once.wait_force_within(limit)?;
        Ok(self.filled())
    }

    /// Sets the value, or hands `value` back if the cell has one. Waits for an initialiser that is
    /// running.
    pub fn set(&self, value: T) -> Result<(), T> {
        let mut unused = Some(value);
        self.once
            .call_once_force(|_| unused = unused.take().and_then(|v| self.value.set(v).err()));
        unused.map_or(Ok(()), Err)
    }

    /// The value, made by `f` if there is none yet. If `f` panics the cell stays empty.
    #[inline]
    pub fn get_or_init<F: FnOnce() -> T>(&self, f: F) -> &T {
        self.get().unwrap_or_else(|| {
            self.once.call_once_force(|_| _ = self.value.set(f()));
            self.filled()
        })
    }

    /// [`get_or_init`](Self::get_or_init) that stops waiting for another caller's initialiser when
    /// `limit` or the enclosing deadline passes, or the task is cancelled. `limit` does not bound
    /// `f`.
    pub fn get_or_init_within(
        &self,
        limit: impl Into<Deadline>,
        f: impl FnOnce() -> T,
    ) -> Result<&T, WaitError> {
        self.once
            .call_once_force_within(limit, |_| _ = self.value.set(f()))?;
        Ok(self.filled())
    }

    /// Gives up the cell for its value.
    pub fn into_inner(self) -> Option<T> {
        self.value.into_inner()
    }

    /// Takes the value out, so that the cell can be set again.
    pub fn take(&mut self) -> Option<T> {
        std::mem::take(self).into_inner()
    }

    fn filled(&self) -> &T {
        self.get()
            .expect("a completed initialiser has set the value")
    }
}

impl<T> Default for OnceLock<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> From<T> for OnceLock<T> {
    fn from(value: T) -> Self {
        let cell = Self::new();
        cell.get_or_init(|| value);
        cell
    }
}

impl<T: Clone> Clone for OnceLock<T> {
    fn clone(&self) -> Self {
        self.get().cloned().map_or_else(Self::new, Self::from)
    }
}

impl<T: PartialEq> PartialEq for OnceLock<T> {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl<T: Eq> Eq for OnceLock<T> {}

impl<T: fmt::Debug> fmt::Debug for OnceLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}
