//! Asking tasks for their backtraces.
//!
//! Nobody walks another task's stack. A dump wakes each parked task, which records its own trace and
//! parks again; to its wait, that is one more spurious wake. A task that is not parked records its
//! trace after its next safepoint, yield or wait.

use super::walk::{self, Trace};
use crate::Deadline;
use crate::scheduler::Scheduler;
use crate::stack::Stack;
use crate::support::prim::{AtomicUsize, Ordering::*};
use crate::support::process_local::ProcessLocal;
use crate::task::current::with_task;
use crate::task::lock_wait::{ShortId, awaited_lock};
use crate::task::state::Mark;
use crate::task::{self, Route, Task};
use crate::wait::Wait;
use crate::world;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// The stack that a task needs to reach the scratch stack.
const ROOM_TO_SWITCH: usize = 4 << 10;
/// Enough to unwind and to read debug information.
const SCRATCH: usize = 1 << 20;
/// The dump polls, because waking it would take stack that an answering task may not have.
const POLL: Duration = Duration::from_millis(1);
/// A task that was not parked may never give way. It is given up on after this long with no answer
/// from anybody.
const PATIENCE: Duration = Duration::from_millis(100);

/// Answers that are not the number of a trace.
const UNANSWERED: usize = usize::MAX;
const NO_TRACE: usize = usize::MAX - 1;

/// The dumps that are waiting for answers.
fn requests() -> &'static Mutex<Vec<Arc<Request>>> {
    static REQUESTS: ProcessLocal<Mutex<Vec<Arc<Request>>>> = ProcessLocal::new();
    REQUESTS.get_or_default()
}

/// A task that is asked for its trace.
pub(super) struct Asked {
    task: Arc<Task>,
    was_parked: bool,
    answer: AtomicUsize,
}

impl Asked {
    pub(super) fn new(task: Arc<Task>, was_parked: bool) -> Asked {
        Asked {
            task,
            was_parked,
            answer: AtomicUsize::new(UNANSWERED),
        }
    }

    fn id(&self) -> u64 {
        self.task.id().as_u64()
    }

    fn is_settled(&self) -> bool {
        self.answer.load(Acquire) != UNANSWERED || self.task.is_done()
    }
}

struct Request {
    /// In order of id.
    asked: Vec<Asked>,
    /// How many have answered.
    progress: AtomicUsize,
    /// The stack is here until the drop, which gives it back to `runtime`.
    recorder: Mutex<(Option<Stack>, Recorder)>,
    runtime: Arc<Scheduler>,
}

impl Drop for Request {
    fn drop(&mut self) {
        let scratch = self.recorder.get_mut().0.take();
        scratch
            .into_iter()
            .for_each(|it| self.runtime.return_stack(it));
    }
}

impl Request {
    /// Calls `f` on the scratch stack. `task` is the caller.
    fn on_scratch<R>(&self, task: &Task, f: impl FnOnce(&mut Recorder) -> R) -> R {
        // A change of stacks may wait for a stop to end, which it must not do with the lock held.
        task.cross_for_stack_hook(world::enter);
        let _out = scopeguard::guard((), |()| task.cross_for_stack_hook(world::leave));
        let _held = task.vm.hold_thread();
        let (scratch, recorder) = &mut *self.recorder.lock();
        let scratch = scratch.as_mut().expect("the request has not been dropped");
        task.run_on_stack(scratch, || f(recorder))
    }

    fn wait_for_answers(&self, deadline: Deadline) {
        let (mut progress, mut give_up) = (0, Deadline::after(PATIENCE));
        for asked in &self.asked {
            while !asked.is_settled() && !deadline.has_passed() {
                let now = self.progress.load(Relaxed);
                if std::mem::replace(&mut progress, now) != now {
                    give_up = Deadline::after(PATIENCE);
                } else if !asked.was_parked && give_up.has_passed() {
                    break;
                }
                let poll = Wait::plain(&"a task dump", deadline.min(Deadline::after(POLL)));
                // Running out of time is how each poll ends.
                let _ = poll.until(|| asked.is_settled());
            }
        }
    }
}

