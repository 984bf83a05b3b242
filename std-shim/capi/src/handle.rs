//! The table behind handles.
//!
//! A handle is a slot's index in its low half and the slot's generation in its high half. Slots
//! never move, so a lookup locks only its own. Closing starts the next generation, and a slot whose
//! generations have run out is retired, so no handle is ever issued twice. No lock here is held
//! across a wait, or while an object is dropped.

use std::any::Any;
use std::mem::MaybeUninit;
use std::sync::Arc;

use sapwood_runtime::internal::{SegmentedTable, ShortLock};

use crate::pointer::required;
use crate::status::{Error, Result, Status, guard};

/// Names an object until `sapwood_close`. Never 0, and never issued twice.
pub type Handle = u64;

/// Something that a handle can name.
pub(crate) trait Object: Any + Send + Sync {
    /// Fails if the caller may not close the object, whose handle then stays.
    fn check_close(&self) -> Result {
        Ok(())
    }

    /// Ends the calls that are still using the object, whose handle has been closed.
    fn close(&self) -> Result {
        Ok(())
    }
}

/// Aligned so that busy neighbours share no cache line.
#[derive(Default)]
#[repr(align(64))]
struct Place(ShortLock<Entry>);

#[derive(Default)]
struct Entry {
    generation: u32,
    object: Option<Arc<dyn Object>>,
}

pub(crate) struct Vacancies {
    freed: Vec<u32>,
    unused: std::ops::Range<u32>,
}

static SLOTS: SegmentedTable<Place> = SegmentedTable::new();
pub(crate) static VACANCIES: ShortLock<Vacancies> = ShortLock::new(Vacancies {
    freed: Vec::new(),
    unused: 1..u32::MAX,
});

#[cold]
fn bad(handle: Handle) -> Error {
    Status::BadHandle.because(format!("handle {handle:#x} is closed or was never issued"))
}

#[cold]
pub(crate) fn wrong_kind(handle: Handle) -> Error {
    Status::WrongKind.because(format!("handle {handle:#x} is for another kind of object"))
}

pub(crate) fn insert(object: impl Object) -> Result<Handle> {
    crate::fork::keep_linked();
    let mut vacancies = VACANCIES.lock();
    let index = vacancies.freed.pop().or_else(|| vacancies.unused.next());
    let index = index.ok_or_else(|| Status::Io.because("no handles are left"))?;
    // The table grows under the lock, so no fork comes in the middle of that.
    let slot = SLOTS.get_or_grow(index);
    drop(vacancies);
    let object = Arc::new(object);
    let mut entry = slot.0.lock();
    entry.object = Some(object);
    Ok(u64::from(entry.generation) << 32 | u64::from(index))
}

/// Frees the slots that other threads had locked at a `fork`.
///
/// # Safety
/// The caller is the only thread of the child, and is not looking a handle up.
pub(crate) unsafe fn unlock_all() {
    // SAFETY: the holders are gone. One that was filling or emptying a slot had its only handle.
    SLOTS
        .iter()
        .for_each(|slot| unsafe { slot.0.force_unlock() });
}

/// The body of a constructor. `make` is not called if its handle would be lost.
pub(crate) fn create<T: Object>(
    out: Option<&mut MaybeUninit<Handle>>,
    make: impl FnOnce() -> Result<T>,
) -> Status {
    guard(|| {
        required(out, "out")?.write(insert(make()?)?);
        Ok(())
    })
}

#[inline]
fn with_entry<R>(handle: Handle, f: impl FnOnce(&mut Entry) -> Option<R>) -> Result<R> {
    let found = || {
        let mut entry = SLOTS.get(handle as u32)?.0.lock();
        (u64::from(entry.generation) == handle >> 32).then(|| f(&mut entry))?
    };
    found().ok_or_else(|| bad(handle))
}

pub(crate) fn get_any(handle: Handle) -> Result<Arc<dyn Any + Send + Sync>> {
    Ok(with_entry(handle, |entry| entry.object.clone())?)
}

pub(crate) fn get<T: Object>(handle: Handle) -> Result<Arc<T>> {
    get_any(handle)?.downcast().map_err(|_| wrong_kind(handle))
}

/// [`get`] without the reference count, for an `f` that neither waits nor calls the host.
#[inline]
pub(crate) fn peek<T: Object, R>(handle: Handle, f: impl FnOnce(&T) -> R) -> Result<R> {
    let outcome = with_entry(handle, |entry| {
        let object: &dyn Any = entry.object.as_deref()?;
        Some(object.downcast_ref().map(f))
    });
    outcome?.ok_or_else(|| wrong_kind(handle))
}

pub(crate) fn remove(handle: Handle) -> Result<Arc<dyn Object>> {
    remove_if(handle, |_| Ok(()))
}

/// Closes a handle and gives up its object as it is, unless another call is using it.
pub(crate) fn take<T: Object>(handle: Handle) -> Result<T> {
    let object: Arc<dyn Any + Send + Sync> = remove_if(handle, |object| {
        if !<dyn Any>::is::<T>(&**object) {
            return Err(wrong_kind(handle));
        }
        // References are handed out only under the lock that is held here.
        if Arc::strong_count(object) > 1 {
            return Err(Status::Invalid.because("another call is using the handle"));
        }
        Ok(())
    })?;
    let object = object.downcast().ok().and_then(Arc::into_inner);
    Ok(object.expect("its type and its count were checked"))
}

fn remove_if(
    handle: Handle,
    check: impl FnOnce(&Arc<dyn Object>) -> Result,
) -> Result<Arc<dyn Object>> {
    let (object, reusable) = with_entry(handle, |entry| {
        if let Err(error) = check(entry.object.as_ref()?) {
            return Some(Err(error));
        }
        entry.generation += 1;
        Some(Ok((entry.object.take()?, entry.generation < u32::MAX)))
    })??;
    if reusable {
        VACANCIES.lock().freed.push(handle as u32);
    }
    Ok(object)
}

/// Releases a handle of any kind. A task is detached, and a runtime is shut down with a short limit.
/// Calls that wait on a channel, socket, pipe, child process or signal end with `SAPWOOD_CLOSED`, and
/// those on a file run to their end. Those that wait on a lock, condition variable, semaphore or wait
/// group stay until their timeout or cancellation.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_close(handle: Handle) -> Status {
    guard(|| {
        with_entry(handle, |entry| entry.object.clone())?.check_close()?;
        remove(handle)?.close()
    })
}
