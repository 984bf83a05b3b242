//! Measures `intercept` on loopback. docs/performance.md has the method.

use std::io::{BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::{ClockId, clock_gettime};
use sapwood::{Runtime, thread, web};

const CALLS: usize = 2000;
const WAIT: Duration = Duration::from_millis(50);
const ROUNDS: usize = 7;

fn main() -> Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    match &Vec::from_iter(std::env::args())[1..] {
        [] => compare_clients().and_then(|()| compare_calls()),
        [_] => serve(),
        [kind, url, ..] => be_client(kind == "tasks", url),
    }
}

fn serve() -> Result<()> {
    let server = web::Server::builder()
        .max_connections(2 * CALLS)
        .bind("127.0.0.1:0")?;
    println!("http://{}/", server.local_addr()?);
    Runtime::builder()
        .build()?
        .run(|| server.serve(|_| (thread::sleep(WAIT), web::Response::new("late")).1))?;
    Ok(())
}

/// Makes all the calls at once, twice. Prints the seconds, the CPU seconds and the most threads of each.
fn be_client(in_tasks: bool, url: &str) -> Result<()> {
    let agent = ureq::Agent::config_builder()
        .proxy(None)
        .max_idle_connections(0)
        .build()
        .new_agent();
    let call = || {
        assert_eq!(
            agent
                .get(url)
                .call()
                .unwrap()
                .body_mut()
                .read_to_string()
                .unwrap(),
            "late"
        )
    };
    let count_threads = || anyhow::Ok(procfs::process::Process::myself()?.stat()?.num_threads);
    let runtime = in_tasks.then(|| Runtime::builder().build()).transpose()?;
    for _ in 0..2 {
        // Spares that the last pass has called for exit after a second, and its stacks stay for two.
        std::thread::sleep(Duration::from_millis(1300));
        let mut most = 0;
        let cpu = || clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).map(Duration::from);
        let (start, cpu_before) = (Instant::now(), cpu()?);
        std::thread::scope(|outer| {
            let all = outer.spawn(|| {
                match &runtime {
                    Some(runtime) => runtime.run(|| {
                        thread::scope(|scope| {
                            (0..CALLS).for_each(|_| drop(scope.spawn(|| sapwood::intercept(call))))
                        })
                    }),
                    None => {
                        std::thread::scope(|scope| (0..CALLS).for_each(|_| drop(scope.spawn(call))))
                    }
                }
                start.elapsed()
            });
            while !all.is_finished() {
                // Less these two.
                most = most.max(count_threads()? - 2);
                std::thread::sleep(Duration::from_millis(2));
            }
            print!(
                "{} {} {most} ",
                all.join().unwrap().as_secs_f64(),
                (cpu()? - cpu_before).as_secs_f64()
            );
            anyhow::Ok(())
        })?;
    }
    println!();
    Ok(())
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn compare_clients() -> Result<()> {
    let program = std::env::current_exe()?;
    let mut server = Command::new(&program)
        .arg("server")
        .stdout(Stdio::piped())
        .spawn()?;
    let url = BufReader::new(server.stdout.take().context("no output")?)
        .lines()
        .next();
    let run = |kind: &str| {
        let url = url
            .as_ref()
            .and_then(|url| url.as_ref().ok())
            .context("the server did not start")?;
        let output = Command::new(&program)
            .args([kind, url])
            .stderr(Stdio::inherit())
            .output()?;
        ensure!(output.status.success(), "a client failed");
        let figures = String::from_utf8(output.stdout)?;
        Ok(figures
            .split_whitespace()
            .map(str::parse)
            .collect::<Result<Vec<f64>, _>>()?)
    };
    let rounds: Result<Vec<_>> = (0..ROUNDS)
        .map(|_| Ok([run("tasks")?, run("threads")?]))
        .collect();
    server.kill().and_then(|()| server.wait())?;
    let rounds = rounds?;
    println!("{CALLS} calls of ureq at once, each answered after {WAIT:?}");
    let titles = [
        "seconds",
        "CPU seconds",
        "most threads",
        "seconds, again",
        "CPU seconds, again",
        "most threads, again",
    ];
    for (column, title) in titles.into_iter().enumerate() {
        let [tasks, threads] =
            [0, 1].map(|side| median(rounds.iter().map(|round| round[side][column])));
        let ratio = median(
            rounds
                .iter()
                .map(|[tasks, threads]| tasks[column] / threads[column]),
        );
        println!("  {title:20} tasks {tasks:8.3}   threads {threads:8.3}   ratio {ratio:.2}");
    }
    Ok(())
}

/// Without the feature, a program's call goes straight to the function that `RTLD_NEXT` finds.
#[allow(unsafe_code)]
fn compare_calls() -> Result<()> {
    type Read = unsafe extern "C" fn(i32, *mut libc::c_void, usize) -> isize;
    const REPEATS: u32 = 100_000;
    let zero = std::fs::File::open("/dev/zero")?;
    // SAFETY: that is the type of libc's `read`.
    let libcs = unsafe {
        std::mem::transmute::<*mut libc::c_void, Read>(libc::dlsym(
            libc::RTLD_NEXT,
            c"read".as_ptr(),
        ))
    };
    let time = |read: Read| {
        let (start, read, mut byte) = (Instant::now(), std::hint::black_box(read), 0_u8);
        (0..REPEATS).for_each(|_| {
            // SAFETY: there is room for one byte.
            let count = unsafe { read(zero.as_raw_fd(), (&raw mut byte).cast(), 1) };
            assert_eq!(count, 1);
        });
        (start.elapsed() / REPEATS).as_nanos() as f64
    };
    let rounds = Runtime::builder().build()?.run(|| {
        sapwood::intercept(|| ());
        Vec::from_iter((0..5 * ROUNDS).map(|_| [time(libc::read), time(libcs)]))
    });
    let (plain, ratio) = (
        median(rounds.iter().map(|it| it[1])),
        median(rounds.iter().map(|it| it[0] / it[1])),
    );
    println!("A read of one byte outside `intercept`: {ratio:.3} of libc's own {plain} ns");
    Ok(())
}
