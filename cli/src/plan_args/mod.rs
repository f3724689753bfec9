//! Turns the arguments of `run`, `submit` and `add` into a checked plan, with a snapshot of its code.
//!
//! The plan comes from a file, or is made of a command that follows `--`.

mod field_hints;
mod fields;
mod hints;
mod hydra_files;
mod other_jobs;
mod own_file;
mod search;
mod shell;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use muster_client::snapshot::{self, Snapshot};
use muster_proto::plan::document::Node;
use muster_proto::plan::{
    self, LoadedPlan, Options, Outline, Params, Plan, SnapshotSource, hydra, inline, wandb,
};
use muster_proto::{JobId, Refusal, limits};

use crate::roles_file::RolesFile;
use crate::submission::PreparedPlan;
use crate::{Global, show};
use fields::Fields;
use hydra_files::SnapshotFiles;
use search::SearchArgs;
pub use shell::{SHELL_UNIT, ShellArgs};

/// What a refusal names in place of a file.
const COMMAND_LINE: &str = "the command line";

/// The arguments that name a plan or spell one out.
#[derive(clap::Args)]
pub struct PlanArgs {
    /// A plan in YAML or JSON, or a W&B sweep file; `-` reads standard input
    #[arg(required_unless_present = "command")]
    plan: Option<PathBuf>,
    /// The command to run, in place of a plan or after a W&B sweep file. {{KEY}} stands for a parameter
    #[arg(last = true)]
    command: Vec<String>,
    /// A parameter to cross: KEY=A,B or KEY=range(3). With a plan, it replaces that key's values
    #[arg(short, long, value_name = "KEY=VALUES")]
    matrix: Vec<String>,
    /// Run the command's Hydra multirun, such as lr=1,2 or hydra.sweeper.params, as cells
    #[arg(long, requires = "command")]
    hydra: bool,
    /// Draw this many cells: at random, or in a search
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    count: Option<u32>,
    /// The seed of that draw [default: 0]
    #[arg(long, value_name = "N")]
    sample_seed: Option<u64>,
    /// The plan is a task file of marionette, whose tasks the role `agent` of this file carries out
    #[arg(long, value_name = "FILE", conflicts_with_all = ["command", "matrix", "count"])]
    roles: Option<PathBuf>,
    #[command(flatten)]
    search: SearchArgs,
    #[command(flatten)]
    fields: Fields,
}

/// Reads a file that a user has named, or standard input for `-`. `what` and `remedy` are for the refusal.
pub fn read(path: &Path, what: &str, remedy: &str) -> Result<Vec<u8>, Refusal> {
    let mut bytes = Vec::new();
    let mut read_from = |source: Box<dyn Read>| {
        source
            .take(limits::PLAN_FILE_BYTES + 1)
            .read_to_end(&mut bytes)
    };
    let result = match path.to_str() {
        Some("-") => read_from(Box::new(std::io::stdin())),
        _ => std::fs::File::open(path).and_then(|file| read_from(Box::new(file))),
    };
    result.map(|_| bytes).map_err(|error| {
        Refusal::bad_input(
            format!("cannot read the {what} {}: {error}", path.display()),
            remedy,
        )
    })
}

/// Makes a job's name from that of a file or a folder.
pub fn name_after(path: &Path, default: &str) -> String {
    let stem: String = path
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .chars()
        .filter(|letter| !letter.is_control())
        .take(48)
        .collect();
    if stem.is_empty() || stem == "-" {
        default.to_owned()
    } else {
        stem
    }
}

/// A plan as it was read, with the snapshot of its code.
struct PlanWithCode {
    loaded: LoadedPlan,
    snapshot: Option<Snapshot>,
}

impl PlanArgs {
    /// Reads and checks the plan, takes its snapshot, and prints the notes on both.
    /// `added_to` is the job to which it will be added, with that job's units.
    pub fn prepare(
        &self,
        global: &Global,
        added_to: Option<(JobId, Vec<Outline>)>,
    ) -> anyhow::Result<PreparedPlan> {
        let (own_job, existing) = added_to.unzip();
        let source = self
            .plan
            .as_ref()
            .map_or(COMMAND_LINE.to_owned(), |path| path.display().to_string());
        let options = self.options(existing.unwrap_or_default())?;
        let PlanWithCode { loaded, snapshot } = match &self.plan {
            Some(path) => {
                let look_up = |root: &Node| other_jobs::look_up(global, root, own_job);
                self.load_file(path, options, &source, look_up)?
            }
            None => self.load_command(&options)?,
        };
        let mut plan = loaded.plan;
        check_setup_files(&plan, snapshot.as_ref(), &source)?;
        show::notes(&loaded.warnings);
        show::notes(field_hints::for_plan(&plan));
        if own_job.is_none() {
            crate::commands::job_names::note_if_unusable(&plan.name);
        }
        if let Some(snapshot) = &snapshot {
            show::notes(snapshot.warnings.iter().take(5));
            show::notes(hints::for_plan(&plan, snapshot));
        }
        plan.keep_changes = true;
        if let (Some(path), Some(snapshot)) = (&self.plan, &snapshot)
            && plan.specs().any(|spec| spec.reuse)
        {
            plan.own_file = own_file::unread_copy(path, snapshot);
        }
        Ok(PreparedPlan {
            plan,
            outlines: loaded.outlines,
            snapshot,
        })
    }

