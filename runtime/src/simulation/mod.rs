//! What every layer needs to know of the simulation that the calling thread runs: whether there is
//! one, its time, its random numbers and its failure.
//!
//! Without the feature `sim` there never is one, and the compiler removes every branch that asks.

mod clock;
mod settings;
mod witness;

pub use settings::Faults;
pub(crate) use settings::Settings;
pub(crate) use witness::Witness;

use crate::support::per_thread::{self, PerThread, Word};
use clock::Clock;
use fastrand::Rng;
use std::any::Any;
use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;
use std::{fmt, io};

/// Counts the times that any simulation of the process has started or gone on.
static EPOCH: AtomicU32 = AtomicU32::new(0);

/// One run from one seed.
pub struct Simulation {
    pub(crate) settings: Settings,
    pub(crate) clock: Clock,
    /// When it last started or went on. No two simulations share one.
    pub(crate) epoch: Cell<u32>,
    choices: RefCell<Rng>,
    /// For the program's own calls. A process-wide value that is made at its first use draws from
    /// this in one run only, and must not change that run's choices.
    pub(crate) entropy: RefCell<Rng>,
    /// For the values that a task's thread-locals start from.
    seeds: RefCell<Rng>,
    failure: RefCell<Option<String>>,
    locals: RefCell<Vec<Rc<dyn Any>>>,
}

impl PerThread for Simulation {
    const WORD: Word = Word::Simulation;
}

impl Simulation {
    /// Makes the calling thread a simulation's, until the guard is dropped.
    #[expect(clippy::arc_with_non_send_sync, reason = "it stays on its thread")]
    pub(crate) fn enter(settings: Settings) -> (Arc<Simulation>, per_thread::Entered<Simulation>) {
        let mut choices = Rng::with_seed(settings.seed);
        let simulation = Arc::new(Simulation {
            clock: Clock::new(),
            epoch: Cell::new(0),
            entropy: RefCell::new(choices.fork()),
            seeds: RefCell::new(Rng::with_seed(!settings.seed)),
            choices: RefCell::new(choices),
            failure: RefCell::default(),
            locals: RefCell::default(),
            settings,
        });
        simulation.begin_epoch();
        (simulation.clone(), per_thread::enter(Some(simulation)))
    }

    /// What other threads have done until now is the simulation's input. What they do later is not.
    pub(crate) fn begin_epoch(&self) {
        self.epoch.set(EPOCH.fetch_add(1, Relaxed) + 1);
    }

    /// Makes the caller's keys for hash maps, and seeds its generator, unless it has done so already.
    /// They must not depend on what has been drawn from `entropy`.
    pub(crate) fn seed_thread_locals(&self) {
        thread_local!(static IS_SEEDED: Cell<bool> = const { Cell::new(false) });
        if !IS_SEEDED.replace(true) {
            self.entropy.swap(&self.seeds);
            let _ = std::hash::RandomState::new();
            self.entropy.swap(&self.seeds);
            fastrand::seed(self.seeds.borrow_mut().u64(..));
        }
    }

    /// The source of every choice that the seed makes.
    pub fn random(&self) -> RefMut<'_, Rng> {
        self.choices.borrow_mut()
    }

    /// What the network may do.
    pub fn faults(&self) -> Faults {
        self.settings.faults
    }

    /// A number from 1 to `most`, of which each order of magnitude is as likely as any other.
    pub fn magnitude(&self, most: u64) -> u64 {
        let mut random = self.random();
        let least = 1 << random.u32(..=most.max(1).ilog2());
        random.u64(least..=most.clamp(1, least - 1 + least))
    }

    /// How long a blocking job or a delayed packet takes.
    pub fn delay(&self) -> Duration {
        let most = self.settings.max_delay;
        let micros = self.magnitude(most.as_micros().try_into().unwrap_or(u64::MAX));
        Duration::from_micros(micros).min(most)
    }

    /// Ends the run when the running task next gives way. The first reason is the one reported.
    pub fn fail(&self, why: impl fmt::Display) {
        self.failure
            .borrow_mut()
            .get_or_insert_with(|| why.to_string());
    }

    pub(crate) fn take_failure(&self) -> Option<String> {
        self.failure.take()
    }

    /// This run's one value of a type, in place of one that the process shares.
    pub fn local<T: Default + 'static>(&self) -> Rc<T> {
        let found = self
            .locals
            .borrow()
            .iter()
            .find(|local| local.is::<T>())
            .cloned();
        let local = found.unwrap_or_else(|| {
            let made = Rc::new(T::default());
            self.locals.borrow_mut().push(made.clone());
            made
        });
        local.downcast().expect("it was found by its type")
    }
}

impl fmt::Debug for Simulation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Simulation").field(&self.settings).finish()
    }
}

/// Calls `f` if the calling thread runs a simulation.
#[inline(always)]
pub fn with<R>(f: impl FnOnce(&Simulation) -> R) -> Option<R> {
    if !cfg!(feature = "sim") || EPOCH.load(Relaxed) == 0 {
        return None;
    }
    Simulation::with_current(|simulation| simulation.map(|simulation| f(simulation)))
}

/// Whether the calling thread runs a simulation.
#[inline(always)]
pub fn is_active() -> bool {
    with(|_| ()).is_some()
}

/// In a simulation, its own stand-in for a `static`. The value is leaked.
#[inline(always)]
pub fn own_static<T: Default + 'static>() -> Option<&'static T> {
    struct Leaked<T: 'static>(&'static T);

    impl<T: Default> Default for Leaked<T> {
        fn default() -> Self {
            Leaked(Box::leak(Box::default()))
        }
    }

    with(|simulation| simulation.local::<Leaked<T>>().0)
}

/// In a simulation, the error for `what` it cannot do.
#[inline(always)]
pub fn refuse(what: impl fmt::Display) -> io::Result<()> {
    let why = with(|_| format!("a simulation cannot {what}"));
    why.map_or(Ok(()), |why| {
        Err(io::Error::new(io::ErrorKind::Unsupported, why))
    })
}
