//! Parses a command that starts a Hydra app. It separates the launcher, such as `uv run -m pkg.app`, from the app's
//! options and overrides.

use std::fmt;

use super::{SweeperParameters, values};
use crate::formats::plan::template;
use crate::readers::inline;

/// The options of Hydra that take the next word as their value.
const OPTIONS_WITH_A_VALUE: &[&str] = &[
    "--config-name",
    "-cn",
    "--config-path",
    "-cp",
    "--config-dir",
    "-cd",
    "--cfg",
    "-c",
    "--package",
    "-p",
];

/// The key under which a Hydra config lists what to sweep.
pub const SWEEPER_PARAMETERS: &str = "hydra.sweeper.params";

/// One of Hydra's overrides: `target=value`, where the target may begin with `+`, `++` or `~`.
#[derive(Clone, Debug)]
pub struct Override {
    pub target: String,
    /// The value with Hydra's own quoting, because the app parses it again.
    pub value: String,
}

impl Override {
    fn parse(word: &str) -> Option<Override> {
        let (target, value) = match word.split_once('=') {
            Some(parts) => parts,
            None if word.starts_with('~') && !word.starts_with("~/") => (word, ""),
            None => return None,
        };
        let is_target = !target.starts_with('-') && template::is_key(target);
        is_target.then(|| Override {
            target: target.to_owned(),
            value: value.to_owned(),
        })
    }

    /// The target without its `+` or `~`.
    pub fn key(&self) -> &str {
        self.target.trim_start_matches(['+', '~'])
    }

    /// The key without its `@package`.
    pub fn group(&self) -> &str {
        self.key().split('@').next().unwrap_or_default()
    }

    pub fn deletes(&self) -> bool {
        self.target.starts_with('~')
    }

    /// Whether it stands for several runs.
    pub fn sweeps(&self) -> bool {
        !self.deletes() && self.sweeper_parameter().is_none() && values::is_sweep(&self.value)
    }

    /// The entry of `hydra.sweeper.params` that it changes, which is empty if it changes them all.
    pub fn sweeper_parameter(&self) -> Option<&str> {
        let rest = self.key().strip_prefix(SWEEPER_PARAMETERS)?;
        if rest.is_empty() {
            Some(rest)
        } else {
            rest.strip_prefix('.')
        }
    }

    pub fn adds_sweeper_parameters(&self) -> bool {
        self.sweeper_parameter().is_some() && !self.deletes() && self.value != "null"
    }
}

impl fmt::Display for Override {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.deletes() && self.value.is_empty() {
            return f.write_str(&self.target);
        }
        write!(f, "{}={}", self.target, self.value)
    }
}

#[derive(Clone, Debug)]
enum Argument {
    Override(Override),
    Other(String),
}

/// A command that starts a Hydra app, less its `--multirun`.
#[derive(Clone, Debug)]
pub struct CommandLine {
    /// The words up to and including the app's script, module or program.
    launcher: Vec<String>,
    arguments: Vec<Argument>,
    pub has_multirun_flag: bool,
}

impl CommandLine {
    pub fn parse(words: &[String]) -> CommandLine {
        let (launcher, rest) = words.split_at(first_argument(words));
        let mut arguments = Vec::new();
        let mut has_multirun_flag = false;
        for (at, word) in rest.iter().enumerate() {
            // Hydra takes no plain words, so an `-m` before one belongs to a launcher that is a script.
            let names_a_module =
                word == "-m" && rest.get(at + 1).is_some_and(|next| is_plain(next));
            if is_multirun_flag(word) && !names_a_module {
                has_multirun_flag = true;
                continue;
            }
            arguments.push(
                Override::parse(word)
                    .map_or_else(|| Argument::Other(word.clone()), Argument::Override),
            );
        }
        CommandLine {
            launcher: launcher.to_vec(),
            arguments,
            has_multirun_flag,
        }
    }

    /// The script, module or program that is the app.
    pub fn program(&self) -> &str {
        let last = self.launcher.last().map_or("", String::as_str);
        last.strip_prefix("-m").unwrap_or(last)
    }

    /// The value of one of Hydra's options, by its long and its short name.
    pub fn option(&self, names: [&str; 2]) -> Option<String> {
        let words: Vec<String> = self.arguments.iter().map(Argument::word).collect();
        let value_at = |at: usize| match words[at].split_once('=') {
            Some((name, value)) if names.contains(&name) => Some(value.to_owned()),
            None if names.contains(&words[at].as_str()) => words.get(at + 1).cloned(),
            _ => None,
        };
        (0..words.len()).rev().find_map(value_at)
    }

    pub fn overrides(&self) -> impl DoubleEndedIterator<Item = &Override> {
        self.arguments.iter().filter_map(|argument| match argument {
            Argument::Override(it) => Some(it),
            Argument::Other(_) => None,
        })
    }

