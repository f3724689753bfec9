//! The command-line flags that set or override the fields of a plan file.

use muster_proto::Refusal;
use muster_proto::plan::document::Node;

/// The flags that replace a plan's fields.
#[derive(clap::Args)]
#[command(next_help_heading = "Plan fields (these replace the plan's own)")]
pub struct Fields {
    /// The job's name
    #[arg(long)]
    pub name: Option<String>,
    /// The folder to snapshot, or `none`
    #[arg(long, value_name = "DIR")]
    pub code: Option<String>,
    /// A command that prepares $MUSTER_ENV, once on each worker
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// A file on which that environment depends
    #[arg(long, value_name = "GLOB", requires = "setup")]
    setup_file: Vec<String>,
    /// The most units that run at once
    #[arg(long, value_name = "N")]
    max_parallel: Option<String>,
    /// The most GPUs that the job uses at once
    #[arg(long, value_name = "N")]
    max_gpus: Option<String>,
    /// The type of worker
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<String>,
    /// The container image in which each unit and `setup` run
    #[arg(long, value_name = "NAME")]
    image: Option<String>,
    /// On how many workers each unit runs at once, each with the cpus, memory and GPUs asked for
    #[arg(long, value_name = "N")]
    nodes: Option<String>,
    /// Slots for each unit
    #[arg(long, value_name = "N")]
    cpus: Option<String>,
    /// Memory for each unit, such as 8GiB
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// GPUs for each unit
    #[arg(long, value_name = "N")]
    gpus: Option<String>,
    /// A share of each GPU, such as 8GiB, or `auto`
    #[arg(long, value_name = "SIZE")]
    vram: Option<String>,
    /// How CUDA_VISIBLE_DEVICES names the GPUs: `uuid`, or `index` for tools that cannot read UUIDs
    #[arg(long, value_name = "KIND")]
    gpu_ids: Option<String>,
    /// A label that the worker must have, or gpu=MODEL
    #[arg(long, value_name = "KEY=VALUE")]
    requires: Vec<String>,
    /// A data set that the pool stores or the worker declares
    #[arg(long, value_name = "NAME")]
    data: Vec<String>,
    /// An environment variable
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// A variable to take from the worker's environment, and to mask
    #[arg(long, value_name = "NAME", alias = "secret", value_delimiter = ',')]
    secrets: Vec<String>,
    /// How long one attempt may run, such as 2h
    #[arg(long, value_name = "DURATION")]
    timeout: Option<String>,
    /// How long a unit that is being stopped has between TERM and KILL
    #[arg(long, value_name = "DURATION")]
    grace: Option<String>,
    /// Fail a unit when any line of its command, or any part of a pipe, fails
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    strict: Option<String>,
    /// Give each unit a terminal, for `muster attach`, in place of a log
    #[arg(long)]
    interactive: bool,
    /// How often a failure is tried again
    #[arg(long, value_name = "N")]
    retries: Option<String>,
    /// Higher runs first
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<String>,
    /// Use idle GPUs past your share and quota, and hand them back when a better claim waits
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    preemptible: Option<String>,
    /// Files in the working folder to store, and to pass to units that need this one [default: all that it writes there are stored, and none is passed on]
    #[arg(long, value_name = "GLOB", alias = "output")]
    outputs: Vec<String>,
    /// Keep no files of the working folder, as `outputs: []` does
    #[arg(long, conflicts_with = "outputs")]
    no_outputs: bool,
    /// Files to leave on the worker until they are asked for
    #[arg(long, value_name = "GLOB")]
    bulky: Vec<String>,
    /// A folder in the working folder that is handed to the next attempt, and kept at the end
    #[arg(long, value_name = "DIR")]
    checkpoint: Option<String>,
    /// How often the checkpoint is uploaded while a unit runs, such as 10m
    #[arg(long, value_name = "DURATION")]
    checkpoint_every: Option<String>,
    /// A metric to read from the output
    #[arg(long, value_name = "NAME=REGEX", alias = "metric")]
    metrics: Vec<String>,
    /// Which value of a metric stands in the results: last, min, max or mean
    #[arg(long, value_name = "NAME=WHICH")]
    summary: Vec<String>,
    /// Whether to take metrics from W&B, TensorBoard, MLflow, the Trainer and Lightning [default: true]
    #[arg(long, value_name = "BOOL")]
    capture: Option<String>,
    /// The same as --capture false
    #[arg(long, conflicts_with = "capture")]
    no_capture: bool,
    /// Let earlier receipts stand in for units that have not changed
    #[arg(long)]
    reuse: bool,
}

/// Fields by their keys, as a plan file would have them.
type Overrides = Vec<(&'static str, Node)>;

fn scalars<const N: usize>(fields: [(&'static str, &Option<String>); N]) -> Overrides {
    fields
        .into_iter()
        .filter_map(|(key, value)| Some((key, Node::literal(value.as_ref()?))))
        .collect()
}

fn list(values: &[String]) -> Node {
    Node::list(values.iter().map(Node::literal))
}

impl Fields {
    /// Returns the fields that belong to the plan as a whole.
    pub fn of_plan(&self) -> Overrides {
        let mut given = scalars([
            ("name", &self.name),
            ("max_parallel", &self.max_parallel),
            ("max_gpus", &self.max_gpus),
        ]);
        if let Some(run) = &self.setup {
            let setup = Node::map([
                ("run", Node::literal(run)),
                ("files", list(&self.setup_file)),
            ]);
            given.push(("setup", setup));
        }
        given
    }

    /// Returns the fields that belong to each unit.
    pub fn of_units(&self) -> Result<Overrides, Refusal> {
        let mut given = scalars([
            ("type", &self.kind),
            ("image", &self.image),
            ("nodes", &self.nodes),
            ("cpus", &self.cpus),
            ("memory", &self.memory),
            ("gpus", &self.gpus),
            ("vram", &self.vram),
            ("gpu_ids", &self.gpu_ids),
            ("timeout", &self.timeout),
            ("grace", &self.grace),
            ("strict", &self.strict),
            ("capture", &self.capture),
            ("checkpoint", &self.checkpoint),
            ("checkpoint_every", &self.checkpoint_every),
            ("retries", &self.retries),
            ("priority", &self.priority),
            ("preemptible", &self.preemptible),
        ]);
        let lists = [
            ("requires", &self.requires),
            ("data", &self.data),
            ("outputs", &self.outputs),
            ("bulky", &self.bulky),
            ("secrets", &self.secrets),
        ];
        for (key, values) in lists {
            if !values.is_empty() {
                given.push((key, list(values)));
            }
        }
        if self.reuse {
            given.push(("reuse", Node::text("true")));
        }
        if self.interactive {
            given.push(("interactive", Node::text("true")));
        }
        if self.no_capture {
            given.push(("capture", Node::text("false")));
        }
        if self.no_outputs {
            given.push(("outputs", list(&[])));
        }
        for (key, pairs) in [
            ("env", &self.env),
            ("metrics", &self.metrics),
            ("summary", &self.summary),
        ] {
            given.push((key, map(key, pairs)?));
        }
        Ok(given)
    }
}

/// Makes a map of the `NAME=VALUE` pairs that were given with `flag`.
fn map(flag: &str, pairs: &[String]) -> Result<Node, Refusal> {
    let mut entries = Vec::new();
    for pair in pairs {
        let (name, value) = pair.split_once('=').ok_or_else(|| {
            Refusal::bad_input(format!("`--{flag} {pair}` has no `=`"), "write NAME=VALUE")
        })?;
        entries.push((name.to_owned(), Node::literal(value)));
    }
    Ok(Node::map(entries))
}
