//! Follows Hydra's defaults lists, to learn which config files count and where each one's keys go.
//!
//! Like Hydra, it walks the lists from their ends, and the first choice that it meets for a group wins.
//! A config that is not a file, such as one of a plugin, is passed over.

use std::collections::HashMap;

use super::command_line::CommandLine;
use super::{Files, join, parent, pattern};
use crate::readers::document::{self, Node, Value};
use crate::readers::inline::{split, unquote};

/// Configs that include each other would otherwise be followed for ever.
const MOST_FILES: usize = 1000;

/// The groups of Hydra's own defaults list that can decide what is swept and where it is written.
const HYDRA_GROUPS: [&str; 3] = ["hydra/output", "hydra/sweeper", "hydra/env"];

/// The options that were chosen, by `group` or `group@package`.
pub type Chosen = HashMap<String, Vec<String>>;

pub struct ConfigFile {
    pub root: Node,
    /// What its `# @package` line says.
    package: Option<String>,
}

impl ConfigFile {
    pub fn empty() -> ConfigFile {
        ConfigFile {
            root: Node::map::<String>([]),
            package: None,
        }
    }
}

/// The content of one file, and the dotted key under which it is merged.
pub struct Layer {
    package: String,
    root: Node,
}

impl Layer {
    pub fn get(&self, key: &str) -> Option<&Node> {
        let mut parts = key.split('.');
        for part in self.package.split('.').filter(|part| !part.is_empty()) {
            if parts.next() != Some(part) {
                return None;
            }
        }
        parts.try_fold(&self.root, |node, part| node.get(part))
    }
}

/// Where an entry of a defaults list stands.
#[derive(Clone, Default)]
struct Place {
    /// The config group, from the top of the search path.
    group: String,
    /// The package that the config gets unless it names its own.
    package: String,
    /// The entry has an `@package`, which also beats the config's own.
    has_explicit_package: bool,
}

impl Place {
    /// The place of `group` or `group@package` in the list of a config that is at `self`.
    fn below(&self, entry: &str) -> Place {
        let (group, explicit) = entry
            .split_once('@')
            .map_or((entry, None), |(group, it)| (group, Some(it)));
        let implied = group.trim_start_matches('/').replace('/', ".");
        Place {
            group: join(&self.group, group).trim_start_matches('/').to_owned(),
            package: package_below(&self.package, explicit.unwrap_or(&implied)),
            has_explicit_package: explicit.is_some(),
        }
    }

    /// The name by which an override chooses its option.
    fn key(&self) -> String {
        if self.package == self.group.replace('/', ".") {
            return self.group.clone();
        }
        format!("{}@{}", self.group, self.package)
    }
}

enum Step {
    /// The options of a group, unless others were chosen.
    Choose(Place, Vec<String>),
    Open(Place, String),
    Merge(Layer),
}

/// Reads a config from the first folder that has it.
pub fn load(folders: &[String], name: &str, files: &dyn Files) -> Option<ConfigFile> {
    let name = format!("{}.yaml", name.trim_end_matches(".yaml"));
    let text = folders
        .iter()
        .find_map(|folder| files.read(&join(folder, &name)))?;
    let is_comment = |line: &&str| line.trim().is_empty() || line.trim_start().starts_with('#');
    let header: Vec<&str> = text
        .trim_start_matches('\u{feff}')
        .lines()
        .take_while(is_comment)
        .collect();
    let directive = pattern(r"^\s*#\s*@package\s+(\S+)");
    let package = header
        .iter()
        .find_map(|line| Some(directive.captures(line)?[1].to_owned()));
    if header.len() == text.lines().count() {
        return Some(ConfigFile {
            package,
            ..ConfigFile::empty()
        });
    }
    Some(ConfigFile {
        root: document::parse(text.as_bytes(), false).ok()?,
        package,
    })
}

