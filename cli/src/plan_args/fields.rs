//! The flags that stand for a plan's fields.

use muster_proto::Refusal;
use muster_proto::plan::document::Node;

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
    /// A label that the worker must have, or gpu=MODEL
    #[arg(long, value_name = "KEY=VALUE")]
    requires: Vec<String>,
    /// A data set that the worker must have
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
    /// How often a failure is tried again
    #[arg(long, value_name = "N")]
    retries: Option<String>,
    /// Higher runs first
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<String>,
    /// Files in the working folder to keep
    #[arg(long, value_name = "GLOB", alias = "output")]
    outputs: Vec<String>,
    /// A metric to read from the output
    #[arg(long, value_name = "NAME=REGEX", alias = "metric")]
    metrics: Vec<String>,
    /// Let earlier receipts stand in for units that have not changed
    #[arg(long)]
    reuse: bool,
}

type Given = Vec<(&'static str, Node)>;

fn scalars<const N: usize>(fields: [(&'static str, &Option<String>); N]) -> Given {
    fields.into_iter().filter_map(|(key, value)| Some((key, Node::literal(value.as_ref()?)))).collect()
}

fn list(values: &[String]) -> Node {
    Node::list(values.iter().map(Node::literal))
}

impl Fields {
    pub fn of_plan(&self) -> Given {
        let mut given = scalars([
            ("name", &self.name),
            ("max_parallel", &self.max_parallel),
            ("max_gpus", &self.max_gpus),
        ]);
        let setup = |run| Node::map([("run", Node::literal(run)), ("files", list(&self.setup_file))]);
        given.extend(self.setup.iter().map(|run| ("setup", setup(run))));
        given
    }

    pub fn of_units(&self) -> Result<Given, Refusal> {
        let mut given = scalars([
            ("type", &self.kind),
            ("cpus", &self.cpus),
            ("memory", &self.memory),
            ("gpus", &self.gpus),
            ("vram", &self.vram),
            ("timeout", &self.timeout),
            ("retries", &self.retries),
            ("priority", &self.priority),
        ]);
        let lists = [
            ("requires", &self.requires),
            ("data", &self.data),
            ("outputs", &self.outputs),
            ("secrets", &self.secrets),
        ];
        given.extend(
            lists
                .into_iter()
                .filter(|(_, values)| !values.is_empty())
                .map(|(key, values)| (key, list(values))),
        );
        given.extend(self.reuse.then(|| ("reuse", Node::text("true"))));
        for (key, pairs) in [("env", &self.env), ("metrics", &self.metrics)] {
            let split = |pair: &String| {
                let wrong = || Refusal::bad_input(format!("`--{key} {pair}` has no `=`"), "write NAME=VALUE");
                pair.split_once('=')
                    .map(|(name, value)| (name.to_owned(), Node::literal(value)))
                    .ok_or_else(wrong)
            };
            given.push((key, Node::map(pairs.iter().map(split).collect::<Result<Vec<_>, _>>()?)));
        }
        Ok(given)
    }
}
