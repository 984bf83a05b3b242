//! What a task records for dumps and reports, and what those say about it.

use super::lock_wait::Reason;
use super::state::Mark;
use super::{Task, ThreadId};
use crate::Deadline;
use crate::symbols::OneLine;
use crate::symbols::call_site::CallSite;
use crossbeam_utils::atomic::AtomicCell;
use std::fmt;
use std::panic::Location;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// What a dump says that a task waits on. The second reference makes it fit in an atomic word.
pub(crate) type WaitReason = &'static &'static str;

pub(crate) const BLOCKING_JOB: &str = "blocking job";

/// The latest wait of a task.
pub(super) struct LastWait {
    pub(super) reason: Reason,
    since: AtomicCell<Deadline>,
    deadline: AtomicCell<Deadline>,
}

impl LastWait {
    #[inline]
    pub(super) fn none() -> LastWait {
        LastWait {
            reason: Reason::new(&""),
            since: AtomicCell::new(Deadline::PAST),
            deadline: AtomicCell::new(Deadline::NEVER),
        }
    }

    #[inline]
    pub(super) fn record(&self, reason: WaitReason, since: Deadline, deadline: Deadline) {
        self.reason.set(reason);
        self.since.store(since);
        self.deadline.store(deadline);
    }

    /// Runs `f`, which may wait in the middle of this wait, and then puts the record back.
    pub(super) fn preserved(&self, f: impl FnOnce()) {
        let (since, deadline) = (self.since.load(), self.deadline.load());
        self.reason.preserved(f);
        self.since.store(since);
        self.deadline.store(deadline);
    }
}

/// What a task was given at its spawn.
pub(super) struct Origin {
    /// Boxed to take one word, since most tasks have none.
    pub(super) words: Option<Box<Words>>,
    pub(super) location: &'static Location<'static>,
}

/// What the program calls a task, and the place that spawned it.
#[derive(Default)]
pub(crate) struct Words {
    pub(crate) name: Option<Box<str>>,
    pub(crate) site: Option<Arc<str>>,
}

/// How a message names a task. The name is quoted and escaped, so it cannot forge a line.
pub(super) struct Label<'a>(ThreadId, Option<&'a str>);

impl fmt::Display for Label<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task {}", self.0.as_u64())?;
        self.1.map_or(Ok(()), |name| write!(f, " {name:?}"))
    }
}

/// How a message says where a task came from.
#[derive(Clone, Debug)]
pub(crate) enum Source {
    Vm(Arc<str>),
    Rust(&'static Location<'static>),
    C(CallSite),
    PlainThread,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Source::Vm(site) => write!(f, "spawned at {}", OneLine(site)),
            Source::Rust(site) => write!(f, "spawned at {site}"),
            Source::C(site) => write!(f, "spawned at {site}"),
            Source::PlainThread => f.write_str("a plain thread"),
        }
    }
}

/// The mutex that a task waits for.
#[derive(Clone, Debug)]
struct AwaitedLock {
    name: u64,
    /// With its name. `None` if it is not in the same dump.
    holder: Option<(ThreadId, Option<Box<str>>)>,
}

static TRACER: OnceLock<fn(&Task)> = OnceLock::new();

/// Sets the function that a task calls, on its own stack, when it is woken with [`Mark::Trace`].
pub(crate) fn set_tracer(tracer: fn(&Task)) {
    TRACER.get_or_init(|| tracer);
}

/// What a task was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TaskState {
    /// Spawned, and waiting for its first turn.
    Unstarted,
    /// Running, or waiting only for its turn.
    Runnable,
    /// Waiting for an event.
    Parked,
    /// Running a [`native`](crate::vm::native) call.
    Native,
    /// Ended.
    Finished,
}

impl fmt::Display for TaskState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            TaskState::Unstarted => "not started",
            TaskState::Runnable => "runnable",
            TaskState::Parked => "parked",
            TaskState::Native => "in a native call",
            TaskState::Finished => "finished",
        })
    }
}

/// A task at one moment. It displays as one line.
#[derive(Clone, Debug)]
pub struct TaskInfo {
    id: ThreadId,
    name: Option<Box<str>>,
    site: &'static Location<'static>,
    source: Source,
    state: TaskState,
    wait: Option<(&'static str, Duration)>,
    lock: Option<Box<AwaitedLock>>,
    deadline: Deadline,
    /// The worker that the task holds, and whether that is blocked, if that is known.
    holds: Option<(usize, Option<bool>)>,
}

impl Task {
    pub(crate) fn name(&self) -> Option<&str> {
        self.origin.words.as_ref()?.name.as_deref()
    }

    pub(crate) fn call_site(&self) -> Option<CallSite> {
        self.call_site
    }

    pub(crate) fn source(&self) -> Source {
        if let Some(site) = self.origin.words.as_ref().and_then(|it| it.site.clone()) {
            return Source::Vm(site);
        }
        match self.call_site {
            Some(site) => Source::C(site),
            None if self.scheduler().is_none() => Source::PlainThread,
            None => Source::Rust(self.origin.location),
        }
    }

    /// Whether the task is parked with no deadline, and no wake is on its way.
    pub(crate) fn waits_for_ever(&self) -> bool {
        self.parked_until() == Some(Deadline::NEVER)
    }

    /// If the task is parked, when its wait gives up.
    pub(crate) fn parked_until(&self) -> Option<Deadline> {
        let is_parked = self.state.load().is_parked();
        is_parked.then(|| self.last_wait.deadline.load())
    }

