//! Model checks of the short lock, and of the wait queue through the mutex, permit and channel protocols.
//!
//! These have `const` constructors, which loom's types lack, so they get a `prim` of their own.
#![allow(dead_code, reason = "the models use only part of each production file")]

mod channel;
mod locks;
mod prim;
mod short_lock;
mod wait;
#[path = "../../../../runtime/src/wait_queue/mod.rs"]
#[allow(unused_imports)]
mod wait_queue;

use wait::{Deadline, WaitError};

/// No model is a simulation.
mod simulation {
    #[derive(Default)]
    pub(crate) struct Witness(());

    impl Witness {
        pub(crate) fn sending(&mut self) {}
        pub(crate) fn receiving(&self) {}
    }
}

/// The paths by which the production files import what is replaced here.
mod support {
    pub(crate) use crate::prim;

    /// The models of its users take loom's mutex, which has far fewer interleavings.
    pub(crate) mod short_lock {
        pub(crate) use crate::prim::Mutex as ShortLock;
    }

    /// loom switches threads at every edge by itself.
    pub(crate) mod fault {
        pub(crate) fn edge() {}
    }

    pub(crate) mod panics {
        pub(crate) fn contain_panic(f: impl FnOnce()) {
            f();
        }
    }
}

mod sys {
    pub(crate) mod thread_state {
        pub(crate) fn out_of_line<R>(f: impl FnOnce() -> R) -> R {
            f()
        }
    }
}

mod reactor {
    pub(crate) use crate::wait::wake_after;
}

/// Runs `f` in every interleaving with up to three preemptions.
fn model(f: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(f);
}
