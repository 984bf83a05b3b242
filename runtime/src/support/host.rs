//! The language that the program is written in, which decides the wording of advice.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IS_C: AtomicBool = AtomicBool::new(false);

/// Records that Sapwood is being used through its C library.
#[inline]
pub fn called_from_c() {
    if !IS_C.load(Relaxed) {
        IS_C.store(true, Relaxed);
    }
}

/// The settings for a stack's size, as the program would spell them.
pub(crate) fn stack_size_settings() -> &'static str {
    if IS_C.load(Relaxed) {
        "`sapwood_runtime_options.stack_size` or `sapwood_task_options.stack_size`"
    } else {
        "`RuntimeBuilder::stack_size` or `thread::Builder::stack_size`"
    }
}