    fn options(&self, existing: Vec<Outline>) -> Result<Options, Refusal> {
        let script = self
            .command
            .iter()
            .find(|word| word.ends_with(".py") || word.ends_with(".sh"));
        let program = script
            .or(self.command.first())
            .and_then(|word| word.split_whitespace().next());
        let named_after = self
            .plan
            .as_deref()
            .unwrap_or(Path::new(program.unwrap_or_default()));
        // Without a plan, --matrix makes the matrix, and has no values to replace.
        let replacements = if self.plan.is_some() {
            &self.matrix[..]
        } else {
            &[]
        };
        let values = replacements.iter().map(|entry| inline::axis(entry));
        Ok(Options {
            default_name: name_after(named_after, "job"),
            plan: self.fields.of_plan(),
            unit: [self.fields.of_units()?, self.search.of_units()].concat(),
            values: values
                .collect::<Result<_, _>>()
                .map_err(|error| error.in_file(COMMAND_LINE))?,
            count: self.count,
            seed: self.sample_seed,
            existing,
            other_jobs: BTreeMap::new(),
        })
    }

    fn load_command(&self, options: &Options) -> Result<PlanWithCode, Refusal> {
        let refusal = |error: plan::PlanError| error.in_file(COMMAND_LINE);
        let current_folder = Some(PathBuf::from("."));
        if self.hydra {
            // The cells depend on the app's configuration, so the snapshot comes first.
            let snapshot = self.take_snapshot(current_folder)?;
            let files = SnapshotFiles::new(snapshot.as_ref());
            let loaded =
                hydra::resolve(&self.command, &self.matrix, options, &files).map_err(refusal)?;
            return Ok(PlanWithCode { loaded, snapshot });
        }
        let root = inline::document(&self.command, &self.matrix, false).map_err(refusal)?;
        let loaded = plan::resolve(&root, options).map_err(refusal)?;
        let snapshot = self.take_snapshot(current_folder)?;
        Ok(PlanWithCode { loaded, snapshot })
    }

    fn load_file(
        &self,
        path: &Path,
        mut options: Options,
        source: &str,
        look_up_needs: impl FnOnce(&Node) -> anyhow::Result<BTreeMap<String, Outline>>,
    ) -> anyhow::Result<PlanWithCode> {
        let is_json = path
            .extension()
            .is_some_and(|extension| extension == "json");
        let remedy = "name a plan file, or put `--` before a command, as in `muster run -- python3 train.py`";
        let bytes = read(path, "plan", remedy)?;
        let parse = || wandb::parse(&bytes, is_json).map_err(|error| error.in_file(source));
        let (root, notes) = parse()?;
        let is_sweep = wandb::is_sweep(&root);
        if !self.command.is_empty() {
            if !is_sweep || self.hydra {
                let remedy =
                    "give one of them; only a W&B sweep file takes a command, and without --hydra";
                return Err(
                    Refusal::bad_input("both a plan and a command are given", remedy).into(),
                );
            }
            options.unit.push(("run", inline::command(&self.command)));
        }
        let is_task =
            |entry: &Node| entry.get("task_id").is_some() || entry.get("objective").is_some();
        let mut loaded = match &self.roles {
            Some(roles) => self.import_tasks(&root, roles, &options, source)?,
            None if !is_sweep && root.items().iter().any(is_task) => {
                return Err(Refusal::bad_input(
                    format!("{source} is a task file of marionette"),
                    "add --roles FILE, with the role `agent`",
                )
                .into());
            }
            None => {
                options.other_jobs = look_up_needs(&root)?;
                match plan::resolve_packed(root, &options) {
                    Some(loaded) => loaded,
                    None => {
                        let (root, _) = parse()?;
                        plan::resolve(&root, &options)
                            .map_err(|error| other_jobs::with_hint(&root, error.in_file(source)))?
                    }
                }
            }
        };
        loaded.warnings.splice(..0, notes);
        let beside_plan = path.parent().unwrap_or(Path::new(""));
        let folder = match &loaded.code {
            SnapshotSource::None => None,
            SnapshotSource::Folder(_) if is_sweep => {
                Some(self.sweep_folder(&loaded.plan, beside_plan.join(".")))
            }
            SnapshotSource::Folder(folder) => Some(beside_plan.join(folder)),
        };
        let snapshot = self.take_snapshot(folder)?;
        Ok(PlanWithCode { loaded, snapshot })
    }

