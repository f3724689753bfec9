//! Turns the document of a plan file into a resolved plan, with what the command line adds to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::document::{Node, Value};
use super::fields::{FromNode, given, required};
use super::matrix::{Matrix, Sample};
use super::plan_file::{PlanFile, UnitFields};
use super::search::{ReadSearch, SearchFields, add_confirmation};
use super::{PlanError, Result, misspelt_calls, needs, wandb};
use crate::formats::limits;
use crate::formats::plan::{
    Block, Cells, CheckError, Command, Objective, Outline, Plan, Spec, shell,
};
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
    let overrides = UnitFields::from_node(&Node::map(options.unit.clone()))?;
    check_values(root, options)?;
    let mut draft = if wandb::is_sweep(root) {
        read_sweep(root, overrides, options)?
    } else {
        read_plan(root, &overrides, options)?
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

fn read_plan(root: &Node, overrides: &UnitFields, options: &Options) -> Result<Draft> {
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
    let entries = root.get("units").map_or(&[][..], Node::items);
    let (mut blocks, search) = blocks(entries, &defaults, overrides, options)?;
    let mut warnings = misspelt_calls::notes(root, options);
    if defaults.strict.is_none()
        && overrides.strict.is_none()
        && let Some(hint) = hint_of_strict(entries, &blocks)
    {
        warnings.push(hint);
    }
    warnings.extend(hint_of_image(&blocks));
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

/// Names the first unit that starts a container itself, which would outlive the unit.
fn hint_of_image(blocks: &[Block]) -> Option<String> {
    let starts_a_container = |block: &&Block| {
        let command = block.spec.run.to_string();
        ["docker run ", "docker container run ", "podman run "]
            .iter()
            .any(|words| command.contains(words))
    };
    let block = blocks.iter().find(starts_a_container)?;
    Some(format!(
        "`{}` starts a container itself, which can outlive `cancel` and `timeout` while its GPUs count as free; \
         with `image: NAME` (or --image) muster runs the container, and ends it",
        block.id
    ))
}

/// Names the first unit that looks as if it needs `strict`, and that does not say whether it wants that.
fn hint_of_strict(entries: &[Node], blocks: &[Block]) -> Option<String> {
    let (_, block) = entries.iter().zip(blocks).find(|(entry, block)| {
        entry.get("strict").is_none() && shell::can_hide_a_failure(&block.spec.run)
    })?;
    Some(format!(
        "the shell reports only the last command of `{}`, so a failure on an earlier line or before a pipe \
         would go unseen; `strict: true` (or --strict) fails the unit instead, and `strict: false` hides this note",
        block.id
    ))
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

/// Resolves the entries of `units`. It stops at the first that is past a limit, since a short file can
/// stand for a very large plan.
fn blocks(
    entries: &[Node],
    defaults: &UnitFields,
    overrides: &UnitFields,
    options: &Options,
) -> Result<(Vec<Block>, Option<ReadSearch>)> {
    let mut blocks = Vec::with_capacity(entries.len());
    let mut search = None;
    let mut units = 0;
    let mut bytes = 0;
    for entry in entries {
        let (block, own_search) = block(entry, defaults, overrides, options)?;
        if own_search.is_some_and(|own| search.replace(own).is_some()) {
            let remedy = "submit each search as a job of its own";
            return Err(PlanError::new(
                entry.line,
                "a second unit has a `search`",
                remedy,
            ));
        }
        units += block.cells.as_ref().map_or(1, |cells| cells.count());
        bytes += crate::formats::files::json_size(&block);
        let too_large = |message| {
            Err(PlanError::new(
                entry.line,
                message,
                "split it into several jobs",
            ))
        };
        if units > limits::UNITS_PER_JOB {
            return too_large(format!(
                "the job would have {units} units by here, and the limit is {}",
                limits::UNITS_PER_JOB
            ));
        }
        if bytes > limits::RESOLVED_PLAN_BYTES {
            return too_large(format!(
                "with its `defaults` and its cells spelt out, the plan is larger than {}",
                text::bytes(limits::RESOLVED_PLAN_BYTES)
            ));
        }
        blocks.push(block);
    }
    if overrides.search.is_some() && search.is_none() {
        let remedy = "give it parameters, as in -m 'lr=loguniform(1e-5,1e-1)'";
        return Err(PlanError::new(0, "there is no matrix to search", remedy));
    }
    Ok((blocks, search))
}

fn block(
    entry: &Node,
    defaults: &UnitFields,
    overrides: &UnitFields,
    options: &Options,
) -> Result<(Block, Option<ReadSearch>)> {
    if let Some(id) = &defaults.id {
        return Err(PlanError::new(
            id.line,
            "`defaults` cannot give an `id`",
            "move it into a unit",
        ));
    }
    let mut defaults = defaults.clone();
    let mut unit = UnitFields::from_node(entry)?;
    let mut spec = Spec::new(Command::Exec(Vec::new()));
    for fields in [&mut defaults, &mut unit, &mut overrides.clone()] {
        fields.move_into(&mut spec)?;
    }
    let id = required(unit.id, entry.line, "this unit", "id")?.0;
    let each = given(unit.each.or(defaults.each)).map(|name| name.0);
    let matrix = given(unit.matrix.or(defaults.matrix.filter(|_| each.is_none())));
    if let (Some(search), None) = (&unit.search, &matrix) {
        let remedy = "give this unit a `matrix`, or move `search` to the unit that has one";
        return Err(PlanError::new(
            search.line,
            "there is no matrix to search",
            remedy,
        ));
    }
    let search = [overrides.search.clone(), unit.search, defaults.search];
    let search = search
        .into_iter()
        .filter_map(given)
        .reduce(SearchFields::or);
    let (cells, search) = match (matrix, search) {
        (Some(matrix), Some(search)) => {
            let read = search.read(&id, with_values(matrix, options)?, options)?;
            read.check_goal(&spec, entry.line)?;
            (Some(read.cells.clone()), Some(read))
        }
        (Some(matrix), None) => (Some(cells(matrix, options)?), None),
        (None, _) => (None, None),
    };
    // A need from `defaults` applies to every unit but the needed one.
    let inherited =
        given(defaults.needs).map(|needs| needs.into_iter().filter(|name| name.0 != id).collect());
    let mut needs: Vec<String> = given(unit.needs)
        .or(inherited)
        .into_iter()
        .flatten()
        .map(|name| name.0)
        .collect();
    let mut seen = std::collections::HashSet::new();
    needs.retain(|name| seen.insert(name.clone()));
    let when = given(unit.when.or(defaults.when)).unwrap_or_default();
    let block = Block {
        needs,
        when,
        each,
        cells: cells.map(Arc::new),
        ..Block::new(id, Arc::new(spec))
    };
    Ok((block, search))
}

/// A matrix with the values that the command line gives to its keys.
fn with_values(mut matrix: Matrix, options: &Options) -> Result<Matrix> {
    for (key, values) in Matrix::from_node(&Node::map(options.values.clone()))?.keys {
        matrix.keys.entry(key).and_modify(|own| *own = values);
    }
    Ok(matrix)
}

/// The cells of a matrix, with what the command line says of its values and its sample.
pub(super) fn cells(matrix: Matrix, options: &Options) -> Result<Cells> {
    let mut matrix = with_values(matrix, options)?;
    if let Some(count) = options.count {
        matrix.sample.get_or_insert(Sample { count, seed: 0 }).count = count;
    }
    if let Some(sample) = &mut matrix.sample {
        sample.seed = options.seed.unwrap_or(sample.seed);
    }
    matrix.cells()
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
