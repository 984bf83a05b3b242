//! Waiting for the first of several channels, descriptors, tasks, children and signals.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::sync::Arc;

use sapwood_runtime::channel::{self, FinishedCase, FutureCase, RecvCase, SendCase};
use sapwood_runtime::reactor::{self, Interest, Ready};
use sapwood_runtime::thread::Thread;

use crate::channel::{Channel, closed};
use crate::descriptor::{Descriptor, borrow};
use crate::handle::{self, Handle, wrong_kind};
use crate::held::HeldWord;
use crate::pointer::{array, required};
use crate::process::Process;
use crate::signal::Signal;
use crate::status::{Result, Status, guard};
use crate::task;
use crate::time::{Timeout, limit};

/// Kind of case: receives `value` from the channel `handle`.
pub const SAPWOOD_CASE_RECV: u32 = 1;
/// Kind of case: sends `value` to the channel `handle`.
pub const SAPWOOD_CASE_SEND: u32 = 2;
/// Kind of case: the socket, pipe or file `handle` can be read, or the listener has a connection.
pub const SAPWOOD_CASE_READABLE: u32 = 3;
/// Kind of case: the socket, pipe or file `handle` can be written.
pub const SAPWOOD_CASE_WRITABLE: u32 = 4;
/// Kind of case: the host's descriptor `fd`, which must stay open, can be read.
pub const SAPWOOD_CASE_FD_READABLE: u32 = 5;
/// Kind of case: the host's descriptor `fd`, which must stay open, can be written.
pub const SAPWOOD_CASE_FD_WRITABLE: u32 = 6;
/// Kind of case: the task `handle` has ended. Never ready for a thread that Sapwood did not spawn.
pub const SAPWOOD_CASE_TASK: u32 = 7;
/// Kind of case: the child process `handle` has exited.
pub const SAPWOOD_CASE_PROCESS: u32 = 8;
/// Kind of case: the signal of the subscription `handle` has arrived.
pub const SAPWOOD_CASE_SIGNAL: u32 = 9;

/// One operation of `sapwood_select_any`. A field that its kind does not name may be left unset.
#[repr(C)]
pub struct Case {
    /// A `SAPWOOD_CASE_` constant.
    pub kind: u32,
    /// A descriptor of the host's.
    pub fd: MaybeUninit<c_int>,
    /// The object to wait for.
    pub handle: MaybeUninit<Handle>,
    /// What to send, or what was received.
    pub value: MaybeUninit<u64>,
}

/// What a case waits for. It keeps the object alive, should its handle be closed meanwhile.
enum Target<'a> {
    Recv(Arc<Channel>),
    /// The channel shows the word to collectors only while the case is queued, and a task can be
    /// stopped between two rounds of a select.
    Send(Arc<Channel>, HeldWord),
    Descriptor(Arc<Descriptor>, Interest),
    Fd(BorrowedFd<'a>, Interest),
    Task(Thread),
    Process(Arc<Process>),
    Signal(Arc<Signal>),
}

impl Case {
    /// # Safety
    /// The fields that the kind names are set, and a descriptor stays open while the result lives.
    unsafe fn target<'a>(&self) -> Result<Target<'a>> {
        // SAFETY: by the contract, since each is called only for the kinds that name its field.
        let (handle, value, fd) = unsafe {
            (
                || self.handle.assume_init(),
                || self.value.assume_init(),
                || borrow(self.fd.assume_init()),
            )
        };
        let descriptor = |interest| {
            let object = handle::get::<Descriptor>(handle())?;
            object
                .watched(interest)
                .ok_or_else(|| wrong_kind(handle()))?;
            Ok(Target::Descriptor(object, interest))
        };
        match self.kind {
            SAPWOOD_CASE_RECV => Ok(Target::Recv(handle::get(handle())?)),
            SAPWOOD_CASE_SEND => Ok(Target::send(handle::get(handle())?, value())),
            SAPWOOD_CASE_READABLE => descriptor(Interest::Read),
            SAPWOOD_CASE_WRITABLE => descriptor(Interest::Write),
            SAPWOOD_CASE_FD_READABLE => Ok(Target::Fd(fd()?, Interest::Read)),
            SAPWOOD_CASE_FD_WRITABLE => Ok(Target::Fd(fd()?, Interest::Write)),
            SAPWOOD_CASE_TASK => Ok(Target::Task(task::thread_of(handle())?)),
            SAPWOOD_CASE_PROCESS => Ok(Target::Process(handle::get(handle())?)),
            SAPWOOD_CASE_SIGNAL => Ok(Target::Signal(handle::get(handle())?)),
            other => Err(Status::Invalid.because(format!("{other} is not a kind of case"))),
        }
    }
}

