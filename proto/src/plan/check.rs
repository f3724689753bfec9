//! What must hold of a whole resolved plan. The CLI checks it to name a line, and the pool to be sure.

use std::collections::HashMap;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};

use super::{Block, Cells, Command, Params, Plan, Spec, template};
use crate::files::{InnerPath, json_size, to_json};
use crate::ids::parse_name;
use crate::{Refusal, limits, text};

/// What is wrong, and with which field of which entry of `units`.
#[derive(Clone, Debug)]
pub struct Flaw {
    /// The position of the entry in `units`. It is absent if no one entry is to blame.
    pub block: Option<usize>,
    /// The name of the field, as a plan file spells it.
    pub field: &'static str,
    /// What is wrong.
    pub message: String,
    /// What the plan's author can do about it.
    pub remedy: String,
}

fn flaw<T>(
    field: &'static str,
    message: impl Into<String>,
    remedy: impl Into<String>,
) -> Result<T, Flaw> {
    Err(Flaw {
        block: None,
        field,
        message: message.into(),
        remedy: remedy.into(),
    })
}

/// Splits a parser's `cause: remedy`.
fn parsed<T>(field: &'static str, result: Result<T, String>) -> Result<T, Flaw> {
    result.or_else(|why| {
        let error = super::PlanError::split(0, &why);
        flaw(field, error.message, error.remedy)
    })
}

impl From<Flaw> for Refusal {
    fn from(flaw: Flaw) -> Refusal {
        Refusal::bad_input(flaw.message, flaw.remedy)
    }
}

/// What an added plan must know of each entry that its job already has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    /// The entry's id.
    pub id: String,
    /// Its cells, which may be those that it follows with `each`. They are absent for a single
    /// unit.
    pub cells: Option<std::sync::Arc<Cells>>,
}

/// Compiles globs in which `*` stops at a `/`, and in which a folder stands for all that it holds.
pub fn globs(patterns: &[String], params: &Params) -> Result<GlobSet, String> {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        let filled = template::fill(pattern, params, globset::escape);
        let filled = filled.trim_start_matches("./").trim_end_matches('/');
        if pattern.starts_with(['/', '$']) || pattern.split('/').any(|part| part == "..") {
            return Err(format!(
                "`{pattern}` is not inside the working folder: write a relative path"
            ));
        }
        for glob in [filled.to_owned(), format!("{filled}/**")] {
            let glob = GlobBuilder::new(&glob).literal_separator(true).build();
            set.add(glob.map_err(|error| {
                format!("`{pattern}` is not a glob ({}): correct it", error.kind())
            })?);
        }
    }
    set.build()
        .map_err(|error| format!("{error}: use fewer globs"))
}

/// The folder that a unit's `checkpoint` names, relative to its working folder.
pub fn checkpoint_folder(pattern: &str, params: &Params) -> Result<InnerPath, String> {
    let filled = template::fill(pattern, params, str::to_owned);
    let folder = filled.trim_start_matches("./").trim_end_matches('/');
    folder.parse().ok().filter(|_| !pattern.starts_with(['$', '~']) && !pattern.contains('*')).ok_or_else(
        || {
            format!(
                "`{filled}` is not one folder inside the working folder: write a relative path, such as `out`"
            )
        },
    )
}

impl Plan {
    /// Checks the plan as an addition to `existing`, and gives each block's cells: its own, or
    /// those that it follows with `each`.
    pub fn check(&self, existing: &[Outline]) -> Result<Vec<Outline>, Flaw> {
        if self.units.is_empty() {
            return flaw(
                "units",
                "the plan has no units",
                "add `units`, each with an `id` and a `run`",
            );
        }
        self.check_settings()?;
        self.check_units(existing)
    }

    /// Checks all of the plan but its units.
    pub fn check_settings(&self) -> Result<(), Flaw> {
        if let Some(crate::attention::Notify::Run(command)) = &self.notify {
            check_command(command, None).map_err(|flaw| Flaw {
                field: "notify",
                ..flaw
            })?;
        }
        if self.name.is_empty() || self.name.len() > 200 || self.name.contains(char::is_control) {
            return flaw(
                "name",
                "the name is empty, too long or not one line",
                "use one line of up to 200 bytes",
            );
        }
        if self.max_parallel == Some(0) || self.max_gpus == Some(0) {
            return flaw(
                "max_parallel",
                "a cap of 0 lets nothing run",
                "use 1 or more",
            );
        }
        if let Some(setup) = &self.setup {
            check_command(&setup.run, None).map_err(|flaw| Flaw {
                field: "setup",
                ..flaw
            })?;
            parsed("setup", globs(&setup.files, &Params::new()))?;
        }
        Ok(())
    }

