//! Waiting for the first of several operations.
//!
//! Each round tries every case, and parks only if none completes:
//!
//! 1. Futures are polled with the claim as their waker. No channel knows of this select yet, so a
//!    future that finishes here wins outright.
//! 2. The other cases are queued. One that turns out to be ready ends the round: completing it on
//!    the spot would need two claims, ours and the partner's, to be won in one step.
//! 3. The task parks until the claim is decided, revokes it if it is not, and withdraws its entries.
//!
//! No user code runs between steps 2 and 3, so a panic cannot leave an entry behind.

use std::sync::Arc;

use super::claim::Claim;
use crate::support::fault;
use crate::wait::{self, Wait};
use crate::{Deadline, WaitError};

/// An operation that [`select`] can wait for: a [`RecvCase`](super::RecvCase), a
/// [`SendCase`](super::SendCase), a [`FutureCase`](super::FutureCase) or a
/// [`FinishedCase`](super::FinishedCase).
#[expect(private_bounds, reason = "seals the trait")]
pub trait Case: Operation {}

/// What `select` needs of a case.
pub(super) trait Operation {
    /// Room for one element of the order in which cases are tried, which so needs no allocation.
    fn order(&mut self) -> &mut usize;

    /// Completes the operation if that needs no wait. True if the case now has an outcome.
    fn attempt(&mut self) -> bool;

    /// `attempt` for a future, which will wake `claim` when it is worth another.
    fn watch(&mut self, _claim: &Arc<Claim>) -> bool {
        false
    }

    /// Joins the queue of a channel or a task as case number `index`. False if there is no need to wait.
    fn enlist(&mut self, _claim: &Arc<Claim>, _index: usize) -> bool {
        true
    }

    /// Leaves the queue, if this case is in one. If it was `chosen`, records its outcome.
    fn withdraw(&mut self, _chosen: bool) {}
}

/// Waits until one of `cases` can complete, completes that one alone, and returns its index. The
/// case's `take` has the outcome.
///
/// ```
/// # use sapwood_runtime as sapwood;
/// use sapwood::channel::{self, TrySendError};
/// use std::time::Duration;
///
/// let (orders, inbox) = channel::unbounded();
/// let (outbox, _nobody_receiving) = channel::bounded(0);
/// orders.send("tea").unwrap();
///
/// let mut order = inbox.recv_case();
/// let mut report = outbox.send_case(42);
/// let chosen = channel::select(&mut [&mut order, &mut report], Duration::from_secs(5))?;
///
/// assert_eq!(chosen, 0);
/// assert_eq!(order.take(), Some(Ok("tea")));
/// assert_eq!(report.take(), Err(TrySendError::Full(42)));
/// # Ok::<(), sapwood::WaitError>(())
/// ```
///
/// Of the cases that are ready, each is as likely to be chosen as any other. A case on a closed
/// channel is ready, with an error as its outcome. So is a case whose outcome from an earlier call
/// has not been taken. A select never pairs its own send with its own receive.
///
/// # Errors
/// If `limit` or the enclosing deadline passes, or the task is cancelled. No case has then been
/// completed. With no cases, that is the only way out.
pub fn select(cases: &mut [&mut dyn Case], limit: impl Into<Deadline>) -> Result<usize, WaitError> {
    let wait = Wait::fallible(&"select", limit.into());
    let mut claim = None;
    loop {
        wait.begin()?;
        if let Some(index) = attempt_in_random_order(cases) {
            return Ok(index);
        }
        // A future that keeps waking itself never lets the wait below get as far as the clock.
        wait.check_deadline()?;
        let claim = claim.get_or_insert_with(|| Arc::new(Claim::new(wait::waker())));
        if let Some(index) = park_on(cases, claim, wait)? {
            return Ok(index);
        }
    }
}

/// [`select`] that does not wait: `None` if no case is ready. It ignores deadlines and
/// cancellation.
pub fn try_select(cases: &mut [&mut dyn Case]) -> Option<usize> {
    let chosen = attempt_in_random_order(cases);
    if chosen.is_none() {
        wait::count_poll();
    }
    chosen
}

/// A Fisher-Yates shuffle, carried only as far as the first case that completes. A random start
/// would not do: it favours a ready case that follows a run of idle ones.
fn attempt_in_random_order(cases: &mut [&mut dyn Case]) -> Option<usize> {
    for (index, case) in cases.iter_mut().enumerate() {
        *case.order() = index;
    }
    let mut random = fork_thread_rng();
    for last in (0..cases.len()).rev() {
        let displaced = *cases[last].order();
        let index = std::mem::replace(cases[random.usize(..=last)].order(), displaced);
        if cases[index].attempt() {
            return Some(index);
        }
    }
    None
}

/// Out of line, so that the thread-local's address is not kept while the task moves.
#[inline(never)]
fn fork_thread_rng() -> fastrand::Rng {
    crate::simulation::with(|own| own.random().fork()).unwrap_or_else(fastrand::Rng::new)
}

/// One round of waiting. `None` means that the cases are worth trying again.
fn park_on(
    cases: &mut [&mut dyn Case],
    claim: &Arc<Claim>,
    wait: Wait,
) -> Result<Option<usize>, WaitError> {
    claim.reopen();
    if let Some(index) = cases.iter_mut().position(|case| case.watch(claim)) {
        claim.revoke();
        return Ok(Some(index));
    }
    let mut numbered = cases.iter_mut().enumerate();
    let all_queued = numbered.all(|(index, case)| case.enlist(claim, index));
    let waited = if all_queued {
        wait.until(|| !claim.is_open())
    } else {
        Ok(())
    };
    fault::edge();
    let chosen = claim.revoke();
    for (index, case) in cases.iter_mut().enumerate() {
        case.withdraw(chosen == Some(index));
    }
    if chosen.is_none() {
        waited?;
    }
    Ok(chosen)
}
