//! Builds the C programs against this profile's libraries, and runs them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs};

/// Backend, workers and mode: see `harness.h`.
const CONFIGURATIONS: [[&str; 3]; 5] = [
    ["green", "1", "0"],
    ["green", "4", "0"],
    ["green", "4", "2"],
    ["green", "4", "1"],
    ["threads", "0", "0"],
];

#[derive(Clone, Copy, Debug)]
enum Build {
    StaticC,
    SharedCpp,
    /// Not linked to the library, which it loads with `dlopen`.
    LoadingC,
    SharedC,
    /// With the C++ runtime linked statically too, where `dlsym` cannot find it.
    StaticCpp,
    /// A shared library.
    PluginCpp,
}

const SIGABRT: i32 = 6;

/// Where cargo put this test, and the libraries.
fn deps() -> PathBuf {
    env::current_exe().unwrap().parent().unwrap().into()
}

fn shared_library() -> PathBuf {
    deps().join(format!("libsapwood_capi{}", env::consts::DLL_SUFFIX))
}

/// Whether `program` was built after the last change to anything that goes into it.
fn is_fresh(program: &Path, source: &str, library: &Path) -> bool {
    let changed = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
    let texts = [
        source,
        "include/sapwood.h",
        "tests/c/harness.h",
        "tests/programs.rs",
    ];
    let mut inputs = texts.map(Path::new).into_iter().chain([library]);
    inputs.all(|input| changed(input) < changed(program))
}

fn compile(source: &str, build: Build) -> PathBuf {
    let deps = &deps();
    let name = Path::new(source).file_stem().unwrap().display();
    let program = deps.join(format!("c-{name}-{build:?}"));
    let library = deps.join(match build {
        Build::StaticC | Build::StaticCpp if cfg!(debug_assertions) => "libsapwood_capi.a".into(),
        Build::StaticC | Build::StaticCpp => "../examples/libsapwood_lto.a".into(),
        _ => shared_library(),
    });
    if is_fresh(&program, source, &library) {
        return program;
    }
    // Another run of the suite may be starting the program.
    let draft = program.with_extension(std::process::id().to_string());
    let (variable, default, language) = match build {
        Build::StaticC | Build::SharedC | Build::LoadingC => ("CC", "cc", ["-std=c11", "-xc"]),
        _ => ("CXX", "c++", ["-std=c++17", "-xc++"]),
    };
    let mut compiler = Command::new(env::var_os(variable).unwrap_or(default.into()));
    compiler.args([
        "-O2",
        "-Wall",
        "-Wextra",
        "-Wpedantic",
        "-Werror",
        "-fno-stack-clash-protection",
        "-Iinclude",
    ]);
    compiler
        .args(language)
        .args([source, "-xnone", "-o"])
        .arg(&draft);
    // Copying the library's debug information takes most of a link's time.
    compiler.arg(if source.ends_with("deadlock.c") {
        "-g"
    } else {
        "-Wl,-S"
    });
    if let Build::PluginCpp = build {
        compiler.args(["-shared", "-fPIC"]);
    }
    match build {
        Build::StaticC => compiler.arg(library),
        Build::StaticCpp => compiler.arg(library).arg("-static-libstdc++"),
        Build::LoadingC => &mut compiler,
        Build::SharedC | Build::SharedCpp | Build::PluginCpp => compiler
            .arg("-L")
            .arg(deps)
            .arg("-lsapwood_capi")
            .arg(format!("-Wl,-rpath,{}", deps.display())),
    };
    succeeded(
        source,
        &compiler
            .args(["-lpthread", "-ldl", "-lm"])
            .output()
            .unwrap(),
    );
    fs::rename(draft, &program).unwrap();
    program
}

/// Goes through the emulator that `C_RUNNER` names, if any.
fn start(program: &Path) -> Command {
    let mut command = Command::new("env");
    // Cargo's search path could lead to a shared library from an earlier build.
    command.env_remove("LD_LIBRARY_PATH");
    command.env_remove("RUST_BACKTRACE");
    command.args(env::var_os("C_RUNNER")).arg(program);
    command
}

