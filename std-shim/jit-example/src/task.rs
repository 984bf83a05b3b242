//! Running Twig's tasks, and the built-in functions that generated code calls.

use crate::Program;
use crate::heap::{Heap, Object};
use sapwood::channel::{self, Receiver, Sender};
use sapwood::thread::{self, Builder, Scope};
use sapwood::{Deadline, Handle, cancel, vm};
use std::fmt::Display;
use std::hint::black_box;
use std::sync::OnceLock;
use std::time::Duration;

/// The stack that a task keeps free for the built-in functions, a collection included.
const RESERVE: usize = 128 << 10;
/// The most items in an array or a channel.
const MAX_LENGTH: i64 = 1 << 24;

/// What every function returns, in two registers. An error is passed up by returning, since nothing
/// can unwind through generated frames.
#[repr(C)]
pub struct Outcome {
    value: i64,
    has_failed: i64,
}

/// One run of a program.
struct Run<'env> {
    program: &'env Program,
    heap: Heap,
    /// That of `main`, or else the first error of any task.
    result: OnceLock<Result<i64, String>>,
}

/// The hidden first argument of every function. Generated code reads the first two fields.
#[repr(C)]
pub struct Task<'scope, 'env> {
    /// A task's flag keeps its address, so this is fetched once.
    pub flag: *const u32,
    /// A function whose stack pointer is below this makes no calls.
    pub stack_limit: usize,
    run: &'env Run<'env>,
    scope: &'scope Scope<'scope, 'env>,
}

/// What a program has given.
#[derive(Debug)]
pub struct Finished {
    /// The value of its first function.
    pub value: i64,
    /// How often the world was stopped to free objects.
    pub collections: usize,
}

impl Program {
    /// Calls the function `main` with `argument`. The program ends, with all its tasks, when that
    /// returns, any task fails, or the caller is cancelled.
    pub fn run(&self, main: &str, argument: i64) -> Result<Finished, String> {
        let (function, run) = (
            self.entry(main)?,
            Run {
                program: self,
                heap: Heap::default(),
                result: OnceLock::new(),
            },
        );
        // Even `main` is a task. A plain thread would not be stopped or scanned, and it spawns slowly.
        thread::scope(|scope| {
            let task = Builder::new().name(main.into()).site("the start");
            let started = task.spawn_scoped(scope, || {
                let value = call(&run, scope, function, argument);
                run.end(scope, Ok(value));
            });
            let waited = started.and_then(|task| Ok(task.wait_within(Deadline::NEVER)?));
            waited.unwrap_or_else(|error| run.end(scope, Err(error.to_string())));
        });
        let collections = run.heap.lock().collections;
        let value = run.result.into_inner().expect("`main` has ended")?;
        Ok(Finished { value, collections })
    }
}

impl Run<'_> {
    fn end(&self, scope: &Scope<'_, '_>, result: Result<i64, String>) {
        if self.result.set(result).is_ok() {
            scope.cancel();
            // That has ended the waits. This brings the busy tasks to a safepoint, where they see it.
            let _ = cancel::shield(|| Handle::current().stop_the_world(Deadline::NEVER, |_| ()));
        }
    }
}

/// The whole of a task.
fn call<'scope, 'env>(
    run: &'env Run<'env>,
    scope: &'scope Scope<'scope, 'env>,
    function: usize,
    argument: i64,
) -> i64 {
    let task = Task {
        flag: vm::safepoint_flag(),
        stack_limit: vm::stack_bounds().start + RESERVE + run.program.largest_frame,
        run,
        scope,
    };
    // SAFETY: it has come from `Program::entry`, which checks that the function takes one argument.
    let function: extern "C" fn(&Task<'_, '_>, i64) -> Outcome =
        unsafe { std::mem::transmute(function) };
    match task.finish(Ok::<_, String>(0)).has_failed {
        0 => function(&task, argument).value,
        _ => 0,
    }
}

/// The built-in functions that a program may call, each with the number of its arguments.
pub fn built_in(name: &str) -> Option<(*const (), usize)> {
    Some(match name {
        "new" => (Task::new_array as _, 1),
        "get" => (Task::get as _, 2),
        "set" => (Task::set as _, 3),
        "channel" => (Task::new_channel as _, 1),
        "send" => (Task::send as _, 2),
        "recv" => (Task::recv as _, 1),
        "sleep" => (Task::sleep as _, 1),
        _ => return None,
    })
}

