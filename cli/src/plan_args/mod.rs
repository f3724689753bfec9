//! The plan that a command line names or spells out.

mod fields;
mod hints;
mod send;

use std::io::Read;
use std::path::{Path, PathBuf};

use muster_proto::plan::document::{self, Node};
use muster_proto::plan::{self, Code, Loaded, Options, Outline, Params, Plan, inline};
use muster_proto::{Refusal, limits};

pub use send::{Prepared, check_features, check_secrets, post, shell};

use crate::roles_file::RolesFile;
use crate::snapshot::{self, Snapshot};
use fields::Fields;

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
        let Loaded { mut plan, code, outlines, warnings } = match &self.roles {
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
        crate::show::notes(
            &snapshot.as_ref().map(|snapshot| hints::about(&plan, snapshot)).unwrap_or_default(),
        );
        plan.keep_changes = true;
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
