//! What stands in for `glibc` on a target where tasks cannot have thread-locals of their own.

use std::convert::Infallible;
use std::io;
use std::ops::Range;
use std::time::Duration;

pub(crate) struct Glibc(Infallible);

impl Glibc {
    pub(crate) fn check() -> io::Result<Result<&'static Glibc, &'static str>> {
        Ok(Err(if cfg!(target_env = "gnu") {
            "glibc is linked statically"
        } else {
            "the C library is not glibc"
        }))
    }

    pub(crate) fn room_above(&self, _stack_size: usize) -> usize {
        match self.0 {}
    }

    pub(crate) fn gap_to_share_page(&self) -> usize {
        match self.0 {}
    }

    /// # Safety
    ///
    /// None here; the signature is glibc's.
    pub(crate) unsafe fn make_descriptors(
        &self,
        _: impl Iterator<Item = (Range<usize>, u32)>,
    ) -> io::Result<Vec<Descriptor>> {
        match self.0 {}
    }
}

pub(crate) struct Descriptor(Infallible);

impl Descriptor {
    pub(crate) const IDS: Range<u32> = 0..1;

    pub(crate) fn id(&self) -> u32 {
        match self.0 {}
    }

    pub(crate) fn has_destructors(&mut self) -> bool {
        match self.0 {}
    }

    pub(crate) fn stack_base(&self) -> usize {
        match self.0 {}
    }

    pub(crate) fn reference(&self) -> DescriptorRef {
        match self.0 {}
    }

    pub(crate) fn retire(self) -> Result<Retiring, Descriptor> {
        match self.0 {}
    }
}

#[derive(Clone, Copy)]
pub(crate) struct DescriptorRef(Infallible);

impl DescriptorRef {
    pub(crate) fn prefetch(self) {
        match self.0 {}
    }

    /// # Safety
    ///
    /// None here; the signature is glibc's.
    pub(crate) unsafe fn has_destructors(self) -> bool {
        match self.0 {}
    }

    /// # Safety
    ///
    /// None here; the signature is glibc's.
    pub(crate) unsafe fn enter(self, _: &LentThread) {
        match self.0 {}
    }
}

pub(crate) struct LentThread(Infallible);

impl LentThread {
    /// # Safety
    ///
    /// None here; the signature is glibc's.
    pub(crate) unsafe fn with<R>(_: impl FnOnce(&LentThread) -> R) -> R {
        unreachable!("no task has a descriptor")
    }

    pub(crate) fn replace_task(&self, _: *const ()) -> *const () {
        match self.0 {}
    }
}

pub(crate) struct Retiring(Infallible);

impl Retiring {
    pub(crate) fn wait(&self, _: Duration) -> bool {
        match self.0 {}
    }
}

pub(crate) fn on_kernel_thread<R>(f: impl FnOnce() -> R) -> R {
    f()
}

pub(crate) fn abandon_kernel_mutexes() {}

pub(crate) fn are_calls_defined() -> bool {
    false
}

pub(crate) fn before_thread_locals_end(_: fn()) -> bool {
    false
}

pub(crate) fn without_loader_lock(main: impl FnOnce()) {
    main();
}

pub(crate) fn least_stack() -> Option<usize> {
    None
}
