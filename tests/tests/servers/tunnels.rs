//! `CONNECT`, which the web server does not offer.

use std::io::Write;

use sapwood::web::{self, Response};
use sapwood_tests::scenario;

use crate::frames::*;
use crate::rig::*;

scenario! {
    fn a_handler_that_accepts_a_tunnel_does_not_reset_other_streams() {
        const BATCH: u32 = 40;
        let builder = web::Server::builder().timeout(LONG).h2c();
        let rig = Rig::web_with(builder, |_| Response::default());
        // HPACK: literal methods and authorities, and the indexed `http` and `/`.
        let (connect, get) = (b"\x02\x07CONNECT\x01\x03a:1", b"\x82\x86\x84\x01\x01a");
        for _ in 0..10 {
            let mut peer = Frames::open(rig.connect(), &[]);
            let pair = |n: u32| {
                let tunnel = encode(HEADERS, END_HEADERS, 4 * n + 1, connect);
                [tunnel, encode(HEADERS, END_HEADERS | END_STREAM, 4 * n + 3, get)].concat()
            };
            peer.0.write_all(&(0..BATCH).flat_map(pair).collect::<Vec<_>>()).unwrap();
            let answers = std::iter::from_fn(|| peer.read())
                .filter(|frame| frame.stream % 4 == 3)
                .take(BATCH as usize);
            assert_eq!(answers.filter(|frame| frame.kind == HEADERS).count(), BATCH as usize);
        }
        rig.finish();
    }
}
