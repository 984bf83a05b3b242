//! Runtimes that run their tasks on the calling thread.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use sapwood_runtime::{LocalRuntime, internal};

use crate::builder::Settings;
use crate::handle::{self, Handle};
use crate::pointer::{Work, offer, required};
use crate::runtime::{Owner, Runtime};
use crate::status::{Result, Status, guard};
use crate::time::{Timeout, limit, remaining};

/// Names a local runtime to the thread that owns it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct LocalId(u64);

type Owned = Vec<(LocalId, Rc<LocalRuntime>)>;

thread_local! {
    /// A `LocalRuntime` cannot be in the table of handles, which any thread may use. Those that are
    /// still here when the thread ends are leaked, since no task may run during an exit.
    static OWNED: ManuallyDrop<RefCell<Owned>> = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

impl LocalId {
    /// Never inlined, since the caller may be a migrating task.
    #[inline(never)]
    fn get(self) -> Result<Rc<LocalRuntime>> {
        let find = |owned: &Owned| Some(owned.iter().find(|(id, _)| *id == self)?.1.clone());
        let found = OWNED.with(|owned| find(&owned.borrow()));
        found.ok_or_else(|| Status::Invalid.because("the local runtime belongs to another thread"))
    }

    pub(crate) fn check_can_end(self) -> Result {
        if Rc::strong_count(&self.get()?) > 2 {
            return Err(Status::Invalid.because("a local runtime cannot end while it runs"));
        }
        Ok(())
    }

    /// Takes the runtime away from its thread, in order to end it.
    #[inline(never)]
    pub(crate) fn take(self) -> Result<LocalRuntime> {
        self.check_can_end()?;
        let is_this = |(id, _): &mut (LocalId, _)| *id == self;
        let taken = OWNED.with(|owned| owned.borrow_mut().extract_if(.., is_this).next());
        Ok(taken
            .and_then(|(_, local)| Rc::into_inner(local))
            .expect("it was just found"))
    }
}

fn resolve(runtime: Handle) -> Result<Rc<LocalRuntime>> {
    let id = handle::peek(runtime, Runtime::local_id)?;
    id.ok_or_else(|| handle::wrong_kind(runtime))?.get()
}

/// Makes a runtime whose tasks all run on the calling thread, one at a time, whatever the options
/// and the environment say of backends and workers. `builder` is 0 for the defaults, and is closed
/// as by `sapwood_builder_start`.
///
/// Any thread may spawn on it, stop it or dump it. Only this one may run it, shut it down or close
/// it, and must do one of the last two before it ends.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_local_new(
    builder: Handle,
    out: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    handle::create(out, || {
        let settings = match builder {
            0 => Settings::default(),
            _ => Settings::take(builder)?,
        };
        let local = settings.into_builder().build_local()?;
        let id = LocalId(NEXT_ID.fetch_add(1, Relaxed));
        let runtime = Runtime::new(local.handle().clone(), Owner::Local(id));
        OWNED.with(|owned| owned.borrow_mut().push((id, Rc::new(local))));
        Ok(runtime)
    })
}

/// Runs `body(arg)` as a task of a local runtime, and the other tasks with it, until it returns.
/// `result` may be null. Tasks that have not ended by then go on at the next run or turn.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_local_run(
    runtime: Handle,
    body: Work,
    arg: *mut c_void,
    result: Option<&mut MaybeUninit<*mut c_void>>,
) -> Status {
    guard(|| {
        let (local, body) = (resolve(runtime)?, required(body, "body")?);
        internal::check_can_run(&local)
            .map_err(|error| Status::Invalid.because(error.to_string()))?;
        offer(result, local.run(|| body(arg)));
        Ok(())
    })
}

/// Runs the ready tasks of a local runtime until none is left or `time` has passed, which is looked
/// at between tasks. It never sleeps. Call it when `sapwood_local_fd` is readable, and when
/// `sapwood_local_timeout` has passed.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_local_turn(runtime: Handle, time: Timeout) -> Status {
    guard(|| {
        // SAFETY: the header has the host end the runtime before its thread ends.
        let turn = unsafe { internal::turn_unscoped(&*resolve(runtime)?, limit(time)) };
        turn.map_err(|error| Status::Invalid.because(error.to_string()))
    })
}

/// A descriptor that is readable while a local runtime has work. Watch it level-triggered, and
/// neither read nor close it. It lasts as long as the runtime.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_local_fd(
    runtime: Handle,
    out: Option<&mut MaybeUninit<c_int>>,
) -> Status {
    guard(|| {
        required(out, "out")?.write(resolve(runtime)?.as_fd().as_raw_fd());
        Ok(())
    })
}

/// The time until a local runtime needs its next turn even if its descriptor stays quiet, or
/// `SAPWOOD_FOREVER`. Ask again after each turn.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_local_timeout(
    runtime: Handle,
    out: Option<&mut MaybeUninit<Timeout>>,
) -> Status {
    guard(|| {
        required(out, "out")?.write(remaining(resolve(runtime)?.next_deadline()));
        Ok(())
    })
}