fn succeeded(what: &str, output: &Output) {
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "{what}: {}\n{errors}",
        output.status
    );
}

fn run(name: &str, check: fn(&str, &Output)) {
    for build in [Build::StaticC, Build::SharedCpp] {
        let program = compile(&format!("tests/c/{name}.c"), build);
        run_configured(&program, &[], check);
    }
}

/// Runs a program in each configuration and in a local runtime. To save time it is built in one way
/// for each profile.
fn run_also_locally(name: &str) {
    let build = if cfg!(debug_assertions) {
        Build::SharedCpp
    } else {
        Build::StaticC
    };
    let program = compile(&format!("tests/c/{name}.c"), build);
    run_configured(&program, &[], succeeded);
    let output = start(&program).args(["local", "1", "0"]).output();
    succeeded(&format!("{program:?} locally"), &output.unwrap());
}

/// Runs `program` in each configuration, which follows `arguments`.
fn run_configured(program: &Path, arguments: &[PathBuf], check: fn(&str, &Output)) {
    for configuration in CONFIGURATIONS {
        let mut command = start(program);
        let output = command.args(arguments).args(configuration).output();
        check(&format!("{program:?} {configuration:?}"), &output.unwrap());
    }
}

#[test]
fn tasks_locks_and_channels() {
    run("tasks", succeeded);
}

#[test]
fn conditions_read_write_locks_scopes_and_keys() {
    run_also_locally("coordination");
}

#[test]
fn a_local_runtime() {
    run("local", succeeded);
}

#[test]
fn options_and_counters_by_key() {
    run("builder", succeeded);
}

#[test]
fn sockets_and_servers() {
    run("net", succeeded);
}

#[test]
fn unix_sockets_datagrams_names_and_descriptors() {
    run_also_locally("sockets");
}

#[test]
fn files_children_and_signals() {
    run_also_locally("system");
}

#[test]
#[cfg(target_os = "linux")]
fn dead_connections_forks_and_late_changes() {
    run_also_locally("edges");
}

#[test]
#[cfg(target_os = "linux")]
fn a_stream_ends_on_a_kernel_that_reports_no_half_close() {
    let program = compile("tests/c/no_rdhup.c", Build::SharedC);
    run_configured(&program, &[], succeeded);
}

#[test]
fn one_select_over_every_kind() {
    run_also_locally("select");
}

#[test]
fn every_wait_ends_in_the_same_ways() {
    run_also_locally("waits");
}

#[test]
fn vm_hooks() {
    run("vm", succeeded);
}

#[test]
fn a_collector_finds_held_words_and_declared_stacks() {
    run("roots", succeeded);
}

#[test]
fn each_task_has_its_own_exceptions_however_cpp_is_linked() {
    let source = "tests/c/exceptions.cpp";
    for build in [Build::SharedCpp, Build::StaticCpp] {
        run_configured(&compile(source, build), &[], succeeded);
    }
    let host = compile("tests/c/plugin_host.c", Build::SharedC);
    run_configured(&host, &[compile(source, Build::PluginCpp)], succeeded);
}

#[test]
fn a_migrating_task_keeps_its_own_state() {
    run("migration", succeeded);
}

#[test]
fn signal_dispositions_are_left_alone() {
    run("signals", succeeded);
}

#[test]
fn an_overflow_through_large_c_frames_is_reported() {
    run("overflow", |what, output| {
        let report = String::from_utf8_lossy(&output.stderr);
        assert!(
            ["stack overflow in", "deep", "`stack_size`"]
                .iter()
                .all(|part| report.contains(part)),
            "{what}: {}\n{report}",
            output.status
        );
        assert_eq!(output.status.signal(), Some(SIGABRT), "{what}");
    });
}

