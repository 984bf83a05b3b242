//! The calling thread's place in a world.

use super::{Gate, Member};
use crate::support::per_thread::{PerThread, Word};
use std::marker::PhantomData;
use std::sync::Arc;

/// Dropping it takes the thread out of the world for good.
pub(crate) struct Membership {
    gate: Arc<Gate>,
    member: Arc<Member>,
    /// Present for a plain thread that has attached itself. It runs inside the world.
    on_detach: Option<Box<dyn FnOnce()>>,
}

impl PerThread for Membership {
    const WORD: Word = Word::Membership;
}

impl Membership {
    /// Makes the calling thread a member until the result is dropped. Waits out a stopped world.
    #[expect(clippy::arc_with_non_send_sync, reason = "it stays in a thread-local")]
    pub(crate) fn begin(
        gate: &Arc<Gate>,
        member: Arc<Member>,
        on_detach: Option<Box<dyn FnOnce()>>,
    ) -> MembershipGuard {
        gate.list(&member);
        gate.enter(&member);
        Membership::replace_current(Some(Arc::new(Membership {
            gate: gate.clone(),
            member,
            on_detach,
        })));
        MembershipGuard(PhantomData)
    }

    /// Ends the calling thread's membership, if it has one.
    pub(crate) fn end() {
        Membership::replace_current(None);
    }

    /// Whether the calling thread is a plain thread that has attached itself.
    pub(crate) fn is_attached() -> bool {
        Membership::with_current(|own| own.is_some_and(|own| own.on_detach.is_some()))
    }

    /// Whether the calling thread is a member of the world behind `gate`.
    pub(crate) fn belongs_to(gate: &Arc<Gate>) -> bool {
        Membership::with_current(|own| own.is_some_and(|own| Arc::ptr_eq(&own.gate, gate)))
    }
}

/// Ends the calling thread's membership when it is dropped.
#[derive(Debug)]
#[must_use]
pub(crate) struct MembershipGuard(PhantomData<*const ()>);

impl Drop for MembershipGuard {
    fn drop(&mut self) {
        Membership::end();
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        if let Some(on_detach) = self.on_detach.take() {
            // In a native call, a collector may be reading this thread's frames.
            if !self.member.is_inside() {
                self.gate.enter(&self.member);
            }
            on_detach();
        }
        self.gate.leave(&self.member);
        self.gate.unlist(&self.member);
    }
}

/// Calls `f` if the calling thread is a member of a world. `f` must not park.
#[inline]
pub(crate) fn with_member<R>(f: impl FnOnce(&Arc<Member>) -> R) -> Option<R> {
    Membership::with_current(|own| own.map(|own| f(&own.member)))
}

/// Takes the calling thread back into its world, waiting while that is stopped.
pub(crate) fn enter() {
    Membership::with_current(|own| own.map_or((), |own| own.gate.enter(&own.member)));
}

/// From here on the calling thread counts as stopped.
pub(crate) fn leave() {
    Membership::with_current(|own| own.map_or((), |own| own.gate.leave(&own.member)));
}
