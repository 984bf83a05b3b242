//! One source, compiled against `std::sync` and `sapwood::sync`, must see the same things.

macro_rules! observe {
    ($name:ident, $root:ident) => {
        #[allow(deprecated)]
        fn $name() -> Vec<String> {
            use std::panic::{RefUnwindSafe, UnwindSafe, catch_unwind};
            use std::time::Duration;
            use $root::sync::*;

            fn sturdy<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
            fn guard<T: Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
            fn movable<T: Send + Unpin + UnwindSafe + RefUnwindSafe>() {}
            fn covariant<'a>(
                guard: RwLockReadGuard<'a, &'static u8>,
            ) -> RwLockReadGuard<'a, &'a u8> {
                guard
            }
            type Unshared = std::cell::Cell<u8>;
            sturdy::<(
                Mutex<Unshared>,
                RwLock<u8>,
                Condvar,
                // std's is not `UnwindSafe` on macOS.
                sapwood::sync::Barrier,
                Once,
                OnceLock<u8>,
            )>();
            sturdy::<(
                LazyLock<u8>,
                mpsc::Sender<Unshared>,
                mpsc::SyncSender<Unshared>,
            )>();
            guard::<(MutexGuard<u8>, RwLockReadGuard<u8>, RwLockWriteGuard<u8>)>();
            movable::<(mpsc::Receiver<Unshared>, mpsc::IntoIter<Unshared>)>();

            let mut seen = Vec::new();
            macro_rules! see {
                ($value:expr) => {
                    seen.push(format!("{} is {:?}", stringify!($value), $value))
                };
            }

            let mut mutex = Mutex::from(1);
            see!((mutex.lock(), &mutex, mutex.try_lock()));
            _ = catch_unwind(|| mutex.lock().map(|_held| crate::unwind()));
            see!((&mutex, mutex.is_poisoned()));
            see!(mutex.try_lock());
            let condvar = Condvar::default();
            let held = mutex.lock().unwrap_err().into_inner();
            see!(
                condvar
                    .wait_timeout(held, Duration::ZERO)
                    .map_err(PoisonError::into_inner)
            );
            see!(mutex.get_mut());
            mutex.clear_poison();
            see!(condvar.wait_timeout_ms(mutex.lock().unwrap(), 1));
            see!(condvar.wait_timeout_while(mutex.lock().unwrap(), Duration::ZERO, |_| false));
            see!(mutex.into_inner());
            let slice: &Mutex<[u8]> = &Mutex::new([1, 2]);
            see!(slice);

            let mut lock = RwLock::new(&2);
            see!((covariant(lock.read().unwrap()), &lock, lock.try_write()));
            see!((lock.write().unwrap(), &lock, lock.try_read()));
            see!(RwLockWriteGuard::downgrade(lock.write().unwrap()).to_string());
            _ = catch_unwind(|| lock.read().map(|_held| crate::unwind()));
            see!(lock.is_poisoned());
            _ = catch_unwind(|| lock.write().map(|_held| crate::unwind()));
            see!((&lock, lock.read(), lock.try_read()));
            see!(lock.get_mut());
            see!(lock.into_inner());

            see!((
                condvar,
                Barrier::new(3),
                Barrier::new(0).wait(),
                Barrier::new(1).wait()
            ));

            let once = ONCE_INIT;
            _ = catch_unwind(|| once.call_once(|| crate::unwind()));
            once.call_once_force(|state| see!(state));
            once.call_once(|| see!("a second run"));
            see!((&once, once.is_completed()));

            let mut cell = OnceLock::new();
            _ = catch_unwind(|| cell.get_or_init(|| crate::unwind()));
            see!(cell);
            see!((
                cell.set(3),
                cell.set(4),
                cell.wait(),
                cell.clone(),
                cell == OnceLock::from(3)
            ));
            see!((
                cell.take(),
                cell.get_or_init(|| 5),
                cell.clone().into_inner()
            ));

            let mut lazy = LazyLock::<u8>::default();
            see!((&lazy, LazyLock::get(&lazy)));
            *lazy += 6;
            see!(LazyLock::get_mut(&mut lazy));
            see!(lazy);
            let broken = LazyLock::new(|| -> u8 { crate::unwind() });
            see!([(); 2].map(|()| catch_unwind(|| *broken).is_err()));

            let (tx, rx) = mpsc::sync_channel(1);
            see!((&tx, &rx, rx.iter(), rx.try_iter(), mpsc::channel::<u8>().0));
            see!((
                rx.try_recv(),
                rx.recv_timeout(Duration::ZERO),
                tx.send(7),
                tx.try_send(8)
            ));
            drop(tx);
            see!((
                rx.recv_timeout(Duration::MAX),
                rx.recv_timeout(Duration::MAX),
                rx.recv()
            ));
            see!((rx.try_recv(), rx.into_iter()));
            let (tx, _) = mpsc::sync_channel(0);
            see!((tx.send(9).map_err(|unsent| unsent.0), tx.try_send(9)));
            seen
        }
    };
}

observe!(with_std, std);
observe!(with_sapwood, sapwood);

sapwood_tests::scenario! {
    fn results_poisoning_and_debug_output_match_std() {
        let (ours, theirs) = (with_sapwood(), with_std());
        ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
        assert_eq!(ours.len(), theirs.len());
    }
}
