//! Mutexes, semaphores and wait groups.

use std::mem::MaybeUninit;

use sapwood_runtime::sync::{RawMutex, Semaphore, WaitGroup};

use crate::handle::{self, Handle, Object};
use crate::status::{Result, Status, guard};
use crate::time::{Timeout, limit};

impl Object for RawMutex {}
impl Object for Semaphore {}
impl Object for WaitGroup {}

/// Refuses a count that would pass `most`. A racing addition still ends in a caught panic.
fn room(present: usize, more: usize, most: usize) -> Result {
    if more > most.saturating_sub(present) {
        return Err(Status::Invalid.because(format!("the count cannot exceed {most}")));
    }
    Ok(())
}

/// Makes an unlocked mutex. It is not recursive.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_mutex_new(out: Option<&mut MaybeUninit<Handle>>) -> Status {
    handle::create(out, || Ok(RawMutex::new()))
}

/// Locks a mutex, which may then be held across waits.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_mutex_lock(mutex: Handle, timeout: Timeout) -> Status {
    guard(|| Ok(handle::get::<RawMutex>(mutex)?.lock_within(limit(timeout))?))
}

/// Unlocks a mutex, from any task. `SAPWOOD_INVALID` if it is not locked.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_mutex_unlock(mutex: Handle) -> Status {
    guard(|| {
        handle::get::<RawMutex>(mutex)?
            .unlock()
            .map_err(|_| Status::Invalid.because("the mutex is not locked"))
    })
}

/// Makes a semaphore.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_semaphore_new(
    permits: usize,
    out: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    handle::create(out, || {
        room(0, permits, Semaphore::MAX_PERMITS).map(|()| Semaphore::new(permits))
    })
}

/// Takes one permit.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_semaphore_acquire(semaphore: Handle, timeout: Timeout) -> Status {
    guard(|| {
        handle::get::<Semaphore>(semaphore)?
            .acquire_within(limit(timeout))?
            .forget();
        Ok(())
    })
}

/// Adds permits.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_semaphore_release(semaphore: Handle, permits: usize) -> Status {
    guard(|| {
        let semaphore = handle::get::<Semaphore>(semaphore)?;
        room(
            semaphore.available_permits(),
            permits,
            Semaphore::MAX_PERMITS,
        )?;
        semaphore.add_permits(permits);
        Ok(())
    })
}

/// Makes a wait group whose count is zero.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_wait_group_new(out: Option<&mut MaybeUninit<Handle>>) -> Status {
    handle::create(out, || Ok(WaitGroup::new()))
}

/// Counts `count` more pieces of work.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_wait_group_add(group: Handle, count: usize) -> Status {
    guard(|| {
        let group = handle::get::<WaitGroup>(group)?;
        room(group.count(), count, isize::MAX as usize)?;
        group.add(count);
        Ok(())
    })
}

/// Ends one piece of work. `SAPWOOD_INVALID` if the count is zero.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_wait_group_done(group: Handle) -> Status {
    guard(|| {
        let done = handle::get::<WaitGroup>(group)?.try_done().then_some(());
        done.ok_or_else(|| Status::Invalid.because("the wait group's count is zero"))
    })
}

/// Waits until the count is zero.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_wait_group_wait(group: Handle, timeout: Timeout) -> Status {
    guard(|| Ok(handle::get::<WaitGroup>(group)?.wait_within(limit(timeout))?))
}
