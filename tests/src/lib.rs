//! The harness that runs one test body in every configuration.
//!
//! ```
//! sapwood_tests::scenario! {
//!     fn a_task_returns_its_value() {
//!         assert_eq!(sapwood::thread::spawn(|| 7).join().unwrap(), 7);
//!     }
//! }
//! ```

mod config;
mod isolation;
mod memory;

pub use config::Config;
pub use isolation::{assert_passed, isolated, isolated_with};
pub use memory::{Heap, address_space_kib, leak, mapped_stack_kib};

use sapwood::net::{TcpListener, TcpStream};
use sapwood::os::unix::net::UnixStream;
use sapwood::thread::{self, Thread};
use std::io::Read;
use std::panic::resume_unwind;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

/// How long a test may run before it counts as hung.
const PATIENCE: Duration = Duration::from_secs(60);

/// Makes each function a module of five tests, which run its body as a task in each [`Config`].
///
/// A function may name one parameter, as in `fn name(config)`, to learn its configuration.
#[macro_export]
macro_rules! scenario {
    ($($(#[$meta:meta])* fn $name:ident($($config:ident)?) $body:block)*) => {
        $crate::each_config! {$(
            $(#[$meta])*
            fn $name(config) {
                $(let $config = config;)?
                config.run(move || $body)
            }
        )*}
    };
}

/// [`scenario!`], and a sixth test that runs each body in a simulation under many seeds.
#[macro_export]
macro_rules! simulated_scenario {
    ($($(#[$meta:meta])* fn $name:ident($($config:ident)?) $body:block)*) => {
        $crate::scenario! { $($(#[$meta])* fn $name($($config)?) $body)* }

        #[cfg(feature = "sim")]
        mod simulated {$(
            #[test]
            fn $name() {
                $crate::each_seed(super::$name);
            }
        )*}
    };
}

/// How many seeds a simulated test tries: 20, or else `TEST_SEEDS`.
pub fn seeds() -> u64 {
    std::env::var("TEST_SEEDS").map_or(20, |count| count.parse().unwrap())
}

/// Calls `test` with each of the [`seeds`], and names one that fails.
pub fn each_seed(test: fn(Config)) {
    for seed in 0..seeds() {
        let outcome = std::panic::catch_unwind(|| watch(move || test(Config::Simulated(seed))));
        assert!(outcome.is_ok(), "it failed with seed {seed}");
    }
}

/// Like [`scenario!`], for bodies that build their own runtime: they run on a plain thread.
#[macro_export]
macro_rules! each_config {
    ($($(#[$meta:meta])* fn $name:ident($config:ident) $body:block)*) => {$(
        $crate::each_config!(@one [$(#[$meta])*] $name $config $body);
    )*};
    (@one $attributes:tt $name:ident $config:ident $body:block) => {
        $crate::each_config!(@body $attributes $name $config $body);
        mod $name {
            $crate::each_config!(@test $attributes $name one_worker OneWorker);
            $crate::each_config!(@test $attributes $name several_workers SeveralWorkers);
            $crate::each_config!(@test $attributes $name shared Shared);
            $crate::each_config!(@test $attributes $name migrating Migrating);
            $crate::each_config!(@test $attributes $name threads Threads);
        }
    };
    (@body [$($attribute:tt)*] $name:ident $config:ident $body:block) => {
        #[allow(unused_attributes, reason = "`ignore` and `should_panic` are meant for the tests")]
        $($attribute)*
        fn $name($config: $crate::Config) $body
    };
    (@test [$($attribute:tt)*] $name:ident $test:ident $variant:ident) => {
        #[test]
        $($attribute)*
        fn $test() {
            $crate::watch(|| super::$name($crate::Config::$variant));
        }
    };
}

/// Runs `test` on a plain thread, and panics if it panics or hangs.
pub fn watch(test: impl FnOnce() + Send + 'static) {
    let (running, ended) = channel::<()>();
    let thread = std::thread::Builder::new()
        .name(isolation::test_name())
        .spawn(move || {
            let _running = running;
            test();
        })
        .unwrap();
    let hung = ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout);
    assert!(!hung, "the test still runs after {PATIENCE:?}");
    thread.join().unwrap_or_else(|panic| resume_unwind(panic));
}

/// Waits until `condition` holds, letting other tasks run. Panics if it never does.
#[track_caller]
pub fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE / 2, "the condition never held");
        thread::sleep(Duration::from_micros(500));
    }
}

/// Waits until `task` is parked in a wait of any kind.
#[track_caller]
pub fn until_parked(task: &Thread) {
    until(|| task.is_parked());
}

/// Both ends of a loopback connection.
pub fn tcp_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (near, listener.accept().unwrap().0)
}

/// Opens the shared poller, which OS threads and spare workers would otherwise open at any time.
pub fn start_the_poller() {
    let (mut near, far) = UnixStream::pair().unwrap();
    let wait = move || {
        let reader = thread::current();
        let closer = std::thread::spawn(move || (until_parked(&reader), drop(far)));
        assert_eq!(near.read(&mut [0]).unwrap(), 0);
        closer.join().unwrap();
    };
    std::thread::spawn(wait).join().unwrap();
}

#[cfg(doctest)]
#[doc = include_str!("../../PORTING.md")]
struct PortingGuide;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../docs/sync.md")]
#[doc = include_str!("../../docs/servers.md")]
struct Manual;

#[cfg(all(doctest, feature = "sim"))]
#[doc = include_str!("../../docs/simulation.md")]
struct Simulation;
