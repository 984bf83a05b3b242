use std::cell::Cell;
use std::error::Error;
use std::fmt::Debug;
use std::rc::Rc;

use super::lib::sync::Arc;
use super::lib::sync::mpsc::{
    IntoIter, Iter, Receiver, RecvError, RecvTimeoutError, SendError, Sender, SyncSender, TryIter,
    TryRecvError, TrySendError, channel, sync_channel,
};
use super::lib::thread;
use super::lib::time::Duration;
use super::{Handle, SHORT, lasts, until};

cases! {
    fn types_have_their_traits() {
        implements!(Sender<Cell<u8>>, SyncSender<Cell<u8>> => Handle + Clone);
        implements!(Receiver<Cell<u8>> => Debug + Send + std::panic::UnwindSafe + std::panic::RefUnwindSafe);
        implements!(Receiver<u8> => IntoIterator<IntoIter = IntoIter<u8>>);
        implements!(&'static Receiver<u8> => IntoIterator<IntoIter = Iter<'static, u8>>);
        implements!(Iter<u8>, TryIter<u8>, IntoIter<u8> => Iterator<Item = u8> + Debug);
        implements!(RecvError, SendError<u8> => Error + Copy + Eq);
        implements!(TryRecvError, RecvTimeoutError => Error + Copy + Eq + From<RecvError>);
        implements!(TrySendError<u8> => Error + Copy + Eq + From<SendError<u8>>);
        lacks!(Sender<Rc<u8>>, SyncSender<Rc<u8>>, Receiver<Rc<u8>> => Send);
    }

    fn each_senders_values_arrive_in_order() {
        for bound in [0, 1, 7] {
            let (sender, receiver) = sync_channel(bound);
            for id in 0..3 {
                let sender = sender.clone();
                thread::spawn(move || (0..30).try_for_each(|n| sender.send((id, n))));
            }
            drop(sender);
            let mut next = [0; 3];
            for (id, n) in receiver {
                assert_eq!(n, next[id]);
                next[id] += 1;
            }
            assert_eq!(next, [30; 3]);
        }
    }

    fn a_receiver_drains_before_it_sees_the_disconnect() {
        let (sender, receiver) = channel();
        assert_eq!(receiver.try_recv(), Err(TryRecvError::Empty));
        (0..1000).for_each(|n| sender.send(n).unwrap());
        assert!(receiver.try_iter().eq(0..1000));
        sender.send(1).unwrap();
        drop(sender);
        assert_eq!((receiver.recv(), receiver.recv()), (Ok(1), Err(RecvError)));
        assert_eq!(receiver.try_recv(), Err(TryRecvError::Disconnected));
        assert_eq!(receiver.recv_timeout(SHORT), Err(RecvTimeoutError::Disconnected));
    }

    fn dropping_the_receiver_drops_what_is_queued_and_hands_back_the_rest() {
        let (sender, receiver) = channel();
        let value = Arc::new(1);
        sender.send(value.clone()).unwrap();
        drop(receiver);
        assert_eq!(Arc::strong_count(&value), 1);
        assert_eq!(sender.send(value.clone()), Err(SendError(value)));
    }

    fn a_full_channel_holds_the_sender_until_the_receiver_goes() {
        let (sender, receiver) = sync_channel(1);
        assert_eq!((sender.try_send(1), sender.try_send(2)), (Ok(()), Err(TrySendError::Full(2))));
        let held = thread::spawn(move || (sender.send(3), sender.try_send(4)));
        thread::sleep(SHORT);
        assert!(!held.is_finished());
        drop(receiver);
        assert_eq!(held.join().unwrap(), (Err(SendError(3)), Err(TrySendError::Disconnected(4))));
    }

    fn a_rendezvous_needs_the_other_side_to_be_waiting() {
        let (sender, receiver) = sync_channel(0);
        assert_eq!(sender.try_send(1), Err(TrySendError::Full(1)));
        let child = thread::spawn(move || (receiver.recv(), receiver));
        until(|| sender.try_send(2).is_ok());
        let (received, receiver) = child.join().unwrap();
        assert_eq!(received, Ok(2));
        let child = thread::spawn(move || sender.send(3));
        until(|| receiver.try_recv() == Ok(3));
        assert_eq!(child.join().unwrap(), Ok(()));
    }

    fn recv_timeout_takes_any_duration() {
        let (sender, receiver) = channel();
        assert_eq!(lasts(|| receiver.recv_timeout(SHORT)), Err(RecvTimeoutError::Timeout));
        assert_eq!(receiver.recv_timeout(Duration::ZERO), Err(RecvTimeoutError::Timeout));
        sender.send(1).unwrap();
        assert_eq!(receiver.recv_timeout(Duration::ZERO), Ok(1));
        thread::spawn(move || sender.send(2));
        assert_eq!(receiver.recv_timeout(Duration::MAX), Ok(2));
    }
}
