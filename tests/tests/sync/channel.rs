//! Sending, receiving and closing.

use std::collections::VecDeque;
use std::time::Duration;

use sapwood::channel::{self, RecvError, RecvWithinError, SendError, SendWithinError, Sender};
use sapwood::channel::{TryRecvError, TrySendError};
use sapwood::sync::mpsc::{self, RecvTimeoutError};
use sapwood::{Deadline, deadline, thread};
use sapwood_tests::scenario;

use crate::{SHORT, cancelled, leak, on_one_worker, parked};

scenario! {
    fn values_arrive_in_order_at_every_capacity() {
        for (tx, rx) in [0, 1, 7, usize::MAX].map(channel::bounded).into_iter().chain([channel::unbounded()]) {
            thread::spawn(move || (0..200).try_for_each(|n| tx.send(n)));
            assert!(rx.into_iter().eq(0..200));
        }
    }

    fn a_rendezvous_needs_both_sides() {
        let (tx, rx) = leak(channel::bounded(0));
        assert_eq!(tx.try_send(1), Err(TrySendError::Full(1)));
        let receiver = parked(|| rx.recv());
        assert_eq!(tx.try_send(2), Ok(()));
        assert_eq!(receiver.join().unwrap(), Ok(2));

        let sender = parked(|| tx.send(3));
        assert_eq!((rx.len(), rx.capacity()), (0, Some(0)));
        assert_eq!((rx.try_recv(), rx.try_recv()), (Ok(3), Err(TryRecvError::Empty)));
        assert_eq!(sender.join().unwrap(), Ok(()));
    }

    fn waiting_senders_keep_their_order() {
        let (tx, rx) = leak(channel::bounded(1));
        tx.send(0).unwrap();
        let _senders = [1, 2, 3].map(|n| parked(move || tx.send(n)));
        assert_eq!(rx.recv(), Ok(0));
        assert_eq!(tx.try_send(9), Err(TrySendError::Full(9)));
        assert_eq!(rx.try_iter().collect::<Vec<_>>(), [1, 2, 3]);
    }

    fn waiting_receivers_keep_their_order() {
        let (tx, rx) = leak(channel::bounded(0));
        let mut waiting: VecDeque<_> = (0..2).map(|_| parked(|| rx.recv())).collect();
        for n in 0..5 {
            tx.send(n).unwrap();
            assert_eq!(waiting.pop_front().unwrap().join().unwrap(), Ok(n));
            waiting.push_back(parked(|| rx.recv()));
        }
        tx.close();
        assert!(waiting.into_iter().all(|left| left.join().unwrap().is_err()));
    }

    fn closing_hands_waiting_values_back_and_lets_receivers_drain() {
        for from_receiver in [false, true] {
            let (tx, rx) = leak(channel::bounded(1));
            tx.send("sent").unwrap();
            let waiting = parked(|| tx.send("waiting"));
            assert!(if from_receiver { rx.close() } else { tx.close() });
            assert!(!tx.close() && tx.is_closed() && rx.is_closed());
            assert_eq!(waiting.join().unwrap(), Err(SendError("waiting")));
            assert_eq!(tx.send_within("late", SHORT), Err(SendWithinError::Disconnected("late")));
            assert_eq!((rx.recv(), rx.recv()), (Ok("sent"), Err(RecvError)));
        }
    }

    fn only_the_last_sender_to_go_wakes_the_receivers() {
        let (tx, rx) = channel::unbounded::<u8>();
        let receivers = [rx.clone(), rx].map(|rx| parked(move || rx.recv()));
        drop(tx.clone());
        assert!(!tx.is_closed());
        drop(tx);
        assert_eq!(receivers.map(|task| task.join().unwrap()), [Err(RecvError); 2]);
    }

    fn unread_values_are_dropped_with_the_last_receiver_and_may_use_the_channel() {
        struct Echo(Sender<Echo>, Sender<bool>);
        impl Drop for Echo {
            fn drop(&mut self) {
                self.1.send(self.0.is_closed()).unwrap();
            }
        }
        let ((tx, rx), (report, reports)) = (channel::unbounded(), channel::unbounded());
        assert!(tx.send(Echo(tx.clone(), report)).is_ok());
        drop(rx.clone());
        assert!(reports.is_empty());
        drop(rx);
        assert_eq!(reports.try_recv(), Ok(true));
    }

    fn a_bounded_call_that_fails_moves_nothing() {
        let (tx, rx) = leak(channel::bounded(1));
        assert_eq!(rx.recv_within(SHORT), Err(RecvWithinError::TimedOut));
        assert_eq!(cancelled(|| tx.send_within(0, SHORT)), Err(SendWithinError::Cancelled(0)));
        assert_eq!(tx.send_within(1, Duration::ZERO), Ok(()));
        assert_eq!(cancelled(|| rx.recv_within(SHORT)), Err(RecvWithinError::Cancelled));

        let enclosed = deadline::within(SHORT, || tx.send_within(2, Duration::MAX));
        assert_eq!(enclosed, Err(SendWithinError::TimedOut(2)));
        let sender = parked(|| tx.send_within(3, Deadline::NEVER));
        sender.cancel();
        assert_eq!(sender.join().unwrap(), Err(SendWithinError::Cancelled(3)));

        assert_eq!(rx.recv_within(Duration::ZERO), Ok(1));
        assert_eq!(rx.try_recv(), Err(TryRecvError::Empty));
    }

    fn recv_timeout_obeys_the_enclosing_deadline_and_ignores_cancellation() {
        let (tx, rx) = mpsc::channel();
        let enclosed = deadline::within(SHORT, || rx.recv_timeout(Duration::MAX));
        assert_eq!(enclosed, Err(RecvTimeoutError::Timeout));
        let receiver = parked(move || {
            thread::current().cancel();
            rx.recv_timeout(Duration::MAX)
        });
        tx.send(1).unwrap();
        assert_eq!(receiver.join().unwrap(), Ok(1));
    }

    fn one_of_two_receivers_gets_the_value_when_the_first_is_cancelled() {
        for cancel_first in [true, false].repeat(10) {
            let (tx, rx) = channel::bounded(0);
            let [first, second] = [rx.clone(), rx].map(|rx| parked(move || rx.recv_within(Deadline::NEVER)));
            if cancel_first {
                first.cancel();
            }
            tx.send(7).unwrap();
            first.cancel();
            drop(tx);
            let got: Vec<_> = [first, second].into_iter().flat_map(|task| task.join().unwrap()).collect();
            assert_eq!(got, [7]);
        }
    }

    fn one_of_two_receivers_gets_the_value_when_the_first_times_out() {
        for lead in 0..20 {
            let (tx, rx) = channel::bounded(0);
            let limit = Duration::from_micros(500);
            let receivers = [(rx.clone(), limit), (rx, Duration::MAX)]
                .map(|(rx, limit)| thread::spawn(move || rx.recv_within(limit)));
            thread::sleep(Duration::from_micros(400 + 10 * lead));
            tx.send(7).unwrap();
            drop(tx);
            let got: Vec<_> = receivers.into_iter().flat_map(|task| task.join().unwrap()).collect();
            assert_eq!(got, [7]);
        }
    }

    fn a_send_that_races_a_close_is_received_or_handed_back() {
        for round in 0..60 {
            let (tx, rx) = channel::bounded(round % 3);
            let sender = thread::spawn(move || (0..).find_map(|n| tx.send(n).err()).unwrap());
            let mut received: Vec<usize> = rx.iter().take(round % 5).collect();
            rx.close();
            received.extend(&rx);
            let SendError(refused) = sender.join().unwrap();
            assert!(received.into_iter().eq(0..refused));
        }
    }
}

#[test]
fn polling_a_channel_lets_other_tasks_run() {
    on_one_worker(|| {
        let (tx, rx) = leak(channel::bounded(0));
        thread::spawn(|| tx.send(1));
        while rx.try_recv() != Ok(1) {}
        thread::spawn(|| tx.send(2));
        while channel::try_select(&mut [&mut rx.recv_case()]).is_none() {}
        let receiver = thread::spawn(|| rx.recv());
        while tx.try_send(3).is_err() {}
        assert_eq!(receiver.join().unwrap(), Ok(3));
    });
}

#[test]
fn an_always_ready_channel_lets_other_tasks_run() {
    on_one_worker(|| {
        let (tx, rx) = leak(channel::bounded(1));
        let closer = thread::spawn(|| tx.close());
        while tx.send(()).is_ok() && rx.recv().is_ok() {}
        assert!(closer.join().unwrap());
    });
}
