//! A simulation's options, and running one seed or many.

use super::run::{Failure, failed, run_main};
use crate::runtime::env::Env;
use crate::runtime::simulated;
use crate::scheduler::simulated::Trace;
use crate::simulation::{self, Settings};
use crate::{Runtime, RuntimeBuilder};
use std::panic::Location;
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::{Duration, SystemTime};
use std::{fmt, panic};

/// Runs `f` and all its tasks as `seed` decides, and returns what `f` returns.
///
/// Tasks that outlast `f` are cancelled, and get a thousand steps each in which to end. `f` cannot
/// borrow, because a run that fails leaves it halfway.
///
/// ```
/// # use sapwood_runtime as sapwood;
/// use std::time::{Duration, Instant};
///
/// let slept = sapwood::sim::run(7, || {
///     let start = Instant::now();
///     sapwood::thread::sleep(Duration::from_secs(3600));
///     start.elapsed()
/// });
/// assert_eq!(slept, Duration::from_secs(3600));
/// ```
///
/// # Panics
///
/// If `f` does. Also on a deadlock, at the [limit of steps](Builder::max_steps), and if an outside
/// thread takes part. The tasks of such a run never go on, and what they own is leaked.
#[track_caller]
pub fn run<F: FnOnce() -> T + Send + 'static, T: Send + 'static>(seed: u64, f: F) -> T {
    Builder::new().run(seed, f)
}

/// [`run`]s `f` with each of `seeds`. If `SAPWOOD_SIM_SEED` is set, it runs only that seed.
///
/// # Panics
///
/// At the first seed that fails, with a message that names it.
#[track_caller]
pub fn check<F: FnMut() + Send + 'static>(seeds: impl IntoIterator<Item = u64>, f: F) {
    Builder::new().check(seeds, f);
}

/// The options of a simulation. A seed replays only with the same options.
///
/// ```
/// # use sapwood_runtime as sapwood;
/// let simulation = sapwood::sim::Builder::new().splits(true).delays(true).twice(true);
/// simulation.check(0..100, || assert_eq!(sapwood::blocking(|| 6 * 7), 42));
/// ```
#[derive(Clone, Default)]
#[must_use = "a builder does nothing until it runs"]
pub struct Builder {
    settings: Settings,
    twice: bool,
    runtime: Option<Arc<dyn Fn() -> RuntimeBuilder + Send + Sync>>,
}

impl Builder {
    /// A network without faults, and the defaults that each option names.
    pub fn new() -> Builder {
        Builder::default()
    }

    /// Whether the seed cuts the reads and writes of sockets short.
    pub fn splits(mut self, splits: bool) -> Builder {
        self.settings.faults.splits = splits;
        self
    }

    /// Whether the seed holds data back on its way, for up to [`max_delay`](Builder::max_delay).
    pub fn delays(mut self, delays: bool) -> Builder {
        self.settings.faults.delays = delays;
        self
    }

    /// Whether the seed resets connections. It chooses one in four, and a call at which that happens.
    pub fn resets(mut self, resets: bool) -> Builder {
        self.settings.faults.resets = resets;
        self
    }

    /// Sets [`splits`](Builder::splits), [`delays`](Builder::delays) and [`resets`](Builder::resets).
    pub fn faults(self, faults: bool) -> Builder {
        self.splits(faults).delays(faults).resets(faults)
    }

    /// The longest that a blocking job, a file call or a delay takes. The default is 100 ms. From a
    /// microsecond up, each order of magnitude is as likely as any other.
    pub fn max_delay(mut self, delay: Duration) -> Builder {
        self.settings.max_delay = delay;
        self
    }

    /// The number of turns that tasks may take before the run fails. The default is ten million.
    pub fn max_steps(mut self, steps: u64) -> Builder {
        self.settings.max_steps = steps;
        self
    }

