//! What a worker is doing. This is the one place that judges it.
//!
//! A thread that is blocked and one that waits for a processor both use no CPU time. So the CPU
//! clock, which is cheap to read, picks the suspects, and the kernel's state for the thread decides.
//! That treats declared and undeclared calls alike, and costs the worker nothing.

use super::Remote;
use crate::Deadline;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// A thread that wakes for less CPU time than this, as to poll or to take a signal, is taken to be
/// blocked still. Asking the kernel about thousands of spares at each tick would take too long.
const BRIEF_WAKE: Duration = Duration::from_micros(200);
/// Turns are long if on average they take more CPU time than waking another worker does.
const LONG_TURN: Duration = Duration::from_micros(15);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Health {
    /// It is between tasks, or has begun a turn since the last look.
    #[default]
    Switching,
    /// One task has run since the last look.
    Computing,
    /// Its task waits in the kernel.
    Blocked,
    /// It is in the same turn, but the system has not let it run.
    WaitingForProcessor,
}

/// Whether a worker's thread waits in the kernel at this moment, if that can be found out.
pub(super) fn is_blocked(remote: &Remote) -> Option<bool> {
    let thread = (*remote.thread.lock())?;
    thread.is_blocked()
}

/// What the monitor knows of one worker.
#[derive(Default)]
pub(super) struct Record {
    pub(super) health: Health,
    /// The turns that have begun since the look before the last.
    pub(super) turns: u64,
    /// For how long it has been seen in its present turn. It is zero between turns.
    pub(super) turn_length: Duration,
    /// Whether its turns compute for long or block. Sleeps between them do not count.
    pub(super) has_long_turns: bool,
    switches: u64,
    turn_began: Option<Deadline>,
    /// The time, its CPU time and its switches, when it was last seen running a task.
    last: Option<(Deadline, Duration, u64)>,
    /// Its CPU time when the kernel last said that it was blocked.
    blocked_at: Option<Duration>,
}

impl Record {
    /// Looks at the worker again.
    pub(super) fn update(&mut self, remote: &Remote, now: Deadline) {
        let thread = (*remote.thread.lock()).filter(|_| remote.member.running() != 0);
        let cpu = thread.and_then(|thread| thread.cpu_time());
        self.judge(now, remote.switches.load(Relaxed), cpu, || {
            is_blocked(remote)
        });
    }

    /// Whether the worker has stayed in one turn, and so has served neither its timers nor its queues.
    pub(super) fn is_stuck(&self) -> bool {
        !self.turn_length.is_zero()
    }

    /// `cpu` is the thread's CPU time, if it is running a task. `ask_kernel` says whether it is
    /// blocked, unless that cannot be found out.
    fn judge(
        &mut self,
        time: Deadline,
        switches: u64,
        cpu: Option<Duration>,
        ask_kernel: impl FnOnce() -> Option<bool>,
    ) {
        self.turns = switches - std::mem::replace(&mut self.switches, switches);
        let Some(cpu) = cpu else {
            (self.turn_began, self.blocked_at, self.has_long_turns) = (None, None, false);
            (self.health, self.turn_length) = (Health::Switching, Duration::ZERO);
            return;
        };
        self.turn_began.take_if(|_| self.turns != 0);
        self.turn_length = time.since(*self.turn_began.get_or_insert(time));
        // A spare's slot may have a new thread, whose clock has started again.
        let last = self.last.replace((time, cpu, switches));
        let since = last.and_then(|(last_time, last_cpu, last_switches)| {
            let used = cpu.checked_sub(last_cpu)?;
            Some((time.since(last_time), used, switches - last_switches))
        });
        let (elapsed, used, turns) = since.unwrap_or((Duration::ZERO, Duration::MAX, 0));
        let (has_not_run, is_suspect) = (used.is_zero(), used < elapsed / 2);
        let has_woken = |then| cpu.abs_diff(then) >= BRIEF_WAKE;
        if self.blocked_at.is_none_or(has_woken) {
            self.blocked_at = (is_suspect && ask_kernel().unwrap_or(has_not_run)).then_some(cpu);
        }
        self.health = match () {
            () if self.blocked_at.is_some() => Health::Blocked,
            () if !self.is_stuck() => Health::Switching,
            () if has_not_run => Health::WaitingForProcessor,
            () => Health::Computing,
        };
        let are_slow = used.as_nanos() > LONG_TURN.as_nanos() * u128::from(turns);
        self.has_long_turns = are_slow || self.health != Health::Switching;
    }
}

#[cfg(test)]
mod tests {
    use super::{Deadline, Duration, Health, Health::*, Record};

    /// Each look is a millisecond after the last: its switches, its CPU time in microseconds, and
    /// whether the kernel says that it is blocked.
    fn verdicts<const N: usize>(looks: [(u64, u64, Option<bool>); N]) -> [Health; N] {
        let (mut record, mut time) = (Record::default(), Deadline::PAST);
        looks.map(|(switches, cpu, is_blocked)| {
            time = time.plus(Duration::from_millis(1));
            let cpu = Duration::from_micros(cpu);
            record.judge(time, switches, Some(cpu), || is_blocked);
            record.health
        })
    }

    #[test]
    fn a_worker_that_uses_its_processor_is_never_blocked() {
        let looks = [(1, 0), (9, 900), (9, 1800), (10, 2700)];
        let seen = verdicts(looks.map(|(switches, cpu)| (switches, cpu, Some(true))));
        assert_eq!(seen, [Switching, Switching, Computing, Switching]);
    }

    #[test]
    fn turns_are_long_by_their_cpu_time_however_few_they_are() {
        let (mut record, mut time) = (Record::default(), Deadline::PAST);
        let verdicts = [(0, 0), (10, 100), (20, 300), (21, 301)].map(|(switches, cpu)| {
            time = time.plus(Duration::from_millis(2));
            let (cpu, is_blocked) = (Duration::from_micros(cpu), switches == 21);
            record.judge(time, switches, Some(cpu), || Some(is_blocked));
            record.has_long_turns
        });
        assert_eq!(verdicts[1..], [false, true, true]);
    }

    #[test]
    fn the_kernel_tells_a_blocked_worker_from_one_that_waits_for_a_processor() {
        for (answer, health) in [
            (Some(true), Blocked),
            (Some(false), WaitingForProcessor),
            (None, Blocked),
        ] {
            assert_eq!(verdicts([(1, 5, answer); 2]), [Switching, health]);
        }
    }

    #[test]
    fn a_worker_stays_blocked_through_brief_wakes_until_it_has_computed() {
        let looks = [
            (1, 0, None),
            (1, 10, Some(true)),
            (2, 60, Some(false)),
            (2, 900, None),
        ];
        assert_eq!(verdicts(looks), [Switching, Blocked, Blocked, Computing]);
    }
}
