//! What belongs to one task: its deadline, its cancellation, its locals, its token and its futures.

mod cancellation;
mod deadlines;
mod endings;
mod futures;
mod locals;
mod parking;
mod results;
mod scopes;

use std::time::Duration;

/// A limit that a test waits out.
const SHORT: Duration = Duration::from_millis(10);
/// A limit that no test reaches.
const LONG: Duration = Duration::from_secs(3600);

/// Runs its closure when dropped.
struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
