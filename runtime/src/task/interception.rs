//! Whether a task's calls of libc are [intercepted](crate::intercept).
#![cfg_attr(
    not(feature = "intercept"),
    allow(dead_code, rustdoc::broken_intra_doc_links)
)]

use super::current::peek_task;
use crate::simulation;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering::*};

/// Until this is set, a call need not even look for its task.
static EVER_ON: AtomicBool = AtomicBool::new(false);

/// One word, in which the bit of a signal that cannot be blocked says whether it is on.
#[derive(Clone, Copy, Default)]
pub(crate) struct Setting(u64);

impl Setting {
    const ON: u64 = 1 << (libc::SIGKILL - 1);

    /// For the calling thread and those that it starts. A simulation answers for its own calls.
    pub(crate) fn on() -> Setting {
        if simulation::is_active() {
            return Setting::default();
        } else if !EVER_ON.load(Relaxed) {
            EVER_ON.store(true, Relaxed);
        }
        Setting(crate::sys::blocked_signals() | Setting::ON)
    }

    pub(crate) fn is_on(self) -> bool {
        self.0 != 0
    }

    /// Those that were blocked when it was turned on.
    pub(crate) fn blocked_signals(self) -> u64 {
        self.0
    }
}

pub(crate) struct Interception {
    setting: AtomicU64,
    /// For a pool's thread, how many of the jobs that it is running nobody wants any more. They nest,
    /// since a thread of a full pool runs those that it submits.
    given_up: AtomicI32,
}

impl Interception {
    #[inline]
    pub(super) fn new(setting: Setting) -> Interception {
        Interception {
            setting: AtomicU64::new(setting.0),
            given_up: AtomicI32::new(0),
        }
    }

    #[inline]
    pub(crate) fn get(&self) -> Setting {
        Setting(self.setting.load(Relaxed))
    }

    /// Replaces the setting until the result is dropped. For the task itself.
    #[inline]
    pub(crate) fn set(&self, setting: Setting) -> impl Drop {
        let outer = self.get();
        self.setting.store(setting.0, Relaxed);
        scopeguard::guard((), move |()| self.setting.store(outer.0, Relaxed))
    }

    pub(crate) fn is_given_up(&self) -> bool {
        self.given_up.load(Acquire) > 0
    }

    /// Whoever adds one must then wake the task.
    pub(crate) fn count_given_up(&self, change: i32) {
        self.given_up.fetch_add(change, AcqRel);
    }
}

#[inline(always)]
pub(crate) fn may_be_on() -> bool {
    cfg!(feature = "intercept") && EVER_ON.load(Relaxed)
}

/// For the caller. A signal handler may ask.
#[inline]
pub(crate) fn is_on() -> bool {
    peek_task(|task| task.interception.get().is_on()) == Some(true)
}
