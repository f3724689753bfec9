//! The form with no file: a command line, with `-m` lists or Hydra's multirun overrides.

use super::document::Node;
use super::{PlanError, Result, range, template};

/// The id of the one unit, or matrix, of such a plan.
const ID: &str = "run";

/// The document of a plan that runs `words`. `matrix` holds the `KEY=A,B` of each `-m`.
pub fn document(words: &[String], matrix: &[String], hydra: bool) -> Result<Node> {
    let mut axes = matrix.iter().map(|entry| axis(entry)).collect::<Result<Vec<_>>>()?;
    let run = match words {
        _ if hydra => Node::list(sweep_overrides(words, &mut axes)?.into_iter().map(Node::literal)),
        [script] if script.contains(|letter: char| letter.is_whitespace() || ";|&<>$".contains(letter)) => {
            Node::literal(script)
        }
        words => Node::list(words.iter().map(Node::literal)),
    };
    if let Some(twice) =
        axes.iter().enumerate().find(|(at, (key, _))| axes[..*at].iter().any(|it| it.0 == *key))
    {
        return Err(PlanError::new(0, format!("`{}` is given twice", twice.1.0), "list all its values once"));
    }
    let mut unit = vec![("id", Node::text(ID)), ("run", run)];
    unit.extend((!axes.is_empty()).then(|| ("matrix", Node::map(axes))));
    Ok(Node::map([("units", Node::list([Node::map(unit)]))]))
}

/// The key and the values of one `-m`.
pub fn axis(entry: &str) -> Result<(String, Node)> {
    let wrong =
        || PlanError::new(0, format!("`-m {entry}` has no values"), "write -m KEY=A,B or -m 'KEY=range(3)'");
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
            return Err(PlanError::new(0, format!("`-m {entry}` has a gap in its values"), remedy));
        }
        ref values => Node::list(values.iter().map(|value| Node::literal(unquote(value.trim())))),
    };
    Ok((key.to_owned(), node))
}

fn unquote(value: &str) -> String {
    let inside = |quote: char| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('\'').or(inside('"')).map_or_else(|| value.replace("\\,", ","), str::to_owned)
}

/// Splits at the commas that are outside of brackets and quotes, and not escaped.
fn split(text: &str) -> Vec<&str> {
    let (mut parts, mut start) = (Vec::new(), 0);
    let (mut depth, mut quote, mut escaped) = (0_u32, None, false);
    for (at, letter) in text.char_indices() {
        match (letter, quote) {
            _ if std::mem::take(&mut escaped) => {}
            ('\\', _) => escaped = true,
            (_, Some(open)) if letter == open => quote = None,
            (_, Some(_)) => {}
            // An apostrophe inside a word opens nothing.
            ('\'' | '"', None) if !text[..at].ends_with(char::is_alphanumeric) => quote = Some(letter),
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

/// Turns each swept override into an axis, and returns the command of one cell. Values keep
/// Hydra's own quoting, because the app parses them again.
fn sweep_overrides(words: &[String], axes: &mut Vec<(String, Node)>) -> Result<Vec<String>> {
    let mut command = Vec::new();
    let mut after_script = false;
    for word in words {
        // `python -m package` has the same flag as Hydra's short `--multirun`.
        if word == "--multirun" || (word == "-m" && after_script) {
            continue;
        }
        after_script |= !command.is_empty() && !word.starts_with('-');
        let is_override = |(key, _): &(&str, &str)| !key.starts_with(['-', '~']) && template::is_key(key);
        let Some((target, value)) = word.split_once('=').filter(is_override) else {
            command.push(word.clone());
            continue;
        };
        let refuse = |why: String| PlanError::split(0, &format!("in `{word}`, {why}"));
        match hydra_values(value).map_err(refuse)? {
            None => command.push(word.clone()),
            Some(values) => {
                let key = target.trim_start_matches('+');
                axes.push((key.to_owned(), Node::list(values.into_iter().map(Node::literal))));
                command.push(format!("{target}={{{{{key}}}}}"));
            }
        }
    }
    Ok(command)
}

/// The values of an override that sweeps, and nothing for one that does not.
fn hydra_values(value: &str) -> Result<Option<Vec<String>>, String> {
    let owned = |values: Vec<&str>| values.into_iter().map(|value| value.trim().to_owned()).collect();
    let values = split(value);
    if values.len() > 1 {
        return Ok(Some(owned(values)));
    }
    let Some((name, inside)) = value.trim().strip_suffix(')').and_then(|call| call.split_once('(')) else {
        return Ok(None);
    };
    let arguments: Vec<&str> = split(inside).into_iter().map(str::trim).collect();
    match name.trim() {
        "range" => range::expand(&arguments).map(Some),
        "choice" => Ok(Some(owned(arguments))),
        cast @ ("int" | "float" | "str" | "bool") => Ok(hydra_values(inside)?
            .map(|values| values.iter().map(|value| format!("{cast}({value})")).collect())),
        name @ ("glob" | "interval" | "sort" | "shuffle" | "tag") => {
            Err(format!("Hydra's `{name}` is not supported: list the values, as in key=a,b"))
        }
        _ => Ok(None),
    }
}
