//! Tasks that hand something to each other.

use std::sync::Mutex;

use bench_kit::work::{BURST, CAPACITY, TRIPS, sum_below};
use bench_kit::{Meter, Params, Report};
use tokio::sync::{Notify, mpsc};

use crate::{join_each, leak, spawn_all};

pub async fn park_wake(params: Params) -> Report {
    let (leader, partner) = leak((Notify::new(), Notify::new()));
    tokio::spawn(async move {
        loop {
            partner.notified().await;
            leader.notify_one();
        }
    });
    let mut meter = Meter::start(&params);
    while meter.batch(TRIPS) {
        for _ in 0..TRIPS {
            partner.notify_one();
            leader.notified().await;
        }
    }
    meter.finish()
}

pub async fn ping_pong(params: Params) -> Report {
    let (ping, mut pings) = mpsc::unbounded_channel::<usize>();
    let (pong, mut pongs) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some(number) = pings.recv().await {
            pong.send(number + 1).unwrap();
        }
    });
    let mut meter = Meter::start(&params);
    while meter.batch(TRIPS) {
        for number in 0..TRIPS {
            ping.send(number).unwrap();
            assert_eq!(pongs.recv().await, Some(number + 1));
        }
    }
    meter.finish()
}

pub async fn fan_in(params: Params) -> Report {
    let count = params.tasks();
    let mut meter = Meter::start(&params);
    while meter.batch(count * BURST) {
        let (sender, mut receiver) = mpsc::channel(CAPACITY);
        let producers = spawn_all(count, |_| {
            let sender = sender.clone();
            async move {
                for number in 0..BURST {
                    sender.send(number).await.unwrap();
                }
            }
        });
        let mut sum = 0;
        for _ in 0..count * BURST {
            sum += receiver.recv().await.unwrap();
        }
        assert_eq!(sum, count * sum_below(BURST));
        join_each(producers, drop).await;
    }
    meter.finish()
}

/// Uses std's mutex, which tokio recommends for a lock that is not held across an `await`.
pub async fn mutex(params: Params) -> Report {
    let count = params.tasks();
    let mut meter = Meter::start(&params);
    while meter.batch(count * BURST) {
        let total = leak(Mutex::new(0));
        let add = |_| async move { (0..BURST).for_each(|_| *total.lock().unwrap() += 1) };
        join_each(spawn_all(count, add), drop).await;
        assert_eq!(*total.lock().unwrap(), count * BURST);
    }
    meter.finish()
}
