//! Runs the programs of `demo.twig`, and checks what they give.
//!
//! `cargo run` uses the default mode, `cargo run -- small` the small one, and `SAPWOOD_GREEN=0` OS threads.

use sapwood::vm::TaskState;
use sapwood::{Handle, Runtime, thread};
use sapwood_jit_example::{Program, Safepoints};
use std::process::Command;
use std::time::Duration;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let mut builder = Runtime::builder();
    if arguments.contains(&"small".into()) {
        // SAFETY: Twig uses no thread-local, and holds no lock across a call that can switch.
        builder = unsafe { builder.migrate_started_tasks() };
    }
    let program = Program::compile("demo.twig", include_str!("../demo.twig"), Safepoints::On)?;
    let runtime = builder.build()?;
    if arguments.contains(&"huge".into()) {
        let program = Program::compile(
            "huge.twig",
            "(fn huge (n) (reserve 50000000))",
            Safepoints::On,
        )?;
        return Ok(runtime.run(|| program.run("huge", 5)).map(drop)?);
    }
    runtime.run(|| {
        results(&program);
        dump(&program);
    });

    mistakes();

    // The overflow of a single frame ends the process, so another runs it.
    let child = Command::new(std::env::current_exe()?)
        .args(arguments)
        .arg("huge")
        .output()?;
    let report = String::from_utf8(child.stderr)?;
    println!("A frame that is larger than its stack:{report}");
    assert!(report.contains("stack overflow") && report.contains("in huge at huge.twig:1"));
    println!("Every result is right.");
    Ok(())
}

fn results(program: &Program) {
    for (main, argument, expected, collects) in [
        ("fib", 30, 832_040, false),
        ("count", 1_000_000, 500_000_500_000, false),
        ("crowd", 16, 42, false),
        ("lists", 40, 40 * 125_250, true),
    ] {
        let finished = program.run(main, argument).unwrap();
        println!("({main} {argument}): {finished:?}");
        assert_eq!(
            (finished.value, finished.collections > 0),
            (expected, collects)
        );
    }
    let error = program.run("bottomless", 0).unwrap_err();
    println!("(bottomless 0): {error}");
    assert_eq!(error, "demo.twig:58: calls are nested too deeply");
}

fn dump(program: &Program) {
    let dump = thread::scope(|scope| {
        let shop = scope.spawn(|| program.run("shop", 0));
        loop {
            let dump = Handle::current().dump(Duration::from_secs(60));
            let waiting = dump
                .tasks()
                .filter(|task| task.name().is_some() && task.state() == TaskState::Parked);
            if waiting
                .filter(|task| matches!(task.name(), Some("clerk" | "shop")))
                .count()
                == 3
            {
                shop.cancel();
                break dump;
            }
            thread::yield_now();
        }
    });
    let clerks = &dump.groups()[0];
    let (line, trace) = (clerks.tasks()[0].to_string(), clerks.backtrace().unwrap());
    println!(
        "\nThe clerks in a dump:\n  {line}\n  {}\n{trace}",
        clerks.tasks()[1]
    );
    assert!(line.contains("spawned at demo.twig:69") && !trace.contains("cut short"));
    assert!(
        trace.contains("take-order at demo.twig:62") && trace.contains("clerk at demo.twig:65")
    );
}

fn mistakes() {
    let compile = |source| Program::compile("bad.twig", source, Safepoints::On).err();
    for (source, error) in [
        ("(fn f (n)\n  (g n)", "1: this `(` is never closed"),
        (
            "(fn f (n)\n  (g n))",
            "2: no function `g` takes 1 arguments",
        ),
        ("(fn get (a b) a)", "1: `get` is defined already"),
        (
            "(fn f () (reserve 268435456) (reserve 8))",
            "1: a function may reserve at most 268435456 bytes",
        ),
    ] {
        assert_eq!(compile(source), Some(format!("bad.twig:{error}")));
    }
    assert_eq!(
        compile("(fn f (n) (while n (while n (while n (while n (while n))))))"),
        None
    );
}
