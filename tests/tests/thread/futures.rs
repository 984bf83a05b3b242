//! Waiting for futures, and the futures that the runtime provides.

use crate::{LONG, SHORT};
use sapwood::future::{Sleep, block_on, block_on_within};
use sapwood::reactor::{self, Interest};
use sapwood::sync::mpsc::channel;
use sapwood::{Deadline, WaitError, deadline, thread};
use sapwood_tests::{scenario, tcp_pair, until_parked};
use std::future::{pending, poll_fn};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

fn is_pending(future: &mut (impl Future + Unpin)) -> bool {
    Pin::new(future)
        .poll(&mut Context::from_waker(Waker::noop()))
        .is_pending()
}

struct Faulty;

impl Wake for Faulty {
    fn wake(self: Arc<Self>) {
        panic!("in a waker");
    }
}

fn leave_faulty_waker(future: &mut (impl Future + Unpin)) {
    let _ = Pin::new(future).poll(&mut Context::from_waker(&Arc::new(Faulty).into()));
}

scenario! {
    fn a_waker_that_panics_strands_no_other_sleeper() {
        let limit = Deadline::after(SHORT);
        let mut first = Sleep::until(limit);
        leave_faulty_waker(&mut first);
        block_on(Sleep::until(limit));
        assert!(limit.has_passed());
    }

    fn a_waker_that_panics_strands_no_other_reader() {
        let (near, mut far) = tcp_pair();
        let mut first = reactor::ready(&near, Interest::Read);
        leave_faulty_waker(&mut first);
        thread::scope(|scope| {
            let reader = scope.spawn(|| near.peek(&mut [0]).unwrap());
            until_parked(reader.thread());
            far.write_all(b"x").unwrap();
            assert_eq!(reader.join().unwrap(), 1);
        });
    }

    fn a_plain_thread_wakes_a_future() {
        let (wakers, asked) = channel::<Waker>();
        let waking = std::thread::spawn(move || asked.iter().for_each(Waker::wake));
        let mut polls = 0;
        block_on(poll_fn(move |cx| {
            polls += 1;
            if polls == 100 {
                return Poll::Ready(());
            }
            wakers.send(cx.waker().clone()).unwrap();
            Poll::Pending
        }));
        waking.join().unwrap();
    }

    fn a_wake_survives_a_wait_inside_poll() {
        let mut woken = false;
        block_on(poll_fn(|cx| {
            if std::mem::replace(&mut woken, true) {
                return Poll::Ready(());
            }
            cx.waker().wake_by_ref();
            thread::sleep(SHORT);
            Poll::Pending
        }));
    }

    fn a_future_that_never_ends_obeys_limits_and_cancellation() {
        assert_eq!(block_on_within(LONG, async { 7 }), Ok(7));
        assert_eq!(block_on_within(SHORT, pending::<()>()), Err(WaitError::TimedOut));
        assert_eq!(deadline::within(SHORT, || block_on_within(LONG, pending::<()>())), Err(WaitError::TimedOut));
        let task = thread::spawn(|| block_on_within(LONG, pending::<()>()));
        until_parked(task.thread());
        task.cancel();
        assert_eq!(task.join().unwrap(), Err(WaitError::Cancelled));
    }

    fn a_sleep_can_be_reset_both_ways_and_wakes_its_latest_poller() {
        let mut sleep = Sleep::until(Deadline::after(LONG));
        assert!(is_pending(&mut sleep));
        for (first, second) in [(LONG, SHORT), (SHORT, 3 * SHORT)] {
            sleep.reset(Deadline::after(first));
            is_pending(&mut sleep);
            let limit = Deadline::after(second);
            sleep.reset(limit);
            block_on(&mut sleep);
            assert!(limit.has_passed());
        }
    }

    fn readiness_wakes_a_future() {
        let (near, mut far) = UnixStream::pair().unwrap();
        block_on(reactor::ready(&near, Interest::Write)).unwrap();
        assert!(is_pending(&mut reactor::ready(&near, Interest::Read)));
        thread::scope(|scope| {
            let reader = scope.spawn(|| block_on(reactor::ready(&near, Interest::Read)));
            until_parked(reader.thread());
            far.write_all(b"x").unwrap();
            reader.join().unwrap().unwrap();
        });
    }
}

#[test]
fn a_task_can_be_awaited_and_its_future_dropped() {
    use std::future::IntoFuture;
    use std::task::{Context, Waker};
    sapwood_tests::watch(|| {
        let task = sapwood::thread::spawn(|| (sapwood::thread::park(), 7).1);
        let (sleeper, mut future) = (task.thread().clone(), task.into_future());
        let poll = std::pin::Pin::new(&mut future).poll(&mut Context::from_waker(Waker::noop()));
        assert!(poll.is_pending());
        // The waker of the last poll counts.
        let me = sapwood::thread::current();
        sapwood::thread::spawn(move || (sapwood_tests::until_parked(&me), sleeper.unpark()));
        assert_eq!(sapwood::future::block_on(future).unwrap(), 7);
        let panics = sapwood::thread::spawn(|| std::panic::resume_unwind(Box::new(())));
        assert!(sapwood::future::block_on::<sapwood::thread::JoinHandle<()>>(panics).is_err());
    });
}
