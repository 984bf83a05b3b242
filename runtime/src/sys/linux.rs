//! Linux: guard markers, the causes of faults, and a thread's stack and state.

use super::fault_handler::Cause;
use super::unix::{Mapping, check, page_size};
use libc::{c_int, c_void};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;
use std::{io, mem, ptr};

pub(super) const STACK_FLAGS: c_int = libc::MAP_STACK | libc::MAP_NORESERVE;
pub(super) const DISCARD: c_int = libc::MADV_DONTNEED;

/// Linux 6.13 and later.
const MADV_GUARD_INSTALL: c_int = 102;

/// # Safety
///
/// `context` is the third argument of a running signal handler.
pub(super) unsafe fn fault_cause(info: &libc::siginfo_t, context: *mut libc::c_void) -> Cause {
    match info.si_code {
        ..=0 => Cause::Sent,
        libc::SI_KERNEL => {
            let context = context.cast::<libc::ucontext_t>();
            #[cfg(target_arch = "x86_64")]
            // SAFETY: the caller's promise.
            let stack_pointer = unsafe { (*context).uc_mcontext.gregs[libc::REG_RSP as usize] };
            #[cfg(target_arch = "aarch64")]
            // SAFETY: the caller's promise.
            let stack_pointer = unsafe { (*context).uc_mcontext.sp };
            Cause::Kernel {
                stack_pointer: stack_pointer as usize,
            }
        }
        _ => Cause::Access,
    }
}

/// The address at which a signal has interrupted the thread.
///
/// # Safety
///
/// `context` is the third argument of a running signal handler.
pub(super) unsafe fn instruction_of(context: *mut libc::c_void) -> usize {
    // SAFETY: the caller's promise.
    let registers = unsafe { &(*context.cast::<libc::ucontext_t>()).uc_mcontext };
    #[cfg(target_arch = "x86_64")]
    return registers.gregs[libc::REG_RIP as usize] as usize;
    #[cfg(target_arch = "aarch64")]
    return registers.pc as usize;
}

pub(super) fn refuse_huge_pages(range: &Range<usize>) {
    // SAFETY: this advice changes no contents. A kernel without huge pages rejects it.
    unsafe { libc::madvise(range.start as _, range.len(), libc::MADV_NOHUGEPAGE) };
}

/// Guards pages through their page table entries, without splitting the mapping.
///
/// # Safety
///
/// Nothing is kept in `range`.
pub(super) unsafe fn install_guard_markers(range: &Range<usize>) -> io::Result<c_int> {
    // SAFETY: the caller's promise.
    check(unsafe { libc::madvise(range.start as _, range.len(), MADV_GUARD_INSTALL) })
}

/// Judged by behaviour: qemu-user accepts the advice and guards nothing.
pub(crate) fn has_guard_markers() -> bool {
    fn probe() -> io::Result<bool> {
        let page = Mapping::new(page_size())?;
        let (_reader, writer) = io::pipe()?;
        let range = page.start()..page.start() + page_size();
        // SAFETY: the page is new.
        let installed = unsafe { install_guard_markers(&range) };
        if installed.is_err() {
            return Ok(false);
        }
        // SAFETY: the kernel checks the address and fails if it cannot read it.
        let wrote = unsafe { libc::write(writer.as_raw_fd(), range.start as _, 1) };
        Ok(check(wrote as c_int).is_err_and(|error| error.raw_os_error() == Some(libc::EFAULT)))
    }

    const UNKNOWN: u8 = 2;
    static VERDICT: AtomicU8 = AtomicU8::new(UNKNOWN);
    // A probe that could not run, for want of descriptors say, is tried again next time.
    if VERDICT.load(Relaxed) == UNKNOWN
        && let Ok(works) = probe()
    {
        VERDICT.store(works.into(), Relaxed);
    }
    VERDICT.load(Relaxed) == 1
}

