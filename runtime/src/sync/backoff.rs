//! The short spin that a lock tries before it parks.

use std::hint::spin_loop;
use std::ops::ControlFlow;

/// Repeats `attempt`, which has just failed, until it breaks with an answer. After a few microseconds
/// the answer is `false`.
///
/// Each attempt takes the lock's cache line from its holder. So a pause comes first, and the pauses grow.
pub(super) fn spin(mut attempt: impl FnMut() -> ControlFlow<bool>) -> bool {
    for pauses in [8, 8, 16, 32, 64] {
        (0..pauses).for_each(|_| spin_loop());
        if let ControlFlow::Break(answer) = attempt() {
            return answer;
        }
    }
    false
}
