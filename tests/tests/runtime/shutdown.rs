//! Shutdown keeps to its bound and reports what is left.

use crate::{Flag, LONG, SHORT, assert_mentions, parked, release};
use sapwood::{WaitError, cancel, thread};
use sapwood_tests::{each_config, until, until_parked};

each_config! {
    fn an_idle_runtime_ends_clean(config) {
        let report = config.runtime().shutdown(LONG);
        assert!(report.is_clean() && report.unfinished().is_empty(), "{report:?}");
    }

    fn tasks_in_fallible_waits_are_cancelled(config) {
        let runtime = config.runtime();
        let tasks = [(); 20].map(|()| runtime.handle().spawn(|| thread::try_sleep(LONG)));
        until_parked(tasks[0].thread());
        assert!(runtime.shutdown(LONG).is_clean());
        for task in tasks {
            assert_eq!(task.join().unwrap(), Err(WaitError::Cancelled));
        }
    }

    fn a_task_that_stays_parked_is_reported_and_not_unwound(config) {
        let runtime = config.runtime();
        let task = runtime.run(|| {
            let builder = thread::Builder::new().name("straggler".to_owned());
            builder.spawn(|| (thread::park(), cancel::requested())).unwrap()
        });
        until_parked(task.thread());
        let report = runtime.shutdown(SHORT);
        assert!(!report.is_clean());
        assert_eq!(report.unfinished().len(), 1);
        assert_mentions(&format!("{report:?}"), &["straggler"]);
        assert_eq!(release(vec![task]), [((), true)]);
    }

    fn a_task_that_holds_its_thread_is_reported(config) {
        let runtime = config.runtime();
        let (started, stop) = (Flag::default(), Flag::default());
        let task = runtime.handle().spawn({
            let (started, stop) = (started.clone(), stop.clone());
            move || (started.raise(), stop.spin())
        });
        until(|| started.is_raised());
        assert_eq!(runtime.shutdown(SHORT).unfinished().len(), 1);
        stop.raise();
        task.join().unwrap();
    }

    fn a_task_shuts_its_own_runtime_down(config) {
        let runtime = config.runtime();
        let handle = runtime.handle().clone();
        let other = handle.spawn(|| thread::try_sleep(LONG));
        let report = handle.spawn(move || runtime.shutdown(LONG)).join().unwrap();
        assert!(report.unfinished().len() <= 1, "{report:?}");
        assert_eq!(other.join().unwrap(), Err(WaitError::Cancelled));
    }

    fn dropping_a_runtime_does_not_wait_for_ever(config) {
        let runtime = config.runtime();
        let tasks = runtime.run(|| parked(3, || 1));
        drop(runtime);
        assert_eq!(release(tasks), [1; 3]);
    }

    fn a_spawn_after_shutdown_fails_clearly(config) {
        let runtime = config.runtime();
        let handle = runtime.handle().clone();
        assert!(runtime.shutdown(LONG).is_clean());
        let spawn = std::panic::AssertUnwindSafe(|| drop(handle.spawn(|| ())));
        let panic = std::panic::catch_unwind(spawn).unwrap_err();
        assert_mentions(panic.downcast_ref::<String>().unwrap(), &["shut down"]);
    }
}