/// Checks what a dump of `deadlock.c` says.
#[cfg(target_os = "linux")]
fn explains_the_deadlock(what: &str, output: &Output) {
    let report = String::from_utf8_lossy(&output.stderr);
    let mutexes = String::from_utf8_lossy(&output.stdout);
    let mutexes: Vec<_> = mutexes.split_whitespace().collect();
    for (task, wanted, holder) in [("left", 1, "right"), ("right", 0, "left")] {
        let start = format!("{task:?}, spawned at ");
        let line = report.lines().find(|line| line.contains(&start));
        let line = line.unwrap_or_else(|| panic!("{what}: {}\n{report}", output.status));
        let wait = format!("parked on mutex {} for", mutexes[wanted]);
        assert!(
            line.contains("deadlock.c:") && line.contains("start_both"),
            "{what}: {line}"
        );
        assert!(
            line.contains(&wait) && line.ends_with(&format!("{holder:?}")),
            "{what}: {line}"
        );
    }
    let trace = report.split_once("2 with this stack:").expect(&report).1;
    let frames = trace.lines().skip(3).take_while(|line| !line.is_empty());
    let frames: Vec<_> = frames
        .filter_map(|line| Some(line.split_once(": ")?.1))
        .collect();
    assert!(
        frames.len() == 2 && frames[0].contains("sapwood_mutex_lock"),
        "{what}: {report}"
    );
    assert!(frames[1].contains("lock_both"), "{what}: {report}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_deadlock_is_explained_on_a_signal_and_reported_by_the_check() {
    let build = if cfg!(debug_assertions) {
        Build::SharedC
    } else {
        Build::StaticC
    };
    let program = compile("tests/c/deadlock.c", build);
    run_configured(&program, &["signal".into()], |what, output| {
        succeeded(what, output);
        explains_the_deadlock(what, output);
    });
    // An emulator has threads of its own, which keep the check from reporting.
    if env::var_os("C_RUNNER").is_none() {
        run_configured(&program, &["check".into()], |what, output| {
            explains_the_deadlock(what, output);
            assert_eq!(output.status.signal(), Some(SIGABRT), "{what}");
        });
    }
}

/// Runs one case of `host.c`.
fn host(case: &str) -> Output {
    static PROGRAM: LazyLock<PathBuf> =
        LazyLock::new(|| compile("tests/c/host.c", Build::LoadingC));
    let mut command = start(&PROGRAM);
    command.arg(shared_library()).arg(case).output().unwrap()
}

#[test]
fn a_host_survives_the_faults_that_it_would_survive_alone() {
    for case in [
        "fault after unloading",
        "unloading under a pool thread",
        "flags and mask",
        "sent and ignored",
    ] {
        succeeded(case, &host(case));
    }
}

#[test]
fn a_host_dies_of_the_faults_that_would_kill_it_alone() {
    // macOS reports a protected page with SIGBUS, and a signal that does not fit with SIGILL.
    let fatal: &[i32] = if cfg!(target_os = "macos") {
        &[4, 10, 11]
    } else {
        &[11]
    };
    for case in [
        "crash in malloc",
        "second fault with a one-shot handler",
        "sent",
        "fault and ignored",
        "no room for a signal",
    ] {
        let output = host(case);
        let signal = output.status.signal().unwrap_or(0);
        assert!(fatal.contains(&signal), "{case}: {output:?}");
    }
}

#[test]
fn a_host_does_not_silence_the_overflow_report() {
    for case in [
        "overflow after a one-shot handler",
        "overflow with every signal blocked",
    ] {
        let output = host(case);
        let report = String::from_utf8_lossy(&output.stderr);
        assert!(report.contains("stack overflow in"), "{case}: {output:?}");
        assert_eq!(output.status.signal(), Some(SIGABRT), "{case}");
    }
}

#[test]
fn the_example_echoes_and_drains() {
    let mut server = start(&compile("examples/echo_server.c", Build::StaticC))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let greeting = lines.next().unwrap().unwrap();
    let mut client = TcpStream::connect(greeting.strip_prefix("listening on ").unwrap()).unwrap();
    client
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    client.write_all(b"sap").unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    let mut echo = String::new();
    client.read_to_string(&mut echo).unwrap();
    assert_eq!(echo, "sap");
    assert!(server.wait().unwrap().success());
    assert_eq!(lines.next().unwrap().unwrap(), "stopped with 0 unfinished");
}
