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
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    NEXT.fetch_add(1, SeqCst)
}

#[inline(never)]
fn address(object: usize) -> usize {
    black_box(HEAP.start + object)
}

fn pointer(object: usize) -> *mut () {
    ptr::without_provenance_mut(address(object))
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
                words.extend(
                    (0..length).map(|index| unsafe { segment.start.add(index).read_volatile() }),
                );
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
fn survives(handle: &Handle, pause: fn(&Count)) {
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

fn spin(phase: &Count) {
    phase.bump();
    while !cancel::requested() {
        vm::safepoint();
    }
}

fn park(phase: &Count) {
    phase.bump();
    sleep_until_cancelled();
}

/// Calls `pause` as JIT code would, with a callee-saved register as the only reference to `object`.
fn holding_in_a_register(object: usize, pause: &dyn Fn()) {
    extern "C" fn call(pause: &&dyn Fn()) {
        pause();
    }
    // SAFETY: each is an ordinary C call, with its clobbers declared.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!(
            "add r13, rax", "call {call}", call = sym call,
            in("rdi") &pause, in("rax") HEAP.start - 1, inout("r13") object + 1 => _, clobber_abi("C"),
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!(
            "add x23, x23, x1", "bl {call}", call = sym call,
            in("x0") &pause, in("x1") HEAP.start - 1, inout("x23") object + 1 => _, clobber_abi("C"),
        );
    }
}

each_config! {
    fn a_callee_saved_register_keeps_its_object(config) {
        let pauses: [fn(&Count); 2] = [park, spin];
        let runtime = config.runtime();
        for pause in pauses {
            let (object, phase) = (allocate(), Count::default());
            let own = phase.clone();
            let task = runtime.handle().spawn(move || holding_in_a_register(object, &|| pause(&own)));
            until(|| phase.get() == 1);
            let marked = mark(runtime.handle(), task.thread().id());
            end(task);
            assert!(marked.contains(&object), "{object} in {marked:?}");
        }
    }

    fn a_parked_task_keeps_its_object(config) {
        survives(config.runtime().handle(), park);
    }

    fn a_preempted_task_keeps_its_object(config) {
        survives(config.runtime().handle(), spin);
    }

    fn a_task_in_a_native_call_keeps_its_object(config) {
        survives(config.runtime().handle(), |phase| {
            vm::native(|| {
                phase.bump();
                phase.hold_until(2);
            });
        });
    }

    fn a_task_on_a_larger_stack_keeps_what_is_on_its_first(config) {
        survives(config.runtime().handle(), |phase| vm::with_stack(2 << 20, || park(phase)).unwrap());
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
