//! A Hydra multirun as a matrix, in which each cell is one plain run of the app.
//!
//! Everything is decided at submission and written into the cells' command, so a worker knows
//! nothing of Hydra. The app is not started for this, since its packages may exist only on a worker.
//! Instead `app` finds the configuration's folder in the app's source, and `defaults` follows
//! the defaults lists. Where that fails, the command line alone gives the cells, and a note says so.

mod app;
mod command_line;
mod config;
mod defaults;
mod output;
mod values;

pub use output::JOB_NUMBER;

use std::sync::Arc;

use indexmap::IndexMap;

use super::document::Node;
use super::{LoadedPlan, Options, PlanError, Result, inline};
use crate::formats::plan::{Block, Command};
use app::App;
use command_line::{CommandLine, Override};
use config::Config;

const UNUSED_PARAMETERS: &str =
    "`hydra.sweeper.params` is not used without a multirun; add --multirun to sweep it";

/// The files that a cell will find. A relative path starts at the top of the snapshot.
pub trait Files {
    /// Every file of the snapshot.
    fn paths(&self) -> Vec<&str>;
    /// The text of a file, if it exists.
    fn read(&self, path: &str) -> Option<String>;
    /// The names of the files that lie directly in a folder.
    fn list(&self, folder: &str) -> Vec<String>;
    /// Whether this path is a symbolic link.
    fn is_link(&self, path: &str) -> bool;
}

/// Resolves a Hydra command line. `matrix` holds the `KEY=A,B` of each of muster's own `-m`.
pub fn resolve(
    words: &[String],
    matrix: &[String],
    options: &Options,
    files: &dyn Files,
) -> Result<LoadedPlan> {
    if matches!(words, [only] if super::inline::is_script(only)) {
        let message = "--hydra cannot find the overrides in a command that is one quoted word";
        let remedy = "remove the outer quotes; Hydra itself reads a variable with 'key=${oc.env:NAME,DEFAULT}'";
        return Err(super::PlanError::new(0, message, remedy));
    }
    let mut line = CommandLine::parse(words);
    let app = App::find(&line, files);
    let config = app
        .as_ref()
        .and_then(|app| Config::compose(app, &line, files));
    let is_multirun = is_multirun(&line, config.as_ref());
    let mut parameters = config::sweeper_parameters(config.as_ref(), &line);
    let plugin = config.as_ref().and_then(Config::sweeper_plugin);
    let lists_values = !matrix.is_empty() || line.overrides().any(Override::sweeps);
    let as_one_unit = |note: Option<String>| -> Result<LoadedPlan> {
        let document = inline::with_axes(literal_list(words.to_vec()), matrix, Vec::new())?;
        let mut loaded = super::resolve(&document, options)?;
        loaded.warnings.extend(note);
        Ok(loaded)
    };
    let unused_parameters =
        (!is_multirun && !parameters.is_empty()).then(|| UNUSED_PARAMETERS.to_owned());
    if !lists_values {
        if !is_multirun {
            return as_one_unit(unused_parameters);
        }
        if let Some(name) = plugin {
            return as_one_unit(Some(format!(
                "the sweeper `{name}` chooses its own runs, so they are all one unit"
            )));
        }
        if config.is_none() && parameters.is_empty() {
            return as_one_unit(Some(note_on_unread_config(
                "Hydra runs all of `hydra.sweeper.params` inside one unit",
            )));
        }
    }

    if is_multirun {
        config::interpolate(&mut parameters, config.as_ref(), &line)?;
        line.merge(parameters);
    }
    let axes = make_axes(&mut line, &|group| {
        config.as_ref().map(|config| config.choices(group, files))
    })?;
    let mut loaded = super::resolve(
        &inline::with_axes(literal_list(line.words()), matrix, axes)?,
        options,
    )?;
    if app.is_none() && !line.has_multirun_flag && app::is_other_program(&line, files) {
        return Ok(loaded);
    }
    loaded.warnings.extend(unused_parameters);
    if is_multirun {
        loaded
            .warnings
            .extend(note_on_multirun(config.as_ref(), &loaded.plan.units[0]));
    }
    stand_in_for_launcher(line, config.as_ref(), &mut loaded.plan.units[0], files);
    let checked = loaded.plan.check(&options.existing);
    loaded.outlines = checked.map_err(|flaw| PlanError::new(0, flaw.message, flaw.remedy))?;
    Ok(loaded)
}

