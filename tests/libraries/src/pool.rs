//! A blocking client, through a pool that has fewer connections than there are tasks.

use crate::{as_on_threads, pause};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

fn pool(size: u32) -> r2d2::Pool<redis::Client> {
    let port = std::env::var("REDIS_PORT").expect("`.ci/libraries` starts a server");
    let client = redis::Client::open(format!("redis://127.0.0.1:{port}")).unwrap();
    r2d2::Pool::builder().max_size(size).build(client).unwrap()
}

fn echo(connection: &mut redis::Connection, number: usize) -> usize {
    redis::cmd("ECHO").arg(number).query(connection).unwrap()
}

#[test]
fn tasks_hold_connections_across_their_waits() {
    let pool = pool(10);
    let echoed = as_on_threads(64, |number| {
        let mut connection = pool.get().unwrap();
        pause();
        sapwood::blocking_scoped(|| echo(&mut connection, number))
    });
    assert!(echoed.into_iter().eq(0..64));
}

#[test]
fn as_many_calls_are_in_flight_as_on_threads() {
    let (pool, arrived) = (pool(33), AtomicUsize::new(0));
    // Nobody is answered until all have called.
    as_on_threads(32, |_| {
        let mut connection = pool.get().unwrap();
        if arrived.fetch_add(1, SeqCst) % 32 == 31 {
            redis::cmd("RPUSH")
                .arg("answers")
                .arg(&[7; 32])
                .exec(&mut *connection)
                .unwrap();
        }
        let answer: (String, u8) = redis::cmd("BLPOP")
            .arg("answers")
            .arg(30)
            .query(&mut *connection)
            .unwrap();
        assert_eq!(answer.1, 7);
    });
}
