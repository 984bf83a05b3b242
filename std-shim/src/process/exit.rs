//! Learning that a child has exited, without collecting its status.
//!
//! Only the `Child` reaps, so the process id stays the child's for as long as `kill` may use it.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use sapwood_runtime::reactor::{Interest, wait_ready};
use sapwood_runtime::{BlockingJob, BlockingPool, Deadline};

use crate::sys;

/// Unbounded, because a child may wait for a later one. The limit on processes bounds it.
pub(super) static WATCHERS: BlockingPool = BlockingPool::new("sapwood-child", usize::MAX);

pub(super) enum ExitWatch {
    /// Readable once the child has exited.
    Descriptor(OwnedFd),
    /// A thread in `waitid`, where the system gives no such descriptor.
    Thread(BlockingJob<()>),
}

impl ExitWatch {
    pub(super) fn new(child: &std::process::Child) -> io::Result<Self> {
        let pid = Pid::from_child(child);
        if let Some(descriptor) = sys::exit_descriptor(pid) {
            return Ok(Self::Descriptor(descriptor));
        }
        let watch = move || {
            // Whatever is wrong, `try_wait` meets it next and reports it.
            let _ = retry_on_intr(|| {
                waitid(
                    WaitId::Pid(pid),
                    WaitIdOptions::EXITED | WaitIdOptions::NOWAIT,
                )
            });
        };
        WATCHERS.submit(watch).map(Self::Thread)
    }

    pub(super) fn wait(&mut self, limit: Deadline) -> io::Result<()> {
        match self {
            Self::Descriptor(descriptor) => wait_ready(descriptor, Interest::Read, limit),
            Self::Thread(job) => Ok(job.wait_within(limit)?),
        }
    }
}
