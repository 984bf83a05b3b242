//! Code that has no unwind table, as a JIT compiler's has none.
#![allow(unsafe_code)]

use crate::dump::{group_of, parked};
use crate::{LONG, end, named, sleep_until_cancelled};
use sapwood::{Handle, vm};
use sapwood_tests::{each_config, isolated, scenario, until_parked};
use std::hint::black_box;

type Generated = extern "C" fn(extern "C" fn());

/// Defines a function that calls its argument, with or without a frame pointer. `$tag` keeps the
/// linker from merging two.
macro_rules! generate {
    ($name:ident, $tag:literal, $has_pointer:literal) => {
        #[unsafe(naked)]
        extern "C" fn $name(_: extern "C" fn()) {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!(
                "push rbp; imul rbp, rsp, {}; mov eax, {}; call rdi; pop rbp; ret; .skip 32",
                const $has_pointer, const $tag,
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!(
                "stp x29, x30, [sp, -16]!\n mov x29, sp\n mov x1, {}\n mul x29, x29, x1\n mov x1, {}",
                "blr x0\n ldp x29, x30, [sp], 16\n ret",
                const $has_pointer, const $tag,
            );
        }
    };
}

generate!(outer, 1, 1);
generate!(inner, 2, 1);
generate!(nameless, 3, 1);
generate!(pointerless, 4, 0);

fn name(code: Generated, name: &str) -> vm::CodeName {
    // SAFETY: it is used for those that keep a frame pointer.
    unsafe { vm::name_code(code as usize..code as usize + 32, name) }
}

extern "C" fn wait() {
    sleep_until_cancelled();
}

#[inline(never)]
extern "C" fn builtin_between() {
    inner(wait);
    black_box(());
}

#[inline(never)]
fn host_entry() {
    outer(builtin_between);
    black_box(());
}

scenario! {
    fn a_trace_goes_through_named_code_and_back_into_the_host() {
        let _names = [name(outer, "main at a.twig:1"), name(inner, "two\nlines")];
        let handle = Handle::current();
        let tasks = [(); 2].map(|()| parked(&handle, "twig", host_entry));
        let dump = handle.dump(LONG);
        let group = group_of(&dump, &tasks[0]);
        let trace = group.backtrace().unwrap();
        let places = [r"two\nlines", "builtin_between", "main at a.twig:1", "host_entry"].map(|it| trace.find(it));
        assert!(places[0].is_some() && places.is_sorted() && !trace.contains("cut short"), "{dump}");
        assert_eq!(group.tasks().len(), 2, "{dump}");
        tasks.into_iter().for_each(end);
    }

    fn a_trace_that_is_cut_says_so_and_stands_alone() {
        let handle = Handle::current();
        let bodies: [fn(); 2] = [|| nameless(wait), || pointerless(wait)];
        let tasks = [0, 0, 1, 1].map(|which| parked(&handle, "cut", bodies[which]));
        let dump = handle.dump(LONG);
        for group in tasks.iter().map(|task| group_of(&dump, task)) {
            assert!(group.tasks().len() == 1 && group.backtrace().unwrap().contains("cut short"), "{dump}");
        }
        tasks.into_iter().for_each(end);
    }

    fn a_task_has_the_site_that_its_vm_gave_it() {
        let task = named("twig").site("a.twig:7\n").spawn(sleep_until_cancelled).unwrap();
        until_parked(task.thread());
        let dump = Handle::current().dump(LONG).to_string();
        assert!(dump.contains(r#""twig", spawned at a.twig:7\n, parked"#), "{dump}");
        end(task);
    }
}

each_config! {
    fn an_overflow_names_the_innermost_range_that_still_has_a_name(config) {
        extern "C" fn recurse() {
            // A direct call, since the report would take a pointer on the stack for a return address.
            outer(recurse);
            black_box(());
        }
        let child = isolated(|| config.run(|| {
            let _kept = name(outer, "kept");
            // SAFETY: as in `name`.
            let _around = unsafe { vm::name_code(outer as Generated as usize - 1..outer as Generated as usize + 33, "around") };
            drop(name(outer, "dropped"));
            named("deep").site("a.twig:9").spawn(|| recurse()).unwrap().join().unwrap();
        }));
        let report = String::from_utf8(child.unwrap().stderr).unwrap();
        assert!(report.contains(r#""deep", spawned at a.twig:9, in kept: its stack"#), "{report}");
    }
}