/// What has been seen so far. Making a `HashMap` would touch a thread-local, and a dump parks.
#[derive(Default)]
struct Recorder {
    /// The distinct stacks.
    numbers: BTreeMap<Trace, usize>,
    locks: BTreeMap<u64, (u64, ShortId)>,
}

impl Recorder {
    /// Records the caller, `task`, and returns the number of its stack.
    #[inline(never)]
    fn record(&mut self, task: &Task) -> usize {
        let (id, next) = (task.id().as_u64(), self.numbers.len());
        self.locks.extend(awaited_lock().map(|lock| (id, lock)));
        *self.numbers.entry(walk::trace(task)).or_insert(next)
    }
}

/// Answers every dump that has asked for the trace of the caller, `task`.
#[cold]
#[inline(never)]
fn record_trace(task: &Task) {
    world::with_member(|own| own.lower_trace());
    let (id, requests) = (task.id().as_u64(), requests().lock().clone());
    for request in &requests {
        // Each simulation numbers its tasks from one, so the number alone does not tell.
        let index = request.asked.binary_search_by_key(&id, Asked::id).ok();
        let is_caller = |index: &usize| std::ptr::eq(&*request.asked[*index].task, task);
        let Some(index) = index.filter(is_caller) else {
            continue;
        };
        let mut answer = NO_TRACE;
        if task.frames.room_left() >= ROOM_TO_SWITCH {
            answer = request.on_scratch(task, |recorder| recorder.record(task));
        }
        request.asked[index].answer.store(answer, Release);
        request.progress.fetch_add(1, Relaxed);
    }
}

/// What the tasks have said. The maps are by task id.
#[derive(Default)]
pub(super) struct Answers {
    /// By number: the text, and whether it is cut short.
    traces: BTreeMap<usize, (String, bool)>,
    numbers: BTreeMap<u64, usize>,
    /// The name and the holder of the mutex that a task waits for.
    pub(super) locks: BTreeMap<u64, (u64, ShortId)>,
}

impl Answers {
    pub(super) fn trace_of(&self, id: u64) -> Option<&(String, bool)> {
        self.traces.get(self.numbers.get(&id)?)
    }
}

/// Asks the tasks, which are in order of id. Then calls `look_up`, on a stack that is large enough
/// for looking up symbols. `None` if `runtime` has no such stack.
pub(super) fn gather(
    runtime: &Arc<Scheduler>,
    asked: Vec<Asked>,
    deadline: Deadline,
    look_up: impl FnOnce(),
) -> Option<Answers> {
    let scratch = Some(runtime.stacks.take(SCRATCH).ok()?);
    let request = Arc::new(Request {
        asked,
        progress: AtomicUsize::new(0),
        recorder: Mutex::new((scratch, Recorder::default())),
        runtime: runtime.clone(),
    });
    task::set_tracer(record_trace);
    requests().lock().push(request.clone());
    for asked in &request.asked {
        asked.task.notify(Some(Mark::Trace), Route::InTurn);
    }
    let is_awaited = |running| {
        let index = request.asked.binary_search_by_key(&running, Asked::id);
        index.is_ok_and(|index| !request.asked[index].was_parked)
    };
    let mut busy = runtime.gate.members();
    busy.retain(|member| is_awaited(member.running()));
    busy.iter().for_each(|member| member.raise_trace());
    request.wait_for_answers(deadline);
    busy.iter().for_each(|member| member.lower_trace());
    requests()
        .lock()
        .retain(|other| !Arc::ptr_eq(other, &request));

    let numbers = request
        .asked
        .iter()
        .map(|asked| (asked.id(), asked.answer.load(Acquire)));
    let numbers = numbers.collect();
    Some(with_task(|task| {
        request.on_scratch(task, |recorder| {
            look_up();
            let print = |(trace, &number): (&Trace, _)| {
                (number, (super::printing::print(trace), trace.is_cut))
            };
            Answers {
                traces: recorder.numbers.iter().map(print).collect(),
                numbers,
                locks: std::mem::take(&mut recorder.locks),
            }
        })
    }))
}
