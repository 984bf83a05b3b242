//! Tasks in a line, each passing what it receives to the next.

use std::mem;

use bench_kit::work::{self, HOPS, ITEMS};
use bench_kit::{Meter, Params, Report};

use super::{join_all, start};
use crate::sync::mpsc;

/// The token is the number of hops left. The task that receives zero reports its index.
pub fn ring(params: Params) -> Report {
    let (count, from_cold) = (params.tasks(), Meter::start(&params));
    let (finish, finishers) = mpsc::channel();
    let (first, mut tokens) = mpsc::channel::<usize>();
    for index in 0..count {
        let (next, following) = mpsc::channel();
        let next = if index + 1 < count {
            next
        } else {
            first.clone()
        };
        let (tokens, finish) = (mem::replace(&mut tokens, following), finish.clone());
        start(move || {
            while let Ok(left) = tokens.recv() {
                match left {
                    0 => finish.send(index).unwrap(),
                    _ => next.send(left - 1).unwrap(),
                }
            }
        });
    }
    let travel = |hops| {
        first.send(hops).unwrap();
        assert_eq!(finishers.recv().unwrap(), hops % count);
    };
    // Unless the run is cold, every task has started before the clock does.
    travel(count);

    let hops = HOPS.max(count);
    let mut meter = if params.cold {
        from_cold
    } else {
        Meter::start(&params)
    };
    while meter.batch(hops) {
        travel(hops);
    }
    meter.finish()
}

/// As in the ring, but each token hops to an actor that [`work::next_actor`] chooses.
pub fn actors(params: Params) -> Report {
    let (count, steps) = (params.tasks(), params.steps());
    let (finish, finishers) = mpsc::channel();
    let (actors, inboxes): (Vec<_>, Vec<_>) = (0..count).map(|_| mpsc::channel::<usize>()).unzip();
    for (index, inbox) in inboxes.into_iter().enumerate() {
        let (actors, finish) = (actors.clone(), finish.clone());
        start(move || {
            while let Ok(left) = inbox.recv() {
                work::compute(steps);
                match left {
                    0 => finish.send(()).unwrap(),
                    _ => actors[work::next_actor(index, left, count)]
                        .send(left - 1)
                        .unwrap(),
                }
            }
        });
    }
    let travel = |tokens: usize, hops: usize| {
        actors[..tokens]
            .iter()
            .for_each(|actor| actor.send(hops).unwrap());
        (0..tokens).for_each(|_| finishers.recv().unwrap());
    };
    travel(count, 0);
    let mut meter = Meter::start(&params);
    while meter.batch(2 * HOPS) {
        travel(2, HOPS - 1);
    }
    meter.finish()
}

/// Each stage adds what it computes to the item. The caller is the last stage.
pub fn pipeline(params: Params) -> Report {
    let (count, steps, capacity) = (params.tasks(), params.steps(), params.capacity.get());
    assert!(count >= 2, "a pipeline has at least two stages");
    let process = move |item: u64| item.wrapping_add(work::compute(steps));
    let added = process(0).wrapping_mul(count as u64);
    let mut meter = Meter::start(&params);
    while meter.batch(ITEMS) {
        let (output, mut items) = mpsc::sync_channel(capacity);
        let mut stages = vec![start(move || {
            for item in 0..ITEMS as u64 {
                output.send(process(item)).unwrap();
            }
        })];
        for _ in 2..count {
            let (output, following) = mpsc::sync_channel(capacity);
            let input = mem::replace(&mut items, following);
            stages.push(start(move || {
                while let Ok(item) = input.recv() {
                    output.send(process(item)).unwrap();
                }
            }));
        }
        for item in 0..ITEMS as u64 {
            assert_eq!(process(items.recv().unwrap()), item.wrapping_add(added));
        }
        join_all(stages).for_each(drop);
    }
    meter.finish().with_checksum(added)
}
