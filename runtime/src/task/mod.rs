//! A task: whatever can wait.
//!
//! Green tasks, thread-backend tasks and plain threads all have a [`Task`], so locks, channels and
//! sockets never ask which they serve. Only [`park`] and the scheduler know.
//!
//! Start with [`state`], the protocol between a park and a wake, and [`green`], the stack switch.
//! A task knows its scheduler only as a [`Schedule`], and its worker only as a [`Carrier`].

mod affinity;
mod budget;
mod cache;
mod carrier;
mod counters;
pub(crate) mod current;
mod flag;
mod frames;
pub(crate) mod green;
mod group;
mod handle;
mod hooks;
mod info;
pub(crate) mod interception;
mod join;
pub(crate) mod layout;
mod limits;
pub(crate) mod locals;
pub(crate) mod lock_wait;
pub(crate) mod overflow;
pub(crate) mod panic_count;
mod park;
mod payload;
pub(crate) mod registry;
mod schedule;
mod spawn;
pub(crate) mod state;
mod vm;

pub(crate) use affinity::Kind;
pub(crate) use carrier::Carrier;
pub(crate) use counters::{Counter, Counters};
pub(crate) use group::Group;
pub use handle::{Thread, ThreadId};
pub(crate) use info::{BLOCKING_JOB, WaitReason, set_tracer};
pub use info::{TaskInfo, TaskState};
pub(crate) use join::Joiner;
pub(crate) use payload::RawJoinHandle;
pub(crate) use schedule::{Common, Route, Schedule, SchedulerRef};
pub(crate) use spawn::{Home, Options, Settings, Unstarted};
pub(crate) use vm::pause_if_stopping;

use crate::symbols::call_site::CallSite;
use std::sync::Arc;

/// Each feature keeps its part in a type of its own. The parts are in declaration order, with those
/// that a park and a wake touch first: the next task in memory may be busy on another core.
///
/// What only the task itself uses is kept in relaxed atomics, because the task may change threads.
/// The scheduler orders those accesses.
#[repr(C)]
pub(crate) struct Task {
    pub(crate) state: state::State,
    budget: budget::Budget,
    pub(crate) affinity: affinity::Affinity,
    /// For a task that C code has spawned. It is here to fill a gap.
    call_site: Option<CallSite>,
    stack_size: u32,
    /// `None` for a plain thread.
    scheduler: Option<Arc<SchedulerRef>>,
    id: ThreadId,
    pub(crate) limits: limits::Limits,
    last_wait: info::LastWait,
    pub(crate) vm: vm::VmState,
    pub(crate) frames: frames::Frames,
    coroutine: green::Coroutine,
    parker: park::Parker,

    join: join::Join,
    payload: payload::Payload,
    groups: group::Groups,
    locals: locals::Locals,
    registration: registry::Registration,
    pub(crate) interception: interception::Interception,
    origin: info::Origin,
}

impl Task {
    #[inline]
    pub(crate) fn id(&self) -> ThreadId {
        self.id
    }

    #[inline]
    pub(crate) fn stack_size(&self) -> usize {
        self.stack_size as usize
    }

    /// The scheduler that runs the task. A plain thread has none.
    #[inline]
    pub(crate) fn scheduler(&self) -> Option<&(dyn Schedule + 'static)> {
        self.scheduler.as_deref().map(SchedulerRef::get)
    }
}