    fn check_units(&self, existing: &[Outline]) -> Result<Vec<Outline>, Flaw> {
        let mut outlines = existing.to_vec();
        outlines.extend(self.units.iter().map(|block| Outline {
            id: block.id.clone(),
            cells: block.cells.clone(),
        }));
        let edges = self.edges(&outlines)?;
        for index in self.order(&edges, existing.len())? {
            let block = &self.units[index];
            if block.each.is_some() {
                outlines[existing.len() + index].cells = outlines[edges[index][0]].cells.clone();
            }
            let cells = outlines[existing.len() + index].cells.as_deref();
            self.check_block(block, cells)
                .map_err(|flaw| self.blame(index, flaw))?;
        }
        let total = outlines
            .iter()
            .map(Outline::count)
            .fold(0, u64::saturating_add);
        if total > limits::UNITS_PER_JOB {
            let message = format!(
                "the job would have {total} units, and the limit is {}",
                limits::UNITS_PER_JOB
            );
            return flaw("units", message, "split it into several jobs");
        }
        Ok(outlines.split_off(existing.len()))
    }

    fn blame(&self, index: usize, flaw: Flaw) -> Flaw {
        Flaw {
            block: Some(index),
            message: format!("unit `{}`: {}", self.units[index].id, flaw.message),
            ..flaw
        }
    }

    /// For each block, the positions in `all` of what it waits for, `each` first.
    fn edges(&self, all: &[Outline]) -> Result<Vec<Vec<usize>>, Flaw> {
        let first = all.len() - self.units.len();
        let mut positions = HashMap::with_capacity(all.len());
        for (position, outline) in all.iter().enumerate() {
            if positions.insert(&outline.id[..], position).is_some() {
                let twice = flaw(
                    "id",
                    "another unit of the job has this id",
                    "rename one of them",
                );
                return twice.map_err(|flaw| self.blame(position - first, flaw));
            }
        }
        let find = |field, id: &String| match positions.get(&id[..]) {
            Some(&position) => Ok(position),
            None => flaw(
                field,
                format!("`{field}` names `{id}`, which is no unit"),
                text::suggest(id, all.iter().map(|outline| &outline.id[..])),
            ),
        };
        let of_block = |(index, block): (usize, &Block)| {
            let each = block.each.iter().map(|id| find("each", id));
            let found: Result<_, _> = each
                .chain(block.needs.iter().map(|id| find("needs", id)))
                .collect();
            found.map_err(|flaw| self.blame(index, flaw))
        };
        self.units.iter().enumerate().map(of_block).collect()
    }

    /// The blocks in an order in which each comes after what it waits for.
    fn order(&self, edges: &[Vec<usize>], first: usize) -> Result<Vec<usize>, Flaw> {
        let within = |index: usize| {
            edges[index]
                .iter()
                .filter_map(|position| position.checked_sub(first))
        };
        let mut open: Vec<usize> = (0..edges.len())
            .map(|index| within(index).count())
            .collect();
        let mut dependants = vec![Vec::new(); edges.len()];
        (0..edges.len())
            .for_each(|index| within(index).for_each(|needed| dependants[needed].push(index)));
        let mut order: Vec<usize> = (0..edges.len()).filter(|&index| open[index] == 0).collect();
        let mut next = 0;
        while let Some(&index) = order.get(next) {
            for &dependant in &dependants[index] {
                open[dependant] -= 1;
                order.extend((open[dependant] == 0).then_some(dependant));
            }
            next += 1;
        }
        let Some(stuck) = open.iter().position(|&open| open > 0) else {
            return Ok(order);
        };
        // Following what waits for long enough ends inside a circle.
        let follow = |index: usize| {
            within(index)
                .find(|&needed| open[needed] > 0)
                .unwrap_or(index)
        };
        let start = (0..edges.len()).fold(stuck, |index, _| follow(index));
        let circle = std::iter::successors(Some(start), |&index| {
            Some(follow(index)).filter(|&next| next != start)
        });
        let names: Vec<&str> = circle
            .take(20)
            .chain([start])
            .map(|index| &self.units[index].id[..])
            .collect();
        flaw(
            "needs",
            format!("its needs form a circle: {}", names.join(" → ")),
            "remove one of these needs",
        )
        .map_err(|flaw| self.blame(start, flaw))
    }

