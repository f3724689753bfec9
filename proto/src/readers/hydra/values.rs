//! Expands a Hydra override that sweeps into its values. It reads `a,b`, `range`, `choice`, `glob`, and the
//! functions that wrap them.

use globset::Glob;

use super::app::HOW_TO_NAME_CONFIG;
use crate::formats::limits;
use crate::readers::inline::{split, unquote};
use crate::readers::range;
use crate::util::text;

/// Gives the options of a config group in order, or nothing if the app's configuration was not found.
pub type Choices<'a> = dyn Fn(&str) -> Option<Vec<String>> + 'a;

/// `name(a, b, key=c)`, in Hydra's grammar or in Python's.
pub struct Call<'a> {
    pub name: &'a str,
    pub positional: Vec<&'a str>,
    named: Vec<(&'a str, &'a str)>,
}

impl<'a> Call<'a> {
    fn parse(text: &'a str) -> Option<Call<'a>> {
        let (name, inside) = text.trim().strip_suffix(')')?.split_once('(')?;
        let is_too_deep =
            inside.matches('(').count() > limits::PLAN_DEPTH && name.trim() != "choice";
        (!is_too_deep).then(|| Call::of(name.trim(), inside))
    }

    /// From the text between the parentheses.
    pub fn of(name: &'a str, inside: &'a str) -> Call<'a> {
        let mut call = Call {
            name,
            positional: Vec::new(),
            named: Vec::new(),
        };
        for argument in split(inside)
            .into_iter()
            .map(str::trim)
            .filter(|it| !it.is_empty())
        {
            match argument
                .split_once('=')
                .filter(|(key, _)| crate::formats::ids::is_name(key.trim()))
            {
                Some((key, value)) => call.named.push((key.trim(), value.trim())),
                None => call.positional.push(argument),
            }
        }
        call
    }

    pub fn named(&self, name: &str) -> Option<&'a str> {
        self.named
            .iter()
            .find(|(key, _)| *key == name)
            .map(|(_, value)| *value)
    }

    /// An argument that may be given by its name or at its position.
    pub fn argument(&self, name: &str, position: usize) -> Option<&'a str> {
        self.named(name)
            .or_else(|| self.positional.get(position).copied())
    }

    /// What a cast, `sort`, `shuffle` or `tag` is applied to.
    fn operand(&self) -> Option<String> {
        let named = self
            .named("sweep")
            .or(self.named("value"))
            .map(str::to_owned);
        match self.name {
            "tag" => named.or_else(|| self.positional.last().map(|last| (*last).to_owned())),
            "int" | "float" | "str" | "bool" | "sort" | "shuffle" => {
                named.or(Some(self.positional.join(",")))
            }
            _ => None,
        }
    }
}

/// Whether `value` stands for several runs.
pub fn is_sweep(value: &str) -> bool {
    if split(value).len() > 1 {
        return true;
    }
    let Some(call) = Call::parse(value) else {
        return false;
    };
    matches!(call.name, "range" | "choice" | "glob" | "interval")
        || call.operand().is_some_and(|it| is_sweep(&it))
}

/// The values of a sweep over `group`, each as the app will parse it. Errors are `cause: remedy`.
pub fn expand(value: &str, group: &str, choices: &Choices) -> Result<Vec<String>, String> {
    let listed: Vec<&str> = split(value).into_iter().map(str::trim).collect();
    let Some(call) = Call::parse(value).filter(|_| listed.len() == 1) else {
        return Ok(listed.into_iter().map(str::to_owned).collect());
    };
    let operand = || expand(&call.operand().unwrap_or_default(), group, choices);
    match call.name {
        "range" => range::expand(
            &range::call(value)
                .map(|(_, bounds)| bounds)
                .unwrap_or_default(),
        ),
        "choice" if call.positional.is_empty() => {
            Err("`choice` has no values: list at least one".to_owned())
        }
        "choice" => Ok(call.positional.iter().map(|it| (*it).to_owned()).collect()),
        "glob" => glob(&call, group, choices),
        "interval" => Err(
            "Hydra's `interval` needs a sweeper that draws values: write range(start,stop,step), \
                           or draw with -m 'KEY=uniform(a,b)' --count N"
                .to_owned(),
        ),
        "sort" => Ok(sorted(
            operand()?,
            call.named("reverse")
                .is_some_and(|it| it.eq_ignore_ascii_case("true")),
        )),
        // Any order is a shuffled one, and this one gives a cell the same number in every job.
        "shuffle" | "tag" => operand(),
        cast => Ok(operand()?
            .iter()
            .map(|value| format!("{cast}({value})"))
            .collect()),
    }
}

fn sorted(mut values: Vec<String>, is_reversed: bool) -> Vec<String> {
    let number = |text: &str| text.replace('_', "").parse::<f64>().ok();
    if values.iter().all(|value| number(value).is_some()) {
        values.sort_by(|one, other| {
            number(one)
                .unwrap_or(0.0)
                .total_cmp(&number(other).unwrap_or(0.0))
        });
    } else {
        values.sort_by_key(|value| unquote(value));
    }
    if is_reversed {
        values.reverse();
    }
    values
}

fn glob(call: &Call, group: &str, choices: &Choices) -> Result<Vec<String>, String> {
    let Some(options) = choices(group) else {
        return Err(format!(
            "`glob` is not supported where the app's configuration is not found: {HOW_TO_NAME_CONFIG}, \
             or list the values, as in {group}=a,b"
        ));
    };
    if options.is_empty() {
        return Err(format!(
            "the config group `{group}` has no files in the snapshot: check its name, and that .gitignore \
             and .musterignore do not exclude it"
        ));
    }
    let included = patterns(call.argument("include", 0))?;
    let excluded = patterns(call.argument("exclude", 1))?;
    let matches =
        |globs: &[globset::GlobMatcher], name: &str| globs.iter().any(|glob| glob.is_match(name));
    let chosen: Vec<String> = options
        .iter()
        .filter(|name| matches(&included, name) && !matches(&excluded, name))
        .cloned()
        .collect();
    if chosen.is_empty() {
        return Err(format!(
            "no option of `{group}` matches: choose among {}",
            text::some_of(&options, 10)
        ));
    }
    Ok(chosen)
}

/// One pattern, or a list of them.
fn patterns(argument: Option<&str>) -> Result<Vec<globset::GlobMatcher>, String> {
    let Some(argument) = argument else {
        return Ok(Vec::new());
    };
    let inside = argument
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
        .unwrap_or(argument);
    let compile = |text: &str| match Glob::new(&unquote(text.trim())) {
        Ok(glob) => Ok(glob.compile_matcher()),
        Err(error) => Err(format!(
            "`{text}` is not a glob ({}): correct it",
            error.kind()
        )),
    };
    split(inside).into_iter().map(compile).collect()
}
