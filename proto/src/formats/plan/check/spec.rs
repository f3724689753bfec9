//! Checks one unit's command and settings.

use std::collections::HashMap;
use std::sync::Arc;

use super::{CheckError, parsed, refuse};
use crate::formats::files::json_size;
use crate::formats::ids::parse_name;
use crate::formats::image;
use crate::formats::limits;
use crate::formats::plan::{
    Block, Cells, Command, Params, Spec, checkpoint_folder, globs, is_pool_variable, template,
};
use crate::util::text;

/// Refuses a `{{name}}` in `text` that is not a key of `cells`.
fn check_names(field: &'static str, text: &str, cells: Option<&Cells>) -> Result<(), CheckError> {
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
    refuse(field, format!("{{{{{name}}}}} is not a parameter"), remedy)
}

fn check_label(field: &'static str, name: &str) -> Result<(), CheckError> {
    if name.trim().is_empty() || name.len() > limits::LABEL_BYTES || name.contains(char::is_control)
    {
        return refuse(
            field,
            format!("a name in `{field}` is empty, too long or not one line"),
            "use one line of up to 200 bytes",
        );
    }
    match template::names(name).next() {
        Some(key) => refuse(
            field,
            format!("`{field}` is the same for every cell, so it cannot hold {{{{{key}}}}}"),
            "write a unit for each value",
        ),
        None => Ok(()),
    }
}

pub(super) fn check_command(command: &Command, cells: Option<&Cells>) -> Result<(), CheckError> {
    let words = match command {
        Command::Shell(script) => std::slice::from_ref(script),
        Command::Exec(words) => words,
    };
    if words.first().is_none_or(|first| first.trim().is_empty()) {
        return refuse("run", "it has no command", "add `run: COMMAND`");
    }
    if !words.iter().any(|word| word.contains("{{")) {
        return Ok(());
    }
    for word in words {
        check_names("run", word, cells)?;
    }
    for key in parsed("run", template::render(command, &Params::new()))?.arithmetic {
        let mut values = cells.into_iter().flat_map(|cells| cells.values(&key));
        if let Some(value) = values.find(|value| value.parse::<i64>().is_err()) {
            let message =
                format!("the shell would compute with {key}={value}, which is not a whole number");
            return refuse("run", message, "do the arithmetic in your program");
        }
    }
    Ok(())
}

/// The settings that units of a packed plan share and that have passed their checks, each with the size of its JSON.
#[derive(Default)]
pub(super) struct SoundSettings(HashMap<*const Spec, u64>);

impl SoundSettings {
    /// Checks an entry's command, and its settings unless an earlier entry had the same.
    pub(super) fn check(&mut self, block: &Block, cells: Option<&Cells>) -> Result<(), CheckError> {
        let Some(command) = &block.own_command else {
            return block.spec.check(cells);
        };
        let settings = Arc::as_ptr(&block.spec);
        let size = self.0.get(&settings).map(|size| size + json_size(command));
        if size.is_some_and(|size| size <= limits::UNIT_BYTES as u64) {
            return check_command(command, cells);
        }
        block.with_command(&block.spec).check(cells)?;
        self.0.insert(settings, json_size(&block.spec));
        Ok(())
    }
}

impl Spec {
    /// Refuses a unit that asks for more GPUs than its job's `max_gpus`.
    pub fn check_cap(&self, max_gpus: Option<u32>) -> Result<(), CheckError> {
        let Some(cap) = max_gpus.filter(|&cap| cap < self.ask.total_gpus()) else {
            return Ok(());
        };
        refuse(
            "gpus",
            format!(
                "it asks for {} GPUs, but `max_gpus` is {cap}",
                self.ask.total_gpus()
            ),
            "raise the cap",
        )
    }

    fn check_secret(&self, name: &str) -> Result<(), CheckError> {
        // The text is not repeated, in case it is the secret itself.
        if !crate::formats::ids::is_name(name) || name.contains('-') {
            let remedy = "give only names, as in `secrets: [HF_TOKEN]`, and set the values with `muster secret set`, or where the worker runs";
            return refuse(
                "secrets",
                "an entry of `secrets` is not a variable's name",
                remedy,
            );
        }
        if is_pool_variable(name) {
            return refuse(
                "secrets",
                format!("{name} may hold the pool's own credentials"),
                "use another name",
            );
        }
        if self.env.contains_key(name) {
            return refuse(
                "secrets",
                format!("{name} is in both `env` and `secrets`"),
                "remove it from `env`, which is stored",
            );
        }
        Ok(())
    }

