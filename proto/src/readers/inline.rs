//! Makes a plan from a command line and no file, with `-m` lists or Hydra's multirun overrides.

use indexmap::IndexMap;

use super::document::Node;
use super::fields::FromNode;
use super::matrix::{Matrix, Values};
use super::{PlanError, Result, hydra, range};

/// The id of the one unit, or matrix, of such a plan.
const ID: &str = "run";

/// The document of a plan that runs `words`. `matrix` holds the `KEY=A,B` of each `-m`.
pub fn document(words: &[String], matrix: &[String], hydra: bool) -> Result<Node> {
    if hydra {
        hydra::document(words, matrix)
    } else {
        with_axes(command(words), matrix, Vec::new())
    }
}

/// The `run` of a command line: one word that needs a shell is a script, and all else is executed as it is.
pub fn command(words: &[String]) -> Node {
    match words {
        [script] if is_script(script) => Node::literal(script),
        words => Node::list(with_env(words).into_iter().map(Node::literal)),
    }
}

pub(super) fn is_script(word: &str) -> bool {
    word.contains(|letter: char| letter.is_whitespace() || ";|&<>$".contains(letter))
}

/// A command may begin with `NAME=value`, as in a shell. `env` is then what sets the variable.
fn with_env(words: &[String]) -> Vec<&str> {
    let is_assignment = |word: &String| {
        word.split_once('=')
            .is_some_and(|(name, _)| crate::formats::ids::is_name(name))
    };
    let program = words.first().is_some_and(is_assignment).then_some("env");
    program
        .into_iter()
        .chain(words.iter().map(String::as_str))
        .collect()
}

/// The document of a plan whose matrix has the keys of each `-m`, and then `more_axes`.
pub(super) fn with_axes(
    run: Node,
    matrix: &[String],
    more_axes: Vec<(String, Node)>,
) -> Result<Node> {
    let mut axes = matrix
        .iter()
        .map(|entry| axis(entry))
        .collect::<Result<Vec<_>>>()?;
    axes.extend(more_axes);
    if let Some(twice) = axes
        .iter()
        .enumerate()
        .find(|(at, (key, _))| axes[..*at].iter().any(|it| it.0 == *key))
    {
        return Err(PlanError::new(
            0,
            format!("`{}` is given twice", twice.1.0),
            "list all its values once",
        ));
    }
    let mut unit = vec![("id", Node::text(ID)), ("run", run)];
    unit.extend((!axes.is_empty()).then(|| ("matrix", Node::map(axes))));
    Ok(Node::map([("units", Node::list([Node::map(unit)]))]))
}

/// The key and the values of one `-m`.
pub fn axis(entry: &str) -> Result<(String, Node)> {
    let wrong = || {
        PlanError::new(
            0,
            format!("`-m {entry}` has no values"),
            "write -m KEY=A,B or -m 'KEY=range(3)'",
        )
    };
    let (key, values) = entry.split_once('=').ok_or_else(wrong)?;
    if ["include", "exclude", "zip", "sample"].contains(&key) {
        return Err(PlanError::new(
            0,
            format!("`{key}` is a setting of a matrix"),
            "give the key another name",
        ));
    }
    let node = match split(values)[..] {
        [only] if range::call(only).is_some() => Node::text(only),
        ref values if values.iter().any(|value| value.trim().is_empty()) => {
            let remedy = "remove the comma, or write '' for an empty value";
            return Err(PlanError::new(
                0,
                format!("`-m {entry}` has a gap in its values"),
                remedy,
            ));
        }
        ref values => Node::list(
            values
                .iter()
                .map(|value| Node::literal(unquote(value.trim()))),
        ),
    };
    Ok((key.to_owned(), node))
}

/// The values of each `-m`, with ranges spelt out. Those of a key that is given twice are joined.
pub fn listed_values(entries: &[String]) -> Result<IndexMap<String, Vec<String>>> {
    let mut listed = IndexMap::<String, Vec<String>>::new();
    for entry in entries {
        for (key, values) in Matrix::from_node(&Node::map([axis(entry)?]))?.keys {
            let Values::Listed(values) = values.value else {
                return Err(PlanError::new(
                    0,
                    format!("`{key}` is a distribution"),
                    "list its values",
                ));
            };
            listed.entry(key).or_default().extend(values);
        }
    }
    Ok(listed)
}

pub(super) fn unquote(value: &str) -> String {
    let inside = |quote: char| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('\'')
        .or(inside('"'))
        .map_or_else(|| value.replace("\\,", ","), str::to_owned)
}

/// Splits at the commas that are outside of brackets and quotes, and not escaped.
pub(super) fn split(text: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut depth = 0_u32;
    let mut quote = None;
    let mut escaped = false;
    for (at, letter) in text.char_indices() {
        match (letter, quote) {
            _ if std::mem::take(&mut escaped) => {}
            ('\\', _) => escaped = true,
            (_, Some(open)) if letter == open => quote = None,
            (_, Some(_)) => {}
            // An apostrophe inside a word opens nothing.
            ('\'' | '"', None) if !text[..at].ends_with(char::is_alphanumeric) => {
                quote = Some(letter)
            }
            ('(' | '[' | '{', None) => depth += 1,
            (')' | ']' | '}', None) => depth = depth.saturating_sub(1),
            (',', None) if depth == 0 => {
                parts.push(&text[start..at]);
                start = at + 1;
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}