    pub fn overrides_mut(&mut self) -> impl Iterator<Item = &mut Override> {
        self.arguments
            .iter_mut()
            .filter_map(|argument| match argument {
                Argument::Override(it) => Some(it),
                Argument::Other(_) => None,
            })
    }

    /// The text that the command line gives to a key, without its quotes.
    pub fn value_of(&self, key: &str) -> Option<String> {
        let last = self
            .overrides()
            .rfind(|it| it.key() == key && !it.deletes())?;
        Some(inline::unquote(&last.value))
    }

    /// Gives a key this value, in place of any that it has.
    pub fn set(&mut self, target: &str, value: &str) {
        let new = Override {
            target: target.to_owned(),
            value: value.to_owned(),
        };
        // Hydra accepts overrides only in one unbroken row.
        let after_last = self
            .arguments
            .iter()
            .rposition(Argument::is_override)
            .map(|at| at + 1);
        let place = after_last.unwrap_or(self.arguments.len());
        let mut later = self.arguments.split_off(place);
        self.arguments
            .retain(|it| !matches!(it, Argument::Override(old) if old.key() == new.key()));
        self.arguments.push(Argument::Override(new));
        self.arguments.append(&mut later);
    }

    /// Puts the sweeper's parameters before the overrides. As in Hydra, an override that repeats a
    /// target replaces its values, but the target keeps its first place in the order of the cells.
    pub fn merge(&mut self, parameters: SweeperParameters) {
        let mut merged: Vec<Override> = parameters
            .into_iter()
            .map(|(target, value)| Override { target, value })
            .collect();
        let from_parameters = merged.len();
        for own in self
            .overrides()
            .filter(|it| it.sweeper_parameter().is_none())
        {
            let same_parameter = merged[..from_parameters]
                .iter()
                .position(|it| it.key() == own.key());
            match same_parameter.or_else(|| merged.iter().position(|it| it.target == own.target)) {
                Some(at) => merged[at] = own.clone(),
                None => merged.push(own.clone()),
            }
        }
        let place = self
            .arguments
            .iter()
            .position(Argument::is_override)
            .unwrap_or(self.arguments.len());
        self.arguments.retain(|argument| !argument.is_override());
        self.arguments
            .splice(place..place, merged.into_iter().map(Argument::Override));
    }

    pub fn words(&self) -> Vec<String> {
        self.launcher
            .iter()
            .cloned()
            .chain(self.arguments.iter().map(Argument::word))
            .collect()
    }
}

impl Argument {
    fn is_override(&self) -> bool {
        matches!(self, Argument::Override(_))
    }

    fn word(&self) -> String {
        match self {
            Argument::Override(it) => it.to_string(),
            Argument::Other(word) => word.clone(),
        }
    }
}

/// Python's argparse also accepts the beginning of a long option.
fn is_multirun_flag(word: &str) -> bool {
    word == "-m" || (word.starts_with("--mu") && "--multirun".starts_with(word))
}

/// Neither an option nor an override.
fn is_plain(word: &str) -> bool {
    !word.starts_with('-') && Override::parse(word).is_none()
}

/// The position of the app's first argument.
///
/// No launcher is known by name. The app is the Python script if there is one, and otherwise the last
/// plain word before the overrides, because everything that Hydra accepts is an option or an override.
fn first_argument(words: &[String]) -> usize {
    let first_override = first_override(words).unwrap_or(words.len());
    let is_script = |word: &String| word.ends_with(".py") && is_plain(word);
    let program = words[..first_override]
        .iter()
        .rposition(is_script)
        .or_else(|| words.iter().position(is_script))
        .or_else(|| (0..first_override).rfind(|&at| may_be_the_app(words, at)));
    program.map_or(words.len().min(1), |at| at + 1)
}

fn may_be_the_app(words: &[String], at: usize) -> bool {
    let is_value_for_hydra = at > 0 && OPTIONS_WITH_A_VALUE.contains(&words[at - 1].as_str());
    let is_joined_module = words[at].len() > 2 && words[at].starts_with("-m");
    (is_plain(&words[at]) && !is_value_for_hydra) || is_joined_module
}

/// The first `key=value` that is neither a variable of `env` nor the value of a launcher's option.
fn first_override(words: &[String]) -> Option<usize> {
    let last_program = (0..words.len())
        .rfind(|&at| may_be_the_app(words, at))
        .unwrap_or(0);
    let mut is_after_env = true;
    for (at, word) in words.iter().enumerate() {
        let previous = if at == 0 { "" } else { words[at - 1].as_str() };
        let follows_an_option =
            previous.starts_with('-') && !previous.contains('=') && !is_multirun_flag(previous);
        let is_launchers = is_after_env || (follows_an_option && at < last_program);
        if Override::parse(word).is_some() && !is_launchers {
            return Some(at);
        }
        let is_variable_to_unset = is_after_env && previous == "-u";
        if is_plain(word) && !is_variable_to_unset {
            is_after_env = word.rsplit('/').next() == Some("env");
        }
    }
    None
}
