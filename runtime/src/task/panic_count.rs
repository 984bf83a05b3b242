//! Taking a panic in progress off a thread, and putting it back.
//!
//! std counts the panics in progress in a thread-local. A task that shares its thread-locals, and
//! parks while it unwinds, would make `panicking()` true for every other task there. No function
//! sets that count, but a panic that is suspended halfway can carry one unit of it between threads:
//! it raises the count of the thread that begins it, and lowers that of the thread that catches it.
//! Such a panic is a [`Token`].
#![allow(unsafe_code)]

use crate::stack::Stack;
use crate::support::process_local::ProcessLocal;
use corosensei::{Coroutine, Yielder};
use parking_lot::Mutex;
use std::io;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

/// Enough for the unwinder.
const STACK_SIZE: usize = 64 << 10;

/// A coroutine that is suspended in the middle of unwinding. It must be finished, not dropped.
struct Token(ManuallyDrop<Coroutine<(), (), (), Stack>>);

// SAFETY: its frames hold nothing but the panic. They use std's thread-local before the suspension
// and after it, but in different functions, of which the first is never inlined.
unsafe impl Send for Token {}

/// Tokens whose unit no running thread counts.
fn spare_tokens() -> &'static Mutex<Vec<Token>> {
    static SPARE: ProcessLocal<Mutex<Vec<Token>>> = ProcessLocal::new();
    SPARE.get_or_default()
}

impl Token {
    /// Raises the calling thread's count.
    fn begin(stack: Stack) -> Token {
        #[inline(never)]
        fn unwind(yielder: &Yielder<(), ()>) {
            let _halfway = scopeguard::guard((), |()| yielder.suspend(()));
            resume_unwind(Box::new(()));
        }
        let mut panic = Coroutine::with_stack(stack, |yielder, ()| {
            let _ = catch_unwind(AssertUnwindSafe(|| unwind(yielder)));
        });
        panic.resume(());
        Token(ManuallyDrop::new(panic))
    }

    /// Lowers the calling thread's count, which is not zero.
    fn finish(mut self) -> Stack {
        self.0.resume(());
        ManuallyDrop::into_inner(self.0).into_stack()
    }

    /// A spare token, or else one that has raised the count of a thread which has ended since.
    fn obtain() -> io::Result<Token> {
        if let Some(token) = spare_tokens().lock().pop() {
            return Ok(token);
        }
        let stack = Stack::new(STACK_SIZE)?;
        let start = || std::thread::Builder::new().spawn(|| Token::begin(stack));
        let maker = crate::sys::with_real_calls(start)?;
        Ok(maker.join().expect("the token catches its own panic"))
    }
}

/// The panics that were in progress on a thread. Dropping this puts them on the calling thread.
#[derive(Default)]
pub(crate) struct SetAside(Vec<Stack>);

impl SetAside {
    /// Leaves the calling thread with no panic in progress.
    #[inline]
    pub(crate) fn take() -> Option<Box<SetAside>> {
        is_counted().then(SetAside::take_all)
    }

    #[cold]
    #[inline(never)]
    fn take_all() -> Box<SetAside> {
        let mut panics = Box::<SetAside>::default();
        while is_counted() {
            match Token::obtain() {
                Ok(token) => panics.0.push(token.finish()),
                // No other task may run here until there is a thread and a stack to be had.
                Err(_) => {
                    crate::sys::with_real_calls(|| crate::sys::nap(Duration::from_millis(10)))
                }
            }
        }
        panics
    }
}

impl Drop for SetAside {
    #[cold]
    fn drop(&mut self) {
        for stack in self.0.drain(..) {
            let token = Token::begin(stack);
            spare_tokens().lock().push(token);
        }
    }
}

/// Where panics abort, only a panic hook can be in progress, and no token can be made.
#[inline(always)]
fn is_counted() -> bool {
    cfg!(panic = "unwind") && std::thread::panicking()
}