    /// `wandb agent` starts a sweep's program in the current folder, wherever the sweep file is. So the
    /// snapshot is of the folder that has the program: the current one, or the one with the file.
    fn sweep_folder(&self, plan: &Plan, beside_file: PathBuf) -> PathBuf {
        let current = PathBuf::from(".");
        let candidates = if self.command.is_empty() {
            [beside_file, current]
        } else {
            [current, beside_file]
        };
        let command: String = plan
            .units
            .iter()
            .map(|block| block.command().to_string())
            .collect();
        let has_program = |folder: &Path| {
            let is_there = |word: &str| {
                let module = word.replace('.', "/");
                let files = [format!("{module}.py"), format!("{module}/__main__.py")];
                let is_script =
                    word.ends_with(".py") || word.ends_with(".sh") || word.starts_with("./");
                (is_script && folder.join(word).is_file())
                    || files.iter().any(|file| folder.join(file).is_file())
            };
            command
                .split_whitespace()
                .filter(|word| !word.starts_with('/'))
                .any(is_there)
        };
        let found = candidates.iter().find(|folder| has_program(folder));
        found.unwrap_or(&candidates[0]).clone()
    }

    /// Takes a snapshot of the folder that --code names, or else of `default`.
    fn take_snapshot(&self, default: Option<PathBuf>) -> Result<Option<Snapshot>, Refusal> {
        let folder = match self.fields.code.as_deref() {
            Some("none") => None,
            Some(folder) => Some(PathBuf::from(folder)),
            None => default,
        };
        folder.map(|folder| snapshot::take(&folder)).transpose()
    }

    /// Makes a plan of a task file of marionette.
    fn import_tasks(
        &self,
        root: &Node,
        roles: &Path,
        options: &Options,
        source: &str,
    ) -> Result<LoadedPlan, Refusal> {
        let is_given = |(key, node): &&(&str, Node)| {
            *key != "name" && !node.fields().is_ok_and(<[_]>::is_empty)
        };
        if let Some((key, _)) = options.plan.iter().chain(&options.unit).find(is_given) {
            return Err(Refusal::bad_input(
                format!("--{} does not go with --roles", key.replace('_', "-")),
                format!("put `{key}` into the roles file"),
            ));
        }
        let file = RolesFile::read(roles)?;
        file.roles
            .check_players(&[muster_proto::role::Task::Free])
            .map_err(|error| error.in_file(&file.name))?;
        let (mut plan, outlines) =
            plan::marionette::import(root, &file.roles, &options.default_name, &options.existing)
                .map_err(|error| error.in_file(source))?;
        plan.name = self.fields.name.clone().unwrap_or(plan.name);
        let folder = file
            .folder
            .and_then(|folder| std::path::absolute(folder).ok());
        Ok(LoadedPlan {
            plan,
            code: folder.map_or(SnapshotSource::None, |folder| {
                SnapshotSource::Folder(folder.to_string_lossy().into_owned())
            }),
            outlines,
            warnings: Vec::new(),
        })
    }
}

/// Refuses a `setup` that names files which are not in the snapshot. A glob that matches nothing would let an old
/// environment outlive a change to the file that was meant.
pub fn check_setup_files(
    plan: &Plan,
    snapshot: Option<&Snapshot>,
    source: &str,
) -> Result<(), Refusal> {
    for pattern in plan.setup.iter().flat_map(|setup| &setup.files) {
        let glob = plan::globs(std::slice::from_ref(pattern), &Params::new()).unwrap_or_default();
        if !snapshot.is_some_and(|snapshot| {
            snapshot
                .tree
                .files
                .iter()
                .any(|file| glob.is_match(&file.path))
        }) {
            let message = format!("{source}: `{pattern}` in `setup` is not in the snapshot");
            return Err(Refusal::bad_input(
                message,
                "check its name, and that .gitignore and .musterignore do not exclude it",
            ));
        }
    }
    Ok(())
}
