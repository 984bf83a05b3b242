//! The values of a task's task-locals.
#![allow(unsafe_code)]

use super::current::with_task;
use super::flag::ScopedFlag;
use crate::support::panics::contain_panic;
use std::any::Any;
use std::cell::{OnceCell, RefCell};
use std::ptr::NonNull;

/// A value and the address of its key. The value is `None` once it has been dropped.
type Entry = (usize, Option<NonNull<dyn Any>>);

/// Boxed, since most tasks have none.
///
/// Dropping this leaks any value that is left, since only its task may run its destructor.
#[derive(Default)]
pub(super) struct Locals(OnceCell<Box<Values>>);

#[derive(Default)]
struct Values {
    /// Oldest first. Never borrowed while the user's code runs.
    entries: RefCell<Vec<Entry>>,
    /// A value is borrowed, so a call of `exit` must not drop it.
    borrowed: ScopedFlag,
}

// SAFETY: this module reaches only the calling task's `Locals`. Whoever lets that task change
// threads answers for what its values hold.
unsafe impl Send for Locals {}
// SAFETY: as above.
unsafe impl Sync for Locals {}
impl std::panic::RefUnwindSafe for Locals {}

impl Locals {
    /// For the task itself, when it is at its end.
    #[inline]
    pub(super) fn drop_all(&self) {
        if let Some(values) = self.0.get() {
            values.drop_newest_first();
        }
    }
}

impl Values {
    fn find(&self, key: usize) -> Option<Entry> {
        self.entries
            .borrow()
            .iter()
            .find(|entry| entry.0 == key)
            .copied()
    }

    /// If the initialiser used its own key, the value made then stays and `value` is dropped.
    #[cold]
    fn insert(&self, key: usize, value: Box<dyn Any>) -> Entry {
        self.find(key).unwrap_or_else(|| {
            let entry = (key, Some(NonNull::from(Box::leak(value))));
            self.entries.borrow_mut().push(entry);
            entry
        })
    }

    /// The destructors may park, and may make more values.
    fn drop_newest_first(&self) {
        let newest = || {
            self.entries
                .borrow_mut()
                .iter_mut()
                .rev()
                .find_map(|entry| entry.1.take())
        };
        while !self.borrowed.is_raised()
            && let Some(value) = newest()
        {
            // SAFETY: the pointer is a leaked box, its only copy is gone, and nothing borrows from it.
            contain_panic(|| drop(unsafe { Box::from_raw(value.as_ptr()) }));
        }
    }
}

/// Calls `f` with the calling task's value for `key`, which `init` makes if there is none. Returns
/// `None` if the value has been dropped. Both closures may park.
pub(crate) fn with<T: 'static, R>(
    key: usize,
    init: impl FnOnce() -> T,
    f: impl FnOnce(&T) -> R,
) -> Option<R> {
    with_task(|task| {
        let locals = task.locals.0.get_or_init(Box::default);
        let _borrowed = locals.borrowed.raise();
        let (_, value) = locals
            .find(key)
            .unwrap_or_else(|| locals.insert(key, Box::new(init())));
        // SAFETY: the value is this task's, which does not drop it while `borrowed` is raised.
        let value = unsafe { value?.as_ref() };
        Some(f(value.downcast_ref().expect("a key has one type")))
    })
}