/// Refuses a guard that would fill the kernel's table of mappings. Once that is full `malloc`
/// fails too, and the tasks that are running would die.
pub(super) fn check_room_for_guards(in_use: usize) -> io::Result<()> {
    static MAX_MAP_COUNT: LazyLock<usize> = LazyLock::new(|| {
        let setting = std::fs::read_to_string("/proc/sys/vm/max_map_count");
        setting
            .ok()
            .and_then(|text| text.trim().parse().ok())
            .unwrap_or(65_530)
    });
    let limit = *MAX_MAP_COUNT;
    if in_use * 2 < limit - limit / 16 {
        return Ok(());
    }
    let why = format!("{in_use} guarded stacks nearly fill vm.max_map_count, which is {limit}");
    Err(io::Error::new(io::ErrorKind::OutOfMemory, why))
}

/// Asks the C allocator to return the pages of freed blocks, which glibc otherwise keeps.
pub(crate) fn release_free_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` has no preconditions.
    unsafe {
        libc::malloc_trim(0)
    };
}

pub(crate) fn is_main_thread() -> bool {
    // SAFETY: it has no preconditions.
    unsafe { libc::syscall(libc::SYS_gettid) == std::process::id().into() }
}

/// The kernel keeps the first 15 bytes.
pub(super) fn set_thread_name(name: &std::ffi::CStr) {
    // SAFETY: the name is a C string.
    unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
}

/// Whether a process that the calling thread has started is still running.
pub(crate) fn thread_has_children() -> bool {
    // Without `WEXITED`, those that have ended do not count. Nothing is waited for or collected.
    let flags = libc::WSTOPPED | libc::WNOHANG | libc::WNOWAIT | libc::__WNOTHREAD;
    // SAFETY: all zeroes is a valid `siginfo_t`, which the call overwrites.
    unsafe { libc::waitid(libc::P_ALL, 0, &mut mem::zeroed(), flags) == 0 }
}

/// The calling OS thread's own stack.
pub(crate) fn thread_stack() -> io::Result<Range<usize>> {
    main_stack().map_or_else(stack_from_libc, Ok)
}

/// For this one stack glibc reads `/proc`, and musl tells only how far it has grown.
fn main_stack() -> Option<Range<usize>> {
    /// The kernel keeps at least this free for a stack without a limit.
    const UNLIMITED: usize = 128 << 20;
    // SAFETY: all zeroes is a valid `rlimit`. The program's name is a string at the top of the stack.
    let (size, top) = unsafe {
        let (mut limit, name) = (mem::zeroed(), libc::getauxval(libc::AT_EXECFN) as usize);
        if name == 0 || libc::getrlimit(libc::RLIMIT_STACK, &mut limit) != 0 {
            return None;
        }
        let size = Some(limit.rlim_cur).filter(|&size| size != libc::RLIM_INFINITY);
        let end = name + libc::strlen(ptr::with_exposed_provenance(name));
        (
            size.map_or(UNLIMITED, |size| size as usize),
            end.next_multiple_of(super::page_size()),
        )
    };
    let stack = top.saturating_sub(size)..top;
    (is_main_thread() && stack.contains(&super::stack_pointer())).then_some(stack)
}

fn stack_from_libc() -> io::Result<Range<usize>> {
    let (mut low, mut size) = (ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only if they were initialised.
    unsafe {
        let mut attributes = mem::zeroed();
        match libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) {
            0 => libc::pthread_attr_getstack(&attributes, &mut low, &mut size),
            errno => return Err(io::Error::from_raw_os_error(errno)),
        };
        libc::pthread_attr_destroy(&mut attributes);
    }
    Ok(low as usize..low as usize + size)
}

/// Lets other threads see what one thread is doing. After that thread has ended, it sees nothing.
#[derive(Clone, Copy)]
pub(crate) struct ThreadProbe {
    id: libc::pid_t,
    clock: libc::clockid_t,
}

impl ThreadProbe {
    pub(crate) fn current() -> ThreadProbe {
        let mut clock = libc::CLOCK_MONOTONIC;
        // SAFETY: both calls are about the calling thread, and the first writes one clock id.
        let id = unsafe {
            libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock);
            libc::syscall(libc::SYS_gettid) as libc::pid_t
        };
        ThreadProbe { id, clock }
    }

    pub(crate) fn cpu_time(self) -> Option<Duration> {
        // SAFETY: all zeroes is a valid `timespec`, which the call overwrites.
        let (time, result) = unsafe {
            let mut time = mem::zeroed();
            let result = libc::clock_gettime(self.clock, &mut time);
            (time, result)
        };
        (result == 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }

    /// Whether the thread waits in the kernel for something other than a processor. `None` if that takes
    /// `/proc` to tell, and it cannot be read.
    pub(crate) fn is_blocked(self) -> Option<bool> {
        // One whose clock moves is on a processor, and that is much cheaper to find out.
        let is_running = self.cpu_time() != self.cpu_time();
        Some(!is_running && matches!(self.state()?, b'S' | b'D'))
    }

    /// Like [`is_blocked`](ThreadProbe::is_blocked), but not for a wait that ends by itself, as one
    /// for a page does.
    pub(crate) fn is_asleep(self) -> Option<bool> {
        Some(self.state()? == b'S')
    }

    fn state(self) -> Option<u8> {
        // The line starts "ID (NAME) STATE". A name has at most 15 bytes, which may be anything.
        let mut start = [0; 40];
        let mut file = std::fs::File::open(format!("/proc/self/task/{}/stat", self.id)).ok()?;
        io::Read::read_exact(&mut file, &mut start).ok()?;
        let name_end = start.iter().rposition(|&byte| byte == b')')?;
        start.get(name_end + 2).copied()
    }
}

/// The number of threads in the process.
pub(crate) fn thread_count() -> Option<usize> {
    let status = std::fs::read("/proc/self/status").ok()?;
    let status = String::from_utf8_lossy(&status);
    let count = status
        .lines()
        .find_map(|line| line.strip_prefix("Threads:"))?;
    count.trim().parse().ok()
}

/// Whether `address` is in the program itself, and not in a shared library. It takes no lock, and may
/// say no for a static program.
pub(super) fn is_in_program(address: usize) -> bool {
    // SAFETY: these give the program's own headers, which stay mapped.
    let segments = unsafe {
        let first = ptr::with_exposed_provenance(libc::getauxval(libc::AT_PHDR) as usize);
        std::slice::from_raw_parts::<libc::Elf64_Phdr>(
            first,
            libc::getauxval(libc::AT_PHNUM) as usize,
        )
    };
    let headers = segments.iter().find(|it| it.p_type == libc::PT_PHDR);
    let base = headers.map(|it| (segments.as_ptr().addr() as u64).wrapping_sub(it.p_vaddr));
    base.is_some_and(|base| is_loaded_at(segments, (address as u64).wrapping_sub(base)))
}

fn is_loaded_at(segments: &[libc::Elf64_Phdr], offset: u64) -> bool {
    let mut loaded = segments.iter().filter(|it| it.p_type == libc::PT_LOAD);
    loaded.any(|it| offset.wrapping_sub(it.p_vaddr) < it.p_memsz)
}

/// The file that the code at `address` was loaded from, and the address that it has in that file.
///
/// Not `dladdr`, whose lock is held while a library's constructors run, and they may wait for a task.
pub(crate) fn object_at(address: usize) -> Option<(String, usize)> {
    type Search = (usize, Option<(String, usize)>);

    unsafe extern "C" fn visit(
        object: *mut libc::dl_phdr_info,
        _: usize,
        search: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes one object, and `search` is the pair that is passed below.
        let (object, (address, found)) = unsafe { (&*object, &mut *search.cast::<Search>()) };
        // SAFETY: likewise.
        let segments =
            unsafe { std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
        let offset = (*address as u64).wrapping_sub(object.dlpi_addr);
        if is_loaded_at(segments, offset) && !object.dlpi_name.is_null() {
            // SAFETY: the name is a C string.
            let name = unsafe { std::ffi::CStr::from_ptr(object.dlpi_name) };
            *found = Some((name.to_string_lossy().into_owned(), offset as usize));
        }
        found.is_some().into()
    }

    let mut search: Search = (address, None);
    // SAFETY: `visit` matches the callback type, and `search` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    let (mut file, offset) = search.1?;
    if file.is_empty() {
        file = std::env::current_exe().ok()?.display().to_string();
    }
    Some((file, offset))
}
