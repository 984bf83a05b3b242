//! One suite, compiled twice: against `std`, which shows that it describes std truly, and against
//! `sapwood`, in every configuration. The suite names the library under test `lib`.

#![allow(
    clippy::duplicate_mod,
    reason = "compiling one source twice is the point"
)]

#[path = "."]
mod on_std {
    use std as lib;
    use std::sync::mpsc::{RecvTimeoutError, channel};
    use std::time::Duration;

    macro_rules! cases {
        ($($(#[$meta:meta])* fn $name:ident() $body:block)*) => {$(
            #[test]
            $(#[$meta])*
            fn $name() {
                crate::on_std::watch(|| $body);
            }
        )*};
    }

    /// Runs a case on a thread of its own, so that a hang fails.
    fn watch(case: fn()) {
        let (running, ended) = channel::<()>();
        let thread = std::thread::spawn(move || {
            let _running = running;
            case();
        });
        let outcome = ended.recv_timeout(Duration::from_secs(60));
        assert_eq!(
            outcome,
            Err(RecvTimeoutError::Disconnected),
            "the case hangs"
        );
        thread.join().unwrap();
    }

    mod suite;
}

#[path = "."]
mod on_sapwood {
    use sapwood as lib;

    macro_rules! cases {
        ($($cases:tt)*) => {
            sapwood_tests::scenario! { $($cases)* }
        };
    }

    mod suite;
}