impl Target<'_> {
    fn send(channel: Arc<Channel>, word: u64) -> Self {
        Self::Send(
            channel,
            HeldWord::new(ptr::with_exposed_provenance_mut(word as usize)),
        )
    }

    fn interest(&self) -> Interest {
        match self {
            Self::Descriptor(_, interest) | Self::Fd(_, interest) => *interest,
            _ => Interest::Read,
        }
    }

    fn pending(&self) -> Pending<'_> {
        match self {
            Self::Recv(channel) => Pending::Recv(channel.receiver.recv_case()),
            Self::Send(channel, word) => Pending::Send(channel.sender.send_case(word.get() as u64)),
            Self::Task(thread) => Pending::Finished(channel::finished_case(thread)),
            _ => Pending::Ready(channel::future_case(reactor::ready(self, self.interest()))),
        }
    }
}

impl AsFd for Target<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Descriptor(object, interest) => object.watched(*interest),
            Self::Fd(fd, _) => Some(*fd),
            Self::Process(process) => Some(process.exit.get_ref().as_fd()),
            Self::Signal(signal) => Some(signal.arrival.get_ref().as_fd()),
            Self::Recv(_) | Self::Send(..) | Self::Task(_) => None,
        }
        .expect("only a case with a descriptor is watched")
    }
}

enum Pending<'a> {
    Recv(RecvCase<'a, u64>),
    Send(SendCase<'a, u64>),
    Ready(FutureCase<Ready<'a>>),
    Finished(FinishedCase),
}

/// Waits until one of `cases` is ready, chooses at random among those that are, and stores its index.
/// Only the chosen case sends or receives. The other kinds take nothing: follow them with the read,
/// join or wait that they stand for, with a timeout of 0, since readiness can pass.
///
/// A case whose channel is finished, or whose channel, descriptor, process or subscription is closed
/// meanwhile, is ready too: its index is stored and the status is `SAPWOOD_CLOSED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_select_any(
    cases: *mut Case,
    count: usize,
    timeout: Timeout,
    chosen: Option<&mut MaybeUninit<usize>>,
) -> Status {
    guard(|| {
        let chosen = required(chosen, "chosen")?;
        // SAFETY: the caller passes `count` cases.
        let cases = unsafe { &mut *array(cases, count, "cases")? };
        let numbered = |(index, case): (_, &Case)| {
            // SAFETY: the caller keeps to the header.
            unsafe { case.target() }.map_err(|error| error.about(format_args!("case {index}")))
        };
        let targets: Vec<_> = cases
            .iter()
            .enumerate()
            .map(numbered)
            .collect::<Result<_>>()?;
        let mut pending: Vec<_> = targets.iter().map(Target::pending).collect();
        let mut offered: Vec<_> = pending
            .iter_mut()
            .map(|case| match case {
                Pending::Recv(case) => case as &mut dyn channel::Case,
                Pending::Send(case) => case,
                Pending::Ready(case) => case,
                Pending::Finished(case) => case,
            })
            .collect();
        let index = *chosen.write(channel::select(&mut offered, limit(timeout))?);
        match pending.swap_remove(index) {
            Pending::Recv(mut case) => {
                let received = case.take().and_then(|taken| taken.ok());
                cases[index].value.write(received.ok_or_else(closed)?);
            }
            Pending::Send(case) => case.take().map_err(|_| closed())?,
            Pending::Ready(mut case) => case.take().expect("it was chosen")?,
            Pending::Finished(_) => {}
        }
        Ok(())
    })
}
