//! Turns the arguments of `muster shell` into a plan of one interactive unit.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use muster_client::snapshot;
use muster_proto::channel::Console;
use muster_proto::plan::document::Node;
use muster_proto::plan::{self, Options, inline, template, wandb};
use muster_proto::{Refusal, limits, text};

use super::fields::Fields;
use super::{COMMAND_LINE, check_setup_files, read};
use crate::console::terminal;
use crate::show;
use crate::submission::PreparedPlan;

/// The name of the job, and of its unit.
pub const SHELL_UNIT: &str = "shell";
/// The plan whose `setup` is used if none is named.
const USUAL_PLAN: &str = "plan.yaml";
/// Starts the shell of the worker's user. An account that was made for a service has none.
const START_SHELL: &str = r#"case $SHELL in ""|*/nologin|*/false) export SHELL=$(command -v bash || echo sh);; esac; exec "$SHELL""#;

/// The arguments that say what a shell runs, where, and for how long.
#[derive(clap::Args)]
pub struct ShellArgs {
    /// A plan whose `setup` prepares the environment [default: plan.yaml, if there is one]
    #[arg(conflicts_with = "setup")]
    plan: Option<PathBuf>,
    /// Catches the rest of a command that lacks its `--`
    #[arg(hide = true)]
    stray: Vec<String>,
    /// The command to run in place of a shell. muster exits with its code
    #[arg(last = true)]
    command: Vec<String>,
    /// How long it may last, such as 2h [default: 8h]
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_limit, conflicts_with = "timeout")]
    lasts_ms: Option<u64>,
    /// How long it may go without a key, output or forwarded traffic [default: 1h]
    #[arg(long = "idle", value_name = "DURATION", value_parser = parse_limit)]
    idle_ms: Option<u64>,
    #[command(flatten)]
    fields: Fields,
}

fn parse_limit(text: &str) -> Result<u64, String> {
    match text::parse_duration(text)? {
        0 => Err("give a time above zero, as in 30m or 2h".to_owned()),
        millis => Ok(millis),
    }
}

impl ShellArgs {
    /// Makes the plan, and takes its snapshot. On the local pool the shell stays in the current folder,
    /// unless --code names one.
    pub fn prepare(&self, is_local: bool) -> anyhow::Result<PreparedPlan> {
        self.refuse_command_without_dashes()?;
        let window = terminal::window();
        let in_place = is_local && self.fields.code.is_none();
        let mut loaded = plan::resolve(&self.document(), &self.options()?)
            .map_err(|error| error.in_file(COMMAND_LINE))?;
        let spec = Arc::make_mut(&mut loaded.plan.units[0].spec);
        spec.interactive = true;
        spec.timeout_ms = self.lasts_ms.or(spec.timeout_ms).or(Some(limits::SHELL_MS));
        spec.console = Console {
            is_piped: window.is_none(),
            window: window.unwrap_or_default(),
            idle_ms: self.idle_ms,
            folder: in_place.then(current_folder).transpose()?,
        };
        if let Some(name) = terminal::name() {
            spec.env
                .entry("TERM".to_owned())
                .or_insert(template::escape(&name));
        }
        // `setup` is built from a snapshot, wherever the shell runs.
        let needs_snapshot = !in_place || loaded.plan.setup.is_some();
        let snapshot = match self.fields.code.as_deref().unwrap_or(".") {
            folder if needs_snapshot && folder != "none" => {
                Some(snapshot::take(Path::new(folder))?)
            }
            _ => None,
        };
        check_setup_files(&loaded.plan, snapshot.as_ref(), COMMAND_LINE)?;
        show::notes(snapshot.iter().flat_map(|it| &it.warnings).take(5));
        loaded.plan.keep_changes = true;
        Ok(PreparedPlan {
            plan: loaded.plan,
            outlines: loaded.outlines,
            snapshot,
        })
    }

    fn refuse_command_without_dashes(&self) -> Result<(), Refusal> {
        let Some(first) = self.plan.as_ref().filter(|_| !self.stray.is_empty()) else {
            return Ok(());
        };
        Err(Refusal::bad_input(
            "`muster shell` takes at most one plan before `--`",
            format!(
                "put `--` before a command: muster shell -- {} {}",
                first.display(),
                self.stray.join(" ")
            ),
        ))
    }

    fn document(&self) -> Node {
        let words: Vec<String> = self
            .command
            .iter()
            .map(|word| template::escape(word))
            .collect();
        let run = if words.is_empty() {
            Node::literal(START_SHELL)
        } else {
            inline::command(&words)
        };
        let unit = Node::map([("id", Node::text(SHELL_UNIT)), ("run", run)]);
        Node::map([("units", Node::list([unit]))])
    }

    fn options(&self) -> Result<Options, Refusal> {
        let mut of_plan = self.fields.of_plan();
        if !of_plan.iter().any(|(key, _)| *key == "setup")
            && let Some(setup) = self.setup_of_plan()?
        {
            of_plan.push(("setup", setup));
        }
        Ok(Options {
            default_name: SHELL_UNIT.to_owned(),
            plan: of_plan,
            unit: self.fields.of_units()?,
            ..Options::default()
        })
    }

    /// Returns the `setup` of the plan that was named, or else of the usual one in the current folder.
    fn setup_of_plan(&self) -> Result<Option<Node>, Refusal> {
        let usual = Path::new(USUAL_PLAN);
        let path = match &self.plan {
            Some(path) => path,
            None if usual.is_file() && self.fields.code.is_none() => usual,
            None => return Ok(None),
        };
        let source = path.display().to_string();
        let remedy =
            "name a plan file, or put `--` before a command, as in `muster shell -- nvidia-smi`";
        let is_json = path
            .extension()
            .is_some_and(|extension| extension == "json");
        let (root, _) = wandb::parse(&read(path, "plan", remedy)?, is_json)
            .map_err(|error| error.in_file(&source))?;
        let setup = root.get("setup").cloned();
        match (&setup, &self.plan) {
            (Some(_), None) => show::note(format!("using the `setup` of {source}")),
            (None, Some(_)) => show::note(format!("{source} has no `setup`")),
            _ => {}
        }
        Ok(setup)
    }
}

fn current_folder() -> anyhow::Result<String> {
    let folder = std::env::current_dir()?.into_os_string().into_string();
    folder.map_err(|_| {
        Refusal::bad_input("the current folder's name is not UTF-8", "rename it").into()
    })
}
