//! What we must know of glibc, and the test that comes before any of it is trusted.
//!
//! The fields of a descriptor move between versions. glibc publishes their offsets for debuggers,
//! and the check reads them there. It then takes one descriptor through its whole life, and confirms
//! each assumption by what glibc's public calls say.

use super::next::{self, look_up};
use super::{Descriptor, LentThread, arch, setxid};
use crate::sys::arch::thread_pointer;
use crate::sys::thread_state::expose_to_signal_handlers;
use crate::sys::{Mapping, at_thread_exit, page_size};
use libc::c_int;
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, mem, ptr};

/// Before this version, `raise` and `pthread_kill` of oneself go by the id in the descriptor.
const OLDEST: (u32, u32) = (2, 34);

/// Bits of a descriptor's field `cancelhandling`.
const CANCEL_DISABLED: u32 = 1;
const SETXID: u32 = 0x40;

/// The proof that this process can make hollow descriptors, and what that takes.
pub(crate) struct Glibc {
    /// Offsets from `pthread_self()`.
    tid: usize,
    cancel_handling: usize,
    /// The offset of the rseq area from the thread pointer, if threads have one.
    rseq: Option<isize>,
    /// The least memory that `pthread_create` accepts, and a page for our header and the gap.
    least_memory: usize,
    /// The most of the memory that a descriptor keeps.
    overhead: usize,
    /// See [`Glibc::gap_to_share_page`].
    gap: usize,
}

type Verdict<T> = Result<T, &'static str>;

/// The smallest stack that a thread may have. glibc keeps the program's thread-locals in it.
pub(crate) fn least_stack() -> Option<usize> {
    type LeastStack = unsafe extern "C" fn(*const libc::pthread_attr_t) -> usize;
    static LEAST: std::sync::OnceLock<Option<usize>> = std::sync::OnceLock::new();
    // SAFETY: that is the symbol's type in glibc. All zeroes is a valid set of attributes.
    *LEAST.get_or_init(|| unsafe {
        let least: Option<LeastStack> = mem::transmute(look_up(c"__pthread_get_minstack"));
        Some(least?(&mem::zeroed()))
    })
}

