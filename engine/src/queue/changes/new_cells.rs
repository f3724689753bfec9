//! Works out which cells a matrix lacks, given more values for some of its parameters.

use std::collections::{HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};
use muster_proto::plan::hydra::JOB_NUMBER;
use muster_proto::plan::{Axis, Cells};
use muster_proto::{Refusal, limits, text};

/// For each parameter, the values that it is to take.
pub type Values = IndexMap<String, Vec<String>>;

type Row = Vec<Option<String>>;

/// What makes two values the same, however they are spelt.
#[derive(PartialEq, Eq, Hash)]
enum Meaning {
    /// A whole number. It is kept exact, since 64-bit seeds can be the same as floats.
    Whole(i128),
    /// The bits of any other finite number.
    Fraction(u64),
    Text(String),
}

impl Meaning {
    fn of(value: &str) -> Meaning {
        match (value.parse::<i128>(), value.parse::<f64>()) {
            (Ok(whole), _) => Meaning::Whole(whole),
            (_, Ok(number)) if number.fract() == 0.0 && number.abs() < 1e15 => {
                Meaning::Whole(number as i128)
            }
            (_, Ok(number)) if number.is_finite() => Meaning::Fraction(number.to_bits()),
            _ => Meaning::Text(value.to_owned()),
        }
    }
}

/// Spells each value as the matrix does, or else as it was first given.
fn respell(existing: &Cells, key: &str, values: &[String]) -> Vec<String> {
    let known: IndexSet<&str> = existing.values(key).collect();
    let mut spellings = HashMap::new();
    for value in known
        .iter()
        .copied()
        .chain(values.iter().map(String::as_str))
    {
        spellings.entry(Meaning::of(value)).or_insert(value);
    }
    let spell = |value: &String| match known.get(value.as_str()) {
        Some(_) => value.clone(),
        None => spellings[&Meaning::of(value)].to_owned(),
    };
    values.iter().map(spell).collect()
}

/// Whether a value is numbers with the punctuation of a list or a range, as `[6`, `5..7` and `5-7` are.
fn is_misspelt_list(value: &str) -> bool {
    const PUNCTUATION: &str = "[](){}:;- ";
    let is_allowed =
        |it: char| it.is_ascii_digit() || PUNCTUATION.contains(it) || ".,=+eE".contains(it);
    value.parse::<f64>().is_err()
        && value.chars().all(is_allowed)
        && value.contains(|it: char| it.is_ascii_digit())
        && (value.contains("..") || value.contains(|it| PUNCTUATION.contains(it)))
}

/// Refuses a list or a range in another tool's spelling for a parameter that has only had numbers. A word such as `none` passes.
fn check_spelling(existing: &Cells, key: &str, values: &[String]) -> Result<(), Refusal> {
    let has_only_numbers = || existing.values(key).all(|it| it.parse::<f64>().is_ok());
    let Some(wrong) = values
        .iter()
        .find(|it| is_misspelt_list(it))
        .filter(|_| has_only_numbers())
    else {
        return Ok(());
    };
    let ends = ["..=", "..", "-", ":"].into_iter().find_map(|mark| {
        let (first, last) = wrong.split_once(mark)?;
        Some((first.parse::<u32>().ok()?, last.parse::<u32>().ok()?))
    });
    let typed = values.join(",");
    let remedy = match ends {
        Some((first, last)) => format!(
            "for {first} to {last}, write -m '{key}=range({first},{})'",
            u64::from(last) + 1
        ),
        None => {
            let pieces = typed.split(|it| "[](){},; ".contains(it));
            let numbers = Vec::from_iter(pieces.filter(|it| !it.is_empty()));
            if numbers.iter().all(|it| it.parse::<f64>().is_ok()) {
                format!("write -m {key}={}", numbers.join(","))
            } else {
                format!("write -m {key}=A,B or -m '{key}=range(START,STOP,STEP)'")
            }
        }
    };
    let message = format!(
        "every value of `{key}` is a number, and `{}` is not",
        text::clip(&typed, 200)
    );
    Err(Refusal::bad_input(message, remedy))
}

