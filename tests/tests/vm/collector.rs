//! A conservative collector, whose objects are addresses that nothing but the mutator holds.
#![allow(unsafe_code)]

use crate::{Count, LONG, end, sleep_until_cancelled};
use sapwood::thread::{self, JoinHandle};
use sapwood::{Handle, cancel, vm};
use sapwood_tests::{each_config, scenario, until};
use std::collections::BTreeSet;
use std::hint::black_box;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// Objects are numbered, so that a test can name one without holding its address.
const HEAP: Range<usize> = 0x5a9d_0000_0000..0x5a9d_0001_0000;

fn allocate() -> usize {
    allocate_many(1)
}

/// The first of `count` objects in a row.
fn allocate_many(count: usize) -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    NEXT.fetch_add(count, SeqCst)
}

#[inline(never)]
fn address(object: usize) -> usize {
    black_box(HEAP.start + object)
}

fn pointer(object: usize) -> *mut () {
    ptr::without_provenance_mut(address(object))
}

/// A load that AddressSanitizer does not check: a scan crosses the red zones between locals.
///
/// # Safety
///
/// `place` is mapped.
unsafe fn peek(place: *const usize) -> usize {
    let word;
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, [{}]", out(reg) word, in(reg) place);
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("ldr {}, [{}]", out(reg) word, in(reg) place);
    }
    word
}

/// The objects that `task` keeps alive.
fn mark(handle: &Handle, task: thread::ThreadId) -> BTreeSet<usize> {
    let scan = |world: &vm::World<'_>| {
        let mut words = Vec::new();
        for task in world.tasks().filter(|stopped| stopped.id() == task) {
            words.extend([task.slot().addr(), task.root().addr()]);
            for segment in task.segments() {
                let length = (segment.end.addr() - segment.start.addr()) / size_of::<usize>();
                // SAFETY: the world is stopped, so the segment is mapped.
                words.extend((0..length).map(|index| unsafe { peek(segment.start.add(index)) }));
            }
        }
        words
            .into_iter()
            .filter(|word| HEAP.contains(word))
            .map(|word| word - HEAP.start)
            .collect()
    };
    handle.stop_the_world(LONG, scan).unwrap()
}

/// Calls `pause` with a local as the only reference to `object`. Optimised, it is in a register.
#[inline(never)]
fn holding(object: usize, pause: impl FnOnce()) {
    let reference = address(object);
    pause();
    assert_eq!(black_box(reference), address(object));
}

/// Starts a task that holds a new object across `pause`, and checks that a collection finds it.
fn survives(handle: &Handle, pause: Pause) {
    let (object, garbage, phase) = (allocate(), allocate(), Count::default());
    let own = phase.clone();
    let task = handle.spawn(move || holding(object, || pause(&own)));
    until(|| phase.get() == 1);
    let marked = mark(handle, task.thread().id());
    phase.bump();
    end(task);
    assert!(
        marked.contains(&object) && !marked.contains(&garbage),
        "{object} in {marked:?}"
    );
}

extern "C" fn spin(phase: &Count) {
    phase.bump();
    while !cancel::requested() {
        vm::safepoint();
    }
}

extern "C" fn park(phase: &Count) {
    phase.bump();
    sleep_until_cancelled();
}

extern "C" fn call_native(phase: &Count) {
    vm::native(|| {
        phase.bump();
        phase.hold_until(2);
    });
}

extern "C" fn park_on_a_larger_stack(phase: &Count) {
    vm::with_stack(2 << 20, || park(phase)).unwrap();
}

/// How many callee-saved registers [`holding_in_registers`] fills.
const REGISTERS: usize = if cfg!(target_arch = "x86_64") { 6 } else { 18 };

