use sapwood::{thread, vm};
use sapwood_tests::scenario;
use std::hint::black_box;

/// Recurses until fewer than `reserve` bytes remain, calls `f` there and returns the depth.
#[inline(never)]
pub(crate) fn descend(reserve: usize, f: &dyn Fn()) -> usize {
    if vm::stack_remaining() < reserve {
        f();
        return 0;
    }
    black_box(descend(reserve, f)) + 1
}

fn assert_bounds_hold_a_local() {
    let local = 0u8;
    assert!(vm::stack_bounds().contains(&(&raw const local).addr()));
}

#[test]
fn a_plain_thread_has_bounds() {
    assert_bounds_hold_a_local();
}

scenario! {
    fn a_recursion_check_stops_short_of_the_guard() {
        let task = thread::Builder::new().stack_size(128 << 10).spawn(|| {
            assert_bounds_hold_a_local();
            assert_eq!(vm::stack_bounds().len(), 128 << 10);
            descend(4 << 10, &|| ())
        });
        assert!(task.unwrap().join().unwrap() > 100);
    }

    fn a_larger_stack_can_be_filled_and_parked_on() {
        let before = vm::stack_bounds();
        let deep = || {
            assert_bounds_hold_a_local();
            descend(64 << 10, &|| thread::spawn(|| ()).join().unwrap());
            vm::stack_bounds().len()
        };
        assert_eq!(vm::with_stack(4 << 20, deep).unwrap(), 4 << 20);
        assert_eq!(vm::stack_bounds(), before);
    }

    fn a_panic_comes_back_from_a_larger_stack() {
        let before = vm::stack_bounds();
        assert!(std::panic::catch_unwind(|| vm::with_stack(2 << 20, || panic!("too deep"))).is_err());
        assert_eq!(vm::stack_bounds(), before);
    }

    fn a_stack_over_the_limit_is_refused() {
        let error = vm::with_stack(usize::MAX, || ()).unwrap_err();
        assert!(error.to_string().contains("1 GiB"), "{error}");
    }
}
