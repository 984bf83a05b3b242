//! A list of tasks, grouped by backtrace.

use super::traces::{Asked, gather};
use crate::Deadline;
use crate::scheduler::Scheduler;
use crate::symbols::call_site::CallSite;
use crate::task::current::with_task;
use crate::task::lock_wait::ShortId;
use crate::task::{Task, TaskInfo, TaskState};
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

/// A runtime's tasks, grouped by stack. Display it for a report. See
/// [`Handle::dump`](crate::Handle::dump).
#[derive(Clone, Debug)]
pub struct Dump {
    groups: Vec<DumpGroup>,
    spare_workers: usize,
}

impl Dump {
    pub(crate) fn empty() -> Dump {
        Dump {
            groups: Vec::new(),
            spare_workers: 0,
        }
    }

    /// Lists `tasks`, which need not all be `runtime`'s, with the traces that come by `deadline`.
    pub(crate) fn of(
        runtime: &Arc<Scheduler>,
        mut tasks: Vec<Arc<Task>>,
        deadline: Deadline,
    ) -> Dump {
        tasks.sort_unstable_by_key(|task| task.id().as_u64());
        let infos: Vec<TaskInfo> = tasks.iter().map(|task| runtime.describe(task)).collect();
        let (caller, holds_thread) = with_task(|task| (task.id(), task.vm.holds_thread()));
        let asked = tasks.iter().zip(&infos).filter_map(|(task, info)| {
            let is_parked = info.state() == TaskState::Parked;
            let is_busy = info.state() == TaskState::Runnable && info.id() != caller;
            (is_parked || is_busy).then(|| Asked::new(task.clone(), is_parked))
        });
        let asked: Vec<_> = asked.collect();
        let sites = || tasks.iter().filter_map(|task| task.call_site());

        let is_collector = runtime.gate.is_stopping() && holds_thread;
        let gathered = if is_collector || (asked.is_empty() && sites().next().is_none()) {
            None
        } else {
            gather(runtime, asked, deadline, || {
                sites().for_each(CallSite::resolve)
            })
        };
        let answers = gathered.unwrap_or_default();

        let by_short_id = tasks.iter().map(|task| (ShortId::from(task.id()), &**task));
        let holders: BTreeMap<_, _> = by_short_id.collect();
        let mut groups = BTreeMap::<_, Vec<TaskInfo>>::new();
        for mut info in infos {
            let id = info.id().as_u64();
            if let Some((name, holder)) = answers.locks.get(&id) {
                info.set_lock(*name, holders.get(holder).copied());
            }
            // Traces that are cut short may differ beyond the cut, so each stands alone.
            let trace = answers.trace_of(id);
            let alone = trace.is_some_and(|(_, is_cut)| *is_cut).then_some(id);
            groups.entry((trace, alone)).or_default().push(info);
        }
        let groups = groups.into_iter().map(|((trace, _), tasks)| DumpGroup {
            tasks,
            backtrace: trace.map(|(text, _)| text.clone()),
        });
        let mut groups: Vec<_> = groups.collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.tasks.len()));
        Dump {
            groups,
            spare_workers: runtime.spare_workers(),
        }
    }

    /// The groups, largest first.
    pub fn groups(&self) -> &[DumpGroup] {
        &self.groups
    }

    /// The tasks of all groups.
    pub fn tasks(&self) -> impl Iterator<Item = &TaskInfo> {
        self.groups.iter().flat_map(DumpGroup::tasks)
    }
}

/// The tasks of a [`Dump`] that have the same stack, or all those that gave no trace.
#[derive(Clone, Debug)]
pub struct DumpGroup {
    tasks: Vec<TaskInfo>,
    backtrace: Option<String>,
}

impl DumpGroup {
    /// The tasks, in order of id.
    pub fn tasks(&self) -> &[TaskInfo] {
        &self.tasks
    }

    /// Their stack, as std prints one. Of Sapwood's own frames it has only those that the program
    /// has called, unless `RUST_BACKTRACE` is `full`. If its outer frames could not be found, its last
    /// line says so and the group has one task.
    pub fn backtrace(&self) -> Option<&str> {
        self.backtrace.as_deref()
    }
}

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "tasks: {}", self.tasks().count())?;
        if self.spare_workers > 0 {
            writeln!(f, "spare workers: {}", self.spare_workers)?;
        }
        for group in &self.groups {
            let kind = if group.backtrace.is_some() {
                "with this stack"
            } else {
                "without a trace"
            };
            writeln!(f, "\n{} {kind}:", group.tasks.len())?;
            group
                .tasks
                .iter()
                .try_for_each(|task| writeln!(f, "  {task}"))?;
            f.write_str(group.backtrace().unwrap_or_default())?;
        }
        Ok(())
    }
}
