//! Describing and starting a child.

use std::ffi::OsStr;
use std::path::Path;
use std::{fmt, io, mem, process};

use sapwood_runtime::cancel;
use sapwood_runtime::internal::simulation;

use super::{Child, CommandArgs, CommandEnvs, ExitStatus, Output, Stdio};

/// Describes a child process, like [`std::process::Command`].
pub struct Command {
    inner: process::Command,
    /// Which of stdin, stdout and stderr the caller has set. The default depends on how it is run.
    chosen: [bool; 3],
    /// Whether the other streams have the defaults of `output`.
    captures: bool,
}

impl Command {
    /// Describes a run of `program`, with no arguments, in this process's environment.
    pub fn new<S: AsRef<OsStr>>(program: S) -> Command {
        Command {
            inner: process::Command::new(program),
            chosen: [false; 3],
            captures: false,
        }
    }

    fn with(
        &mut self,
        set: impl FnOnce(&mut process::Command) -> &mut process::Command,
    ) -> &mut Command {
        set(&mut self.inner);
        self
    }

    /// Adds an argument. No shell sees it.
    pub fn arg<S: AsRef<OsStr>>(&mut self, arg: S) -> &mut Command {
        self.with(|inner| inner.arg(arg))
    }

    /// Adds several arguments.
    pub fn args<I: IntoIterator<Item = S>, S: AsRef<OsStr>>(&mut self, args: I) -> &mut Command {
        self.with(|inner| inner.args(args))
    }

    /// Sets an environment variable.
    pub fn env<K: AsRef<OsStr>, V: AsRef<OsStr>>(&mut self, key: K, value: V) -> &mut Command {
        self.with(|inner| inner.env(key, value))
    }

    /// Sets several environment variables.
    pub fn envs<I: IntoIterator<Item = (K, V)>, K: AsRef<OsStr>, V: AsRef<OsStr>>(
        &mut self,
        variables: I,
    ) -> &mut Command {
        self.with(|inner| inner.envs(variables))
    }

    /// Keeps an environment variable from the child.
    pub fn env_remove<K: AsRef<OsStr>>(&mut self, key: K) -> &mut Command {
        self.with(|inner| inner.env_remove(key))
    }

    /// Empties the child's environment.
    pub fn env_clear(&mut self) -> &mut Command {
        self.with(process::Command::env_clear)
    }

    /// Sets the child's working directory.
    pub fn current_dir<P: AsRef<Path>>(&mut self, dir: P) -> &mut Command {
        self.with(|inner| inner.current_dir(dir))
    }

    /// Sets the child's standard input.
    pub fn stdin<T: Into<Stdio>>(&mut self, source: T) -> &mut Command {
        self.chosen[0] = true;
        self.with(|inner| inner.stdin(source))
    }

    /// Sets the child's standard output.
    pub fn stdout<T: Into<Stdio>>(&mut self, sink: T) -> &mut Command {
        self.chosen[1] = true;
        self.with(|inner| inner.stdout(sink))
    }

    /// Sets the child's standard error.
    pub fn stderr<T: Into<Stdio>>(&mut self, sink: T) -> &mut Command {
        self.chosen[2] = true;
        self.with(|inner| inner.stderr(sink))
    }

    /// Starts the child. Streams that were not set are inherited.
    ///
    /// This is std's call on the caller's thread, so the child inherits all that it would from std.
    /// Once it has begun, the call outlasts a deadline.
    pub fn spawn(&mut self) -> io::Result<Child> {
        self.start(false)
    }

    /// Runs the child to its end and collects what it writes. Input that was not set is empty.
    ///
    /// At the enclosing deadline or on cancellation the child is killed, since nobody else could.
    pub fn output(&mut self) -> io::Result<Output> {
        self.start(true)?.wait_with_output()
    }

    /// Runs the child to its end. It is killed when [`output`](Self::output) would kill it.
    pub fn status(&mut self) -> io::Result<ExitStatus> {
        self.spawn()?.kill_on_error(Child::wait)
    }