/// Returns the combinations of `values`. Keys that `zip` has joined in `written` are paired, and all others are crossed.
fn combinations(written: &Cells, values: &Values) -> Result<Cells, Refusal> {
    let mut axes = Vec::new();
    for axis in &written.axes {
        let given: Vec<(&String, &Vec<String>)> = axis
            .keys
            .iter()
            .filter_map(|key| values.get_key_value(key))
            .collect();
        let Some((_, first)) = given.first() else {
            continue;
        };
        if !is_zipped(written, axis) {
            axes.extend(
                given
                    .into_iter()
                    .map(|(key, values)| Axis::single(key.clone(), values.clone())),
            );
            continue;
        }
        if given.len() < axis.keys.len() || given.iter().any(|(_, it)| it.len() != first.len()) {
            return Err(Refusal::bad_input(
                format!(
                    "`zip` makes these vary together: {}",
                    text::some_of(&axis.keys, 10)
                ),
                "give a -m for each of them, all with the same number of values",
            ));
        }
        let row = |at: usize| given.iter().map(|(_, it)| Some(it[at].clone())).collect();
        axes.push(Axis {
            keys: axis.keys.clone(),
            rows: (0..first.len()).map(row).collect(),
        });
    }
    Ok(Cells { axes })
}

/// A matrix of one axis may also be a table that `sample`, `include` or `exclude` has spelt out.
fn is_zipped(written: &Cells, axis: &Axis) -> bool {
    axis.keys.len() > 1 && written.axes.len() > 1
}

/// Returns the cells that come of giving each of `existing` each combination of `values`, and that are not among them.
/// `written` are the cells with which the matrix was submitted.
pub fn new_cells(written: &Cells, existing: &Cells, values: &Values) -> Result<Cells, Refusal> {
    for (key, values) in values {
        check_spelling(existing, key, values)?;
    }
    let respelt =
        |(key, values): (&String, &Vec<String>)| (key.clone(), respell(existing, key, values));
    let combinations = combinations(written, &values.iter().map(respelt).collect())?;
    let keys: Vec<String> = existing.keys().map(str::to_owned).collect();
    let column_of = |key: &str| keys.iter().position(|it| it == key);
    let given: Vec<usize> = combinations.keys().filter_map(column_of).collect();
    // Hydra's number of a cell is a parameter, but says nothing about what the cell does.
    let number = column_of(JOB_NUMBER);

    let mut seen = HashSet::new();
    let mut templates = IndexSet::new();
    for cell in 0..existing.count() {
        let mut row: Row = existing.row(cell).cloned().collect();
        if let Some(column) = number {
            row[column] = None;
        }
        seen.insert(row.clone());
        // A cell from `include` that lacks a parameter has no use for other values of it.
        if given.iter().all(|&column| row[column].take().is_some()) {
            templates.insert(row);
        }
    }
    check_size(combinations.count().saturating_mul(templates.len() as u64))?;

    let mut rows = Vec::new();
    for template in templates {
        for combination in 0..combinations.count() {
            let mut row = template.clone();
            for (&column, value) in given.iter().zip(combinations.row(combination)) {
                row[column].clone_from(value);
            }
            if seen.insert(row.clone()) {
                if let Some(column) = number {
                    row[column] = Some((existing.count() + rows.len() as u64).to_string());
                }
                rows.push(row);
            }
        }
    }
    Ok(Cells {
        axes: vec![Axis { keys, rows }],
    })
}

/// Refuses to work out more cells than a matrix may be extended to at once.
pub fn check_size(cells: u64) -> Result<(), Refusal> {
    if cells <= limits::EXTENDED_CELLS {
        return Ok(());
    }
    Err(Refusal::bad_input(
        format!(
            "this is a matter of {cells} cells, and `extend` handles {}",
            limits::EXTENDED_CELLS
        ),
        "submit the new values as a new job",
    ))
}
