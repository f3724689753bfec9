//! Notices a value of a matrix that was probably meant as a distribution or a range, such as `log_uniform(1e-3,1)`.
//!
//! Text with brackets is a valid value, as in `Linear(4,8)`. So such a value gets a note, and is not refused.

use super::document::Node;
use super::{Options, range};
use crate::util::text;

/// The functions that a matrix knows, each with the names that other tools have for it.
const FUNCTIONS: &[(&str, &[&str])] = &[
    ("uniform", &["quniform", "interval", "random", "rand"]),
    ("loguniform", &["qloguniform", "loguniformvalues", "logu"]),
    ("randint", &["intuniform", "uniformint", "randrange"]),
    ("normal", &["qnormal", "gauss", "gaussian", "randn"]),
    ("lognormal", &["qlognormal"]),
    ("range", &["arange"]),
];

/// Returns a note for each such value in the plan, or in a `-m` that replaces the plan's values.
pub fn notes(root: &Node, options: &Options) -> Vec<String> {
    let entries = root.get("units").map_or(&[][..], Node::items);
    let in_plan = entries
        .iter()
        .chain(root.get("defaults"))
        .filter_map(|entry| entry.get("matrix")?.fields().ok())
        .flatten()
        .filter(|field| options.values.iter().all(|(key, _)| *key != field.key))
        .map(|field| (&field.key, &field.node));
    let replacements = options.values.iter().map(|(key, node)| (key, node));
    in_plan
        .chain(replacements)
        .filter_map(|(key, node)| note(key, node.as_text()?))
        .take(5)
        .collect()
}

fn note(key: &str, value: &str) -> Option<String> {
    let (name, arguments) = range::call(value)?;
    let are_numbers = arguments.iter().all(|it| it.parse::<f64>().is_ok());
    let meant = likely_function(name).filter(|meant| are_numbers && *meant != name)?;
    Some(format!(
        "`{key}` has the one value `{value}`, as text, since a matrix has no function `{name}`; \
         did you mean `{meant}({})`?",
        arguments.join(",")
    ))
}

fn likely_function(name: &str) -> Option<&'static str> {
    // A name may have its module in front, as in `tune.loguniform`.
    let bare = name.rsplit('.').next()?.replace(['_', '-', ' '], "");
    let bare = bare.to_lowercase();
    let with_alias = FUNCTIONS.iter().find(|(_, names)| names.contains(&&*bare));
    let known: Vec<&str> = FUNCTIONS.iter().map(|(function, _)| *function).collect();
    with_alias
        .map(|(function, _)| *function)
        .or_else(|| text::nearest(&bare, &known))
}