/// Calls `call(phase)` as JIT code would, with callee-saved registers as the only references to
/// `first` and the objects after it.
// SAFETY: it keeps the C ABI: it aligns the stack and restores each register that it fills.
#[unsafe(naked)]
extern "C" fn holding_in_registers(phase: &Count, call: Pause, heap: usize, first: usize) {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        ".irp r, rbx, rbp, r12, r13, r14, r15",
        r"push \r",
        r"lea \r, [rdx + rcx]",
        "inc rcx",
        ".endr",
        "push rdx",
        "call rsi",
        ".irp r, rdx, r15, r14, r13, r12, rbp, rbx",
        r"pop \r",
        ".endr",
        "ret",
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        "str x30, [sp, -16]!",
        ".irp r, x19, x20, x21, x22, x23, x24, x25, x26, x27, x28",
        r"str \r, [sp, -16]!",
        r"add \r, x2, x3",
        "add x3, x3, 1",
        ".endr",
        ".irp r, d8, d9, d10, d11, d12, d13, d14, d15",
        r"str \r, [sp, -16]!",
        "add x4, x2, x3",
        r"fmov \r, x4",
        "add x3, x3, 1",
        ".endr",
        "mov x4, 0",
        "blr x1",
        ".irp r, d15, d14, d13, d12, d11, d10, d9, d8, x28, x27, x26, x25, x24, x23, x22, x21, x20, x19, x30",
        r"ldr \r, [sp], 16",
        ".endr",
        "ret",
    );
}

type Pause = extern "C" fn(&Count);

each_config! {
    fn every_callee_saved_register_keeps_its_object(config) {
        let runtime = config.runtime();
        for pause in [park as Pause, spin, call_native, park_on_a_larger_stack] {
            let (first, phase) = (allocate_many(REGISTERS), Count::default());
            let own = phase.clone();
            let task = runtime.handle().spawn(move || holding_in_registers(&own, pause, HEAP.start, first));
            until(|| phase.get() == 1);
            let marked = mark(runtime.handle(), task.thread().id());
            phase.bump();
            end(task);
            let lost: Vec<_> = (0..REGISTERS).filter(|index| !marked.contains(&(first + index))).collect();
            assert!(lost.is_empty(), "the scan missed registers {lost:?}");
        }
    }

    fn a_parked_task_keeps_its_object(config) {
        survives(config.runtime().handle(), park);
    }

    fn a_preempted_task_keeps_its_object(config) {
        survives(config.runtime().handle(), spin);
    }

    fn a_task_in_a_native_call_keeps_its_object(config) {
        survives(config.runtime().handle(), call_native);
    }

    fn a_task_on_a_larger_stack_keeps_what_is_on_its_first(config) {
        survives(config.runtime().handle(), park_on_a_larger_stack);
    }

    fn an_attached_thread_keeps_its_object(config) {
        let (runtime, object) = (config.runtime(), allocate());
        let (handle, own) = (runtime.handle().clone(), thread::current().id());
        let _attached = handle.attach().unwrap();
        holding(object, || assert!(runtime.handle().spawn(move || mark(&handle, own)).join().unwrap().contains(&object)));
    }
}

scenario! {
    fn the_collector_keeps_its_own_object() {
        let object = allocate();
        holding(object, || assert!(mark(&Handle::current(), thread::current().id()).contains(&object)));
    }

    fn an_unstarted_task_shows_its_slot_and_root() {
        let (slot, root) = (pointer(allocate()), pointer(allocate()));
        let stop = Handle::current().stop_the_world(LONG, |world| {
            let task: JoinHandle<()> = thread::Builder::new().slot(slot).root(root).spawn(|| ()).unwrap();
            let stopped = world.tasks().find(|stopped| stopped.id() == task.thread().id()).unwrap();
            assert_eq!((stopped.slot(), stopped.root(), stopped.segments()), (slot, root, vec![]));
            task
        });
        stop.unwrap().join().unwrap();
    }

    fn a_result_is_rooted_until_it_is_joined() {
        let (handle, object) = (Handle::current(), allocate());
        let task = thread::spawn(move || vm::set_root(pointer(object)));
        let id = task.thread().id();
        task.wait_within(LONG).unwrap();
        assert_eq!(mark(&handle, id), BTreeSet::from([object]));
        task.join().unwrap();
        assert_eq!(mark(&handle, id), BTreeSet::new());
    }
}
