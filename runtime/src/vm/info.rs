//! What a report says about one task.

use crate::Deadline;
use crate::task::{Label, Task};
use crate::thread::ThreadId;
use std::fmt;
use std::panic::Location;
use std::time::Duration;

/// What a task was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TaskState {
    /// Spawned, and waiting for its first turn.
    Unstarted,
    /// Running, or waiting only for its turn.
    Runnable,
    /// Waiting for an event.
    Parked,
    /// Running a [`native`](super::native) call.
    Native,
    /// Ended.
    Finished,
}

impl fmt::Display for TaskState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            TaskState::Unstarted => "not started",
            TaskState::Runnable => "runnable",
            TaskState::Parked => "parked",
            TaskState::Native => "in a native call",
            TaskState::Finished => "finished",
        })
    }
}

/// A task at one moment. It displays as one line.
#[derive(Clone, Debug)]
pub struct TaskInfo {
    id: ThreadId,
    name: Option<Box<str>>,
    site: &'static Location<'static>,
    state: TaskState,
    wait: Option<(&'static str, Duration)>,
    deadline: Deadline,
}

pub(crate) fn describe(task: &Task) -> TaskInfo {
    let state = match () {
        () if task.is_done() => TaskState::Finished,
        () if task.state.load().is_parked() => TaskState::Parked,
        () if task.native.is_raised() => TaskState::Native,
        () if task.frames.has_started() => TaskState::Runnable,
        () => TaskState::Unstarted,
    };
    let waiting = (state == TaskState::Parked).then_some(&task.waiting);
    TaskInfo {
        id: task.id,
        name: task.name.clone(),
        site: task.site,
        state,
        wait: waiting.map(|waiting| {
            (
                *waiting.what.lock(),
                Deadline::now().since(waiting.since.load()),
            )
        }),
        deadline: waiting.map_or_else(|| task.deadline.load(), |waiting| waiting.deadline.load()),
    }
}

impl TaskInfo {
    /// The task's id.
    pub fn id(&self) -> ThreadId {
        self.id
    }

    /// The name that the task was spawned with.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Where the task was spawned.
    pub fn spawn_site(&self) -> &'static Location<'static> {
        self.site
    }

    /// What the task was doing.
    pub fn state(&self) -> TaskState {
        self.state
    }

    /// What a parked task was waiting on, in words meant for people.
    pub fn waiting_on(&self) -> Option<&str> {
        self.wait.map(|(what, _)| what)
    }

    /// Roughly how long a parked task had been waiting.
    pub fn waited(&self) -> Option<Duration> {
        self.wait.map(|(_, waited)| waited)
    }

    /// When a parked task's wait gives up. For any other task, its enclosing deadline.
    pub fn deadline(&self) -> Deadline {
        self.deadline
    }
}

impl fmt::Display for TaskInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}, spawned at {}, {}",
            Label(self.id, self.name()),
            self.site,
            self.state
        )?;
        if let Some((what, waited)) = self.wait {
            write!(f, " on {what} for {waited:.1?}")?;
        }
        if self.deadline != Deadline::NEVER {
            write!(f, ", deadline in {:.1?}", self.deadline.remaining())?;
        }
        Ok(())
    }
}
