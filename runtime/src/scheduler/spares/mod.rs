//! Spare workers, which take the share of the cores that blocked workers leave.
//!
//! A blocked worker's queues and cells cannot be handed to another thread, since its task may still
//! wake and spawn through them. So the runtime adds a worker instead. A spare runs the same loop as
//! any other and steals in the same way. The monitor starts spares and stands them down
//! ([`balance`]), and [`state`] is the protocol between it and a spare's thread.
//!
//! A spare has no poller of its own, so it takes no descriptors. Its tasks use the shared reactor. If
//! that cannot be started, they use the first worker's poller, which the monitor serves meanwhile.

mod balance;
mod state;

pub(super) use balance::Balancer;
pub(super) use state::Phase;

use super::queues::Queues;
use super::{Remote, Scheduler, Worker};
use crate::Deadline;
use crate::reactor::Driver;
use crate::support::defer::defer;
use crate::task::overflow;
use parking_lot::Mutex;
use state::SpareState;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// How long a spare that is not needed waits before its thread exits.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// A slot for a spare worker. It outlives the threads that serve it.
pub(super) struct Spare {
    pub(super) remote: Arc<Remote>,
    pub(super) state: SpareState,
    /// Here while the slot has no thread.
    queues: Mutex<Option<Queues>>,
}

/// The slots are made in order, as they are needed.
pub(super) struct Spares(Box<[OnceLock<Box<Spare>>]>);

impl Spares {
    pub(super) fn new(limit: usize) -> Spares {
        Spares((0..limit).map(|_| OnceLock::new()).collect())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Spare> {
        self.0.iter().map_while(|slot| slot.get().map(Box::as_ref))
    }
}

impl Scheduler {
    /// The slot of worker number `index`, if that is a spare.
    #[inline]
    pub(super) fn spare(&self, index: usize) -> Option<&Spare> {
        let slot = self.spares.0.get(index.checked_sub(self.workers.len())?)?;
        slot.get().map(Box::as_ref)
    }

    /// The spare workers that have a thread.
    pub(crate) fn spare_workers(&self) -> usize {
        self.spares
            .iter()
            .filter(|spare| spare.state.phase() != Phase::Off)
            .count()
    }

    /// Puts one more spare to work. False at the limit, or if no thread can be started.
    fn add_spare(self: &Arc<Self>) -> bool {
        let mut standing_by = self
            .spares
            .iter()
            .filter(|spare| spare.remote.member.running() == 0);
        if let Some(spare) =
            standing_by.find(|spare| spare.state.advance(Phase::Standby, Phase::Active))
        {
            spare.remote.wake();
            return true;
        }
        let make = || {
            let queues = Queues::new();
            Box::new(Spare {
                remote: Arc::new(Remote::new(
                    &queues,
                    Arc::new(self.workers[0].driver().borrower()),
                )),
                state: SpareState::default(),
                queues: Mutex::new(Some(queues)),
            })
        };
        let mut slots = self
            .spares
            .0
            .iter()
            .map(|slot| slot.get_or_init(make))
            .zip(self.workers.len()..);
        let Some((spare, index)) =
            slots.find(|(spare, _)| spare.state.advance(Phase::Off, Phase::Starting))
        else {
            return false;
        };
        let started = self.start_spare(index);
        started
            .inspect_err(|_| _ = spare.state.advance(Phase::Starting, Phase::Off))
            .is_ok()
    }

    fn start_spare(self: &Arc<Self>, index: usize) -> io::Result<()> {
        let driver = Driver::shared().unwrap_or(self.remote(index).driver());
        let timers = driver.timers().clone();
        let mut signal_stack = self.stacks.take(overflow::SIGNAL_STACK)?;
        self.start_worker("sapwood-spare".into(), move |scheduler| {
            let spare = scheduler.spare(index).expect("the slot has been made");
            let queues = spare.queues.lock().take().expect("a slot has one thread");
            let _off = defer(|| _ = spare.state.advance(Phase::Exiting, Phase::Off));
            spare.state.advance(Phase::Starting, Phase::Active);
            let worker = Worker::new(scheduler, index, queues, timers);
            worker.on_own_thread(&mut signal_stack, || worker.serve_as_spare(spare));
            // In the child of a fork, the thread's references to its worker are leaked.
            *spare.queues.lock() = Arc::into_inner(worker).map(|worker| worker.queues);
            scheduler.return_stack(signal_stack);
        })
    }
}

impl Worker {
    /// Whether this is a spare that the monitor has stood down.
    #[inline]
    pub(super) fn is_surplus(&self) -> bool {
        let spare = self.scheduler().spare(self.index());
        spare.is_some_and(|spare| spare.state.phase() != Phase::Active)
    }

    fn serve_as_spare(&self, spare: &Spare) {
        loop {
            self.serve(|| spare.state.phase() == Phase::Active);
            if self.scheduler().has_ended() {
                spare.state.advance(Phase::Active, Phase::Standby);
            }
            if !self.stand_by(spare) {
                return;
            }
        }
    }

    /// Runs the residents and gives all other tasks away. Returns true when the spare is needed
    /// again, and false when its thread must exit.
    fn stand_by(&self, spare: &Spare) -> bool {
        let (scheduler, remote) = (self.scheduler(), self.remote());
        let exit_at = Deadline::after(IDLE_TIMEOUT);
        while spare.state.phase() == Phase::Standby {
            match self.queues.pop(remote) {
                Some(task) if task.is_bound() => self.run_one(task),
                Some(task) => scheduler.inject(task),
                None => {
                    self.flush_stacks();
                    let has_timers = self.driver().timers().earliest() != Deadline::NEVER;
                    let is_late = exit_at.has_passed();
                    if (scheduler.has_ended() || (is_late && !has_timers))
                        && spare.state.advance(Phase::Standby, Phase::Exiting)
                    {
                        return false;
                    }
                    // Its residents and its timers end only while it is awake.
                    let limit = if is_late { Deadline::NEVER } else { exit_at };
                    self.outside_world(|poller| {
                        self.sleep_until(poller, limit, || !self.is_surplus())
                    });
                    self.fire_timers();
                }
            }
        }
        true
    }
}
