//! A trace as text, without the frames of Sapwood's that the program has not called itself.

use super::walk::Trace;
use crate::symbols::{self, Symbol};
use std::path::{Path, PathBuf};

/// Whose code a frame runs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Author {
    Program,
    Sapwood,
    /// std or corosensei, on behalf of either.
    Library,
}

/// The directory that holds Sapwood's crates, as this trace spells it. Each trace starts in a walk.
fn source_root(frames: &[Symbol]) -> Option<PathBuf> {
    let mut places = frames.iter().filter_map(|frame| frame.place.as_ref());
    let here = places.find(|place| place.contains("src/debug/walk.rs:"))?;
    let here = std::path::absolute(here).ok()?;
    here.ancestors().nth(4).map(PathBuf::from)
}

impl Symbol {
    /// Line tables alone name a function without its crate, so the file counts too.
    fn author(&self, root: Option<&Path>) -> Author {
        let name = self.function.trim_start_matches(['<', '&']);
        let is_named = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let place = self.place.as_deref().unwrap_or_default();
        let in_crate = |root| {
            let file = std::path::absolute(place).ok()?;
            let (folder, _) = file
                .strip_prefix(root)
                .ok()?
                .to_str()?
                .split_once("/src/")?;
            let is_ours = matches!(folder, "runtime" | "netio" | "std-shim" | "std-shim/capi");
            Some(is_ours || (folder.starts_with("sapwood") && folder.contains('.')))
        };
        let is_c_call = name.starts_with("sapwood_") && !name.contains("::") && place.is_empty();
        if is_c_call
            || is_named(&[
                "sapwood::",
                "sapwood_runtime::",
                "sapwood_netio::",
                "sapwood_capi::",
            ])
            || root.and_then(in_crate) == Some(true)
        {
            Author::Sapwood
        } else if is_named(&[
            "std::",
            "core::",
            "alloc::",
            "corosensei::",
            "__rust",
            "stack_call_",
        ]) || ["/rustc/", "/rustlib/", "/corosensei-"]
            .iter()
            .any(|part| place.contains(part))
        {
            Author::Library
        } else {
            Author::Program
        }
    }

    /// Whether this and all outer frames are those of the thread that runs a task.
    fn is_below_task(&self) -> bool {
        // The second may leave no frame, if it ends in a tail call of the third.
        let names = [
            "stack_init_trampoline",
            "run_on_thread",
            "overflow::with_signal_stack",
        ];
        names.iter().any(|name| self.function.contains(name))
    }
}

/// Of Sapwood's own frames, only the outermost of each run stays.
fn without_own_frames(frames: &[Symbol]) -> Vec<&Symbol> {
    let root = source_root(frames);
    let in_task = frames.iter().take_while(|frame| !frame.is_below_task());
    let frames = Vec::from_iter(in_task.map(|frame| (frame.author(root.as_deref()), frame)));
    let is_program = |(author, _): &(Author, _)| *author == Author::Program;
    let is_ours = |(author, _): &&(Author, _)| *author == Author::Sapwood;
    let Some(outermost) = frames.iter().rposition(is_program) else {
        // A task of Sapwood's own, or one whose code has been inlined into ours.
        return frames.iter().filter(is_ours).map(|it| it.1).collect();
    };
    let runs = frames[..=outermost].chunk_by(|a, b| is_program(a) == is_program(b));
    let shown = runs.flat_map(|run| run.iter().rfind(is_ours).map_or(run, std::slice::from_ref));
    shown.map(|it| it.1).collect()
}

/// `trace` as std would print it. With `RUST_BACKTRACE=full` nothing is hidden.
pub(super) fn print(trace: &Trace) -> String {
    let addresses = trace.return_addresses.iter().copied();
    let all = Vec::from_iter(addresses.flat_map(symbols::of_call));
    let mut shown = without_own_frames(&all);
    if shown.is_empty() || std::env::var_os("RUST_BACKTRACE").is_some_and(|style| style == "full") {
        shown = all.iter().collect();
    }
    let mut text = String::new();
    for (number, frame) in shown.into_iter().enumerate() {
        text += &format!("{number:4}: {}\n", frame.function);
        if let Some(place) = &frame.place {
            text += &format!("             at {place}\n");
        }
    }
    if trace.is_cut {
        text += "      ... cut short: code with no unwind table needs frame pointers and a name\n";
    }
    text
}