/// Makes each cell a single run that has what Hydra's launcher would have given it.
fn stand_in_for_launcher(
    mut line: CommandLine,
    config: Option<&Config>,
    block: &mut Block,
    files: &dyn Files,
) {
    line.set("++hydra.mode", "RUN");
    output::separate_folders(&mut line, config, &block.spec, files);
    if config.is_none() || output::reads_job_number(&line, files) {
        output::number_cells(&mut line, block);
    }
    Arc::make_mut(&mut block.spec).run = Command::Exec(line.words());
}

/// The document of a plan that sweeps what the command line itself lists, with no look at any file.
pub(super) fn document(words: &[String], matrix: &[String]) -> Result<Node> {
    let mut line = CommandLine::parse(words);
    let axes = make_axes(&mut line, &|_| None)?;
    inline::with_axes(literal_list(line.words()), matrix, axes)
}

/// Hydra asks for `--multirun` beside an override that sweeps. Here `--hydra` has already said as much.
fn is_multirun(line: &CommandLine, config: Option<&Config>) -> bool {
    let mode = line
        .value_of("hydra.mode")
        .or_else(|| config?.text("hydra.mode"));
    line.has_multirun_flag
        || mode.is_some_and(|mode| mode.to_uppercase().ends_with("MULTIRUN"))
        || line
            .overrides()
            .any(|it| it.sweeps() || it.adds_sweeper_parameters())
}

/// Turns each override that sweeps into an axis, and leaves a reference to that axis in its place.
fn make_axes(line: &mut CommandLine, choices: &values::Choices) -> Result<Vec<(String, Node)>> {
    let mut axes = Vec::new();
    for swept in line.overrides_mut().filter(|it| it.sweeps()) {
        let key = swept.key().to_owned();
        let listed = values::expand(&swept.value, swept.group(), choices)
            .map_err(|why| PlanError::split(0, &format!("in `{swept}`, {why}")))?;
        *swept = Override {
            target: swept.target.clone(),
            value: format!("{{{{{key}}}}}"),
        };
        axes.push((key, literal_list(listed)));
    }
    Ok(axes)
}

/// Says where the cells may not be the runs that Hydra would have made.
fn note_on_multirun(config: Option<&Config>, block: &Block) -> Option<String> {
    let Some(config) = config else {
        return Some(note_on_unread_config(
            "`hydra.sweeper.params` is not read from it",
        ));
    };
    if let Some(name) = config.sweeper_plugin() {
        return Some(format!(
            "the sweeper `{name}` is not used, and every combination of the values is a cell; leave out \
             --hydra to let that sweeper choose the runs inside one unit"
        ));
    }
    let is_one_run = block.cells.is_none();
    is_one_run.then(|| {
        "neither the overrides nor `hydra.sweeper.params` sweep anything, so this is one run"
            .to_owned()
    })
}

fn note_on_unread_config(outcome: &str) -> String {
    format!(
        "the app's configuration was not found in the snapshot, so {outcome}; {}",
        app::HOW_TO_NAME_CONFIG
    )
}

fn literal_list(texts: Vec<String>) -> Node {
    Node::list(texts.into_iter().map(Node::literal))
}

/// The entries of `hydra.sweeper.params`: for each override's target, its values.
type SweeperParameters = IndexMap<String, String>;

/// `path` as seen from `folder`, with each `.` and `..` worked out.
fn join(folder: &str, path: &str) -> String {
    let whole = if path.starts_with('/') || folder.is_empty() {
        path.to_owned()
    } else {
        format!("{folder}/{path}")
    };
    let mut parts = Vec::new();
    for part in whole.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    let root = if whole.starts_with('/') { "/" } else { "" };
    format!("{root}{}", parts.join("/"))
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// Compiles a pattern that is written in this module's source.
#[allow(
    clippy::expect_used,
    reason = "the patterns are constants, and names in them are escaped"
)]
fn pattern(source: &str) -> regex::Regex {
    regex::Regex::new(source).expect("the pattern is valid")
}
