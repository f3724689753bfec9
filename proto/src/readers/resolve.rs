//! Turns the document of a plan file into a resolved plan, with what the command line adds to it.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::document::{Node, Value};
use super::entries::{self, Entries};
use super::fields::{FromNode, given};
use super::plan_file::{PlanFile, UnitFields};
use super::search::add_confirmation;
use super::{PlanError, Result, misspelt_calls, needs, wandb};
use crate::formats::plan::{Block, CheckError, Objective, Outline, Packer, Plan};
use crate::formats::search::Search;
use crate::util::text;

/// What the command line adds to a plan.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The name of a plan that gives none.
    pub default_name: String,
    /// Plan fields that replace the file's own.
    pub plan: Vec<(&'static str, Node)>,
    /// Unit fields that replace those of every unit.
    pub unit: Vec<(&'static str, Node)>,
    /// Values that replace those of the same key in each matrix.
    pub values: Vec<(String, Node)>,
    /// How many cells to draw from each matrix.
    pub count: Option<u32>,
    /// The seed with which cells are drawn.
    pub seed: Option<u64>,
    /// The units of the job to which the plan is added.
    pub existing: Vec<Outline>,
    /// The outline of each need that names a job, by the text with which the plan names it.
    pub other_jobs: BTreeMap<String, Outline>,
}

/// Which folder a plan's snapshot is taken of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SnapshotSource {
    /// The plan has no snapshot.
    None,
    /// This folder, relative to the plan's own.
    Folder(String),
}

/// A plan that has been resolved, with what its submitter needs besides.
#[derive(Clone, Debug)]
pub struct LoadedPlan {
    /// The resolved plan.
    pub plan: Plan,
    /// The folder to take a snapshot of.
    pub code: SnapshotSource,
    /// The cells of each of the plan's blocks.
    pub outlines: Vec<Outline>,
    /// What its author should know, though the plan can run.
    pub warnings: Vec<String>,
}

/// What a file gives, before the command line's plan fields are applied and the whole is checked.
struct Draft {
    file: PlanFile,
    blocks: Vec<Block>,
    objective: Option<Objective>,
    search: Option<Search>,
    warnings: Vec<String>,
}

/// Resolves a plan file or a W&B sweep file.
pub fn resolve(root: &Node, options: &Options) -> Result<LoadedPlan> {
    let entries = root.get("units").map_or(&[][..], Node::items);
    resolve_entries(root, entries.iter(), None, options)
}

/// Does what [`resolve`] does in far less memory: it frees each entry once that is read, and [packs](Plan::packed) the
/// plan. It returns `None` for a plan with a fault, whose line it no longer knows. [`resolve`] names that fault.
pub fn resolve_packed(mut root: Node, options: &Options) -> Option<LoadedPlan> {
    let mut entries = Vec::new();
    if let Some(units) = root.list_mut("units") {
        // The checks of `-m` and the notes on values look these up in the document.
        let matrices = units.iter().filter(|entry| entry.get("matrix").is_some());
        let matrices = matrices.cloned().collect();
        entries = std::mem::replace(units, matrices);
    }
    resolve_entries(&root, entries.into_iter(), Some(Packer::default()), options).ok()
}

fn resolve_entries(
    root: &Node,
    entries: impl ExactSizeIterator<Item = impl Borrow<Node>>,
    packer: Option<Packer>,
    options: &Options,
) -> Result<LoadedPlan> {
    let overrides = UnitFields::from_node(&Node::map(options.unit.clone()))?;
    check_values(root, options)?;
    let mut draft = if wandb::is_sweep(root) {
        read_sweep(root, overrides, options)?
    } else {
        read_plan(root, entries, packer, &overrides, options)?
    };
    let mut plan = Plan::new(options.default_name.clone(), draft.blocks);
    plan.objective = draft.objective;
    plan.search = draft.search.map(Box::new);
    needs::import(&mut plan, &options.other_jobs);
    draft.file.move_into(&mut plan)?;
    PlanFile::from_node(&Node::map(options.plan.clone()))?.move_into(&mut plan)?;
    let outlines = plan
        .check(&options.existing)
        .map_err(|flaw| locate(root, flaw))?;
    Ok(LoadedPlan {
        plan,
        code: SnapshotSource::named(given(draft.file.code)),
        outlines,
        warnings: draft.warnings,
    })
}

