//! Programs that must not compile. The guards of locks and the ends of channels show theirs in place.
//!
//! rustdoc checks the error codes only on nightly.

/// What crosses to a task, or comes back from one, can be sent and outlives it.
///
/// ```compile_fail,E0277
/// # use sapwood_runtime::*;
/// let shared = std::rc::Rc::new(0);
/// thread::spawn(move || drop(shared));
/// ```
///
/// ```compile_fail,E0277
/// # use sapwood_runtime::*;
/// thread::spawn(|| std::rc::Rc::new(0));
/// ```
///
/// ```compile_fail,E0373
/// # use sapwood_runtime::*;
/// let local = 0;
/// thread::spawn(|| local + 1);
/// ```
///
/// ```compile_fail,E0373
/// # use sapwood_runtime::*;
/// let local = 0;
/// Handle::current().spawn(|| local + 1);
/// ```
///
/// ```compile_fail,E0373
/// # use sapwood_runtime::*;
/// let local = 0;
/// thread::Builder::new().spawn_on(&Handle::current(), || local + 1);
/// ```
///
/// ```compile_fail,E0277
/// # use sapwood_runtime::*;
/// let unshared = std::cell::Cell::new(0);
/// Runtime::builder().build().unwrap().run(|| unshared.get());
/// ```
///
/// ```compile_fail,E0277
/// # use sapwood_runtime::*;
/// Runtime::builder().build().unwrap().run(|| std::rc::Rc::new(0));
/// ```
struct Tasks;

/// Migration and unchecked borrows take `unsafe`.
///
/// ```compile_fail,E0133
/// # use sapwood_runtime::*;
/// Runtime::builder().migrate_started_tasks();
/// ```
///
/// ```compile_fail,E0133
/// # use sapwood_runtime::*;
/// thread::Builder::new().migrating();
/// ```
///
/// ```compile_fail,E0133
/// # use sapwood_runtime::*;
/// thread::Builder::new().spawn_unchecked(|| ());
/// ```
struct Promises;

/// A wait for readiness borrows its descriptor.
///
/// ```compile_fail,E0505
/// # use sapwood_runtime::*;
/// let (reader, _writer) = std::io::pipe().unwrap();
/// let readable = reactor::ready(&reader, reactor::Interest::Read);
/// drop(reader);
/// drop(readable);
/// ```
struct Futures;

/// A blocking job can be abandoned, so it borrows nothing.
///
/// ```compile_fail,E0373
/// # use sapwood_runtime::*;
/// let local = 0;
/// blocking(|| local + 1);
/// ```
///
/// ```compile_fail,E0373
/// # use sapwood_runtime::*;
/// let local = 0;
/// blocking_within(Deadline::NEVER, || local + 1);
/// ```
///
/// ```compile_fail,E0277
/// # use sapwood_runtime::*;
/// blocking(|| std::rc::Rc::new(0));
/// ```
struct Jobs;

/// Neither a scope nor a handle leaves the closure, and children share only what is `Sync`.
///
/// ```compile_fail,E0521
/// # use sapwood_runtime::*;
/// let mut kept = None;
/// thread::scope(|scope| kept = Some(scope));
/// ```
///
/// ```compile_fail,E0521
/// # use sapwood_runtime::*;
/// let mut kept = None;
/// thread::scope(|scope| kept = Some(scope.spawn(|| ())));
/// ```
///
/// ```compile_fail,E0277
/// # use sapwood_runtime::*;
/// let unshared = std::cell::Cell::new(0);
/// thread::scope(|scope| drop(scope.spawn(|| unshared.get())));
/// ```
///
/// ```compile_fail,E0277
/// # use sapwood_runtime::*;
/// thread::scope(|scope| drop(scope.spawn(|| std::rc::Rc::new(0))));
/// ```
///
/// ```compile_fail,E0499
/// # use sapwood_runtime::*;
/// let mut count = 0;
/// thread::scope(|scope| {
///     scope.spawn(|| count += 1).join().unwrap();
///     scope.spawn(|| count += 1);
/// });
/// ```
struct Scopes;

