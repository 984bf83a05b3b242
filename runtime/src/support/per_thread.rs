//! Typed access to the runtime's [state for each kernel thread](crate::sys::thread_state).
#![allow(unsafe_code)]

pub(crate) use crate::sys::thread_state::Word;

use crate::sys::thread_state;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::Arc;

/// A type of which each kernel thread may have one current value. A task sees that of its worker.
///
/// The one thread of a forked child has none, whatever it had in the parent.
pub(crate) trait PerThread: Sized + 'static {
    /// Null, or from `Arc::into_raw`. No other type names the same word.
    const WORD: Word;

    /// Calls `f` with the calling thread's value. `f` must not park, or replace the value.
    #[inline(always)]
    fn with_current<R>(f: impl FnOnce(Option<&Arc<Self>>) -> R) -> R {
        let pointer = thread_state::load(Self::WORD).cast::<Self>();
        // SAFETY: the word owns a reference, which only this thread gives up, and not during `f`.
        // The count is left as it was.
        let value =
            (!pointer.is_null()).then(|| ManuallyDrop::new(unsafe { Arc::from_raw(pointer) }));
        f(value.as_deref())
    }

    /// Sets the calling thread's value, and returns the previous one.
    fn replace_current(value: Option<Arc<Self>>) -> Option<Arc<Self>> {
        let new = value.map_or(ptr::null(), Arc::into_raw);
        let previous = thread_state::replace(Self::WORD, new.cast()).cast::<Self>();
        // SAFETY: this takes back the reference that the word owned.
        (!previous.is_null()).then(|| unsafe { Arc::from_raw(previous) })
    }
}

/// Makes `value` the calling thread's until the result is dropped.
pub(crate) fn enter<T: PerThread>(value: Option<Arc<T>>) -> Entered<T> {
    Entered {
        outer: T::replace_current(value),
        not_send: PhantomData,
    }
}

/// See [`enter`].
#[must_use]
pub(crate) struct Entered<T: PerThread> {
    outer: Option<Arc<T>>,
    not_send: PhantomData<*const ()>,
}

impl<T: PerThread> Drop for Entered<T> {
    fn drop(&mut self) {
        T::replace_current(self.outer.take());
    }
}
