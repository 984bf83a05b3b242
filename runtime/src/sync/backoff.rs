//! The short spin that a lock tries before it parks.

use std::hint::spin_loop;
use std::ops::ControlFlow;

/// Repeats `attempt`, at doubling intervals, until it breaks with an answer. After a few
/// microseconds the answer is `false`.
///
/// The intervals grow because each attempt takes the lock's cache line from its holder.
pub(super) fn spin(mut attempt: impl FnMut() -> ControlFlow<bool>) -> bool {
    for pauses in [4, 8, 16, 32, 64] {
        if let ControlFlow::Break(answer) = attempt() {
            return answer;
        }
        (0..pauses).for_each(|_| spin_loop());
    }
    false
}