    /// What [`SystemTime`] shows as a run begins. The default is the start of 2026, in UTC.
    ///
    /// # Panics
    ///
    /// If `time` is before 1970.
    pub fn start_time(mut self, time: SystemTime) -> Builder {
        let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH);
        self.settings.start_time = since_epoch.expect("a simulation cannot start before 1970");
        self
    }

    /// Whether [`check`](Builder::check) runs each seed twice, and fails if the two runs differ in the
    /// order or the time of any step. That finds what steers a program from outside the simulation.
    pub fn twice(mut self, twice: bool) -> Builder {
        self.twice = twice;
        self
    }

    /// Gives each run the stack size, hooks and other settings of what `runtime` returns. The backend,
    /// the workers and migration do not apply.
    pub fn runtime(
        mut self,
        runtime: impl Fn() -> RuntimeBuilder + Send + Sync + 'static,
    ) -> Builder {
        self.runtime = Some(Arc::new(runtime));
        self
    }

    /// Like [`sim::run`](run), with these options.
    #[track_caller]
    pub fn run<F: FnOnce() -> T + Send + 'static, T: Send + 'static>(&self, seed: u64, f: F) -> T {
        match self.try_run(Location::caller(), seed, f) {
            Ok((value, _)) => value,
            Err(Failure::Panic(payload)) => panic::resume_unwind(payload),
            Err(Failure::Report(report)) => panic!("{}", failed(seed, &report)),
        }
    }

    /// Like [`sim::check`](check), with these options.
    #[track_caller]
    pub fn check<F: FnMut() + Send + 'static>(&self, seeds: impl IntoIterator<Item = u64>, f: F) {
        let (site, f) = (Location::caller(), Arc::new(Mutex::new(f)));
        let only = Env::new(None)
            .and_then(|env| env.seed())
            .unwrap_or_else(|error| panic!("{error}"));
        for seed in only
            .into_iter()
            .chain(seeds.into_iter().take_while(|_| only.is_none()))
        {
            let run_once = || {
                let f = f.clone();
                let outcome = self.try_run(site, seed, move || {
                    f.lock().expect("no run follows a panic")()
                });
                outcome.map(|((), trace)| trace).map_err(describe)
            };
            if let Err(why) = self.check_seed(run_once) {
                panic!(
                    "{}\nTo replay it, set SAPWOOD_SIM_SEED={seed}.",
                    failed(seed, &why)
                );
            }
        }
    }

    fn check_seed(&self, run_once: impl Fn() -> Result<Trace, String>) -> Result<(), String> {
        let first = run_once()?;
        if self.twice {
            let cause =
                "something outside the simulation steers it, such as a static or an address";
            let second = run_once()
                .map_err(|why| format!("only its second run failed, so {cause}: {why}"))?;
            if first != second {
                let (first, second) = (first.steps, second.steps);
                return Err(format!(
                    "its two runs differ, of {first} and {second} steps: {cause}"
                ));
            }
        }
        Ok(())
    }

    fn try_run<T: Send + 'static>(
        &self,
        site: &'static Location<'static>,
        seed: u64,
        f: impl FnOnce() -> T + Send + 'static,
    ) -> Result<(T, Trace), Failure> {
        let report = |error: std::io::Error| Failure::Report(error.to_string());
        simulation::refuse("run another simulation").map_err(report)?;
        let builder = self
            .runtime
            .as_ref()
            .map_or_else(Runtime::builder, |make| make());
        let settings = Settings {
            seed,
            ..self.settings.clone()
        };
        let (scheduler, (running, ended)) = (Arc::new(OnceLock::new()), mpsc::channel::<()>());
        let published = scheduler.clone();
        let main = move || {
            let _running = running;
            let worker = builder.build_simulated(settings).map_err(report)?;
            published.get_or_init(|| worker.context().scheduler().clone());
            let outcome = run_main(&worker, site, f).map(|value| (value, worker.trace()));
            // Time is free, and a task that ends gives back what it holds.
            worker.shut_down(Duration::MAX);
            outcome
        };
        let thread = simulated::thread_builder().spawn(main).map_err(report)?;
        simulated::wait_for(&ended, || scheduler.get().cloned()).map_err(Failure::Report)?;
        thread
            .join()
            .unwrap_or_else(|payload| panic::resume_unwind(payload))
    }
}

fn describe(failure: Failure) -> String {
    match failure {
        Failure::Report(report) => report,
        Failure::Panic(payload) => {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            text.or_else(|| payload.downcast_ref().copied())
                .unwrap_or("a panic")
                .into()
        }
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("faults", &self.settings.faults)
            .field("max_steps", &self.settings.max_steps)
            .field("twice", &self.twice)
            .finish_non_exhaustive()
    }
}