    fn check_block(&self, block: &Block, cells: Option<&Cells>) -> Result<(), Flaw> {
        parsed("id", parse_name(&block.id))?;
        if let Some(own) = &block.cells {
            check_cells(own)?;
        }
        match &block.each {
            Some(_) if block.cells.is_some() => {
                return flaw(
                    "each",
                    "it has both `each` and a `matrix`",
                    "remove one: `each` brings its own cells",
                );
            }
            Some(id) if cells.is_none() => {
                return flaw(
                    "each",
                    format!("`{id}` has no cells"),
                    format!("write `needs: [{id}]` instead"),
                );
            }
            Some(id) if block.needs.contains(id) => {
                return flaw(
                    "needs",
                    format!("`{id}` is in both `each` and `needs`"),
                    "remove it from `needs`",
                );
            }
            _ => {}
        }
        if block.spec.stop_early.is_some() && cells.is_none() {
            return flaw(
                "stop_early",
                "`stop_early` compares cells, and it has none",
                "give it a `matrix`",
            );
        }
        block.spec.check(cells)?;
        block.spec.check_cap(self.max_gpus)
    }
}

impl Outline {
    /// How many units the entry stands for.
    pub fn count(&self) -> u64 {
        self.cells.as_ref().map_or(1, |cells| cells.count())
    }
}

fn check_cells(cells: &Cells) -> Result<(), Flaw> {
    let mut keys: Vec<&str> = cells.keys().collect();
    if let Some(key) = keys.iter().find(|key| !template::is_key(key)) {
        return flaw(
            "matrix",
            format!("`{key}` cannot be a parameter's name"),
            "use letters, digits, `_`, `-` and `.`",
        );
    }
    keys.sort_unstable();
    let is_ragged = cells
        .axes
        .iter()
        .any(|axis| axis.rows.iter().any(|row| row.len() != axis.keys.len()));
    if is_ragged || cells.count() == 0 || keys.windows(2).any(|pair| pair[0] == pair[1]) {
        return flaw(
            "matrix",
            "its matrix is malformed",
            "submit it with `muster`",
        );
    }
    let rows = || cells.axes.iter().map(|axis| axis.rows.iter());
    let longest: usize = rows()
        .map(|rows| rows.map(|row| to_json(row).len()).max().unwrap_or(0))
        .sum();
    if longest + to_json(&keys).len() > limits::UNIT_BYTES {
        return flaw(
            "matrix",
            "a cell's parameters exceed 64 KiB",
            "put long values in a file, and pass its name",
        );
    }
    match rows()
        .flatten()
        .flatten()
        .flatten()
        .any(|value| value.contains('\0'))
    {
        true => flaw(
            "matrix",
            "a program cannot be given a NUL character",
            "remove it",
        ),
        false => Ok(()),
    }
}

fn check_names(field: &'static str, text: &str, cells: Option<&Cells>) -> Result<(), Flaw> {
    let keys = || cells.into_iter().flat_map(Cells::keys);
    let Some(name) = template::names(text).find(|name| !keys().any(|key| key == *name)) else {
        return Ok(());
    };
    let escape = format!("write {{{{!{name}}}}} for the braces themselves");
    let remedy = match cells {
        Some(_) => format!(
            "{} ({escape})",
            text::suggest(name.trim_start_matches("matrix."), keys())
        ),
        None => format!("give the unit a `matrix` with that key, or {escape}"),
    };
    flaw(field, format!("{{{{{name}}}}} is not a parameter"), remedy)
}

fn check_label(field: &'static str, name: &str) -> Result<(), Flaw> {
    if name.trim().is_empty() || name.len() > limits::LABEL_BYTES || name.contains(char::is_control)
    {
        return flaw(
            field,
            format!("a name in `{field}` is empty, too long or not one line"),
            "use one line of up to 200 bytes",
        );
    }
    match template::names(name).next() {
        Some(key) => flaw(
            field,
            format!("`{field}` is the same for every cell, so it cannot hold {{{{{key}}}}}"),
            "write a unit for each value",
        ),
        None => Ok(()),
    }
}

fn check_command(command: &Command, cells: Option<&Cells>) -> Result<(), Flaw> {
    let words = match command {
        Command::Shell(script) => std::slice::from_ref(script),
        Command::Exec(words) => words,
    };
    if words.first().is_none_or(|first| first.trim().is_empty()) {
        return flaw("run", "it has no command", "add `run: COMMAND`");
    }
    words
        .iter()
        .try_for_each(|word| check_names("run", word, cells))?;
    for key in parsed("run", template::render(command, &Params::new()))?.arithmetic {
        let mut values = cells.into_iter().flat_map(|cells| cells.values(&key));
        if let Some(value) = values.find(|value| value.parse::<i64>().is_err()) {
            let message =
                format!("the shell would compute with {key}={value}, which is not a whole number");
            return flaw("run", message, "do the arithmetic in your program");
        }
    }
    Ok(())
}