    /// Checks a unit's settings, and that each `{{name}}` in them is a key of `cells`.
    pub fn check(&self, cells: Option<&Cells>) -> Result<(), CheckError> {
        parsed("type", parse_name(&self.kind))?;
        check_command(&self.run, cells)?;
        for (name, value) in &self.env {
            check_variable_name(name)?;
            check_names("env", value, cells)?;
        }
        for name in &self.secrets {
            self.check_secret(name)?;
        }
        for name in &self.locks {
            check_label("locks", name)?;
        }
        if let Some(name) = &self.group {
            check_label("group", name)?;
        }
        self.check_paths(cells)?;
        for (name, pattern) in &self.metrics {
            check_metric_pattern(name, pattern)?;
        }
        self.check_resources()?;
        self.check_nodes()?;
        if self.stop_early.as_ref().is_some_and(|rule| rule.eta < 2) {
            return refuse(
                "stop_early",
                "an `eta` below 2 stops nothing",
                "use 2 or more",
            );
        }
        if json_size(self) > limits::UNIT_BYTES as u64 {
            return refuse(
                "run",
                "its command and settings exceed 64 KiB",
                "move the script into a file",
            );
        }
        Ok(())
    }

    fn check_paths(&self, cells: Option<&Cells>) -> Result<(), CheckError> {
        for (field, patterns) in [("outputs", &self.outputs), ("bulky", &self.bulky)] {
            for pattern in patterns {
                check_names(field, pattern, cells)?;
            }
            parsed(field, globs(patterns, &Params::new()))?;
        }
        if let Some(pattern) = &self.checkpoint {
            check_names("checkpoint", pattern, cells)?;
            let any_cell = template::names(pattern)
                .map(|name| (name.to_owned(), name.to_owned()))
                .collect();
            parsed("checkpoint", checkpoint_folder(pattern, &any_cell))?;
        }
        Ok(())
    }

    fn check_nodes(&self) -> Result<(), CheckError> {
        if !(1..=limits::NODES).contains(&self.ask.nodes) {
            let message = format!("it asks for {} nodes", self.ask.nodes);
            return refuse("nodes", message, format!("use 1 to {}", limits::NODES));
        }
        let (message, remedy) = if !self.ask.is_multi_node() {
            return Ok(());
        } else if self.interactive {
            (
                "an interactive unit has one terminal, and so one node",
                "remove `nodes`; `muster exec --node` reaches each node of a running unit",
            )
        } else if self.role.is_some() {
            ("an agent's turn has one node", "remove `nodes`")
        } else if self.wandb.is_some() {
            (
                "each node would start the run of a W&B sweep's cell",
                "remove `nodes`, or write the sweep as a plan with a `matrix`",
            )
        } else {
            return Ok(());
        };
        refuse("nodes", message, remedy)
    }

    fn check_resources(&self) -> Result<(), CheckError> {
        if let Some(fault) = self.image.as_deref().and_then(image::fault_of_name) {
            return refuse(
                "image",
                fault,
                "write it as in pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime or /images/train.sif",
            );
        }
        if self.image.is_some() && self.role.is_some() {
            return refuse(
                "image",
                "an agent's turn cannot run in a container",
                "remove `image` from this unit",
            );
        }
        for name in &self.ask.data {
            parsed("data", parse_name(name))?;
        }
        if self.ask.cpus == 0 {
            return refuse("cpus", "it asks for no cpu", "use 1 or more");
        }
        if self.ask.gpus == 0 && self.ask.requires.contains_key("gpu") {
            return refuse(
                "requires",
                "it requires a GPU model, but asks for no GPU",
                "add `gpus: 1`",
            );
        }
        Ok(())
    }
}

fn check_variable_name(name: &str) -> Result<(), CheckError> {
    if name.is_empty() || name.contains(['=', '\0']) {
        return refuse(
            "env",
            format!("{name:?} cannot be a variable's name"),
            "rename it",
        );
    }
    if (name.starts_with("MUSTER_") && name != "MUSTER_SEED") || name == "CUDA_VISIBLE_DEVICES" {
        return refuse(
            "env",
            format!("{name} is set by the worker"),
            "remove it; `gpus` asks for GPUs",
        );
    }
    Ok(())
}

fn check_metric_pattern(name: &str, pattern: &str) -> Result<(), CheckError> {
    let Err(error) = regex::bytes::Regex::new(pattern) else {
        return Ok(());
    };
    let explanation = error.to_string();
    let cause = explanation
        .lines()
        .last()
        .unwrap_or_default()
        .replace("error: ", "");
    refuse(
        "metrics",
        format!("`{name}` has no valid regular expression ({cause})"),
        r"write one such as 'loss: (\S+)', in single quotes",
    )
}