fn read_sweep(root: &Node, mut overrides: UnitFields, options: &Options) -> Result<Draft> {
    let search_flags = given(overrides.search.take()).unwrap_or_default();
    let mut sweep = wandb::import(root, search_flags, options)?;
    // The sweep has already worked a command from the command line into its own.
    overrides.run = None;
    overrides.move_into(&mut sweep.spec)?;
    let block = Block {
        cells: Some(Arc::new(sweep.cells)),
        ..Block::new(wandb::UNIT_ID.into(), Arc::new(sweep.spec))
    };
    let mut blocks = vec![block];
    if let Some(search) = &sweep.search {
        add_confirmation(search, sweep.top, &mut blocks);
    }
    Ok(Draft {
        file: sweep.file,
        blocks,
        objective: sweep.objective,
        search: sweep.search,
        warnings: sweep.warnings,
    })
}

fn read_plan(
    root: &Node,
    entries: impl ExactSizeIterator<Item = impl Borrow<Node>>,
    packer: Option<Packer>,
    overrides: &UnitFields,
    options: &Options,
) -> Result<Draft> {
    if let Some(setup) = root.given("setup")
        && setup.as_text().is_some()
    {
        let remedy = "write `setup: {run: COMMAND, files: [requirements.txt]}`";
        return Err(PlanError::new(
            setup.line,
            "`setup` is not just a command",
            remedy,
        ));
    }
    let mut file = PlanFile::from_node(root)?;
    let defaults = given(file.defaults.take()).unwrap_or_default();
    let Entries {
        mut blocks,
        search,
        hint_of_strict,
    } = entries::read(entries, packer, &defaults, overrides, options)?;
    let mut warnings = misspelt_calls::notes(root, options);
    if defaults.strict.is_none() && overrides.strict.is_none() {
        warnings.extend(hint_of_strict);
    }
    warnings.extend(entries::hint_of_image(&blocks));
    let rule = blocks
        .iter()
        .find_map(|block| block.spec.stop_early.as_ref());
    let mut objective = rule.map(|rule| Objective {
        metric: rule.metric.clone(),
        goal: rule.goal,
    });
    if let Some(read) = &search {
        add_confirmation(&read.search, read.top, &mut blocks);
        objective = Some(read.search.objective.clone());
        warnings.extend(read.notes.clone());
    }
    Ok(Draft {
        file,
        blocks,
        objective,
        search: search.map(|read| read.search),
        warnings,
    })
}

impl SnapshotSource {
    pub(super) fn named(folder: Option<String>) -> SnapshotSource {
        match folder {
            Some(folder) if folder == "none" => SnapshotSource::None,
            folder => SnapshotSource::Folder(folder.unwrap_or_else(|| ".".to_owned())),
        }
    }
}

/// The units of a `next.yaml`: a list, or a list under `units`.
pub fn follow_ups(root: &Node, existing: Vec<Outline>) -> Result<Vec<Block>> {
    let list = root
        .get("units")
        .filter(|_| root.fields().is_ok_and(|all| all.len() == 1))
        .unwrap_or(root);
    match &list.value {
        _ if list.is_null() => Ok(Vec::new()),
        Value::List(items) if items.is_empty() => Ok(Vec::new()),
        Value::List(_) => {
            let options = Options {
                default_name: "follow-ups".to_owned(),
                existing,
                ..Options::default()
            };
            Ok(resolve(&Node::map([("units", list.clone())]), &options)?
                .plan
                .units)
        }
        _ => Err(PlanError::new(
            list.line,
            "it is not a list of units",
            "begin each with `- id: NAME`",
        )),
    }
}

/// Refuses a `-m` whose key is in no matrix of the plan.
fn check_values(root: &Node, options: &Options) -> Result<()> {
    let entries = root
        .get("units")
        .map_or(&[][..], Node::items)
        .iter()
        .chain(root.get("defaults"));
    let fields = entries
        .filter_map(|entry| entry.get("matrix")?.fields().ok())
        .flatten();
    let keys = || fields.clone().map(|field| &field.key[..]);
    let Some((key, _)) = options
        .values
        .iter()
        .find(|(key, _)| !keys().any(|own| own == key))
    else {
        return Ok(());
    };
    Err(PlanError::new(
        0,
        format!("-m names `{key}`, which no `matrix` of this plan has"),
        text::suggest(key, keys()),
    ))
}

/// The line of the field that a flaw names, in the unit or else in `defaults`.
fn locate(root: &Node, flaw: CheckError) -> PlanError {
    let line_in = |node: &Node| {
        Some(
            node.fields()
                .ok()?
                .iter()
                .find(|field| field.key == flaw.field)?
                .line,
        )
    };
    let line = match flaw
        .block
        .and_then(|block| root.get("units")?.items().get(block))
    {
        Some(entry) => line_in(entry)
            .or_else(|| line_in(root.get("defaults")?))
            .unwrap_or(entry.line),
        None => line_in(root).unwrap_or(0),
    };
    PlanError::new(line, flaw.message, flaw.remedy)
}
