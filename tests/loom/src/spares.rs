//! A spare worker's exit against its reactivation, and against a task that is spawned beside its own.

#[path = "../../../runtime/src/scheduler/phase.rs"]
#[allow(dead_code)]
mod production;

use crate::sleep::production::SleepFlag;
use loom::thread;
use production::{Life, Phase};
use std::sync::Arc;

fn standing_by() -> Arc<(Life, SleepFlag)> {
    let state = Life::default();
    let phases = [Phase::Off, Phase::Active, Phase::Standby];
    assert!(
        phases
            .windows(2)
            .all(|step| state.advance(step[0], step[1]))
    );
    Arc::new((state, SleepFlag::default()))
}

#[test]
fn a_spare_that_is_activated_neither_exits_nor_sleeps_on() {
    for exits in [false, true] {
        loom::model(move || {
            let shared = standing_by();
            let theirs = shared.clone();
            let monitor = thread::spawn(move || {
                let activated = theirs.0.advance(Phase::Standby, Phase::Active);
                (activated, theirs.1.work_queued())
            });
            let (state, asleep) = &*shared;
            let exited = exits && state.advance(Phase::Standby, Phase::Exiting);
            asleep.prepare_to_sleep();
            let sleeps = state.phase() == Phase::Standby;
            let (activated, woken) = monitor.join().unwrap();
            assert_ne!(activated, exited);
            assert!(!sleeps || woken);
        });
    }
}

#[test]
fn a_spare_does_not_exit_from_under_a_new_resident() {
    loom::model(|| {
        let shared = standing_by();
        assert!(shared.0.add_resident());
        let theirs = shared.clone();
        let spawner = thread::spawn(move || theirs.0.add_resident());
        shared.0.remove_resident();
        let exited = shared.0.advance(Phase::Standby, Phase::Exiting);
        assert_ne!(spawner.join().unwrap(), exited);
    });
}
