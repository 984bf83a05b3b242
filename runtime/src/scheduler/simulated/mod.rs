//! The one worker of a simulation.
//!
//! It starts, runs and files tasks as any other does. But the seed makes the [choice](choice) of the
//! next task, and where a worker would sleep, this one moves the clock to the next timer. It has no
//! monitor and no poller, since both would bring in real time.

mod choice;
mod system;

use super::{Config, Context, Scheduler, Worker};
use crate::Deadline;
use crate::reactor::Driver;
use crate::reactor::simulated::Descriptors;
use crate::simulation::{Settings, Simulation};
use crate::stack::Stack;
use crate::support::per_thread::{self, Entered};
use crate::sys;
use crate::task::{Common, overflow};
use crate::world::Membership;
use choice::Ready;
use parking_lot::Mutex;
use std::cell::{Cell, RefCell};
use std::io;
use std::sync::Arc;
use std::time::Duration;

/// The stacks that one run leaves for the next. Mapping them would take longer than a small test.
static STACKS: Mutex<Vec<Stack>> = Mutex::new(Vec::new());
const STACKS_KEPT: usize = 32;

/// The steps that a shutdown allows, and as many again for each task. A task that takes its
/// cancellation for a passing error tries again for ever.
const STEPS_TO_END: u64 = 1000;

/// Why tasks stopped running before the caller's condition held.
pub(crate) enum Stop {
    /// Every task waits, and no timer is due in time.
    Idle,
    OutOfSteps,
    /// Something has happened that no seed could repeat.
    Spoiled(String),
}

/// What two runs have in common if they were the same.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Trace {
    pub(crate) steps: u64,
    /// Of each step's task and time.
    hash: u64,
}

/// It stays on the thread that made it, which does nothing else.
pub(crate) struct SimulatedWorker {
    worker: Arc<Worker>,
    context: Arc<Context>,
    simulation: Arc<Simulation>,
    ready: RefCell<Ready>,
    trace: Cell<Trace>,
    is_abandoned: Cell<bool>,
    _entered: (Entered<Context>, Entered<Simulation>),
}

impl SimulatedWorker {
    /// The calling thread must be new, so that none of its thread-locals has a value yet.
    pub(crate) fn start(config: Config, common: Common, settings: Settings) -> io::Result<Self> {
        let (simulation, entered) = Simulation::enter(settings);
        let driver = Arc::new(Driver::without_poller());
        let scheduler = Scheduler::new(config, common, vec![driver]);
        let fits = |stack: &mut Stack| scheduler.stacks.fits(stack);
        for stack in STACKS.lock().extract_if(.., fits) {
            scheduler.stacks.give_cold(stack);
        }
        overflow::ensure_signal_stack(|| scheduler.stacks.take(overflow::SIGNAL_STACK))?;

        sys::simulate_calls(Some(&system::CALLS));
        simulation.seed_thread_locals();
        let ready = RefCell::new(Ready::new(&mut simulation.random()));
        let context = Context::new(&scheduler);
        Ok(SimulatedWorker {
            worker: Worker::new(&scheduler, 0),
            _entered: (per_thread::enter(Some(context.clone())), entered),
            context,
            simulation,
            ready,
            trace: Cell::default(),
            is_abandoned: Cell::new(false),
        })
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.context
    }

    pub(crate) fn simulation(&self) -> &Simulation {
        &self.simulation
    }

    pub(crate) fn trace(&self) -> Trace {
        self.trace.get()
    }

    /// No task ever runs again.
    pub(crate) fn abandon(&self) {
        self.is_abandoned.set(true);
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.is_abandoned.get()
    }

    /// Makes the calling thread the worker while `f` runs. What other threads did before is no fault.
    pub(crate) fn enter<R>(&self, f: impl FnOnce() -> R) -> R {
        let (scheduler, member) = (&self.worker.scheduler, &self.worker.remote.member);
        scheduler.failure.lock().take();
        self.simulation.begin_epoch();
        let _entered = self.worker.enter();
        let _member = Membership::begin(&scheduler.gate, member.clone(), None);
        let _announced = scheduler.common.announce_thread();
        member.set_always_gives_way(true);
        let _lower = scopeguard::guard((), |()| member.set_always_gives_way(false));
        f()
    }

    /// Runs tasks until `is_done`, for at most `steps` and until `limit`. Only inside `enter`.
    pub(crate) fn run_until(
        &self,
        steps: u64,
        limit: Deadline,
        is_done: impl Fn() -> bool,
    ) -> Result<(), Stop> {
        assert!(
            !self.is_abandoned(),
            "a simulation that has failed stays stopped"
        );
        let (worker, clock) = (&self.worker, &self.simulation.clock);
        let timers = worker.carrier.timers();
        let descriptors = self.simulation.local::<Descriptors>();
        let last_step = self.trace().steps.saturating_add(steps);
        loop {
            let failure = worker.scheduler.failure.lock().take();
            if let Some(why) = failure.or_else(|| self.simulation.take_failure()) {
                return Err(Stop::Spoiled(why));
            }
            if is_done() {
                return Ok(());
            }
            let now = Deadline::PAST.plus(Duration::from_nanos(clock.nanos()));
            timers.fire(now);
            descriptors.poll();
            worker.take_injected();
            let (mut ready, mut random) = (self.ready.borrow_mut(), self.simulation.random());
            while let Some(task) = worker.pop() {
                ready.push(task, &mut random);
            }
            if self.trace().steps == last_step {
                return Err(Stop::OutOfSteps);
            }
            let next = ready.pop(&mut random);
            drop((ready, random));
            match (next, timers.earliest()) {
                (Some(task), _) => {
                    self.record_step(task.task().id().as_u64(), now);
                    worker.run_one(task);
                }
                (None, due) if due == Deadline::NEVER || due > limit => return Err(Stop::Idle),
                (None, due) => clock.jump_to(due.as_nanos()),
            }
        }
    }

    fn record_step(&self, task: u64, now: Deadline) {
        // FNV-1a, a word at a time.
        let mix = |hash: u64, word: u64| (hash ^ word).wrapping_mul(0x100_0000_01b3);
        self.trace.update(|Trace { steps, hash }| Trace {
            steps: steps + 1,
            hash: mix(mix(hash, task), now.as_nanos()),
        });
        self.simulation.clock.step();
    }

    /// Cancels every task and runs them for up to `limit`. Those that are left never run again.
    /// Returns false if it was called before.
    pub(crate) fn shut_down(&self, limit: Duration) -> bool {
        let scheduler = &self.worker.scheduler;
        self.enter(|| {
            let began = scheduler.begin_shutdown();
            if began && !self.is_abandoned() {
                let steps = STEPS_TO_END * (1 + scheduler.live_tasks() as u64);
                // The caller can see what is left.
                let _ = self.run_until(steps, Deadline::after(limit), || scheduler.has_ended());
            }
            if scheduler.live_tasks() > 0 {
                // Their descriptors are leaked, and a test may leave some with every seed.
                sys::raise_descriptor_limit();
            }
            self.abandon();
            scheduler.end();
            self.worker.remote.driver.retire();
            began
        })
    }
}

impl Drop for SimulatedWorker {
    fn drop(&mut self) {
        sys::simulate_calls(None);
        // Without their descriptors, so that no thread-local carries over to another run.
        let stacks = self.worker.scheduler.stacks.empty();
        let mut kept = STACKS.lock();
        kept.extend(stacks);
        kept.truncate(STACKS_KEPT);
    }
}
