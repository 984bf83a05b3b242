//! What an idle connection keeps.

use sapwood_tests::{Heap, each_config, scenario, until};

use crate::client::Client;
use crate::rig::*;

each_config! {
    fn an_idle_connection_keeps_only_hypers_two_smallest_buffers(config) {
        const CONNECTIONS: isize = 16;
        alone(config, || {
            let rig = Rig::web(|web| web);
            let body = "x".repeat(BUFFERED);
            let head = format!("POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: {BUFFERED}\r\n\r\n");
            let open = |index: isize| {
                let mut peer = rig.connect();
                peer.send(&[&head[..], &body].concat());
                assert_eq!(peer.answer().body.len(), BUFFERED);
                (0..index).for_each(|_| assert_eq!(peer.get("/ping").body, "pong"));
                peer
            };
            let _first = open(0);
            let before = Heap::live_bytes();
            let peers: Vec<_> = (0..CONNECTIONS).map(open).collect();
            until(|| Heap::live_bytes() - before < CONNECTIONS * (24 << 10) + SPARE_BUFFERS);
            for mut peer in peers {
                assert_eq!(peer.get("/ping").body, "pong");
            }
            rig.finish();
        });
    }

    fn an_http2_connection_that_many_small_frames_have_grown_is_closed_when_idle(config) {
        use crate::{call::*, frames::*};
        config.run(|| {
            let site = Site::new(Protocol::Http2, |web| web, |mut request, responder, gate| {
                gate.pass();
                responder.send(sapwood::web::Response::new(request.body_mut().read_whole()?.len().to_string()))
            });
            let mut peer = Frames::open(site.rig.connect(), &[]);
            peer.finish_handshake();
            peer.send_head(1, "POST", "/", 0);
            (1..=5000).for_each(|count| peer.send(DATA, u8::from(count == 5000), 1, &[0; 20]));
            peer.send(PING, 0, 0, &[0; 8]);
            peer.next(PING);
            site.rig.gate.open();
            assert_eq!(peer.body(1), "100000");
            assert!(peer.rest().contains(&GOAWAY));
            site.finish(peer);
        });
    }
}

scenario! {
    fn a_busy_connection_still_has_its_idle_timeout_and_closes_in_a_drain() {
        for timeout in [10 * SHORT + SHORT, LONG] {
            let rig = Rig::web(|web| web.idle_timeout(timeout));
            let mut peer = rig.connect();
            (0..19).for_each(|_| assert_eq!(peer.get("/ping").body, "pong"));
            let start = std::time::Instant::now();
            peer.get("/ping");
            if timeout == LONG {
                rig.shutdown.request();
            }
            peer.assert_eof();
            assert!(timeout == LONG || start.elapsed() >= timeout);
            rig.finish();
        }
    }
}

/// Elsewhere a page that has been given back stays resident until memory is short.
#[cfg(target_os = "linux")]
mod stack {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use sapwood::web::Response;

    use super::*;
    use crate::call::*;

    #[inline(never)]
    fn touch_deep_page() -> usize {
        let frame = [1_u8; 96 << 10];
        std::hint::black_box(&frame).as_ptr().addr()
    }

    #[allow(unsafe_code)]
    fn is_resident(address: usize) -> bool {
        let mut state = 0;
        // SAFETY: this only reads page tables, and writes one byte for the one page.
        let result = unsafe {
            let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            libc::mincore((address / page * page) as _, 1, &mut state)
        };
        assert_eq!(result, 0);
        state & 1 != 0
    }

    scenario! {
        fn an_idle_connection_gives_back_the_stack_that_its_handler_touched() {
            let deep = Arc::new(AtomicUsize::new(0));
            let touched = Arc::clone(&deep);
            let site = Site::new(Protocol::Http1, |web| web, move |_, responder, _| {
                touched.store(touch_deep_page(), SeqCst);
                let was_resident = is_resident(touched.load(SeqCst));
                responder.send(Response::new(was_resident.to_string()))
            });
            let mut peer = site.connect();
            assert_eq!(peer.get("/").body, "true");
            until(|| !is_resident(deep.load(SeqCst)));
            assert_eq!(peer.get("/").body, "true");
            site.finish(peer);
        }
    }
}
