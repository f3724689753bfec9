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

use std::sync::Arc;

use indexmap::IndexMap;

use super::document::Node;
use super::{Command, Loaded, Options, PlanError, Result, inline};
use app::App;
use command_line::{CommandLine, Override};
use config::Config;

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
pub fn resolve(words: &[String], matrix: &[String], options: &Options, files: &dyn Files) -> Result<Loaded> {
    let mut line = CommandLine::parse(words);
    let app = App::find(&line, files);
    let config = app.as_ref().and_then(|app| Config::compose(app, &line, files));
    let is_other_program = app.is_none() && !line.has_multirun_flag && app::is_other_program(&line, files);
    let is_multirun = is_multirun(&line, config.as_ref());
    let mut notes = Vec::new();

    let mut parameters = config::sweeper_parameters(config.as_ref(), &line);
    if is_multirun {
        config::interpolate(&mut parameters, config.as_ref(), &line)?;
        line.merge(parameters);
        notes.extend(config.as_ref().and_then(Config::note_on_sweeper));
    } else if !parameters.is_empty() {
        notes.push(
            "`hydra.sweeper.params` is not used in a single run; add --multirun to sweep it".to_owned(),
        );
    }
    let choices = |group: &str| config.as_ref().map(|config| config.choices(group, files));
    let axes = make_axes(&mut line, &choices)?;
    let has_cells = !axes.is_empty() || !matrix.is_empty();

    // With no configuration and no axes, only Hydra itself can find out what is to be swept.
    let is_left_to_hydra = is_multirun && config.is_none() && !has_cells;
    if is_multirun && config.is_none() && !is_other_program {
        notes.push(note_on_unread_config(is_left_to_hydra));
    }
    if is_multirun && config.is_some() && !has_cells {
        notes.push(
            "no override, and no `hydra.sweeper.params` that was found, sweeps anything; this is one run"
                .to_owned(),
        );
    }
    let command = if is_left_to_hydra { words.to_vec() } else { line.words() };
    let mut loaded = super::resolve(&inline::with_axes(literal_list(command), matrix, axes)?, options)?;
    loaded.warnings.extend(notes);
    if (is_multirun || has_cells) && !is_left_to_hydra && !is_other_program {
        let block = &mut loaded.plan.units[0];
        line.set("++hydra.mode", "RUN");
        output::separate_folders(&mut line, config.as_ref(), &block.spec, files);
        if config.is_none() || output::reads_job_number(&line, files) {
            output::number_cells(&mut line, block);
        }
        Arc::make_mut(&mut block.spec).run = Command::Exec(line.words());
        let checked = loaded.plan.check(&options.existing);
        loaded.outlines = checked.map_err(|flaw| PlanError::new(0, flaw.message, flaw.remedy))?;
    }
    Ok(loaded)
}

/// The document of a plan that sweeps what the command line itself lists, with no look at any file.
pub(super) fn document(words: &[String], matrix: &[String]) -> Result<Node> {
    let mut line = CommandLine::parse(words);
    let axes = make_axes(&mut line, &|_| None)?;
    inline::with_axes(literal_list(line.words()), matrix, axes)
}

/// Hydra asks for `--multirun` beside an override that sweeps. Here `--hydra` has already said as much.
fn is_multirun(line: &CommandLine, config: Option<&Config>) -> bool {
    let mode = line.value_of("hydra.mode").or_else(|| config?.text("hydra.mode"));
    line.has_multirun_flag
        || mode.is_some_and(|mode| mode.to_uppercase().ends_with("MULTIRUN"))
        || line.overrides().any(|it| it.sweeps() || it.adds_sweeper_parameters())
}

/// Turns each override that sweeps into an axis, and leaves a reference to that axis in its place.
fn make_axes(line: &mut CommandLine, choices: &values::Choices) -> Result<Vec<(String, Node)>> {
    let mut axes = Vec::new();
    for swept in line.overrides_mut().filter(|it| it.sweeps()) {
        let key = swept.key().to_owned();
        let listed = values::expand(&swept.value, swept.group(), choices)
            .map_err(|why| PlanError::split(0, &format!("in `{swept}`, {why}")))?;
        *swept = Override { target: swept.target.clone(), value: format!("{{{{{key}}}}}") };
        axes.push((key, literal_list(listed)));
    }
    Ok(axes)
}

fn note_on_unread_config(is_left_to_hydra: bool) -> String {
    let outcome = if is_left_to_hydra {
        "Hydra runs all of `hydra.sweeper.params` inside one unit"
    } else {
        "`hydra.sweeper.params` is not read from it"
    };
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
    let whole =
        if path.starts_with('/') || folder.is_empty() { path.to_owned() } else { format!("{folder}/{path}") };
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
#[allow(clippy::expect_used, reason = "the patterns are constants, and names in them are escaped")]
fn pattern(source: &str) -> regex::Regex {
    regex::Regex::new(source).expect("the pattern is valid")
}