/// The layers in the order in which they are merged, and the options that overrides chose.
pub fn follow(
    primary: ConfigFile,
    primary_name: &str,
    folders: &[String],
    line: &CommandLine,
    files: &dyn Files,
) -> (Vec<Layer>, Chosen) {
    let top = Place::default();
    let mut chosen = Chosen::new();
    let mut appended = Vec::new();
    for change in line.overrides() {
        // Hydra reads its own settings before it has chosen among the options of a swept group.
        let options = if change.deletes() || change.sweeps() {
            Vec::new()
        } else {
            listed(&change.value)
        };
        let place = top.below(change.key());
        if change.target.starts_with('+') {
            appended.push(Step::Choose(place.clone(), options.clone()));
        }
        chosen.insert(place.key(), options);
    }
    let mut steps: Vec<Step> = HYDRA_GROUPS
        .map(|group| Step::Choose(top.below(group), Vec::new()))
        .into();
    steps.extend(entries(
        primary,
        top.below(parent(primary_name)),
        &mut chosen,
    ));
    steps.extend(appended);

    let mut layers = Vec::new();
    let mut opened = 0;
    while let Some(step) = steps.pop() {
        match step {
            Step::Merge(layer) => layers.push(layer),
            Step::Choose(place, default) => {
                let options = chosen.get(&place.key()).cloned().unwrap_or(default);
                steps.extend(
                    options
                        .into_iter()
                        .map(|option| Step::Open(place.clone(), option)),
                );
            }
            Step::Open(..) if opened == MOST_FILES => {}
            Step::Open(place, name) => {
                opened += 1;
                if let Some(file) = load(folders, &join(&place.group, &name), files) {
                    steps.extend(entries(file, place, &mut chosen));
                }
            }
        }
    }
    layers.reverse();
    (layers, chosen)
}

/// The steps of one file's defaults list, its own content among them. Its overrides go into `chosen`.
fn entries(file: ConfigFile, mut place: Place, chosen: &mut Chosen) -> Vec<Step> {
    if let Some(package) = file
        .package
        .filter(|it| !place.has_explicit_package && it != "_group_")
    {
        place.package = package_below("", &package);
    }
    let mut steps = Vec::new();
    let mut own_position = None;
    for entry in file.root.get("defaults").map_or(&[][..], Node::items) {
        match &entry.value {
            Value::Text { text, .. } if text == "_self_" => own_position = Some(steps.len()),
            Value::Text { text, .. } => {
                let (path, package) = text.split_at(text.find('@').unwrap_or(text.len()));
                let (group, name) = path.split_at(path.rfind('/').map_or(0, |at| at + 1));
                steps.push(Step::Open(
                    place.below(&format!("{group}{package}")),
                    name.to_owned(),
                ));
            }
            Value::Map(fields) => {
                for field in fields {
                    let keywords: Vec<&str> = field.key.split_whitespace().collect();
                    let below = place.below(keywords.last().unwrap_or(&""));
                    let options = field.node.items().iter().map(Node::to_param).collect();
                    if keywords.contains(&"override") {
                        chosen.entry(below.key()).or_insert(options);
                    } else {
                        steps.push(Step::Choose(below, options));
                    }
                }
            }
            Value::List(_) => {}
        }
    }
    let own = Step::Merge(Layer {
        package: place.package,
        root: file.root,
    });
    steps.insert(own_position.unwrap_or(steps.len()), own);
    steps
}

/// The package `inner` as seen from the package `outer`.
fn package_below(outer: &str, inner: &str) -> String {
    let mut parts = Vec::new();
    for part in outer.split('.').chain(inner.split('.')) {
        match part {
            "" | "_here_" => {}
            "_global_" => parts.clear(),
            _ => parts.push(part),
        }
    }
    parts.join(".")
}

/// The options that an override's value names: one, or a list.
fn listed(value: &str) -> Vec<String> {
    let inside = value
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
        .unwrap_or(value);
    split(inside)
        .into_iter()
        .map(|option| unquote(option.trim()))
        .collect()
}
