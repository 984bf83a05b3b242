use crate::stacks::descend;
use crate::{Count, LONG, SHORT, end, named, sleep_until_cancelled};
use sapwood::sync::Mutex;
use sapwood::thread::{self, JoinHandle};
use sapwood::vm::{self, Dump, DumpGroup, TaskState};
use sapwood::{Deadline, Handle};
use sapwood_tests::{Config, Heap, each_config, scenario, until, until_parked, watch};
use std::hint::black_box;
use std::time::Duration;

#[global_allocator]
static ALLOCATOR: Heap = Heap;

#[inline(never)]
fn await_orders() {
    sleep_until_cancelled();
    black_box(());
}

pub(crate) fn parked(handle: &Handle, name: &str, body: fn()) -> JoinHandle<()> {
    let task = named(name).spawn_on(handle, body).unwrap();
    until_parked(task.thread());
    task
}

pub(crate) fn group_of<'a>(dump: &'a Dump, task: &JoinHandle<()>) -> &'a DumpGroup {
    let has_task = |group: &&DumpGroup| {
        group
            .tasks()
            .iter()
            .any(|info| info.id() == task.thread().id())
    };
    dump.groups().iter().find(has_task).unwrap()
}

scenario! {
    fn alike_stacks_are_grouped_and_no_wait_ends() {
        let handle = Handle::current();
        let clerks = [(); 3].map(|()| parked(&handle, "clerk", await_orders));
        let timed = parked(&handle, "two\nlines", || assert!(thread::try_sleep(LONG * 100).is_err()));
        let dump = handle.dump(LONG);

        let group = group_of(&dump, &clerks[0]);
        assert_eq!(group.tasks().len(), 3, "{dump}");
        assert!(group.backtrace().unwrap().contains("await_orders"), "{dump}");
        let info = &group_of(&dump, &timed).tasks()[0];
        assert_eq!((info.state(), info.spawn_site().file()), (TaskState::Parked, file!()));
        assert!(info.waiting_on().unwrap().contains("sleep") && info.waited().is_some(), "{info}");
        assert!(info.deadline() > Deadline::after(LONG) && info.deadline() < Deadline::NEVER);
        assert!(dump.to_string().contains(r#""two\nlines""#), "{dump}");
        assert_eq!(dump.tasks().count(), 5);

        for task in clerks.into_iter().chain([timed]) {
            until_parked(task.thread());
            end(task);
        }
    }

    fn a_trace_has_only_the_frame_of_ours_that_the_program_called() {
        let handle = Handle::current();
        let clerk = parked(&handle, "clerk", await_orders);
        let dump = handle.dump(LONG);
        let trace = group_of(&dump, &clerk).backtrace().unwrap();
        let is_full = std::env::var_os("RUST_BACKTRACE").is_some_and(|style| style == "full");
        let ours = trace.lines().filter(|line| line.contains("sapwood_runtime::"));
        assert_eq!(ours.count() > 1, is_full, "{dump}");
        end(clerk);
    }

    fn a_mutex_is_named_with_its_holder() {
        let (handle, lock) = (Handle::current(), Mutex::new(()));
        thread::scope(|scope| {
            for first in [true, false] {
                let held = if first { lock.lock().unwrap() } else { lock.try_lock().unwrap() };
                let waiter = scope.spawn(|| drop(lock.lock()));
                until_parked(waiter.thread());
                let dump = handle.dump(LONG);
                let info = dump.tasks().find(|info| info.id() == waiter.thread().id()).unwrap();
                assert_eq!(info.lock_holder(), Some(thread::current().id()), "{dump}");
                assert!(info.to_string().contains(&format!("on mutex {:p} for", &lock)), "{info}");
                drop(held);
                waiter.join().unwrap();
            }
        });
    }

    fn a_task_that_only_reaches_safepoints_or_yields_has_a_trace() {
        #[inline(never)]
        fn keep_busy(give_way: fn()) {
            while !black_box(sapwood::cancel::requested()) {
                give_way();
            }
            black_box(());
        }
        let handle = Handle::current();
        let tasks = [vm::safepoint, vm::safepoint, thread::yield_now].map(|give_way| thread::spawn(move || keep_busy(give_way)));
        for task in &tasks {
            // A task that the system keeps off the processor can miss a dump.
            until(|| group_of(&handle.dump(LONG), task).backtrace().is_some_and(|trace| trace.contains("keep_busy")));
        }
        tasks.into_iter().for_each(end);
    }

    fn a_stopped_world_is_listed_without_traces() {
        let handle = Handle::current();
        let clerk = parked(&handle, "clerk", await_orders);
        let dump = handle.stop_the_world(LONG, |_| handle.dump(Deadline::NEVER)).unwrap();
        assert_eq!(group_of(&dump, &clerk).backtrace(), None);
        end(clerk);
    }

    fn a_nearly_full_stack_is_not_overflowed() {
        let handle = Handle::current();
        let gives_a_trace = |reserve| {
            let deep = named("deep").stack_size(32 << 10).spawn(move || _ = descend(reserve, &await_orders)).unwrap();
            until_parked(deep.thread());
            let traced = group_of(&handle.dump(LONG), &deep).backtrace().is_some();
            end(deep);
            traced
        };
        // Down to the first depth at which the task declines, so the tightest switch is tried too.
        let declined = (3 << 10..=8 << 10).rev().step_by(256).position(|reserve| !gives_a_trace(reserve));
        assert!(declined.unwrap() > 0);
    }
}

/// Dumps a task that wakes after the dump's first `skipped` allocations, and does not wait again
/// until the dump does. Returns how it was listed, and whether with a trace.
fn dump_a_waking_task(handle: &Handle, skipped: usize) -> (TaskState, bool) {
    let (phase, dumper) = (Count::default(), thread::current());
    let own = phase.clone();
    let task = handle.spawn(move || {
        thread::park();
        // After short waits, a task's next wait begins by lingering in place.
        (0..8).for_each(|_| thread::sleep(Duration::from_micros(5)));
        own.bump();
        while !dumper.is_parked() {
            std::thread::yield_now();
        }
        await_orders();
    });
    until_parked(task.thread());
    let (sleeper, woken) = (task.thread().clone(), phase.clone());
    Heap::interrupt(skipped, move || {
        sleeper.unpark();
        woken.hold_until(1);
    });
    let dump = handle.dump(LONG);
    assert_eq!(phase.get(), 1, "the task was not woken");
    let group = group_of(&dump, &task);
    end(task);
    (group.tasks()[0].state(), group.backtrace().is_some())
}

each_config! {
    fn a_task_that_wakes_between_being_listed_and_being_asked_answers(config) {
        let runtime = config.runtime();
        let mut dumps = (0..).map(|skipped| dump_a_waking_task(runtime.handle(), skipped));
        assert!(dumps.find(|(state, _)| *state == TaskState::Parked).unwrap().1);
    }
}

each_config! {
    fn a_task_that_never_gives_way_does_not_hold_a_dump_up(config) {
        let (runtime, phase) = (config.runtime(), Count::default());
        let own = phase.clone();
        let hog = runtime.handle().spawn(move || (own.bump(), own.hold_until(2)).0);
        phase.hold_until(1);
        let dump = runtime.handle().dump(Deadline::NEVER);
        phase.bump();
        assert_eq!(group_of(&dump, &hog).backtrace(), None);
        end(hog);
    }
}

#[test]
fn a_task_behind_a_stuck_worker_is_listed_without_a_trace() {
    watch(|| {
        let (runtime, phase) = (Config::OneWorker.runtime(), Count::default());
        let (handle, own) = (runtime.handle(), phase.clone());
        let clerk = parked(handle, "clerk", await_orders);
        let hog = handle.spawn(move || {
            own.bump();
            own.hold_until(2);
        });
        phase.hold_until(1);
        let dump = handle.dump(SHORT);
        phase.bump();
        assert_eq!(group_of(&dump, &hog).backtrace(), None);
        assert!(
            group_of(&dump, &clerk).backtrace().is_none()
                || handle.backend() == sapwood::Backend::Threads
        );
        end(clerk);
        end(hog);
    });
}
