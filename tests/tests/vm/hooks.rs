use sapwood::{thread, vm};
use sapwood_tests::{Config, each_config, isolated, scenario};
use std::cell::OnceCell;
use std::ptr::without_provenance_mut;
use std::sync::{Arc, Mutex};

/// Writes a letter for each hook: Begin, suspend, resume, End.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<String>>);

impl Log {
    fn note(&self, slot: *mut (), letter: char) {
        assert_eq!((slot.addr(), vm::slot()), (7, slot));
        self.0.lock().unwrap().push(letter);
        // A hook that gives way must not set off more hooks.
        thread::yield_now();
    }
}

impl vm::Hooks for Log {
    fn start(&self, slot: *mut ()) {
        self.note(slot, 'B');
    }

    fn suspend(&self, slot: *mut ()) {
        self.note(slot, 's');
    }

    fn resume(&self, slot: *mut ()) {
        self.note(slot, 'r');
    }

    fn exit(&self, slot: *mut ()) {
        self.note(slot, 'E');
    }
}

/// The hooks that a task running `body` sets off.
fn hooks_of(config: Config, body: fn()) -> String {
    let log = Log::default();
    let runtime = config.builder().hooks(log.clone()).build().unwrap();
    let task = thread::Builder::new()
        .slot(without_provenance_mut(7))
        .spawn_on(runtime.handle(), body);
    drop(task.unwrap().join());
    log.0.lock().unwrap().clone()
}

/// Keeps a reference to its token in a task-local that it first uses as the task exits.
struct LateLocal(Arc<()>);

impl vm::Hooks for LateLocal {
    fn exit(&self, _: *mut ()) {
        sapwood::task_local!(static KEPT: OnceCell<Arc<()>> = OnceCell::new());
        KEPT.with(|kept| kept.set(self.0.clone())).unwrap();
    }
}

each_config! {
    fn a_task_local_made_by_the_exit_hook_is_dropped(config) {
        let token = Arc::new(());
        let runtime = config.builder().hooks(LateLocal(token.clone())).build().unwrap();
        runtime.run(|| ());
        assert_eq!(Arc::strong_count(&token), 2);
    }

    fn hooks_bracket_each_turn(config) {
        assert_eq!(hooks_of(config, || ()), "BE");
        assert_eq!(hooks_of(config, || (0..2).for_each(|_| thread::yield_now())), "BsrsrE");
        assert_eq!(hooks_of(config, || panic!("in the script")), "BE");
    }

    fn a_native_call_is_one_suspension(config) {
        assert_eq!(hooks_of(config, || vm::native(|| thread::sleep(crate::SHORT))), "BsrE");
    }
}

scenario! {
    fn each_task_has_its_own_slot() {
        thread::scope(|scope| {
            for own in 1..=8 {
                scope.spawn(move || {
                    assert!(vm::slot().is_null());
                    vm::set_slot(without_provenance_mut(own));
                    thread::yield_now();
                    assert_eq!(vm::slot().addr(), own);
                });
            }
        });
    }
}

#[test]
fn a_hook_that_panics_aborts() {
    // `Log` panics on a task without its slot.
    let child = isolated(|| {
        Config::OneWorker
            .builder()
            .hooks(Log::default())
            .build()
            .unwrap()
            .run(|| ())
    });
    let child = child.expect("the child aborts");
    assert_eq!(
        std::os::unix::process::ExitStatusExt::signal(&child.status),
        Some(libc::SIGABRT)
    );
    assert!(String::from_utf8_lossy(&child.stderr).contains("a VM hook panicked in task"));
}