    /// Whether its last wait was for a job on a pool, which goes on by itself.
    pub(crate) fn waits_for_job(&self) -> bool {
        self.last_wait.reason.get() == BLOCKING_JOB
    }

    pub(super) fn label(&self) -> Label<'_> {
        Label(self.id, self.name())
    }

    #[inline]
    pub(super) fn trace_if_asked(&self) {
        #[cold]
        fn trace(task: &Task) {
            if task.state.take(Mark::Trace) {
                TRACER.get().inspect(|tracer| tracer(task));
            }
        }
        if self.state.load().has(Mark::Trace) {
            trace(self);
        }
    }

    pub(crate) fn describe(&self) -> TaskInfo {
        let state = match () {
            () if self.is_done() => TaskState::Finished,
            () if self.state.load().is_parked() => TaskState::Parked,
            () if self.vm.is_in_native_call() => TaskState::Native,
            () if self.frames.has_started() => TaskState::Runnable,
            () => TaskState::Unstarted,
        };
        let wait = (state == TaskState::Parked).then_some(&self.last_wait);
        TaskInfo {
            id: self.id,
            name: self.name().map(Box::from),
            site: self.origin.location,
            source: self.source(),
            lock: None,
            holds: None,
            state,
            wait: wait.map(|wait| (wait.reason.get(), Deadline::now().since(wait.since.load()))),
            deadline: wait.map_or_else(|| self.limits.deadline(), |wait| wait.deadline.load()),
        }
    }
}

impl TaskInfo {
    pub(crate) fn holding(self, worker: usize, is_blocked: Option<bool>) -> TaskInfo {
        let holds = Some((worker, is_blocked));
        TaskInfo { holds, ..self }
    }

    /// Records the mutex that the task waits for, unless it was listed before that wait began.
    pub(crate) fn set_lock(&mut self, name: u64, holder: Option<&Task>) {
        if self.waiting_on() == Some("mutex") {
            let holder = holder.map(|task| (task.id, task.name().map(Box::from)));
            self.lock = Some(Box::new(AwaitedLock { name, holder }));
        }
    }

    /// Names the awaited mutex by its place in `seen`, to which it is added, and not by its address.
    pub(crate) fn number_lock(&mut self, seen: &mut Vec<u64>) {
        if let Some(lock) = &mut self.lock {
            let place = seen.iter().position(|&name| name == lock.name);
            seen.extend(place.is_none().then_some(lock.name));
            lock.name = place.unwrap_or(seen.len() - 1) as u64 + 1;
        }
    }

    /// The task's id.
    pub fn id(&self) -> ThreadId {
        self.id
    }

    /// The name that the task was spawned with.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Where the task was spawned. For one that C code spawned, or that was given a
    /// [`site`](crate::thread::Builder::site), only the displayed line has that.
    pub fn spawn_site(&self) -> &'static Location<'static> {
        self.site
    }

    /// What the task was doing.
    pub fn state(&self) -> TaskState {
        self.state
    }

    /// What a parked task was waiting on, in words meant for people.
    pub fn waiting_on(&self) -> Option<&str> {
        self.wait.map(|(what, _)| what)
    }

    /// The task that holds the mutex that this one was waiting for. Only a dump knows it, and only
    /// if this task gave a trace and the holder is listed too.
    pub fn lock_holder(&self) -> Option<ThreadId> {
        Some(self.lock.as_ref()?.holder.as_ref()?.0)
    }

    /// Roughly how long a parked task had been waiting.
    pub fn waited(&self) -> Option<Duration> {
        self.wait.map(|(_, waited)| waited)
    }

    /// The number of the worker that the task was running on, if it was running on one.
    pub fn worker(&self) -> Option<usize> {
        self.holds.map(|(worker, _)| worker)
    }

    /// Whether the task held its [`worker`](TaskInfo::worker) while it waited in the kernel, as on a
    /// lock of std's or in a C library. It is false for a task that was computing.
    pub fn blocks_worker(&self) -> bool {
        matches!(self.holds, Some((_, Some(true))))
    }

    /// When a parked task's wait gives up. For any other task, its enclosing deadline.
    pub fn deadline(&self) -> Deadline {
        self.deadline
    }
}

impl fmt::Display for TaskInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}, {}, {}",
            Label(self.id, self.name()),
            self.source,
            self.state
        )?;
        if let Some((what, waited)) = self.wait {
            write!(f, " on {what}")?;
            self.lock
                .iter()
                .try_for_each(|lock| write!(f, " {:#x}", lock.name))?;
            write!(f, " for {waited:.1?}")?;
        }
        match self.lock.as_ref().map(|lock| &lock.holder) {
            Some(Some((id, name))) => write!(f, ", held by {}", Label(*id, name.as_deref()))?,
            Some(None) => f.write_str(", held by a task that has ended or is not listed")?,
            None => {}
        }
        match self.holds {
            Some((worker, Some(true))) => write!(f, ", blocked in the kernel on worker {worker}")?,
            Some((worker, Some(false))) => write!(f, ", computing on worker {worker}")?,
            Some((worker, None)) => write!(f, ", on worker {worker}")?,
            None => {}
        }
        if self.deadline != Deadline::NEVER {
            write!(f, ", deadline in {:.1?}", self.deadline.remaining())?;
        }
        Ok(())
    }
}
