//! Giving stacks their thread descriptors, and taking those away again.
//!
//! A descriptor stays with its stack from task to task, since making or retiring one costs about as
//! much as a thread. So its thread-locals live until the stack is freed, as in any pool of threads.

use super::Stack;
use crate::os_thread::explain_failed_start;
use crate::support::fault::{self, Site};
use crate::support::process_local::ProcessLocal;
use crate::sys::{Descriptor, Glibc, Retiring, asan};
use parking_lot::Mutex;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::mem::ManuallyDrop;
use std::time::{Duration, SystemTime};

/// This many descriptors at a time share a page with the first frames of their stacks. A switch to a
/// shallow task then needs one entry of the TLB, not two, but a deeper task may touch one page more.
/// In a larger crowd every switch misses the TLB anyway, and memory matters more.
const SHARING_A_PAGE: usize = 1024;

/// The ids that stand for threads' ids. Recursive mutexes and read-write locks compare them.
struct Ids {
    first: u32,
    next: u32,
    free: Vec<u32>,
}

impl Default for Ids {
    /// Processes can share locks too, so each counts from a random place.
    fn default() -> Ids {
        let seed = (
            std::process::id(),
            crate::sys::with_real_calls(SystemTime::now),
        );
        let random = BuildHasherDefault::<DefaultHasher>::new().hash_one(seed) as u32;
        let first = Descriptor::IDS.start + random % Descriptor::IDS.len().div_ceil(2) as u32;
        Ids {
            first,
            next: first,
            free: Vec::new(),
        }
    }
}

impl Ids {
    fn with<R>(f: impl FnOnce(&mut Ids) -> R) -> R {
        static IDS: ProcessLocal<Mutex<Ids>> = ProcessLocal::new();
        f(&mut IDS.get_or_default().lock())
    }

    fn in_use(&self) -> usize {
        (self.next - self.first) as usize - self.free.len()
    }

    /// Half of the range is more than memory has room for.
    fn take(&mut self) -> u32 {
        self.free.pop().unwrap_or_else(|| {
            self.next += 1;
            self.next
        })
    }
}

/// Gives descriptors to the first of `stacks`, which have room for them, and to as many more as can
/// get a thread. Returns how many that is.
pub(super) fn make(glibc: &Glibc, stacks: &mut [Stack]) -> io::Result<usize> {
    let (mut ids, are_few) = Ids::with(|ids| {
        let taken = Vec::from_iter(stacks.iter().map(|_| ids.take()));
        (taken, ids.in_use() <= SHARING_A_PAGE)
    });
    let gap = if are_few {
        glibc.gap_to_share_page()
    } else {
        0
    };
    let memory = stacks.iter().map(Stack::memory);
    let places = memory
        .map(|it| it.start..it.end - gap)
        .zip(ids.iter().copied());
    let made = fault::inject(Site::ThreadSpawn)
        // SAFETY: the stacks are not in use, and a stack keeps its descriptor's memory mapped. No
        // id is given out twice.
        .and_then(|()| unsafe { glibc.make_descriptors(places) });
    ids.drain(..made.as_ref().map_or(0, Vec::len));
    Ids::with(|free| free.free.append(&mut ids));
    let made = made.map_err(explain_failed_start)?;
    let count = made.len();
    for (stack, descriptor) in stacks.iter_mut().zip(made) {
        stack.0.descriptor = Some(descriptor);
        assert!(stack.usable().start >= stack.memory().start);
        // The leak detector looks only at the thread-locals of threads that it can stop.
        asan::add_root(stack.usable().end..stack.0.top);
    }
    Ok(count)
}

/// A stack on which the destructors of its descriptor's thread-locals are running. If this is dropped
/// they may go on, so the stack is leaked.
pub(super) struct Retirement {
    stack: ManuallyDrop<Stack>,
    thread: Retiring,
    id: u32,
}

impl Retirement {
    /// Gives the stack back if it has no descriptor, or if no thread can be started.
    pub(super) fn begin(mut stack: Stack) -> Result<Retirement, Stack> {
        let root = stack.usable().end..stack.0.top;
        let Some(descriptor) = stack.0.descriptor.take() else {
            return Err(stack);
        };
        let id = descriptor.id();
        match descriptor.retire() {
            Ok(thread) => {
                asan::remove_root(root);
                let stack = ManuallyDrop::new(stack);
                Ok(Retirement { stack, thread, id })
            }
            Err(descriptor) => {
                stack.0.descriptor = Some(descriptor);
                Err(stack)
            }
        }
    }

    /// Waits for at most `timeout`, and returns the stack if its thread has ended.
    pub(super) fn finish(self, timeout: Duration) -> Result<Stack, Retirement> {
        if !self.thread.wait(timeout) {
            return Err(self);
        }
        Ids::with(|ids| ids.free.push(self.id));
        Ok(ManuallyDrop::into_inner(self.stack))
    }
}
