//! Which scheduler the calling thread works for.
//!
//! This is the one way in which work inherits its runtime. Workers, the monitor and the thread
//! backend's threads have a context for life, an attached thread until it detaches, and a blocking
//! job borrows that of the thread that submitted it.

use super::Scheduler;
use crate::support::per_thread::{self, Entered, PerThread, Word};
use crate::task::SchedulerRef;
use std::cell::RefCell;
use std::sync::Arc;

/// Each thread has its own, so that cloning it does not contend with other threads.
#[repr(align(128))]
pub(crate) struct Context {
    scheduler: Arc<Scheduler>,
    /// For the tasks that this thread spawns.
    pub(super) for_tasks: Arc<SchedulerRef>,
}

impl PerThread for Context {
    const WORD: Word = Word::Context;
}

impl Context {
    pub(crate) fn new(scheduler: &Arc<Scheduler>) -> Arc<Context> {
        Arc::new(Context {
            scheduler: scheduler.clone(),
            for_tasks: SchedulerRef::new(scheduler.clone()),
        })
    }

    /// The calling thread's.
    pub(crate) fn current() -> Option<Arc<Context>> {
        Context::with_current(|context| context.cloned())
    }

    #[inline]
    pub(crate) fn scheduler(&self) -> &Arc<Scheduler> {
        &self.scheduler
    }

    /// Makes this the context of a new thread, until its other thread-locals have been destroyed.
    pub(super) fn enter_for_life(self: Arc<Self>) {
        thread_local!(static ENTERED: RefCell<Option<Entered<Context>>> = const { RefCell::new(None) });
        ENTERED.set(Some(per_thread::enter(Some(self))));
    }
}
