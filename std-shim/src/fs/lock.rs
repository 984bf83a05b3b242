//! Waiting for a file's advisory lock.
//!
//! A wait inside the kernel could not be given up, so a waiter tries again and again. Those of one
//! process queue for that, and only the first tries often.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, PoisonError, Weak};
use std::time::Duration;

use sapwood_runtime::sync::Semaphore;
use sapwood_runtime::{WaitError, cancel};

use super::calls::poll_until;
use super::{File, TryLockError};

/// How often a waiter tries although it is not the first. A clone of its file may have the lock by now.
const TRY_ANYWAY: Duration = Duration::from_secs(1);

/// The device, the inode, and whether the lock is a shared one, which a writer must not hold up.
type Key = (u64, u64, bool);

fn queue(key: Key) -> Arc<Semaphore> {
    static QUEUES: std::sync::Mutex<BTreeMap<Key, Weak<Semaphore>>> =
        std::sync::Mutex::new(BTreeMap::new());
    let mut queues = QUEUES.lock().unwrap_or_else(PoisonError::into_inner);
    queues.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
        let queue = Arc::new(Semaphore::new(1));
        queues.retain(|_, queue| queue.strong_count() > 0);
        queues.insert(key, Arc::downgrade(&queue));
        queue
    })
}

pub(super) fn take(file: &File, is_shared: bool) -> io::Result<()> {
    let try_lock = if is_shared {
        File::try_lock_shared
    } else {
        File::try_lock
    };
    let attempt = || match try_lock(file) {
        Err(TryLockError::WouldBlock) => Ok(None),
        outcome => Ok(Some(outcome?)),
    };
    while attempt()?.is_none() {
        let found = file.metadata()?;
        let queue = queue((found.dev(), found.ino(), is_shared));
        match queue.acquire_within(TRY_ANYWAY) {
            Ok(_first) => return poll_until(attempt),
            Err(WaitError::TimedOut) => cancel::check()?,
            Err(error) => return Err(error.into()),
        };
    }
    Ok(())
}
