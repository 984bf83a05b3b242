//! What `intercept` adds: parking, deadlines and cancellation, and where those stop.

use crate::calls::*;
use libc::ETIMEDOUT;
use sapwood::{deadline, intercept, thread};
use sapwood_tests::{Config, assert_passed, each_config, isolated, scenario, until, until_parked};
use std::io::Write;
use std::net::ToSocketAddrs;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicI32, AtomicIsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

const BRIEF: Duration = Duration::from_millis(5);
const HOUR: i32 = 3_600_000;

/// Each makes a call that would never end.
fn endless_calls() -> Vec<Box<dyn FnOnce() -> Outcome + Send>> {
    let mut calls = Vec::<Box<dyn FnOnce() -> Outcome + Send>>::new();
    for (form, ends) in (0..READS).map(|form| (form, pair())) {
        calls.push(Box::new(move || {
            read(form, { &ends }.0.as_raw_fd(), &mut [0; 9], 0)
        }));
    }
    for (form, ends) in (0..WRITES).map(|form| (form, pair())) {
        calls.push(Box::new(move || {
            loop {
                write(form, { &ends }.0.as_raw_fd(), &[0; 64 << 10])?;
            }
        }));
    }
    for (form, ends) in (0..POLLS_THAT_CAN_FAIL).map(|form| (form, pair())) {
        calls.push(Box::new(move || {
            poll(form, { &ends }.0.as_raw_fd(), HOUR).0
        }));
    }
    for (form, (listener, _)) in (0..2).map(|form| (form, listener())) {
        calls.push(Box::new(move || accept(form, listener.as_raw_fd())));
    }
    let (full, occupant) = (listener(), tcp());
    occupant.connect(&full.1).unwrap();
    calls.push(Box::new(move || {
        let (socket, _kept) = (tcp(), (&full, &occupant));
        let outcome = connect(socket.as_raw_fd(), &full.1);
        assert_eq!(
            poll(0, socket.as_raw_fd(), 0).0,
            Ok(1),
            "the handshake goes on"
        );
        outcome
    }));
    calls
}

fn read_for_ever() -> Outcome {
    let (near, _far) = std::os::unix::net::UnixStream::pair().unwrap();
    read(0, near.as_raw_fd(), &mut [0], 0)
}

fn parks(config: Config) -> bool {
    !matches!(config, Config::Shared | Config::Migrating)
}

