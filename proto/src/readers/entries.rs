//! Resolves the entries of a plan file's `units`, one at a time.

use std::borrow::Borrow;
use std::sync::Arc;

use super::document::Node;
use super::fields::{FromNode, Name, given, required};
use super::matrix::{Matrix, Sample};
use super::plan_file::UnitFields;
use super::search::{ReadSearch, SearchFields};
use super::{Options, PlanError, Result};
use crate::formats::files::json_size;
use crate::formats::limits;
use crate::formats::plan::{Block, Cells, Command, Packer, Spec, shell};
use crate::util::text;

/// The entries of a plan file, resolved.
pub(super) struct Entries {
    pub blocks: Vec<Block>,
    pub search: Option<ReadSearch>,
    /// The note on the first unit that looks as if it needs `strict`, and that does not say whether it wants that.
    pub hint_of_strict: Option<String>,
}

/// Resolves the entries of `units`. It stops at the first that is past a limit, since a short file can
/// stand for a very large plan.
pub(super) fn read(
    entries: impl ExactSizeIterator<Item = impl Borrow<Node>>,
    mut packer: Option<Packer>,
    defaults: &UnitFields,
    overrides: &UnitFields,
    options: &Options,
) -> Result<Entries> {
    let mut blocks = Vec::with_capacity(entries.len());
    let mut search = None;
    let mut units = 0;
    let mut bytes = 0;
    let mut hint = None;
    let mut pattern: Option<Pattern> = None;
    // A need from `defaults` depends on the unit's id, and a command from the command line replaces its own.
    let may_repeat = defaults.needs.is_none() && overrides.run.is_none();
    for entry in entries {
        let entry = entry.borrow();
        let (block, size) = match pattern.as_ref().and_then(|it| it.repeat(entry)) {
            Some(repeated) => repeated,
            None => {
                let (block, own_search) = block(entry, defaults, overrides, options)?;
                if own_search.is_some_and(|own| search.replace(own).is_some()) {
                    return Err(PlanError::new(
                        entry.line,
                        "a second unit has a `search`",
                        "submit each search as a job of its own",
                    ));
                }
                let size = json_size(&block);
                let block = match &mut packer {
                    Some(packer) => packer.pack(block),
                    None => block,
                };
                pattern = Pattern::of(entry, &block, size).filter(|_| may_repeat);
                (block, size)
            }
        };
        units += block.cells.as_ref().map_or(1, |cells| cells.count());
        bytes += size;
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
        hint = hint.or_else(|| hint_of_strict(entry, &block));
        blocks.push(block);
    }
    if overrides.search.is_some() && search.is_none() {
        let remedy = "give it parameters, as in -m 'lr=loguniform(1e-5,1e-1)'";
        return Err(PlanError::new(0, "there is no matrix to search", remedy));
    }
    Ok(Entries {
        blocks,
        search,
        hint_of_strict: hint,
    })
}

/// A single unit that has been resolved and packed. In a plan that a program wrote, the entries after it mostly
/// differ only in `id` and `run`, so their other fields need not be resolved again.
struct Pattern {
    entry: Node,
    /// Its block, without the id and the command.
    rest: Block,
    /// The size of its JSON, without those two.
    size_of_rest: u64,
}

impl Pattern {
    fn of(entry: &Node, block: &Block, size: u64) -> Option<Pattern> {
        let size_of_own = json_size(block.own_command.as_ref()?) + json_size(&block.id);
        Some(Pattern {
            entry: entry.clone(),
            rest: Block {
                id: String::new(),
                own_command: None,
                ..block.clone()
            },
            size_of_rest: size - size_of_own,
        })
    }

    /// Returns the block of an entry that follows this pattern, with the size of its JSON.
    fn repeat(&self, entry: &Node) -> Option<(Block, u64)> {
        if !entry.says_the_same(&self.entry, &["id", "run"]) {
            return None;
        }
        let id = Name::from_node(entry.given("id")?).ok()?.0;
        let command = Command::from_node(entry.given("run")?).ok()?;
        let size = self.size_of_rest + json_size(&id) + json_size(&command);
        let block = Block {
            id,
            own_command: Some(command),
            ..self.rest.clone()
        };
        Some((block, size))
    }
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

/// Names the first unit that starts a container itself, which would outlive the unit.
pub(super) fn hint_of_image(blocks: &[Block]) -> Option<String> {
    let starts_a_container = |block: &&Block| {
        let command = block.command().to_string();
        command.contains(" run ")
            && ["docker run ", "docker container run ", "podman run "]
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

fn hint_of_strict(entry: &Node, block: &Block) -> Option<String> {
    if entry.get("strict").is_some() || !shell::can_hide_a_failure(block.command()) {
        return None;
    }
    Some(format!(
        "the shell reports only the last command of `{}`, so a failure on an earlier line or before a pipe \
         would go unseen; `strict: true` (or --strict) fails the unit instead, and `strict: false` hides this note",
        block.id
    ))
}