impl Glibc {
    /// Runs the check, unless it has a verdict already. The inner error is why the process fails it.
    ///
    /// # Errors
    ///
    /// If there is no memory or no thread for the check.
    pub(crate) fn check() -> io::Result<Verdict<&'static Glibc>> {
        // Two threads may both run the check. Holding a lock meanwhile could hang a forked child.
        static VERDICT: OnceLock<Verdict<Glibc>> = OnceLock::new();
        if VERDICT.get().is_none() {
            let verdict = match Glibc::look_up() {
                Ok(glibc) => glibc.try_out()?,
                Err(why) => Err(why),
            };
            let _ = VERDICT.set(verdict);
        }
        Ok(VERDICT.wait().as_ref().map_err(|why| *why))
    }

    fn look_up() -> Verdict<Glibc> {
        if version().is_none_or(|version| version < OLDEST) {
            return Err("glibc is older than 2.34");
        }
        if !next::are_calls_defined() {
            return Err(
                "Sapwood comes after libc in the order of loading, as with `dlopen`, \
                 so other libraries would not see the calls that it defines",
            );
        }
        let hidden = "glibc does not describe its thread descriptors";
        // SAFETY: these are the symbols' types in glibc.
        let glibc = unsafe {
            let offset = |name| match look_up(name).cast::<[u32; 3]>().as_ref() {
                // Its size in bits, a count and the offset.
                Some(&[32, 1, offset]) if offset % 4 == 0 => Ok(offset as usize),
                _ => Err(hidden),
            };
            let rseq_size = look_up(c"__rseq_size").cast::<u32>().as_ref();
            let rseq = look_up(c"__rseq_offset").cast::<isize>().as_ref();
            Glibc {
                tid: offset(c"_thread_db_pthread_tid")?,
                cancel_handling: offset(c"_thread_db_pthread_cancelhandling")?,
                rseq: rseq.copied().filter(|_| rseq_size > Some(&0)),
                least_memory: least_stack().ok_or(hidden)? + page_size(),
                overhead: 0,
                gap: 0,
            }
        };
        if glibc.rseq.is_none() && !look_up(c"__rseq_abi").is_null() {
            return Err("a library, such as tcmalloc, has the kernel write to its thread-locals");
        }
        // SAFETY: it has no preconditions.
        let own_id = unsafe { libc::syscall(libc::SYS_gettid) };
        if super::on_kernel_thread(|| i64::from(glibc.tid().load(SeqCst))) != own_id {
            return Err("a thread's id is not where glibc says");
        }
        Ok(glibc)
    }

    /// Makes one descriptor, runs under it and retires it.
    fn try_out(mut self) -> io::Result<Verdict<Glibc>> {
        arch::detect_features();
        if crate::sys::HandlerPointer::get().is_null() {
            // This makes the key, which must not be left to a thread that the caller waits for.
            drop(expose_to_signal_handlers());
        }
        let size = (self.least_memory + (256 << 10)).next_multiple_of(page_size());
        let mapping = Mapping::new(size)?;
        let (top, id) = (mapping.start() + size, Descriptor::IDS.end);
        // SAFETY: the mapping is kept until the descriptor has been retired. No other has that id,
        // except in another run of this check, and neither takes a lock.
        let mut made = unsafe { self.make_descriptors([(mapping.start()..top, id)].into_iter()) }?;
        let (descriptor, mapping) = (made.remove(0), mem::ManuallyDrop::new(mapping));
        self.overhead = top - descriptor.stack_base();
        // Elsewhere glibc may skip more to align the thread-locals, whose size is a multiple of that.
        self.overhead += self.overhead.min(descriptor.alignment());
        self.gap = descriptor.gap_to_share_page();

        let destroyed = Arc::new(AtomicBool::new(false));
        // SAFETY: we alone have the descriptor, and `probe` is never inlined.
        let probed = unsafe {
            LentThread::with(|thread| {
                descriptor.reference().enter(thread);
                self.probe(id, destroyed.clone())
            })
        };
        let retiring = descriptor
            .retire()
            .map_err(|_| io::Error::last_os_error())?;
        if !(0..100).any(|_| retiring.wait(Duration::from_millis(100))) {
            return Ok(Err("a retired thread descriptor's thread did not end"));
        }
        drop(mem::ManuallyDrop::into_inner(mapping));
        Ok(probed.and_then(|()| match destroyed.load(SeqCst) {
            true => setxid::wrap_handler().map(|()| self),
            false => Err("a retired thread descriptor ran no destructors"),
        }))
    }

    /// Runs under the descriptor with this `id`. Its retirement must set `destroyed`.
    #[inline(never)]
    fn probe(&self, id: u32, destroyed: Arc<AtomicBool>) -> Verdict<()> {
        /// From glibc's `pthread.h`.
        const PTHREAD_CANCEL_DISABLE: c_int = 1;
        unsafe extern "C" {
            fn pthread_setcancelstate(state: c_int, before: *mut c_int) -> c_int;
        }
        at_thread_exit(move || destroyed.store(true, SeqCst));
        let require = |holds: bool, why| holds.then_some(()).ok_or(why);
        let (mut clock, flags) = (0, self.field(self.cancel_handling));
        // SAFETY: each call is about the calling thread, and writes at most the one value.
        unsafe {
            let own = libc::pthread_self();
            next::pthread_getcpuclockid()(own, &mut clock);
            // A thread's clock is named by the complement of its id, above three bits of flags.
            require(
                clock as u32 >> 3 == !id << 3 >> 3,
                "glibc ignores the id in a thread descriptor",
            )?;
            require(
                libc::pthread_kill(own, 0) == 0,
                "a task could not signal itself",
            )?;
            let before = flags.load(SeqCst);
            pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut 0);
            require(
                flags.load(SeqCst) ^ before == CANCEL_DISABLED,
                "a thread's flags are not where glibc says",
            )
        }
    }

    /// The memory that a descriptor needs above a stack of `stack_size` bytes, in whole pages.
    /// One is for the gap.
    pub(crate) fn room_above(&self, stack_size: usize) -> usize {
        let to_be_accepted = self.least_memory.saturating_sub(stack_size);
        to_be_accepted
            .max(self.overhead + page_size())
            .next_multiple_of(page_size())
    }

    /// The bytes to leave unused above a descriptor, so that what every switch reads of it is at the very
    /// end of a page, and shares that with the first frames of its stack. Less than a page, and zero if
    /// that is no help. [`room_above`](Glibc::room_above) allows for it.
    pub(crate) fn gap_to_share_page(&self) -> usize {
        self.gap
    }

    /// A field of the caller's descriptor.
    fn field(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: glibc says that there is an aligned 32-bit field here, and it lasts as long as
        // the caller. glibc too uses atomic operations on those that other threads change.
        unsafe { &*ptr::with_exposed_provenance(libc::pthread_self() as usize + offset) }
    }

    /// The id in the caller's descriptor.
    pub(super) fn tid(&self) -> &AtomicU32 {
        self.field(self.tid)
    }

    pub(super) fn is_marked_for_setxid(&self) -> bool {
        self.field(self.cancel_handling).load(SeqCst) & SETXID != 0
    }

    /// Where the kernel tells the caller which processor it is on, or null.
    pub(super) fn cpu(&self) -> *mut c_int {
        // `cpu_id` is the area's second field.
        let field = |area| thread_pointer().wrapping_add_signed(area + 4);
        ptr::with_exposed_provenance_mut(self.rseq.map_or(0, field))
    }
}

fn version() -> Option<(u32, u32)> {
    // SAFETY: it returns a static C string.
    let text = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) };
    let mut numbers = text.to_str().ok()?.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
