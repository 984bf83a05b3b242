//! An OS thread on one of our stacks.

use super::Stack;
use crate::os_thread::start_with;
use crate::sys::{self, Joinable, ThreadStack};
use std::io;
use std::mem::ManuallyDrop;

/// A thread that is about to end, and its stack. That is leaked unless the thread is joined.
pub(crate) struct EndedThread(Joinable, ManuallyDrop<Stack>);

impl EndedThread {
    /// Waits for the thread's end, unless the caller is that thread.
    pub(crate) fn join(self) -> Option<Stack> {
        self.0.join().then(|| ManuallyDrop::into_inner(self.1))
    }
}

impl Stack {
    /// Starts a thread on this stack. As its last act, `main` hands its argument to another thread.
    pub(crate) fn start_thread(
        self,
        name: &str,
        main: impl FnOnce(EndedThread) + Send + 'static,
    ) -> io::Result<()> {
        let memory = ThreadStack::Given(self.usable());
        let main = move || {
            // SAFETY: a thread on memory that is given is joinable, and this is the one handle to it.
            let thread = unsafe { Joinable::current() };
            main(EndedThread(thread, ManuallyDrop::new(self)))
        };
        // SAFETY: once the thread runs, only joining it gives the stack back.
        start_with(|| unsafe { sys::start_thread(name, memory, main) })
    }
}