    /// The program to run.
    pub fn get_program(&self) -> &OsStr {
        self.inner.get_program()
    }

    /// The arguments, without the program.
    pub fn get_args(&self) -> CommandArgs<'_> {
        self.inner.get_args()
    }

    /// The environment variables that were set or removed.
    pub fn get_envs(&self) -> CommandEnvs<'_> {
        self.inner.get_envs()
    }

    /// The working directory, if one was set.
    pub fn get_current_dir(&self) -> Option<&Path> {
        self.inner.get_current_dir()
    }

    /// Gives the streams that the caller has not set the defaults of `output`, or else of `spawn`.
    fn with_defaults(&mut self, capture: bool) -> &mut process::Command {
        if mem::replace(&mut self.captures, capture) != capture {
            let default = |captured| if capture { captured } else { Stdio::inherit() };
            let [stdin, stdout, stderr] = self.chosen;
            if !stdin {
                self.inner.stdin(default(Stdio::null()));
            }
            if !stdout {
                self.inner.stdout(default(Stdio::piped()));
            }
            if !stderr {
                self.inner.stderr(default(Stdio::piped()));
            }
        }
        &mut self.inner
    }

    fn start(&mut self, capture: bool) -> io::Result<Child> {
        cancel::check()?;
        let command = self.with_defaults(capture);
        simulation::refuse(format_args!(
            "start a child process, such as {:?}",
            command.get_program()
        ))?;
        crate::fs::in_place(|| command.spawn()).map(Child::from)
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

#[allow(unsafe_code)]
pub(crate) mod unix {
    use std::os::unix::process::CommandExt as _;

    use super::{Command, OsStr, io};

    trait Sealed {}
    impl Sealed for Command {}

    /// Stands in for [`std::os::unix::process::CommandExt`], which only `std` can implement.
    #[expect(private_bounds, reason = "seals the trait")]
    pub trait CommandExt: Sealed {
        /// Sets the child's user.
        fn uid(&mut self, id: u32) -> &mut Command;

        /// Sets the child's group.
        fn gid(&mut self, id: u32) -> &mut Command;

        /// Sets the name that the child sees as its own.
        fn arg0<S: AsRef<OsStr>>(&mut self, arg: S) -> &mut Command;

        /// Sets the child's process group. Zero gives it a new one.
        fn process_group(&mut self, group: i32) -> &mut Command;

        /// Runs `hook` in the child, between `fork` and `exec`.
        ///
        /// # Safety
        ///
        /// As for [`std::os::unix::process::CommandExt::pre_exec`]. `hook` must not call Sapwood.
        unsafe fn pre_exec<F: FnMut() -> io::Result<()> + Send + Sync + 'static>(
            &mut self,
            hook: F,
        ) -> &mut Command;

        /// Replaces this process with the program. Returns only if that fails.
        #[must_use]
        fn exec(&mut self) -> io::Error;
    }

    impl CommandExt for Command {
        fn uid(&mut self, id: u32) -> &mut Command {
            self.with(|inner| inner.uid(id))
        }

        fn gid(&mut self, id: u32) -> &mut Command {
            self.with(|inner| inner.gid(id))
        }

        fn arg0<S: AsRef<OsStr>>(&mut self, arg: S) -> &mut Command {
            self.with(|inner| inner.arg0(arg))
        }

        fn process_group(&mut self, group: i32) -> &mut Command {
            self.with(|inner| inner.process_group(group))
        }

        unsafe fn pre_exec<F: FnMut() -> io::Result<()> + Send + Sync + 'static>(
            &mut self,
            hook: F,
        ) -> &mut Command {
            // SAFETY: the caller has accepted the same contract.
            self.with(|inner| unsafe { inner.pre_exec(hook) })
        }

        #[inline(never)]
        fn exec(&mut self) -> io::Error {
            self.with_defaults(false).exec()
        }
    }
}
