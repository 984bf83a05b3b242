//! What a read timeout costs. The difference is smaller than the noise between two processes, so
//! one connection alternates between the two settings.

use std::io::{Read, Write};
use std::time::Instant;

use bench_kit::work::{MESSAGE, READ_TIMEOUT};
use bench_kit::{Meter, Params, Report, percentile};
use sapwood::net::{TcpListener, TcpStream};
use sapwood::thread;

use crate::blocking::echo::{connect, round_trip};

const BLOCK: usize = 50;
/// Whether each block of a cycle has timeouts. The symmetry cancels drift.
const CYCLE: [bool; 4] = [true, false, false, true];

fn set_timed(stream: &TcpStream, timed: bool) {
    stream
        .set_read_timeout(timed.then_some(READ_TIMEOUT))
        .unwrap();
}

pub fn compare(params: Params) -> Report {
    let (mut client, mut server) = connect(&TcpListener::bind(params.addr).unwrap());
    thread::spawn(move || {
        let mut message = [0; MESSAGE];
        for timed in CYCLE.into_iter().cycle() {
            set_timed(&server, timed);
            for _ in 0..BLOCK {
                if server.read_exact(&mut message).is_err() {
                    return;
                }
                server.write_all(&message).unwrap();
            }
        }
    });
    let mut ratios = Vec::new();
    let mut meter = Meter::start(&params);
    while meter.batch(CYCLE.len() * BLOCK) {
        let (mut with, mut without) = (0.0, 0.0);
        for timed in CYCLE {
            set_timed(&client, timed);
            let start = Instant::now();
            (0..BLOCK).for_each(|trip| round_trip(&mut client, trip as u8));
            *(if timed { &mut with } else { &mut without }) += start.elapsed().as_secs_f64();
        }
        ratios.push(with / without);
    }
    meter.finish().with("ratio", percentile(&mut ratios, 0.5))
}