impl Task<'_, '_> {
    /// Ends a built-in function. Any of them may have given way, so each looks for a cancellation.
    fn finish(&self, result: Result<i64, impl Display>) -> Outcome {
        let result = result.map_err(|error| error.to_string());
        match cancel::check()
            .map_err(|error| error.to_string())
            .and(result)
        {
            Ok(value) => Outcome {
                value,
                has_failed: 0,
            },
            Err(why) => {
                self.run.end(self.scope, Err(why));
                Outcome {
                    value: 0,
                    has_failed: 1,
                }
            }
        }
    }

    pub extern "C" fn safepoint(&self) -> Outcome {
        vm::safepoint();
        self.finish(Ok::<_, String>(0))
    }

    pub extern "C" fn too_deep(&self, line: i64) -> Outcome {
        self.finish(Err(format!(
            "{}: calls are nested too deeply",
            self.run.program.place(line)
        )))
    }

    pub extern "C" fn spawn(&self, function: i64, line: i64, argument: i64) -> Outcome {
        let (run, scope) = (self.run, self.scope);
        let (name, address) = run.program.function(function);
        let task = Builder::new()
            .name(name.into())
            .site(run.program.place(line))
            .root(argument as _);
        self.finish(
            task.spawn_scoped(scope, move || _ = call(run, scope, address, argument))
                .map(|_| 0),
        )
    }

    extern "C" fn sleep(&self, millis: i64) -> Outcome {
        self.finish(thread::try_sleep(Duration::from_millis(millis.max(0) as u64)).map(|()| 0))
    }

    extern "C" fn new_array(&self, length: i64) -> Outcome {
        self.add(length, |length| Object::Array(vec![0; length]))
    }

    extern "C" fn new_channel(&self, capacity: i64) -> Outcome {
        self.add(capacity, |capacity| {
            let (sender, receiver) = channel::bounded(capacity);
            Object::Channel(sender, receiver)
        })
    }

    fn add(&self, length: i64, make: fn(usize) -> Object) -> Outcome {
        self.finish(match length {
            0..=MAX_LENGTH => Ok(self.run.heap.add(make(length as usize))),
            _ => Err(format!(
                "a length must be from 0 to {MAX_LENGTH}, not {length}"
            )),
        })
    }

    extern "C" fn get(&self, array: i64, index: i64) -> Outcome {
        self.with_item(array, index, |item| *item)
    }

    extern "C" fn set(&self, array: i64, index: i64, value: i64) -> Outcome {
        self.with_item(array, index, |item| std::mem::replace(item, value))
    }

    fn with_item(&self, array: i64, index: i64, f: impl FnOnce(&mut i64) -> i64) -> Outcome {
        let result = match self.run.heap.lock().by_handle.get_mut(&array) {
            Some(Object::Array(items)) => (items.get_mut(index as usize).map(f))
                .ok_or_else(|| format!("the array has no item {index}")),
            _ => Err(format!("{array} is not an array")),
        };
        self.finish(result)
    }

    extern "C" fn send(&self, channel: i64, value: i64) -> Outcome {
        self.with_channel(channel, |sender, _| {
            sender.send_within(value, Deadline::NEVER).map(|()| 0)
        })
    }

    extern "C" fn recv(&self, channel: i64) -> Outcome {
        self.with_channel(channel, |_, receiver| receiver.recv_within(Deadline::NEVER))
    }

    fn with_channel<E: Display>(
        &self,
        channel: i64,
        f: impl FnOnce(Sender<i64>, Receiver<i64>) -> Result<i64, E>,
    ) -> Outcome {
        let ends = match self.run.heap.lock().by_handle.get(&channel) {
            Some(Object::Channel(sender, receiver)) => Some((sender.clone(), receiver.clone())),
            _ => None,
        };
        let Some((sender, receiver)) = ends else {
            return self.finish(Err(format!("{channel} is not a channel")));
        };
        let result = f(sender, receiver);
        // This may have been the program's last use of the handle. It stays in this frame during the
        // wait, so that the collector marks what is in the channel.
        black_box(channel);
        self.finish(result)
    }
}