scenario! {
    fn a_deadline_ends_each_call() {
        for (index, call) in endless_calls().into_iter().enumerate() {
            assert_eq!(deadline::within(BRIEF, || intercept(call)), Err(ETIMEDOUT), "call {index}");
        }
        let looked_up = deadline::within(Duration::ZERO, || intercept(|| ("localhost", 1).to_socket_addrs()));
        assert_eq!(looked_up.unwrap_err().raw_os_error(), Some(ETIMEDOUT));
    }

    fn a_connect_ends_its_handshake_at_whatever_step_its_deadline_passes() {
        let ((_full, address), occupant) = (listener(), tcp());
        occupant.connect(&address).unwrap();
        for micros in 0..300 {
            let socket = tcp();
            let call = || intercept(|| connect(socket.as_raw_fd(), &address));
            assert_eq!(deadline::within(Duration::from_micros(micros), call), Err(ETIMEDOUT));
            assert_eq!(poll(0, socket.as_raw_fd(), 0).0, Ok(1), "it goes on after {micros} µs");
        }
    }

    fn each_call_parks_until_it_is_cancelled(config) {
        let tasks = Vec::from_iter(endless_calls().into_iter().map(|call| thread::spawn(|| intercept(call))));
        if parks(config) {
            tasks.iter().for_each(|task| until_parked(task.thread()));
        }
        tasks.iter().for_each(thread::JoinHandle::cancel);
        tasks.into_iter().for_each(|task| assert_eq!(task.join().unwrap(), Err(ETIMEDOUT)));
    }

    fn a_peer_that_keeps_sending_does_not_outlast_a_deadline_and_goodbyes_are_sent() {
        let (near, mut far) = pair();
        far.write_all(b"more").unwrap();
        deadline::within(Duration::ZERO, || intercept(|| {
            assert_eq!(read(0, near.as_raw_fd(), &mut [0], 0), Err(ETIMEDOUT));
            assert_eq!(write(0, near.as_raw_fd(), b"bye"), Ok(3));
        }));
    }

    fn sleeps_and_epoll_run_to_their_end() {
        let (near, _far) = pair();
        let polls = (POLLS_THAT_CAN_FAIL..POLLS).map(|form| poll(form, near.as_raw_fd(), 5).0);
        let start = Instant::now();
        let all = deadline::within(Duration::ZERO, || intercept(|| Vec::from_iter(polls.chain((0..SLEEPS).map(|form| sleep(form, 5))))));
        assert!(all.iter().all(|outcome| *outcome == Ok(0)) && start.elapsed() >= BRIEF * all.len() as u32);
    }

    fn of_several_that_accept_one_gets_the_connection_and_the_rest_can_give_up(config) {
        let (listener, address) = listener();
        thread::scope(|scope| {
            // One that blocks its worker could keep this task from running.
            let builder = || if parks(config) { thread::Builder::new() } else { thread::Builder::new().own_thread() };
            let tasks = [(); 3].map(|()| builder().spawn_scoped(scope, || intercept(|| accept(0, listener.as_raw_fd()))).unwrap());
            tcp().connect(&address).unwrap();
            until(|| tasks.iter().any(|task| task.is_finished()));
            scope.cancel();
            assert_eq!(tasks.into_iter().filter_map(|task| task.join().unwrap().ok()).count(), 1);
        });
    }

    fn a_job_that_is_given_up_on_frees_its_thread() {
        static POOL: sapwood::BlockingPool = sapwood::BlockingPool::new("one", 1);
        let (report, ended) = sapwood::channel::unbounded();
        let (begin, begun) = sapwood::channel::unbounded();
        let job = POOL.submit(move || report.send(intercept(|| (begin.send(()), read_for_ever()).1))).unwrap();
        begun.recv().unwrap();
        drop(job);
        assert_eq!(ended.recv(), Ok(Err(ETIMEDOUT)));
        assert!(intercept(|| POOL.run_within(BRIEF, read_for_ever)).is_err());
        // The next job on that thread is neither intercepted nor given up on.
        assert_eq!(POOL.submit(|| intercept(|| poll(0, listener().0.as_raw_fd(), 5).0)).unwrap().join(), Ok(0));
    }

    fn a_job_obeys_the_deadline_of_a_caller_that_must_wait_for_it() {
        assert_eq!(deadline::within(BRIEF, || sapwood::blocking(|| intercept(read_for_ever))), Err(ETIMEDOUT));
        assert_eq!(deadline::within(BRIEF, || intercept(|| sapwood::blocking_scoped(read_for_ever))), Err(ETIMEDOUT));
    }

    fn outside_intercept_a_deadline_changes_nothing() {
        intercept(|| ());
        assert_eq!(deadline::within(Duration::ZERO, || poll(0, listener().0.as_raw_fd(), 5).0), Ok(0));
    }

    fn a_read_of_a_pipe_is_not_bounded() {
        let (reader, mut writer) = std::io::pipe().unwrap();
        let writer = std::thread::spawn(move || (std::thread::sleep(BRIEF), writer.write_all(b"x")));
        assert_eq!(deadline::within(Duration::ZERO, || intercept(|| read(0, reader.as_raw_fd(), &mut [0], 0))), Ok(1));
        writer.join().unwrap().1.unwrap();
    }
}

#[test]
fn sleeps_and_epoll_park() {
    assert_passed(isolated(|| {
        Config::OneWorker.run(|| {
            // On a thread of its own, a call that no deadline ends is passed on.
            if sapwood::Handle::current().backend() == sapwood::Backend::Threads {
                return;
            }
            let sleeps =
                (0..SLEEPS).map(|form| thread::spawn(move || _ = intercept(|| sleep(form, HOUR))));
            let polls = (0..POLLS).map(|form| {
                thread::spawn(move || _ = intercept(|| poll(form, listener().0.as_raw_fd(), HOUR)))
            });
            let seconds = thread::spawn(|| _ = intercept(|| unsafe { libc::sleep(3600) }));
            sleeps
                .chain(polls)
                .chain([seconds])
                .for_each(|task| until_parked(task.thread()));
            std::process::exit(0);
        })
    }));
}

static FD: AtomicI32 = AtomicI32::new(0);
static POLLED: AtomicIsize = AtomicIsize::new(-9);

extern "C" fn poll_in_handler(_: i32) {
    POLLED.store(
        poll(0, FD.load(SeqCst), 5)
            .0
            .map_or(-1, |count| count as isize),
        SeqCst,
    );
}

fn handle(signal: i32, flags: i32) {
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (poll_in_handler as *const () as usize, flags);
        libc::sigaction(signal, &action, std::ptr::null_mut());
    }
}

