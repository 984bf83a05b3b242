//! Stands in for `simulated.rs` in a build without the feature `sim`.

use super::RuntimeBuilder;
use super::env::Env;
use crate::scheduler::Context;
use std::io;
use std::sync::Arc;
use std::time::Duration;

/// There never is one.
#[derive(Debug)]
pub(crate) enum SimulationThread {}

impl SimulationThread {
    pub(super) fn start(_: RuntimeBuilder, env: &Env, _: u64) -> io::Result<(Self, Arc<Context>)> {
        Err(env.cannot_simulate("the program was built without Sapwood's feature `sim`"))
    }

    pub(super) fn shut_down(&self, _: Duration) -> bool {
        match *self {}
    }
}
