//! The runtimes of the process, listed for the deadlock check and for a debugger.

use crate::scheduler::Scheduler;
use crate::support::process_local::ProcessLocal;
use crate::task::{Schedule, layout};
use parking_lot::Mutex;
use std::fmt::Write;
use std::sync::atomic::{AtomicPtr, Ordering::Release};
use std::sync::{Arc, Weak};

/// A C string with a name and some numbers on each line, or null before the first runtime starts.
///
/// Most lines are [`layout::facts`]. A line `runtime` has the address of a word that is zero once
/// that runtime has been freed, and then the address of each of its lists of tasks.
#[allow(unsafe_code, reason = "the name has the library's prefix")]
#[unsafe(export_name = "sapwood_debug_info")]
#[used]
static DEBUG_INFO: AtomicPtr<u8> = AtomicPtr::new(std::ptr::null_mut());

/// Changes when a script that knows the last version would misread this one.
const VERSION: u32 = 1;

#[derive(Default)]
struct List {
    /// These keep the words that the text names from being freed.
    runtimes: Vec<Weak<Scheduler>>,
    text: String,
}

fn list() -> &'static Mutex<List> {
    static LIST: ProcessLocal<Mutex<List>> = ProcessLocal::new();
    LIST.get_or_default()
}

/// Lists a runtime, unless it is listed already.
pub(crate) fn register(new: &Arc<Scheduler>) {
    let mut list = list().lock();
    let mut live: Vec<_> = list.runtimes.iter().filter_map(Weak::upgrade).collect();
    live.retain(|listed| !Arc::ptr_eq(listed, new));
    // Tasks that a simulation has left behind keep it alive, and a test may run a million.
    let _ended: Vec<_> = live
        .extract_if(.., |listed| listed.is_simulated() && listed.has_ended())
        .collect();
    live.push(new.clone());
    let mut text = format!("version {VERSION}");
    for (name, value) in layout::facts() {
        let _ = write!(text, "\n{name} {value}");
    }
    for runtime in &live {
        let _ = write!(text, "\nruntime {}", layout::strong_count_address(runtime));
        let lists = runtime.common().registry.addresses();
        lists.for_each(|address| _ = write!(text, " {address}"));
    }
    text.push('\0');
    DEBUG_INFO.store(text.as_mut_ptr(), Release);
    let runtimes = live.iter().map(Arc::downgrade).collect();
    (list.runtimes, list.text) = (runtimes, text);
    // The last reference to a runtime drops its hooks, which must not happen under the lock.
    drop(list);
    if new.config().reports_deadlock {
        super::deadlock::wake_check();
    }
}

/// The runtimes whose tasks may still run.
pub(crate) fn running() -> Vec<Arc<Scheduler>> {
    let mut runtimes: Vec<_> = list()
        .lock()
        .runtimes
        .iter()
        .filter_map(Weak::upgrade)
        .collect();
    runtimes.retain(|runtime| !runtime.has_ended());
    runtimes
}