each_config! {
    fn a_runtime_can_intercept_all_its_tasks(config) {
        let runtime = config.builder().intercept(true).build().unwrap();
        runtime.run(|| {
            let task = thread::spawn(|| deadline::within(BRIEF, read_for_ever));
            assert_eq!(task.join().unwrap(), Err(ETIMEDOUT));
            assert!(sapwood::blocking_within(BRIEF, read_for_ever).is_err());

            // Sapwood's own calls are as ever.
            let (near, mut far) = sapwood_tests::tcp_pair();
            let reader = thread::spawn(|| std::io::read_to_string(near).unwrap());
            far.write_all(&[b'x'; 200_000]).unwrap();
            drop(far);
            assert_eq!(reader.join().unwrap().len(), 200_000);
            assert!(sapwood::process::Command::new("true").status().unwrap().success());
        });
    }

    fn a_signal_handlers_calls_are_passed_on(config) {
        assert_passed(isolated(|| config.run(|| {
            let (silent, _) = listener();
            FD.store(silent.as_raw_fd(), SeqCst);
            // Only by its stack can a handler be known that leaves its signal unblocked.
            let cases = [(0, 0), (libc::SA_RESETHAND, 0), (libc::SA_NODEFER | libc::SA_ONSTACK, 0), (libc::SA_NODEFER, -1)];
            for (flags, polled) in cases {
                handle(libc::SIGUSR1, flags);
                deadline::within(Duration::ZERO, || intercept(|| unsafe { libc::raise(libc::SIGUSR1) }));
                assert_eq!(POLLED.swap(-9, SeqCst), polled, "{flags:x}");
            }
        })));
    }

    fn only_a_call_that_lets_a_signal_in_is_interrupted_by_it(config) {
        assert_passed(isolated(|| config.run(|| unsafe {
            let (silent, _) = listener();
            FD.store(silent.as_raw_fd(), SeqCst);
            handle(libc::SIGUSR1, 0);
            let (process, own) = (libc::getpid(), libc::gettid());
            let signal = move || std::thread::spawn(move || {
                std::thread::sleep(BRIEF);
                libc::syscall(libc::SYS_tgkill, process, own, libc::SIGUSR1)
            });

            let [mut blocked, none]: [libc::sigset_t; 2] = std::mem::zeroed();
            libc::sigaddset(&mut blocked, libc::SIGUSR1);
            libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, std::ptr::null_mut());
            signal();
            let mut entry = libc::pollfd { fd: silent.as_raw_fd(), events: libc::POLLIN, revents: 0 };
            assert_eq!(intercept(|| outcome(|| libc::ppoll(&mut entry, 1, std::ptr::null(), &none) as isize)), Err(libc::EINTR));

            libc::pthread_sigmask(libc::SIG_UNBLOCK, &blocked, std::ptr::null_mut());
            signal();
            assert_eq!(deadline::within(10 * BRIEF, || intercept(read_for_ever)), Err(ETIMEDOUT));
        })));
    }

    fn select_may_be_given_a_count_beyond_its_sets(config) {
        assert_passed(isolated(|| config.run(|| unsafe {
            let (near, _far) = pair();
            // The second set is what lies behind the first.
            let mut sets = [std::mem::zeroed::<libc::fd_set>(), std::mem::transmute::<[u64; 16], libc::fd_set>([!0; 16])];
            for _ in 0..2 {
                libc::FD_SET(near.as_raw_fd(), &mut sets[0]);
                let (none, mut time) = (std::ptr::null_mut(), libc::timeval { tv_sec: 0, tv_usec: 5000 });
                assert_eq!(intercept(|| libc::select(2048, sets.as_mut_ptr(), none, none, &mut time)), 0);
            }
        })));
    }

    fn nothing_is_left_open_and_no_free_descriptor_is_needed(config) {
        assert_passed(isolated(|| config.run(|| {
            let open = || std::fs::read_dir("/proc/self/fd").unwrap().flatten().filter(|it| {
                it.path().read_link().is_ok_and(|to| to.to_string_lossy().starts_with("socket"))
            }).count();
            let (near, _far) = pair();
            let wait = || deadline::within(BRIEF, || intercept(|| read(0, near.as_raw_fd(), &mut [0], 0)));
            sapwood_tests::start_the_poller();
            let before = open();
            assert_eq!((wait(), open()), (Err(ETIMEDOUT), before));
            unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: 3, rlim_max: 3 }) };
            assert_eq!(wait(), Err(ETIMEDOUT));
        })));
    }
}
