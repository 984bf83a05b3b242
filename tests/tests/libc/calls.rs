//! The calls in which a thread asks libc about itself.

use crate::{in_tasks, wander};
use sapwood::{Runtime, thread, vm};
use sapwood_tests::{assert_passed, each_config, isolated, scenario};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{mem, ptr};

fn stack_from_libc() -> Range<usize> {
    let (mut low, mut size) = (ptr::null_mut(), 0);
    // SAFETY: the attributes are initialised before they are read.
    unsafe {
        let mut attributes = mem::zeroed();
        assert_eq!(
            libc::pthread_getattr_np(libc::pthread_self(), &mut attributes),
            0
        );
        assert_eq!(
            libc::pthread_attr_getstack(&attributes, &mut low, &mut size),
            0
        );
        libc::pthread_attr_destroy(&mut attributes);
    }
    low.addr()..low.addr() + size
}

/// Runs `f` where no wait can move the caller.
fn pinned(f: impl FnOnce() + Send + 'static) {
    thread::Builder::new()
        .pinned()
        .spawn(f)
        .unwrap()
        .join()
        .unwrap();
}

scenario! {
    fn libc_knows_where_a_tasks_stack_is() {
        for size in [64 << 10, 3 << 20] {
            let task = thread::Builder::new().stack_size(size).spawn(move || {
                wander();
                assert_eq!((stack_from_libc(), stack_from_libc().len()), (vm::stack_bounds(), size));
                vm::with_stack(1 << 20, || assert_eq!(stack_from_libc(), vm::stack_bounds())).unwrap();
            });
            task.unwrap().join().unwrap();
        }
    }

    fn affinity_scheduling_and_the_cpu_clock_are_the_kernel_threads() {
        // SAFETY: each call is about the caller, and is given room for its answer.
        pinned(|| unsafe {
            let (own, size) = (libc::pthread_self(), size_of::<libc::cpu_set_t>());
            let (mut allowed, mut one) = (mem::zeroed(), mem::zeroed());
            assert_eq!(libc::pthread_getaffinity_np(own, size, &mut allowed), 0);
            for cpu in (0..8 * size).filter(|&cpu| libc::CPU_ISSET(cpu, &allowed)).take(4) {
                libc::CPU_ZERO(&mut one);
                libc::CPU_SET(cpu, &mut one);
                assert_eq!(libc::pthread_setaffinity_np(own, size, &one), 0);
                assert_eq!(libc::sched_getcpu(), cpu as i32);
            }
            assert_eq!(libc::pthread_setaffinity_np(own, size, &allowed), 0);

            let (mut policy, mut parameters) = (-1, mem::zeroed());
            assert_eq!(libc::pthread_getschedparam(own, &mut policy, &mut parameters), 0);
            assert_eq!(libc::pthread_setschedparam(own, policy, &parameters), 0);
            assert_eq!(libc::pthread_setschedprio(own, parameters.sched_priority), 0);

            let (mut clock, mut time) = (0, mem::zeroed());
            assert_eq!(libc::pthread_getcpuclockid(own, &mut clock), 0);
            assert_eq!(libc::clock_gettime(clock, &mut time), 0);
        });
    }

    fn the_signal_stack_is_as_large_as_wasmtime_wants() {
        // SAFETY: it only reads the thread's setting.
        let stack = unsafe {
            let mut stack: libc::stack_t = mem::zeroed();
            libc::sigaltstack(ptr::null(), &mut stack);
            stack
        };
        assert!(stack.ss_size >= 256 << 10 && stack.ss_flags & libc::SS_DISABLE == 0);
    }

    fn a_task_on_its_own_thread_has_one_kernel_thread_and_all_else_that_a_task_has() {
        use sapwood::{WaitError, deadline};
        // SAFETY: it has no preconditions.
        let kernel_thread = || unsafe { libc::syscall(libc::SYS_gettid) as libc::pid_t };
        let task = thread::Builder::new().own_thread().spawn(move || {
            let own = kernel_thread();
            wander();
            let late = deadline::within(crate::SHORT, || thread::try_sleep(crate::LONG));
            assert_eq!((late, kernel_thread(), thread::worker_index()), (Err(WaitError::TimedOut), own, None));
            assert!(!in_tasks(8, |_| kernel_thread()).contains(&own));
            thread::park();
            thread::try_sleep(crate::LONG)
        });
        let task = task.unwrap();
        task.thread().unpark();
        let (task, _) = task.join_within(5 * crate::SHORT).unwrap_err();
        sapwood_tests::until(|| {
            let dump = sapwood::Handle::current().dump(crate::LONG);
            let is_asleep = |it: &vm::TaskInfo| it.waiting_on() == Some("sleep") && it.deadline().remaining() > crate::LONG / 2;
            dump.tasks().any(|it| it.id() == task.thread().id() && is_asleep(it))
        });
        task.cancel();
        assert_eq!(task.join().unwrap(), Err(WaitError::Cancelled));
    }
}

each_config! {
    fn a_task_can_signal_itself(config) {
        static CAUGHT: AtomicUsize = AtomicUsize::new(0);
        extern "C" fn count(_: libc::c_int) {
            CAUGHT.fetch_add(1, SeqCst);
        }
        assert_passed(isolated(|| {
            // SAFETY: the handler is async-signal-safe, and each signal goes to the caller.
            config.run(|| unsafe {
                libc::signal(libc::SIGUSR1, count as *const () as usize);
                assert_eq!(libc::raise(libc::SIGUSR1), 0);
                assert_eq!(libc::pthread_kill(libc::pthread_self(), libc::SIGUSR1), 0);
                assert_eq!(libc::pthread_sigqueue(libc::pthread_self(), libc::SIGUSR1, mem::zeroed()), 0);
                assert_eq!(CAUGHT.load(SeqCst), 3);
            });
        }));
    }

    fn the_default_stack_is_as_deep_as_a_std_threads(config) {
        fn descend(frames: usize) -> usize {
            let frame = std::hint::black_box([1_u8; 1024]);
            if frames == 0 { 0 } else { descend(frames - 1) + usize::from(std::hint::black_box(&frame)[9]) }
        }
        let runtime = match config {
            sapwood_tests::Config::Threads => Runtime::builder().backend(sapwood::Backend::Threads),
            _ => Runtime::builder(),
        };
        assert_eq!(runtime.build().unwrap().run(|| (descend(700), vm::stack_bounds().len())), (700, 2 << 20));
    }
}
