//! What a compiled language pays: `cargo run --release --bin bench`.
//!
//! The two sides of each row take turns, and the medians of their rounds are compared.

use sapwood::{Deadline, Runtime, thread};
use sapwood_jit_example::{Program, Safepoints};
use std::time::{Duration, Instant};

const ROUNDS: usize = 21;

fn cpu_time() -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: it fills in one structure.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn median(times: impl Iterator<Item = Duration>) -> Duration {
    let mut times = Vec::from_iter(times);
    times.sort();
    times[times.len() / 2]
}

fn compare(row: &str, target: f64, sides: [&dyn Fn(); 2]) {
    let measure = |side: &dyn Fn()| {
        let (start, cpu) = (Instant::now(), cpu_time());
        side();
        [start.elapsed(), cpu_time() - cpu]
    };
    let rounds = [(); ROUNDS].map(|()| sides.map(measure));
    let of = |side: usize, clock: usize| median(rounds.iter().map(|round| round[side][clock]));
    let [time, cpu] = [0, 1].map(|clock| of(0, clock).div_duration_f64(of(1, clock)));
    println!(
        "{row}: {:.1?} against {:.1?}, time {time:.2} (target {target}), CPU {cpu:.2}",
        of(0, 0),
        of(1, 0)
    );
}

fn main() {
    let compile = |safepoints| {
        Program::compile("demo.twig", include_str!("../../demo.twig"), safepoints).unwrap()
    };
    let (with, without) = (compile(Safepoints::On), compile(Safepoints::Off));
    for (main, argument) in [("fib", 35), ("count", 200_000_000)] {
        let run = |program: &Program| _ = program.run(main, argument).unwrap();
        compare(
            &format!("({main} {argument}) with safepoints and without"),
            1.05,
            [&|| run(&with), &|| run(&without)],
        );
    }

    for batch in [1, 16, 64, 1000] {
        let tasks = || {
            Vec::from_iter((0..batch).map(|_| thread::spawn(|| ())))
                .into_iter()
                .for_each(|it| it.join().unwrap())
        };
        let threads = || {
            Vec::from_iter((0..batch).map(|_| std::thread::spawn(|| ())))
                .into_iter()
                .for_each(|it| it.join().unwrap())
        };
        let repeat = |spawn: &dyn Fn()| (0..4000 / batch).for_each(|_| spawn());
        let row = format!("4,000 tasks and OS threads from a plain thread, in batches of {batch}");
        compare(&row, 0.25, [&|| repeat(&tasks), &|| repeat(&threads)]);
    }

    let source = "(fn spin (n) (while 1))
                  (fn main (n) (while n (spawn spin n) (let n (- n 1))) (sleep 3600000))";
    let crowd = Program::compile("crowd", source, Safepoints::On).unwrap();
    let runtime = Runtime::builder().build().unwrap();
    runtime.run(|| {
        thread::scope(|scope| {
            let program = scope.spawn(|| crowd.run("main", 1000));
            let handle = runtime.handle();
            let started = || {
                handle.stop_the_world(Deadline::NEVER, |world| {
                    world.tasks().filter(|it| !it.segments().is_empty()).count()
                })
            };
            let stop = || {
                std::thread::sleep(Duration::from_millis(2));
                let start = Instant::now();
                handle
                    .stop_the_world(Deadline::NEVER, |_| start.elapsed())
                    .unwrap()
            };
            // From a plain thread, which does not have to wait for its turn among them.
            let stops = sapwood::blocking_scoped(|| {
                while started().unwrap() < 1003 {
                    std::thread::sleep(Duration::from_millis(100));
                }
                [(); 201].map(|()| stop())
            });
            let (usual, worst) = (median(stops.into_iter()), stops.into_iter().max().unwrap());
            println!("A stop of 1,000 running tasks: median {usual:.1?}, worst of 201 {worst:.1?}");
            program.cancel();
        })
    });
}
