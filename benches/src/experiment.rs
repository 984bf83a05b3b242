//! How an experiment is described.

use crate::contestant::{ALL, Contestant, PEERS};

/// How one sample is taken.
#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    /// The contestant measures itself.
    Alone,
    /// tokio's echo client loads the contestant's echo server, from a second process.
    Client,
    /// The driver watches the contestant's echo server while nothing happens.
    Idle,
    /// wrk loads an HTTP server.
    Wrk,
    /// The driver sends an HTTP server 1,000 requests a second.
    Paced,
    /// The driver sends a server this share of the requests a second that tokio's can answer.
    Load(Protocol, f64),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Echo,
    Http,
}

/// How a contestant is left with less than the whole machine.
#[derive(Clone, Copy)]
pub enum Squeeze {
    /// Another process keeps one core busy.
    BusyCore,
    /// Other processes keep every core busy.
    BusyCores,
    /// Its affinity mask holds one core.
    OneCore,
}

#[derive(Clone, Copy)]
pub enum Unit {
    Nanos,
    Bytes,
    Ratio,
    Count,
}

/// What Sapwood must reach.
#[derive(Clone, Copy)]
pub enum Target {
    Reported,
    /// At most this multiple of the best peer's figure.
    Times(f64),
    /// At most this figure.
    AtMost(f64),
}

/// One line of a table: a figure that each sample of an experiment has. Less is better.
#[derive(Clone)]
pub struct Row {
    pub label: String,
    pub figure: String,
    pub unit: Unit,
    /// The caption and name of a second figure, shown under the first.
    pub beside: Option<(&'static str, &'static str, Unit)>,
    /// The peers among which the best is chosen.
    pub against: &'static [Contestant],
    pub default: Target,
    pub small: Target,
}

impl Row {
    pub fn new(label: impl Into<String>, figure: impl Into<String>, unit: Unit) -> Row {
        Row {
            label: label.into(),
            figure: figure.into(),
            unit,
            beside: None,
            against: PEERS,
            default: Target::Reported,
            small: Target::Reported,
        }
    }

    /// Wall time an operation, with its CPU time.
    pub fn time(label: impl Into<String>) -> Row {
        Row::new(label, "wall_ns", Unit::Nanos).beside("CPU", "cpu_ns", Unit::Nanos)
    }

    pub fn beside(mut self, caption: &'static str, figure: &'static str, unit: Unit) -> Row {
        self.beside = Some((caption, figure, unit));
        self
    }

    pub fn against(self, against: &'static [Contestant]) -> Row {
        Row { against, ..self }
    }

    pub fn targets(mut self, default: Target, small: Target) -> Row {
        (self.default, self.small) = (default, small);
        self
    }

    pub fn target(self, both: Target) -> Row {
        self.targets(both, both)
    }
}

/// One workload at one setting.
pub struct Experiment {
    /// `SECTION/NAME`.
    pub name: String,
    /// The workload and its fixed options.
    command: String,
    pub method: Method,
    pub squeeze: Option<Squeeze>,
    pub contestants: &'static [Contestant],
    pub rows: Vec<Row>,
    pub most_rounds: u32,
    pub millis: u64,
    tasks: Option<usize>,
    /// The contestants that cannot hold `tasks`, with what they run instead.
    fewer: &'static [(Contestant, usize)],
}

impl Experiment {
    pub fn new(name: impl Into<String>, command: impl Into<String>) -> Experiment {
        Experiment {
            name: name.into(),
            command: command.into(),
            method: Method::Alone,
            squeeze: None,
            contestants: ALL,
            rows: Vec::new(),
            most_rounds: u32::MAX,
            millis: 200,
            tasks: None,
            fewer: &[],
        }
    }

    pub fn row(mut self, row: Row) -> Experiment {
        self.rows.push(row);
        self
    }

    pub fn method(self, method: Method) -> Experiment {
        Experiment { method, ..self }
    }

    pub fn squeeze(mut self, squeeze: Squeeze) -> Experiment {
        self.squeeze = Some(squeeze);
        self
    }

    pub fn among(self, contestants: &'static [Contestant]) -> Experiment {
        Experiment {
            contestants,
            ..self
        }
    }

    pub fn most_rounds(self, most_rounds: u32) -> Experiment {
        Experiment {
            most_rounds,
            ..self
        }
    }

    pub fn millis(self, millis: u64) -> Experiment {
        Experiment { millis, ..self }
    }

    pub fn tasks(mut self, tasks: usize) -> Experiment {
        self.tasks = Some(tasks);
        self
    }

    pub fn fewer(self, fewer: &'static [(Contestant, usize)]) -> Experiment {
        Experiment { fewer, ..self }
    }

    /// Cuts the experiment down to a check that it works.
    pub fn shorten(&mut self) {
        self.most_rounds = 1;
        self.millis /= 4;
        self.tasks = self.tasks.map(|tasks| tasks.min(1_000));
        self.fewer = &[];
    }

    pub fn section(&self) -> &str {
        self.name.split('/').next().unwrap_or_default()
    }

    /// The size that `contestant` runs at, if it is not the experiment's.
    pub fn reduced(&self, contestant: Contestant) -> Option<usize> {
        let found = self.fewer.iter().find(|(one, _)| *one == contestant);
        found.map(|&(_, tasks)| tasks)
    }

    pub fn arguments(&self, contestant: Contestant) -> Vec<String> {
        let mut line = format!("{} --ms {}", self.command, self.millis);
        if let Some(tasks) = self.reduced(contestant).or(self.tasks) {
            line += &format!(" --tasks {tasks}");
        }
        line.split_whitespace().map(str::to_owned).collect()
    }
}
