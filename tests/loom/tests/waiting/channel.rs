//! Sends and receives against a timeout, a close and a select.

#[path = "../../../../runtime/src/channel/claim.rs"]
mod claim;
#[path = "../../../../runtime/src/channel/error.rs"]
mod error;
#[path = "../../../../runtime/src/channel/exchange.rs"]
mod exchange;
#[path = "../../../../runtime/src/channel/slot.rs"]
mod slot;

use std::rc::Rc;
use std::sync::Arc;

use loom::thread::spawn;

use crate::wait::{self, Wait};
use crate::{Deadline, model};
use claim::Claim;
use exchange::{Exchange, Side, Unread};

const FOR_EVER: Wait = Wait(Deadline::NEVER);

fn rendezvous() -> Rc<Exchange<u8>> {
    let channel = Rc::new(Exchange::new(Some(0)));
    assert!(!channel.is_closed());
    channel
}

/// The steps of a `select` that receives from any of `channels`.
fn receive_from_any(channels: &[Rc<Exchange<u8>>]) {
    while !channels.iter().any(|channel| channel.try_recv().is_ok()) {
        let claim = Arc::new(Claim::new(wait::waker()));
        claim.reopen();
        let tickets: Vec<_> = (0..channels.len())
            .map_while(|case| channels[case].enlist(Side::Recv, &mut None, &claim, case))
            .collect();
        if tickets.len() == channels.len() {
            FOR_EVER.until(|| !claim.is_open()).unwrap();
        }
        let chosen = claim.revoke();
        for (case, ticket) in tickets.into_iter().enumerate() {
            let value = channels[case].withdraw(Side::Recv, ticket);
            assert_eq!(value.is_some(), chosen == Some(case));
        }
        if chosen.is_some() {
            return;
        }
    }
}

#[test]
fn one_receiver_gets_the_value_when_the_other_times_out() {
    model(|| {
        let channel = rendezvous();
        let receivers = [Deadline::PAST, Deadline::NEVER].map(|limit| {
            let channel = channel.clone();
            spawn(move || channel.recv(Wait(limit)))
        });
        channel.send(7, FOR_EVER).unwrap();
        channel.close(Unread::Keep);
        let received = receivers
            .into_iter()
            .flat_map(|receiver| receiver.join().unwrap());
        assert_eq!(received.collect::<Vec<_>>(), [7]);
    });
}

#[test]
fn a_select_that_sends_meets_a_receiver() {
    model(|| {
        let channel = rendezvous();
        let theirs = channel.clone();
        let receiver = spawn(move || theirs.recv(FOR_EVER));
        while channel.try_send(7).is_err() {
            let claim = Arc::new(Claim::new(wait::waker()));
            if let Some(ticket) = channel.enlist(Side::Send, &mut Some(7), &claim, 0) {
                FOR_EVER.until(|| !claim.is_open()).unwrap();
                assert_eq!(channel.withdraw(Side::Send, ticket), None);
                break;
            }
        }
        assert_eq!(receiver.join().unwrap(), Ok(7));
    });
}

#[test]
fn a_close_reaches_a_receiver() {
    model(|| {
        let channel = rendezvous();
        let theirs = channel.clone();
        spawn(move || theirs.close(Unread::Keep));
        assert!(channel.recv(FOR_EVER).is_err());
    });
}

#[test]
fn a_select_takes_one_value_and_the_other_is_handed_back() {
    model(|| {
        let channels = [rendezvous(), rendezvous()];
        let senders = channels
            .clone()
            .map(|channel| spawn(move || channel.send(1, FOR_EVER)));
        receive_from_any(&channels);
        channels
            .iter()
            .for_each(|channel| assert!(channel.close(Unread::Keep)));
        let [first, second] = senders.map(|sender| sender.join().unwrap().is_ok());
        assert_ne!(first, second);
    });
}