impl Spec {
    /// Refuses a unit that asks for more GPUs than its job's `max_gpus`.
    pub fn check_cap(&self, max_gpus: Option<u32>) -> Result<(), Flaw> {
        let Some(cap) = max_gpus.filter(|&cap| cap < self.ask.gpus) else {
            return Ok(());
        };
        flaw(
            "gpus",
            format!(
                "it asks for {} GPUs, but `max_gpus` is {cap}",
                self.ask.gpus
            ),
            "raise the cap",
        )
    }

    fn check_secret(&self, name: &str) -> Result<(), Flaw> {
        // The text is not repeated, in case it is the secret itself.
        if !crate::ids::is_name(name) || name.contains('-') {
            let remedy = "give only names, as in `secrets: [HF_TOKEN]`, and set the values where the worker runs";
            return flaw(
                "secrets",
                "an entry of `secrets` is not a variable's name",
                remedy,
            );
        }
        if super::is_pool_variable(name) {
            return flaw(
                "secrets",
                format!("{name} may hold the pool's own credentials"),
                "use another name",
            );
        }
        match self.env.contains_key(name) {
            true => flaw(
                "secrets",
                format!("{name} is in both `env` and `secrets`"),
                "remove it from `env`, which is stored",
            ),
            false => Ok(()),
        }
    }

    /// Checks a unit's settings, and that each `{{name}}` in them is a key of `cells`.
    pub fn check(&self, cells: Option<&Cells>) -> Result<(), Flaw> {
        parsed("type", parse_name(&self.kind))?;
        check_command(&self.run, cells)?;
        for (name, value) in &self.env {
            if name.is_empty() || name.contains(['=', '\0']) {
                return flaw(
                    "env",
                    format!("{name:?} cannot be a variable's name"),
                    "rename it",
                );
            }
            if (name.starts_with("MUSTER_") && name != "MUSTER_SEED")
                || name == "CUDA_VISIBLE_DEVICES"
            {
                return flaw(
                    "env",
                    format!("{name} is set by the worker"),
                    "remove it; `gpus` asks for GPUs",
                );
            }
            check_names("env", value, cells)?;
        }
        self.secrets
            .iter()
            .try_for_each(|name| self.check_secret(name))?;
        self.locks
            .iter()
            .try_for_each(|name| check_label("locks", name))?;
        self.group
            .iter()
            .try_for_each(|name| check_label("group", name))?;
        for (field, patterns) in [("outputs", &self.outputs), ("bulky", &self.bulky)] {
            patterns
                .iter()
                .try_for_each(|pattern| check_names(field, pattern, cells))?;
            parsed(field, globs(patterns, &Params::new()))?;
        }
        if let Some(pattern) = &self.checkpoint {
            check_names("checkpoint", pattern, cells)?;
            let any_cell = template::names(pattern)
                .map(|name| (name.to_owned(), name.to_owned()))
                .collect();
            parsed("checkpoint", checkpoint_folder(pattern, &any_cell))?;
        }
        for (name, pattern) in &self.metrics {
            if let Err(error) = regex::bytes::Regex::new(pattern) {
                let cause = error
                    .to_string()
                    .lines()
                    .last()
                    .unwrap_or_default()
                    .replace("error: ", "");
                let remedy = r"write one such as 'loss: (\S+)', in single quotes";
                return flaw(
                    "metrics",
                    format!("`{name}` has no valid regular expression ({cause})"),
                    remedy,
                );
            }
        }
        self.ask
            .data
            .iter()
            .try_for_each(|name| parsed("data", parse_name(name)).map(drop))?;
        if self.ask.cpus == 0 {
            return flaw("cpus", "it asks for no cpu", "use 1 or more");
        }
        if self.ask.gpus == 0 && self.ask.requires.contains_key("gpu") {
            return flaw(
                "requires",
                "it requires a GPU model, but asks for no GPU",
                "add `gpus: 1`",
            );
        }
        if self.stop_early.as_ref().is_some_and(|rule| rule.eta < 2) {
            return flaw(
                "stop_early",
                "an `eta` below 2 stops nothing",
                "use 2 or more",
            );
        }
        match json_size(self) > limits::UNIT_BYTES as u64 {
            true => flaw(
                "run",
                "its command and settings exceed 64 KiB",
                "move the script into a file",
            ),
            false => Ok(()),
        }
    }
}
