//! Tasks, sleep and channels for scripts.

use crate::message::{Code, Message};
use crate::state::{self, duration, limit, reply};
use mlua::{Error, Lua, Result, Table, UserData, UserDataMethods, Variadic};
use sapwood::channel::{self, Receiver, RecvWithinError, Sender};
use sapwood::thread::{self, JoinHandle};
use sapwood::{Handle, cancel};

/// Adds `workers`, `spawn`, `sleep` and `channel` to `module`.
pub fn install(lua: &Lua, module: &Table) -> Result<()> {
    module.set("workers", Handle::current().workers())?;
    module.set("spawn", lua.create_function(spawn)?)?;
    let sleep = |lua: &Lua, seconds| reply(lua, thread::try_sleep(duration(seconds)?));
    module.set("sleep", lua.create_function(sleep)?)?;
    let channel = |_: &Lua, capacity: Option<usize>| {
        let (sender, receiver) = capacity.map_or_else(channel::unbounded, channel::bounded);
        Ok(Channel { sender, receiver })
    };
    module.set("channel", lua.create_function(channel)?)
}

type Outcome = std::result::Result<Variadic<Message>, String>;

/// Runs `body` in a fresh state and reports its failure, which nobody may be waiting to hear.
pub fn run_reported(body: impl FnOnce(&Lua) -> Result<Variadic<Message>>) -> Outcome {
    state::run(body).inspect_err(|error| {
        if !cancel::requested() {
            eprintln!("task failed: {error}");
        }
    })
}

fn spawn(_: &Lua, (code, arguments): (Code, Variadic<Message>)) -> Result<Task> {
    let body = move || run_reported(|lua| code.load(lua)?.call(arguments));
    Ok(Task(Some(thread::Builder::new().spawn(body)?)))
}

/// Empty once joined.
struct Task(Option<JoinHandle<Outcome>>);

impl UserData for Task {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        methods.add_method("cancel", |_, task, ()| {
            task.0.iter().for_each(JoinHandle::cancel);
            Ok(())
        });
        methods.add_method_mut("join", |lua, task, seconds| {
            let limit = limit(seconds)?;
            let handle = task
                .0
                .take()
                .ok_or_else(|| Error::runtime("the task is already joined"))?;
            if let Err(error) = handle.wait_within(limit) {
                task.0 = Some(handle);
                return reply(lua, Err::<(), _>(error));
            }
            let outcome = handle
                .join()
                .unwrap_or_else(|_| Err("the task panicked".into()));
            reply(lua, outcome.map(|values| (true, values)))
        });
    }
}

/// Both ends of a channel.
#[derive(Clone)]
pub struct Channel {
    sender: Sender<Message>,
    receiver: Receiver<Message>,
}

impl UserData for Channel {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        methods.add_method("send", |lua, channel, (value, seconds)| {
            reply(
                lua,
                channel
                    .sender
                    .send_within(value, limit(seconds)?)
                    .map(|()| true),
            )
        });
        methods.add_method("recv", |lua, channel, seconds| {
            let received = channel.receiver.recv_within(limit(seconds)?);
            reply(
                lua,
                received.map_err(|error| match error {
                    RecvWithinError::Disconnected => "closed",
                    _ => "timeout",
                }),
            )
        });
        methods.add_method("close", |_, channel, ()| Ok(channel.sender.close()));
    }
}
