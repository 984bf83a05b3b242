//! What a connection needs only while a request is in progress, and shares with the others.
//!
//! That keeps idle connections small. And each worker has a shelf of its own, so what it takes is
//! what it has just used, and is still in its cache.

use sapwood_runtime::internal::ShortLock;

/// It keeps at most `MOST` things on each shelf.
pub(super) struct Pool<T, const MOST: usize>([Shelf<T>; 32]);

#[repr(align(128))]
struct Shelf<T>(ShortLock<Vec<T>>);

impl<T, const MOST: usize> Default for Pool<T, MOST> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Shelf(ShortLock::default())))
    }
}

impl<T, const MOST: usize> Pool<T, MOST> {
    fn shelf(&self) -> &ShortLock<Vec<T>> {
        &self.0[crate::thread::worker_index().unwrap_or(0) % self.0.len()].0
    }

    /// It tries the other shelves too, since a task that moves gives back to another than it took from.
    pub(super) fn take(&self) -> Option<T> {
        let own = self.shelf().lock().pop();
        own.or_else(|| self.0.iter().find_map(|shelf| shelf.0.lock().pop()))
    }

    pub(super) fn give(&self, thing: T) {
        let mut shelf = self.shelf().lock();
        if shelf.len() < MOST {
            shelf.push(thing);
        }
    }
}
