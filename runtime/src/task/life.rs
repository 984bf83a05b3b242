//! A task's life after its spawn: running, cancellation, the end, and waiting for the end.

use super::Task;
use super::state::{Mark, Seen};
use crate::WaitError;
use crate::defer::contain_panic;
use crate::scheduler::Route;
use crate::vm::Hook;
use crate::wait::{self, Wait};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

impl Task {
    /// The whole of a task, on its own stack. Never unwinds.
    #[inline]
    pub(super) fn run(&self) {
        self.call_hook(Hook::Start);
        self.do_job(None);
        self.drop_locals();
        self.call_hook(Hook::Exit);
        if self.hooked {
            // The hook may have made some. No hook follows it, so their destructors cannot suspend.
            let _last = self.holds_thread.raise();
            self.drop_locals();
        }
    }

    /// Ends a task that could not be given a stack. Its joiner gets the error as a panic message.
    /// The closure is dropped on the worker's own stack, so a destructor that waits blocks the worker.
    #[cold]
    pub(crate) fn fail(self: &Arc<Self>, error: &io::Error) {
        let message = format!("{} could not start: {error}", self.label());
        contain_panic(|| eprintln!("sapwood: {message}"));
        self.do_job(Some(message));
        self.finish();
    }

    /// Publishes the end of a task that is off its stack for good.
    #[inline]
    pub(crate) fn finish(self: &Arc<Self>) {
        let runtime = self.runtime().expect("only spawned tasks finish");
        self.timer.lock().cancel();
        // A result that holds an embedder's pointer stays listed until it is joined.
        let stays_listed = !self.root.load(Relaxed).is_null();
        runtime.task_ended(self, stays_listed);
        crate::fault::edge();
        let before = self.state.set(Mark::Done);
        if stays_listed && before.has(Mark::Released) {
            runtime.registry.unlist(self);
        }
        if before.has(Mark::Awaited) {
            let joiners = self.joiners.lock().pop_all();
            joiners.wake();
        }
    }

    /// The join handle is gone. Returns how far the task had come. Of this and `finish`, the second
    /// unlists a rooted task.
    #[inline]
    pub(super) fn release(&self) -> Seen {
        let mut seen = self.state.load();
        if !seen.has(Mark::Done) {
            seen = self.state.set(Mark::Released);
        }
        if seen.has(Mark::Done)
            && !self.root.load(Relaxed).is_null()
            && let Some(runtime) = self.runtime()
        {
            runtime.registry.unlist(self);
        }
        seen
    }

    #[inline]
    pub(crate) fn is_done(&self) -> bool {
        self.state.load().has(Mark::Done)
    }

    /// Parks the caller until this task has ended.
    #[inline]
    pub(crate) fn await_end(&self, wait: Wait) -> Result<(), WaitError> {
        if self.is_done() {
            return Ok(());
        }
        let ticket = self.joiners.lock().push(wait::waker(), ());
        self.state.set(Mark::Awaited);
        let ended = wait.on_child().until(|| self.is_done());
        self.joiners.lock().remove(ticket);
        ended
    }

    /// Cancels the task and, through the scopes that it has open, its descendants.
    pub(crate) fn cancel(self: &Arc<Self>) {
        Task::cancel_all(vec![self.clone()]);
    }

    /// Iterative, since scopes can nest deeper than the caller's stack.
    pub(crate) fn cancel_all(mut pending: Vec<Arc<Task>>) {
        while let Some(task) = pending.pop() {
            // A scope that opens after this lock is released finds the mark.
            task.notify(Some(Mark::Cancelled), Route::InPlace);
            for scope in task.extras.lock().iter().flat_map(|extras| &extras.scopes) {
                pending.append(&mut scope.mark_cancelled());
            }
        }
    }

    /// Runs the destructors of the task-locals, newest first. They may park, and may make more.
    #[inline]
    pub(super) fn drop_locals(&self) {
        let next = || self.extras.lock().as_mut()?.locals.retire_next();
        while let Some(value) = next() {
            contain_panic(|| drop(value));
        }
    }
}