/// Whatever can be written through keeps its type's lifetimes: none may be shortened.
///
/// ```compile_fail,E0597
/// # use sapwood_runtime::*;
/// let lock = sync::Mutex::new("static");
/// {
///     let short = String::new();
///     let mut guard: sync::MutexGuard<'_, &str> = lock.lock().unwrap();
///     *guard = &short;
/// }
/// drop(lock);
/// ```
///
/// ```compile_fail,E0597
/// # use sapwood_runtime::*;
/// let lock = sync::RwLock::new("static");
/// {
///     let short = String::new();
///     let mut guard: sync::RwLockWriteGuard<'_, &str> = lock.write().unwrap();
///     *guard = &short;
/// }
/// drop(lock);
/// ```
///
/// ```compile_fail,E0597
/// # use sapwood_runtime::*;
/// let (sender, receiver) = channel::unbounded::<&'static str>();
/// let short = String::new();
/// let sender: channel::Sender<&str> = sender;
/// sender.send(&short);
/// ```
struct Variance;

/// A lock is sent only with a value that can be, and a reference ends with its guard.
///
/// ```compile_fail,E0277
/// # use sapwood_runtime::*;
/// fn sent(_: impl Send) {}
/// sent(sync::Mutex::new(std::rc::Rc::new(0)));
/// ```
///
/// ```compile_fail,E0277
/// # use sapwood_runtime::*;
/// fn sent(_: impl Send) {}
/// sent(sync::RwLock::new(std::rc::Rc::new(0)));
/// ```
///
/// ```compile_fail,E0277
/// # use sapwood_runtime::*;
/// fn shared<T: Sync>() {}
/// shared::<sync::RwLock<std::sync::MutexGuard<'static, ()>>>();
/// ```
///
/// ```compile_fail,E0277
/// # use sapwood_runtime::*;
/// fn shared<T: Sync>() {}
/// shared::<sync::LazyLock<std::cell::Cell<u8>>>();
/// ```
///
/// ```compile_fail,E0277
/// # use sapwood_runtime::*;
/// fn shared(_: impl Sync) {}
/// let unshared = std::rc::Rc::new(0);
/// shared(sync::LazyLock::new(move || *unshared));
/// ```
///
/// ```compile_fail,E0505
/// # use sapwood_runtime::*;
/// let lock = sync::RwLock::new(0);
/// let guard = lock.read().unwrap();
/// let value = &*guard;
/// drop(guard);
/// assert_eq!(*value, 0);
/// ```
///
/// ```compile_fail,E0505
/// # use sapwood_runtime::*;
/// let lock = sync::RwLock::new(0);
/// let guard = lock.read().unwrap();
/// drop(lock);
/// drop(guard);
/// ```
struct Locks;

/// A task-local is only borrowed.
///
/// ```compile_fail,E0521
/// # use sapwood_runtime::*;
/// task_local!(static NUMBER: u8 = 0);
/// let mut kept = None;
/// NUMBER.with(|number| kept = Some(number));
/// ```
struct Locals;

/// What a collector sees ends with the stop, an attachment stays on its thread, and hooks run on any.
///
/// ```compile_fail,E0521
/// # use sapwood_runtime::*;
/// let mut kept = None;
/// Handle::current().stop_the_world(Deadline::NEVER, |world| kept = Some(world));
/// ```
///
/// ```compile_fail,E0521
/// # use sapwood_runtime::*;
/// let mut kept = None;
/// Handle::current().stop_the_world(Deadline::NEVER, |world| kept = world.tasks().next());
/// ```
///
/// ```compile_fail,E0277
/// # use sapwood_runtime::*;
/// fn sent<T: Send>() {}
/// sent::<vm::Attached>();
/// ```
///
/// ```compile_fail,E0277
/// # use sapwood_runtime::*;
/// struct Unshared(std::cell::Cell<u8>);
/// impl vm::Hooks for Unshared {}
/// ```
struct Worlds;
