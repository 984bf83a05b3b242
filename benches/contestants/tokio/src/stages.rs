//! Tasks in a line, each passing what it receives to the next.

use std::mem;

use bench_kit::work::{self, HOPS, ITEMS};
use bench_kit::{Meter, Params, Report};
use tokio::sync::mpsc;

use crate::join_each;

/// The token is the number of hops left. The task that receives zero reports its index.
pub async fn ring(params: Params) -> Report {
    let (count, from_cold) = (params.tasks(), Meter::start(&params));
    let (finish, mut finishers) = mpsc::unbounded_channel();
    let (first, mut tokens) = mpsc::unbounded_channel::<usize>();
    for index in 0..count {
        let (next, following) = mpsc::unbounded_channel();
        let next = if index + 1 < count {
            next
        } else {
            first.clone()
        };
        let (mut tokens, finish) = (mem::replace(&mut tokens, following), finish.clone());
        tokio::spawn(async move {
            while let Some(left) = tokens.recv().await {
                match left {
                    0 => finish.send(index).unwrap(),
                    _ => next.send(left - 1).unwrap(),
                }
            }
        });
    }
    // Unless the run is cold, every task has started before the clock does.
    first.send(count).unwrap();
    assert_eq!(finishers.recv().await, Some(0));

    let hops = HOPS.max(count);
    let mut meter = if params.cold {
        from_cold
    } else {
        Meter::start(&params)
    };
    while meter.batch(hops) {
        first.send(hops).unwrap();
        assert_eq!(finishers.recv().await, Some(hops % count));
    }
    meter.finish()
}

/// As in the ring, but each token hops to an actor that [`work::next_actor`] chooses.
pub async fn actors(params: Params) -> Report {
    let (count, steps) = (params.tasks(), params.steps());
    let (finish, mut finishers) = mpsc::unbounded_channel();
    let channels = (0..count).map(|_| mpsc::unbounded_channel::<usize>());
    let (actors, inboxes): (Vec<_>, Vec<_>) = channels.unzip();
    for (index, mut inbox) in inboxes.into_iter().enumerate() {
        let (actors, finish) = (actors.clone(), finish.clone());
        tokio::spawn(async move {
            while let Some(left) = inbox.recv().await {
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
    let mut travel = async |tokens: usize, hops: usize| {
        actors[..tokens]
            .iter()
            .for_each(|actor| actor.send(hops).unwrap());
        for _ in 0..tokens {
            finishers.recv().await.unwrap();
        }
    };
    travel(count, 0).await;
    let mut meter = Meter::start(&params);
    while meter.batch(2 * HOPS) {
        travel(2, HOPS - 1).await;
    }
    meter.finish()
}

/// Each stage adds what it computes to the item. The caller is the last stage.
pub async fn pipeline(params: Params) -> Report {
    let (count, steps, capacity) = (params.tasks(), params.steps(), params.capacity.get());
    assert!(count >= 2, "a pipeline has at least two stages");
    let process = move |item: u64| item.wrapping_add(work::compute(steps));
    let added = process(0).wrapping_mul(count as u64);
    let mut meter = Meter::start(&params);
    while meter.batch(ITEMS) {
        let (output, mut items) = mpsc::channel(capacity);
        let mut stages = vec![tokio::spawn(async move {
            for item in 0..ITEMS as u64 {
                output.send(process(item)).await.unwrap();
            }
        })];
        for _ in 2..count {
            let (output, following) = mpsc::channel(capacity);
            let mut input = mem::replace(&mut items, following);
            stages.push(tokio::spawn(async move {
                while let Some(item) = input.recv().await {
                    output.send(process(item)).await.unwrap();
                }
            }));
        }
        for item in 0..ITEMS as u64 {
            let received = items.recv().await.unwrap();
            assert_eq!(process(received), item.wrapping_add(added));
        }
        join_each(stages, drop).await;
    }
    meter.finish().with_checksum(added)
}
