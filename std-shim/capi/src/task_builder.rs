//! A task's settings.
//!
//! [`TaskOptions`] cannot grow, since programs have been compiled against its size. A new setting is
//! a key of [`sapwood_task_builder_set`].

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;

use parking_lot::Mutex;
use sapwood_runtime::thread::{Builder, Thread};
use sapwood_runtime::{internal, pass_return_address_to};

use crate::handle::{self, Handle, Object};
use crate::held::HeldWord;
use crate::pointer::{Work, text};
use crate::status::{Result, Status, guard};
use crate::task::{self, TaskOptions};

/// Key of `sapwood_task_builder_set`: the bytes in the task's stack, or 0 for the runtime's default.
pub const SAPWOOD_TASK_STACK_SIZE: u32 = 1;
/// Key of `sapwood_task_builder_set`: unless 0, the task stays on the worker that starts it.
pub const SAPWOOD_TASK_PINNED: u32 = 2;
/// Key of `sapwood_task_builder_set`: the task's first `sapwood_slot`.
pub const SAPWOOD_TASK_SLOT: u32 = 3;
/// Key of `sapwood_task_builder_set`: the task's first `sapwood_root`.
pub const SAPWOOD_TASK_ROOT: u32 = 4;
/// Key of `sapwood_task_builder_set`: the task is pinned to this worker, modulo their number. The
/// thread backend ignores it.
pub const SAPWOOD_TASK_WORKER: u32 = 5;
/// Key of `sapwood_task_builder_set`: the handle of a task to whose worker the new one is pinned, or
/// 0 to leave the choice to the runtime. Of this and `SAPWOOD_TASK_WORKER`, the last one set counts.
/// The handle may be closed afterwards. The thread backend ignores it.
pub const SAPWOOD_TASK_BESIDE: u32 = 6;
/// Key of `sapwood_task_builder_set`: unless 0, the task has an OS thread to itself, in any runtime.
/// That is for code that needs the kernel's idea of a thread, such as `gettid` or a signal mask.
pub const SAPWOOD_TASK_OWN_THREAD: u32 = 7;

#[derive(Clone)]
enum Home {
    Worker(usize),
    Beside(Thread),
}

/// What tasks will be spawned with. Collectors see the slot and the root while it exists.
#[derive(Clone, Default)]
pub(crate) struct TaskSettings {
    name: Option<String>,
    site: Option<Arc<str>>,
    stack_size: usize,
    pinned: bool,
    has_own_thread: bool,
    slot: Option<Arc<HeldWord>>,
    root: Option<Arc<HeldWord>>,
    home: Option<Home>,
}

fn hold(word: *mut c_void) -> Option<Arc<HeldWord>> {
    (!word.is_null()).then(|| Arc::new(HeldWord::new(word)))
}

impl TaskSettings {
    /// A copy of what the task builder `builder` holds now, or the defaults for 0.
    pub(crate) fn of(builder: Handle) -> Result<TaskSettings> {
        match builder {
            0 => Ok(TaskSettings::default()),
            _ => Ok(handle::get::<TaskBuilder>(builder)?.0.lock().clone()),
        }
    }

    /// Fails as every spawn with these settings would.
    pub(crate) fn check(&self) -> Result {
        Ok(sapwood_runtime::internal::check_stack_size(
            self.stack_size,
        )?)
    }

    /// A builder for one task.
    pub(crate) fn builder(&self) -> Builder {
        let word =
            |held: &Option<Arc<HeldWord>>| held.as_ref().map_or(ptr::null_mut(), |it| it.get());
        let mut builder = Builder::new()
            .slot(word(&self.slot).cast())
            .root(word(&self.root).cast());
        if let Some(name) = &self.name {
            builder = builder.name(name.clone());
        }
        if let Some(site) = &self.site {
            builder = builder.site(site.clone());
        }
        if self.stack_size != 0 {
            builder = builder.stack_size(self.stack_size);
        }
        if self.pinned {
            builder = builder.pinned();
        }
        if self.has_own_thread {
            builder = builder.own_thread();
        }
        match &self.home {
            Some(Home::Worker(index)) => builder.worker(*index),
            Some(Home::Beside(thread)) => builder.beside(thread),
            None => builder,
        }
    }

    fn set(&mut self, key: u32, value: u64) -> Result {
        let pointer = ptr::with_exposed_provenance_mut(value as usize);
        match key {
            SAPWOOD_TASK_STACK_SIZE => self.stack_size = value as usize,
            SAPWOOD_TASK_PINNED => self.pinned = value != 0,
            SAPWOOD_TASK_OWN_THREAD => self.has_own_thread = value != 0,
            SAPWOOD_TASK_SLOT => self.slot = hold(pointer),
            SAPWOOD_TASK_ROOT => self.root = hold(pointer),
            SAPWOOD_TASK_WORKER => self.home = Some(Home::Worker(value as usize)),
            SAPWOOD_TASK_BESIDE if value == 0 => self.home = None,
            SAPWOOD_TASK_BESIDE => self.home = Some(Home::Beside(task::thread_of(value)?)),
            _ => return Err(Status::Invalid.because(format!("{key} is not a task option"))),
        }
        Ok(())
    }
}

struct TaskBuilder(Mutex<TaskSettings>);

impl Object for TaskBuilder {}

/// Makes a task builder, which takes the settings that `sapwood_task_options` has no field for.
/// `options` may be null, and is copied. It serves any number of spawns, until it is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_task_builder_new(
    options: Option<&TaskOptions>,
    out: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    handle::create(out, || {
        let mut settings = TaskSettings::default();
        if let Some(options) = options {
            if !options.name.is_null() {
                // SAFETY: the caller passes a C string.
                settings.name = Some(unsafe { text(options.name, "name") }?.to_owned());
            }
            settings.stack_size = options.stack_size;
            settings.pinned = options.pinned;
            settings.slot = hold(options.slot);
            settings.root = hold(options.root);
        }
        Ok(TaskBuilder(Mutex::new(settings)))
    })
}

/// Sets the option `key`, a `SAPWOOD_TASK_` constant, for later spawns. A key that this library does
/// not know is `SAPWOOD_INVALID` and changes nothing. The value's range is checked at the spawn.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_task_builder_set(builder: Handle, key: u32, value: u64) -> Status {
    guard(|| {
        handle::get::<TaskBuilder>(builder)?
            .0
            .lock()
            .set(key, value)
    })
}

/// Has dumps and reports say that later tasks were spawned at `site`, such as a line of the VM's own
/// language, and not at the call that did it. It is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_task_builder_site(builder: Handle, site: *const c_char) -> Status {
    guard(|| {
        // SAFETY: the caller passes a C string.
        let site = unsafe { text(site, "site") }?.into();
        handle::get::<TaskBuilder>(builder)?.0.lock().site = Some(site);
        Ok(())
    })
}

/// `sapwood_spawn` with the settings of a task builder, or with the defaults if `builder` is 0.
#[unsafe(no_mangle)]
#[unsafe(naked)]
pub extern "C" fn sapwood_spawn_with(
    runtime: Handle,
    builder: Handle,
    body: Work,
    arg: *mut c_void,
    out: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    pass_return_address_to!(spawn_from)
}

extern "C" fn spawn_from(
    runtime: Handle,
    builder: Handle,
    body: Work,
    arg: *mut c_void,
    out: Option<&mut MaybeUninit<Handle>>,
    caller: usize,
) -> Status {
    guard(|| {
        let builder = internal::spawned_from(TaskSettings::of(builder)?.builder(), caller);
        task::spawn(runtime, builder, body, arg, out)
    })
}
