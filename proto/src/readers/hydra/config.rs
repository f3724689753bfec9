//! Merges a Hydra app's config files with its command line, to find Hydra's own settings, such as
//! `hydra.sweeper.params`.

use std::collections::BTreeSet;

use super::app::{self, App};
use super::command_line::{CommandLine, SWEEPER_PARAMETERS};
use super::defaults::{self, Layer};
use super::{Files, SweeperParameters, join, pattern};
use crate::readers::document::{Node, Value};
use crate::readers::inline::{split, unquote};
use crate::readers::{PlanError, Result};

/// The config files of an app, in the order in which Hydra merges them.
pub struct Config {
    folders: Vec<String>,
    layers: Vec<Layer>,
    /// The option that was chosen for `hydra/sweeper`.
    sweeper: Option<String>,
}

impl Config {
    /// Reads the app's config files. It gives nothing if the primary config is neither a file that
    /// can be read nor stored by the app's code.
    pub fn compose(app: &App, line: &CommandLine, files: &dyn Files) -> Option<Config> {
        let mut folders = app.folders.clone();
        let primary = match &app.config_name {
            Some(name) => match defaults::load(&folders, name, files) {
                Some(file) => file,
                None if app::is_stored_without_a_sweep(name, files) => {
                    defaults::ConfigFile::empty()
                }
                None => return None,
            },
            None => defaults::ConfigFile::empty(),
        };
        let search_path: Vec<String> = match line.value_of("hydra.searchpath") {
            Some(list) => split(list.trim_matches(['[', ']']))
                .into_iter()
                .map(|it| unquote(it.trim()))
                .collect(),
            None => {
                let entries = primary
                    .root
                    .get("hydra")
                    .and_then(|hydra| hydra.get("searchpath"));
                entries
                    .map_or(&[][..], Node::items)
                    .iter()
                    .map(Node::to_param)
                    .collect()
            }
        };
        folders.extend(
            search_path
                .iter()
                .filter_map(|entry| app::search_folder(entry, files)),
        );
        let primary_name = app.config_name.as_deref().unwrap_or_default();
        let (layers, mut chosen) = defaults::follow(primary, primary_name, &folders, line, files);
        let sweeper = chosen
            .remove("hydra/sweeper")
            .and_then(|mut options| options.pop());
        Some(Config {
            folders,
            layers,
            sweeper,
        })
    }

    /// The text at a dotted key, from the last file that gives it.
    pub fn text(&self, key: &str) -> Option<String> {
        let node = self.layers.iter().rev().find_map(|layer| layer.get(key))?;
        (!node.is_null()).then(|| node.to_param())
    }

    /// The options of a config group, in the order of their names.
    pub fn choices(&self, group: &str, files: &dyn Files) -> Vec<String> {
        let mut options: BTreeSet<String> = app::stored_options(Some(group), files)
            .into_iter()
            .collect();
        for folder in &self.folders {
            let names = files.list(&join(folder, group));
            options.extend(
                names
                    .iter()
                    .filter_map(|name| name.strip_suffix(".yaml"))
                    .map(str::to_owned),
            );
        }
        options.into_iter().collect()
    }

    /// The name of the sweeper, if it is a plugin such as Optuna's, which chooses the runs itself.
    pub fn sweeper_plugin(&self) -> Option<&str> {
        let name = self.sweeper.as_deref()?;
        let is_plugin = ["optuna", "ax", "nevergrad"].contains(&name)
            || self
                .text("hydra.sweeper._target_")
                .is_some_and(|class| !class.ends_with("BasicSweeper"));
        is_plugin.then_some(name)
    }
}

/// `hydra.sweeper.params` from the config files, as the command line has changed it.
pub fn sweeper_parameters(config: Option<&Config>, line: &CommandLine) -> SweeperParameters {
    let mut parameters = SweeperParameters::new();
    for node in config
        .iter()
        .flat_map(|config| &config.layers)
        .filter_map(|it| it.get(SWEEPER_PARAMETERS))
    {
        match &node.value {
            Value::Map(fields) => {
                parameters.extend(fields.iter().map(|it| (it.key.clone(), entry(&it.node))))
            }
            _ => parameters.clear(),
        }
    }
    for change in line.overrides() {
        match change.sweeper_parameter() {
            None => {}
            Some("") if !change.adds_sweeper_parameters() => parameters.clear(),
            Some("") => parameters.extend(dictionary(&change.value)),
            Some(key) if change.deletes() => drop(parameters.shift_remove(key)),
            Some(key) => drop(parameters.insert(key.to_owned(), unquote(&change.value))),
        }
    }
    parameters
}

/// Fills in each `${other.key}` of the parameters, as Hydra does before it looks for commas in them.
pub fn interpolate(
    parameters: &mut SweeperParameters,
    config: Option<&Config>,
    line: &CommandLine,
) -> Result<()> {
    /// A longer chain of references is taken to be a circle.
    const MOST_REFERENCES: usize = 100;
    let reference = pattern(r"(?:^|[^\\])(\$\{([\w.-]+)\})");
    let is_replaced = |target: &str| {
        line.overrides()
            .any(|it| it.key() == target.trim_start_matches('+'))
    };
    for (target, value) in parameters
        .iter_mut()
        .filter(|(target, _)| !is_replaced(target))
    {
        for round in 0.. {
            let Some(found) = reference.captures(value) else {
                break;
            };
            let key = &found[2];
            let known = line
                .value_of(key)
                .or_else(|| config?.text(key))
                .filter(|_| round < MOST_REFERENCES);
            let Some(text) = known else {
                let message = format!(
                    "`{target}` in `{SWEEPER_PARAMETERS}` refers to `{key}`, whose value was not found"
                );
                return Err(PlanError::new(
                    0,
                    message,
                    format!("list its values on the command line, as in {target}=a,b"),
                ));
            };
            let place = found.get(1).map_or(0..0, |whole| whole.range());
            value.replace_range(place, &text);
        }
        *value = value.replace("\\${", "${");
    }
    Ok(())
}

fn entry(node: &Node) -> String {
    if node.is_null() {
        "null".to_owned()
    } else {
        node.to_param().trim().to_owned()
    }
}

/// The entries of `{a: "1,2", b: 3}`.
fn dictionary(text: &str) -> Vec<(String, String)> {
    let inside = text
        .trim()
        .strip_prefix('{')
        .and_then(|rest| rest.strip_suffix('}'))
        .unwrap_or_default();
    let pairs = split(inside)
        .into_iter()
        .filter_map(|pair| pair.split_once(':'));
    pairs
        .map(|(key, value)| (unquote(key.trim()), unquote(value.trim())))
        .collect()
}
