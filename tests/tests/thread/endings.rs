//! The program's own destructors, run as a thread or a runtime ends.

use crate::OnDrop;
use sapwood::sync::{Mutex, mpsc};
use sapwood::{thread, vm};
use sapwood_tests::{each_config, until, until_parked};
use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

type LastWords = OnDrop<Box<dyn FnMut() + Send + Sync>>;

/// Runs `last` on a thread whose first task has already been destroyed.
fn in_a_late_destructor(last: impl FnMut() + Send + Sync + 'static) {
    thread_local!(static FIRST: RefCell<Option<LastWords>> = const { RefCell::new(None) });
    let thread = std::thread::spawn(move || {
        FIRST.set(Some(OnDrop(Box::new(last))));
        drop(thread::current());
    });
    thread.join().unwrap();
}

struct HooksThatDrop(#[expect(dead_code, reason = "it is only dropped")] LastWords);

impl vm::Hooks for HooksThatDrop {}

each_config! {
    fn a_thread_locals_destructor_can_wait(config) {
        let runtime = config.runtime();
        let handle = runtime.handle().clone();
        in_a_late_destructor(move || {
            let (waiter, (tx, rx)) = (thread::current(), mpsc::channel());
            let lock = Arc::new(Mutex::new(()));
            let held = lock.clone();
            let task = handle.spawn(move || {
                let guard = held.lock();
                until_parked(&waiter);
                tx.send(1).unwrap();
                until_parked(&waiter);
                drop(guard);
                until_parked(&waiter);
            });
            assert_eq!(rx.recv(), Ok(1));
            drop(lock.lock());
            task.join().unwrap();
        });
    }

    fn a_scope_drops_an_ended_runtime_outside_its_lock(config) {
        // Ended children are let go at the scope's end, and along the way if there are many.
        for later_children in [0, 40] {
            let token = Arc::new(());
            let (owner, kept) = (thread::current(), token.clone());
            let last: LastWords = OnDrop(Box::new(move || (owner.cancel(), &kept).0));
            let runtime = config.builder().hooks(HooksThatDrop(last)).build().unwrap();
            thread::scope(|scope| {
                runtime.run(|| scope.spawn(|| ()).join().unwrap());
                assert!(runtime.shutdown(crate::LONG).is_clean());
                // Its threads let go of the runtime just after they count as ended.
                thread::sleep(crate::SHORT);
                (0..later_children).for_each(|_| scope.spawn(|| ()).join().unwrap());
            });
            until(|| Arc::strong_count(&token) == 1);
        }
    }
}

#[test]
fn a_task_local_made_by_a_thread_locals_destructor_is_dropped() {
    sapwood::task_local!(static KEPT: OnceCell<Arc<()>> = OnceCell::new());
    let token = Arc::new(());
    let given = token.clone();
    in_a_late_destructor(move || KEPT.with(|kept| kept.set(given.clone())).unwrap());
    assert_eq!(Arc::strong_count(&token), 1);
}
