//! The plan that a command line names or spells out, and its way to the pool.

use std::io::Read;
use std::path::{Path, PathBuf};

use muster_proto::api::{Changed, Submission};
use muster_proto::files::to_json;
use muster_proto::plan::document::{self, Node};
use muster_proto::plan::{self, Code, Loaded, Options, Outline, Params, Plan, inline};
use muster_proto::wire::Shell;
use muster_proto::{Hash, Refusal, limits, text};

use crate::client::Client;
use crate::roles_file::RolesFile;
use crate::snapshot::{self, Snapshot};

#[derive(clap::Args)]
pub struct PlanArgs {
    /// A plan in YAML or JSON, or a W&B sweep file; `-` reads standard input
    #[arg(required_unless_present = "command")]
    plan: Option<PathBuf>,
    /// The command to run, in place of a plan. {{KEY}} stands for a parameter
    #[arg(last = true)]
    command: Vec<String>,
    /// A parameter to cross: KEY=A,B or KEY=range(3). With a plan, it replaces that key's values
    #[arg(short, long, value_name = "KEY=VALUES")]
    matrix: Vec<String>,
    /// Expand the command's Hydra overrides, such as lr=1,2, into cells
    #[arg(long, requires = "command")]
    hydra: bool,
    /// Draw this many cells at random
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    count: Option<u32>,
    /// The seed of that draw [default: 0]
    #[arg(long, value_name = "N")]
    sample_seed: Option<u64>,
    /// The plan is a task file of marionette, whose tasks the role `agent` of this file carries out
    #[arg(long, value_name = "FILE", conflicts_with_all = ["command", "matrix", "count"])]
    roles: Option<PathBuf>,
    #[command(flatten)]
    fields: Fields,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Plan fields (these replace the plan's own)")]
struct Fields {
    /// The job's name
    #[arg(long)]
    name: Option<String>,
    /// The folder to snapshot, or `none`
    #[arg(long, value_name = "DIR")]
    code: Option<String>,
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
    fn of_plan(&self) -> Given {
        let mut given = scalars([
            ("name", &self.name),
            ("max_parallel", &self.max_parallel),
            ("max_gpus", &self.max_gpus),
        ]);
        let setup = |run| Node::map([("run", Node::literal(run)), ("files", list(&self.setup_file))]);
        given.extend(self.setup.iter().map(|run| ("setup", setup(run))));
        given
    }

    fn of_units(&self) -> Result<Given, Refusal> {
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

/// A plan that has passed every check, with its code.
pub struct Prepared {
    pub plan: Plan,
    pub outlines: Vec<Outline>,
    pub snapshot: Option<Snapshot>,
}

pub fn read(path: &Path, what: &str, remedy: &str) -> Result<Vec<u8>, Refusal> {
    let mut bytes = Vec::new();
    let mut read_from =
        |source: Box<dyn Read>| source.take(limits::PLAN_FILE_BYTES + 1).read_to_end(&mut bytes);
    let result = match path.to_str() {
        Some("-") => read_from(Box::new(std::io::stdin())),
        _ => std::fs::File::open(path).and_then(|file| read_from(Box::new(file))),
    };
    result.map(|_| bytes).map_err(|error| {
        Refusal::bad_input(format!("cannot read the {what} {}: {error}", path.display()), remedy)
    })
}

/// A job's name, from that of a file or a folder.
pub fn name_after(path: &Path, default: &str) -> String {
    let stem: String = path
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .chars()
        .filter(|it| !it.is_control())
        .take(48)
        .collect();
    if stem.is_empty() || stem == "-" { default.to_owned() } else { stem }
}

impl PlanArgs {
    /// `existing` are the units of the job to which it will be added.
    pub fn prepare(&self, existing: Vec<Outline>) -> Result<Prepared, Refusal> {
        let (source, root, named_after) = match (&self.plan, &self.command[..]) {
            (Some(path), []) => {
                let is_json = path.extension().is_some_and(|extension| extension == "json");
                let remedy =
                    "name a plan file, or put `--` before a command, as in `muster run -- python3 train.py`";
                (
                    path.display().to_string(),
                    document::parse(&read(path, "plan", remedy)?, is_json),
                    path.as_path(),
                )
            }
            (Some(_), _) => {
                return Err(Refusal::bad_input("both a plan and a command are given", "give one of them"));
            }
            (None, words) => {
                let script = words
                    .iter()
                    .find(|word| word.ends_with(".py") || word.ends_with(".sh"))
                    .or(words.first());
                let name = script.and_then(|word| word.split_whitespace().next()).unwrap_or_default();
                (
                    "the command line".to_owned(),
                    inline::document(words, &self.matrix, self.hydra),
                    Path::new(name),
                )
            }
        };
        let default_name = name_after(named_after, "job");
        let (plan, unit) = (self.fields.of_plan(), self.fields.of_units()?);
        let values = self.matrix.iter().filter(|_| self.plan.is_some()).map(|entry| inline::axis(entry));
        let values = values.collect::<Result<_, _>>().map_err(|error| error.in_file("the command line"))?;
        let options =
            Options { default_name, plan, unit, values, count: self.count, seed: self.sample_seed, existing };
        let root = root.map_err(|error| error.in_file(&source))?;
        let Loaded { plan, code, outlines, warnings } = match &self.roles {
            Some(roles) => self.import_tasks(&root, roles, &options, &source)?,
            None if root
                .items()
                .iter()
                .any(|it| ["task_id", "objective"].iter().any(|key| it.get(key).is_some())) =>
            {
                return Err(Refusal::bad_input(
                    format!("{source} is a task file of marionette"),
                    "add --roles FILE, with the role `agent`",
                ));
            }
            None => plan::resolve(&root, &options).map_err(|error| error.in_file(&source))?,
        };
        let beside_plan = self.plan.as_ref().and_then(|path| path.parent()).unwrap_or(Path::new(""));
        let folder = match (self.fields.code.as_deref(), code) {
            (Some("none"), _) | (None, Code::None) => None,
            (Some(folder), _) => Some(PathBuf::from(folder)),
            (None, Code::Folder(folder)) => Some(beside_plan.join(folder)),
        };
        let snapshot = folder.map(|folder| snapshot::take(&folder)).transpose()?;
        check_setup_files(&plan, snapshot.as_ref(), &source)?;
        crate::show::notes(
            warnings.iter().chain(snapshot.iter().flat_map(|snapshot| &snapshot.warnings).take(5)),
        );
        Ok(Prepared { plan, outlines, snapshot })
    }

    fn import_tasks(
        &self,
        root: &Node,
        roles: &Path,
        options: &Options,
        source: &str,
    ) -> Result<Loaded, Refusal> {
        let is_given =
            |(key, node): &&(&str, Node)| *key != "name" && !node.fields().is_ok_and(<[_]>::is_empty);
        if let Some((key, _)) = options.plan.iter().chain(&options.unit).find(is_given) {
            return Err(Refusal::bad_input(
                format!("--{} does not go with --roles", key.replace('_', "-")),
                format!("put `{key}` into the roles file"),
            ));
        }
        let file = RolesFile::read(roles)?;
        file.roles
            .check_cast(&[muster_proto::role::Task::Free])
            .map_err(|error| error.in_file(&file.name))?;
        let (mut plan, outlines) =
            plan::marionette::import(root, &file.roles, &options.default_name, &options.existing)
                .map_err(|error| error.in_file(source))?;
        plan.name = self.fields.name.clone().unwrap_or(plan.name);
        let folder = file.folder.and_then(|folder| std::path::absolute(folder).ok());
        Ok(Loaded {
            plan,
            code: folder.map_or(Code::None, |it| Code::Folder(it.to_string_lossy().into_owned())),
            outlines,
            warnings: Vec::new(),
        })
    }
}

/// A glob that matches nothing would let an old environment outlive a change to the file that was meant.
pub fn check_setup_files(plan: &Plan, snapshot: Option<&Snapshot>, source: &str) -> Result<(), Refusal> {
    for pattern in plan.setup.iter().flat_map(|setup| &setup.files) {
        let glob = plan::globs(std::slice::from_ref(pattern), &Params::new()).unwrap_or_default();
        if !snapshot.is_some_and(|snapshot| snapshot.tree.files.iter().any(|file| glob.is_match(&file.path)))
        {
            let message = format!("{source}: `{pattern}` in `setup` is not in the snapshot");
            return Err(Refusal::bad_input(
                message,
                "check its name, and that .gitignore and .musterignore do not exclude it",
            ));
        }
    }
    Ok(())
}

/// The environment that a local pool's units see.
pub fn shell(client: &Client) -> Option<Shell> {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    client.is_local().then(|| variables.filter(|(name, _)| !plan::is_pool_variable(name)).collect())
}

pub fn check_secrets<'a>(
    client: &Client,
    specs: impl Iterator<Item = &'a plan::Spec>,
) -> Result<(), Refusal> {
    let is_unset =
        |name: &&String| client.is_local() && std::env::var(name).unwrap_or_default().trim().is_empty();
    let remedy = "export it first: on the local pool, secrets come from the shell that submits";
    specs
        .flat_map(|spec| &spec.secrets)
        .find(is_unset)
        .map_or(Ok(()), |name| Err(Refusal::bad_input(format!("the secret {name} is not set"), remedy)))
}

/// Uploads a plan and posts it to `route`. The snapshot has been uploaded, or is in the pool already.
pub fn post(
    client: &Client,
    route: &str,
    plan: &Plan,
    snapshot: Option<Hash>,
    folder: Option<String>,
) -> anyhow::Result<Changed> {
    check_secrets(client, plan.units.iter().map(|block| &*block.spec))?;
    let bytes = to_json(plan);
    if bytes.len() as u64 > limits::RESOLVED_PLAN_BYTES {
        let message = format!("with all its cells spelt out the plan is {}", text::bytes(bytes.len() as u64));
        return Err(Refusal::bad_input(message, "split it into several jobs").into());
    }
    let plan = client.upload_bytes(bytes)?;
    Ok(client.post(route, &Submission { plan, snapshot, folder, shell: shell(client) })?)
}

impl Prepared {
    pub fn submit(&self, client: &Client) -> anyhow::Result<Changed> {
        crate::telemetry::submitting(|traceparent| {
            client.join_trace(traceparent);
            self.send(client, "/jobs")
        })
    }

    pub fn send(&self, client: &Client, route: &str) -> anyhow::Result<Changed> {
        let send = || {
            self.snapshot.iter().try_for_each(|snapshot| client.upload(&snapshot.blobs))?;
            let folder =
                self.snapshot.as_ref().map(|snapshot| snapshot.folder.to_string_lossy().into_owned());
            post(client, route, &self.plan, self.snapshot.as_ref().map(|snapshot| snapshot.hash), folder)
        };
        // A `gc` between the upload and the submission takes the files away again.
        send().or_else(|error| match error.downcast_ref::<Refusal>() {
            Some(refusal) if refusal.code == muster_proto::Code::EvidenceMissing => send(),
            _ => Err(error),
        })
    }

    /// Such as `9 units, with a snapshot of 12 files (48 KiB)`.
    pub fn describe(&self) -> String {
        let units = text::count(self.outlines.iter().map(Outline::count).sum::<u64>(), "unit");
        match &self.snapshot {
            Some(it) => format!(
                "{units}, with a snapshot of {} ({})",
                text::count(it.tree.files.len(), "file"),
                text::bytes(it.bytes)
            ),
            None => units,
        }
    }
}
