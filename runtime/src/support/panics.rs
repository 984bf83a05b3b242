//! Surviving a panic in the program's code.

/// Runs `f`, which nobody could be told had failed, and survives its panic. The panic hook has
/// printed the message by then.
pub(crate) fn contain_panic(f: impl FnOnce()) {
    if let Err(payload) = std::panic::catch_unwind(std::panic::AssertUnwindSafe(f)) {
        contain_payload(payload);
    }
}

/// Drops a panic's payload, whose destructor may panic in turn.
#[cold]
fn contain_payload(payload: Box<dyn Send>) {
    let dropped = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(payload)));
    std::mem::forget(dropped);
}
