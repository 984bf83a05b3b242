use std::ffi::OsStr;
use std::fmt::Debug;
use std::path::Path;

use super::lib::fs::{self, File};
use super::lib::io::{self, BufReader, ErrorKind, prelude::*};
use super::lib::os::fd::OwnedFd;
use super::lib::os::unix::net::UnixStream;
use super::lib::os::unix::prelude::*;
use super::lib::process::{
    self, Child, ChildStderr, ChildStdin, ChildStdout, Command, ExitCode, Output, Stdio,
};
use super::lib::thread;
use super::{Descriptor, Handle, kind, payload, until};

fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]);
    command
}

fn stdout(command: &mut Command) -> String {
    String::from_utf8(command.output().unwrap().stdout).unwrap()
}

cases! {
    fn types_have_their_traits() {
        implements!(Command => Debug + Send + Sync + CommandExt);
        implements!(Child => Handle);
        implements!(ChildStdin, ChildStdout, ChildStderr => Descriptor);
        implements!(ChildStdin, &ChildStdin => Write);
        implements!(ChildStdout, ChildStderr => Read);
        implements!(ChildStdin, ChildStdout, ChildStderr, File, OwnedFd, io::Stdout, io::Stderr => Into<Stdio>);
        implements!(ExitCode => process::Termination);
        assert_eq!(stdout(&mut shell("echo $PPID")).trim(), process::id().to_string());
    }

    fn output_captures_both_streams_and_gives_no_input() {
        let Output { status, stdout, stderr } = shell("cat; echo out; echo err >&2; exit 3").output().unwrap();
        assert_eq!((status.code(), &*stdout, &*stderr), (Some(3), &b"out\n"[..], &b"err\n"[..]));
    }

    fn output_drains_both_streams_at_once() {
        let output = shell("head -c 300000 /dev/zero >&2; head -c 200000 /dev/zero; echo >&2").output().unwrap();
        assert_eq!((output.stdout.len(), output.stderr.len()), (200_000, 300_001));
    }

    fn output_keeps_what_was_chosen_and_leaves_no_defaults_behind() {
        let output = shell("echo out; echo err >&2").stdout(Stdio::null()).output().unwrap();
        assert_eq!((&*output.stdout, &*output.stderr), (&b""[..], &b"err\n"[..]));
        let mut command = shell("true");
        command.output().unwrap();
        let mut child = command.spawn().unwrap();
        assert!(child.stdin.is_none() && child.stdout.is_none() && child.stderr.is_none());
        assert!(child.wait().unwrap().success() && command.status().unwrap().success());
    }

    fn a_command_that_cannot_start_is_an_error() {
        assert_eq!(kind(Command::new("sapwood-no-such-program").env("PATH", "/bin").spawn()), ErrorKind::NotFound);
        assert_eq!(kind(shell("a\0b").status()), ErrorKind::InvalidInput);
        assert_eq!(shell("a\0b").exec().kind(), ErrorKind::InvalidInput);
    }

    fn settings_reach_the_child_and_are_read_back() {
        let mut command = shell("echo \"$0|$1|$A|$B|$C|$HOME|$PWD\"");
        command.arg("a b").arg("é").env_clear().env("A", "1").envs([("B", "2"), ("C", "3")]).env_remove("C").current_dir("/");
        assert_eq!(stdout(&mut command), "a b|é|1|2|||/\n");
        assert_eq!((command.get_program(), command.get_current_dir()), (OsStr::new("/bin/sh"), Some(Path::new("/"))));
        assert_eq!((command.get_args().len(), command.get_envs().len()), (4, 2));
        assert_eq!(format!("{:?}", shell("x")), r#""/bin/sh" "-c" "x""#);
    }

    #[allow(unsafe_code)]
    fn unix_settings_reach_the_child() {
        let dir = tempfile::tempdir().unwrap();
        let own = fs::metadata(dir.path()).unwrap();
        assert_eq!(stdout(shell("echo $0").arg0("renamed").uid(own.uid())), "renamed\n");
        let _: fn(&mut Command, u32) -> &mut Command = Command::gid;
        assert_eq!(shell("kill -0 -$$").process_group(0).status().unwrap().code(), Some(0));
        let mut command = shell("true");
        // SAFETY: the closure allocates nothing and takes no lock.
        unsafe { command.pre_exec(|| Err(io::Error::from_raw_os_error(libc::EDOM))) };
        assert_eq!(command.status().unwrap_err().raw_os_error(), Some(libc::EDOM));
    }

    fn wait_closes_the_input_and_remembers_the_status() {
        let mut child = shell("cat; exit 4").stdin(Stdio::piped()).spawn().unwrap();
        assert!(child.try_wait().unwrap().is_none());
        let status = child.wait().unwrap();
        assert_eq!((status.code(), child.wait().unwrap(), child.try_wait().unwrap()), (Some(4), status, Some(status)));
        assert!(child.kill().is_ok());
    }

    fn kill_ends_the_child() {
        let mut child = shell("echo $$; exec cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        assert_eq!(line, child.id().to_string());
        child.kill().unwrap();
        until(|| child.try_wait().unwrap().is_some());
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGKILL));
    }

    fn children_are_chained_into_a_pipeline() {
        let mut first = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let second = Command::new("cat").stdin(first.stdout.take().unwrap()).stdout(Stdio::piped()).spawn().unwrap();
        let mut input = first.stdin.take().unwrap();
        thread::spawn(move || {
            // The second child finds its input empty, which is an error if that is non-blocking.
            thread::sleep(super::SHORT);
            input.write_all(&payload())
        });
        let output = second.wait_with_output().unwrap();
        assert!(output.status.success() && output.stdout == payload() && first.wait().unwrap().success());
    }

    fn one_pipe_takes_both_streams() {
        let (reader, writer) = io::pipe().unwrap();
        let script = "head -c 200000 /dev/zero; head -c 100000 /dev/zero >&2";
        let mut child = shell(script).stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        thread::sleep(super::SHORT);
        assert_eq!(io::read_to_string(reader).unwrap().len(), 300_000);
        assert!(child.wait().unwrap().success());
    }

    fn a_child_reads_a_socket_and_writes_a_file() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("out");
        let (mut near, far) = UnixStream::pair().unwrap();
        let mut child = Command::new("cat").stdin(OwnedFd::from(far)).stdout(File::create(&path).unwrap()).spawn().unwrap();
        thread::sleep(super::SHORT);
        near.write_all(b"through").unwrap();
        drop(near);
        assert!(child.wait().unwrap().success());
        assert_eq!(fs::read(path).unwrap(), b"through");
    }
}
