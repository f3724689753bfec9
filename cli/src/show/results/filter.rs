//! The conditions of --where, such as `lr<0.01` and `optimizer=adam,sgd`.

use std::str::FromStr;

use muster_proto::api::JobStatus;
use muster_proto::{JobId, Refusal, text};

use super::row::{Column, Row};
use super::{Results, matches_stars};

const OPERATOR_LETTERS: [char; 4] = ['<', '>', '=', '!'];

/// The conditions of one --where, all of which a row must meet.
#[derive(Clone, Debug)]
pub struct Conditions(Vec<Condition>);

#[derive(Clone, Debug, PartialEq)]
struct Condition {
    name: String,
    test: Test,
}

#[derive(Clone, Debug, PartialEq)]
enum Test {
    /// The value is this text, or one of its parts between commas.
    OneOf(String),
    NoneOf(String),
    Below(f64),
    AtMost(f64),
    Above(f64),
    AtLeast(f64),
}

impl FromStr for Conditions {
    type Err = String;

    /// A comma, a space or ` and ` begins another condition if a comparison follows it, and is otherwise part of a value.
    fn from_str(text: &str) -> Result<Conditions, String> {
        let mut conditions: Vec<String> = Vec::new();
        for clause in text.split(" and ").flat_map(split_at_spaces) {
            let mut separator = " and ";
            for piece in clause.split(',') {
                match conditions.last_mut() {
                    Some(last) if !piece.contains(['<', '>', '=']) => {
                        last.push_str(separator);
                        last.push_str(piece);
                    }
                    _ => conditions.push(piece.to_owned()),
                }
                separator = ",";
            }
        }
        let parsed = conditions.iter().map(|condition| condition.parse());
        parsed.collect::<Result<_, _>>().map(Conditions)
    }
}

/// Splits `lr<0.01 loss<2` before each later comparison. A space in quotes is part of a value.
fn split_at_spaces(clause: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    let mut start = 0;
    for (space, _) in clause.match_indices(' ') {
        let (before, after) = (clause[start..space].trim_end(), &clause[space + 1..]);
        let is_whole = before.contains(['<', '>', '='])
            && !before.ends_with(OPERATOR_LETTERS)
            && !before.ends_with(',')
            && !before.ends_with(" or")
            && before.matches(['"', '\'']).count().is_multiple_of(2);
        let name = after
            .find(OPERATOR_LETTERS)
            .map_or("", |end| after[..end].trim_end());
        if is_whole && !name.is_empty() && !name.contains([' ', ',']) {
            pieces.push(before);
            start = space + 1;
        }
    }
    pieces.push(&clause[start..]);
    pieces
}

impl Conditions {
    /// Replaces the names in each condition on `job` by the ids of those `jobs` that have them.
    pub(super) fn name_jobs_by_id(&mut self, jobs: &[JobStatus]) -> Result<(), Refusal> {
        for condition in self.0.iter_mut().filter(|it| it.name == "job") {
            let (Test::OneOf(list) | Test::NoneOf(list)) = &mut condition.test else {
                continue;
            };
            let is_whole_name = jobs.iter().any(|job| job.name == *list);
            let wanted = if is_whole_name {
                vec![&list[..]]
            } else {
                list.split(',').collect()
            };
            let mut ids = Vec::new();
            for name in wanted {
                ids.extend(ids_of(name.trim().trim_matches(['"', '\'']), jobs)?);
            }
            *list = ids.join(",");
        }
        Ok(())
    }
}

/// Returns the ids that an id, a name or a pattern stands for among `jobs`.
fn ids_of(name: &str, jobs: &[JobStatus]) -> Result<Vec<String>, Refusal> {
    if let Ok(id) = name.parse::<JobId>() {
        return Ok(vec![id.to_string()]);
    }
    let matches = |job: &&JobStatus| {
        matches_stars(name, &job.name) || matches_stars(name, &job.job.to_string())
    };
    let ids = Vec::from_iter(jobs.iter().filter(matches).map(|job| job.job.to_string()));
    if ids.is_empty() {
        let known = jobs.iter().map(|job| format!("{} ({})", job.job, job.name));
        return Err(Refusal::bad_input(
            format!("--where names the job `{name}`, which is not in the table"),
            format!(
                "give the id or the name of one of: {}",
                text::some_of(known, 10)
            ),
        ));
    }
    Ok(ids)
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Condition, String> {
        let (name, rest) = text.split_at(text.find(OPERATOR_LETTERS).unwrap_or(text.len()));
        let value = rest.trim_start_matches(OPERATOR_LETTERS);
        let operator = &rest[..rest.len() - value.len()];
        let (name, value) = (name.trim(), value.trim());
        let bound = || {
            let number = value.parse::<f64>().ok().filter(|it| !it.is_nan());
            number.ok_or_else(|| format!("`{operator}` compares numbers, and `{value}` is not one"))
        };
        let test = match operator {
            _ if name.is_empty() => return Err(how_to_write()),
            "=" | "==" if value.contains(" or ") && value.contains(['<', '>', '=']) => {
                return Err("there is no `or`; list the values, as in 'lr=0.1,0.01'".to_owned());
            }
            "=" | "==" => Test::OneOf(value.to_owned()),
            "!=" => Test::NoneOf(value.to_owned()),
            "<" => Test::Below(bound()?),
            "<=" => Test::AtMost(bound()?),
            ">" => Test::Above(bound()?),
            ">=" => Test::AtLeast(bound()?),
            _ => return Err(how_to_write()),
        };
        Ok(Condition {
            name: name.to_owned(),
            test,
        })
    }
}

fn how_to_write() -> String {
    "write a name, one of < <= > >= = != and a value, in quotes for the shell: --where 'lr<0.01'"
        .to_owned()
}

/// Whether two values are the same text or the same number, as `1e-3` and `0.001` are.
pub fn is_same_value(one: &str, other: &str) -> bool {
    // A long whole number, such as a seed, has more digits than a float keeps.
    if let (Ok(one), Ok(other)) = (one.parse::<i128>(), other.parse::<i128>()) {
        return one == other;
    }
    let numbers = (one.parse::<f64>(), other.parse::<f64>());
    one == other || matches!(numbers, (Ok(one), Ok(other)) if one == other)
}

fn is_one_of(list: &str, value: &str) -> bool {
    let parts = list
        .split(',')
        .map(|it| it.trim().trim_matches(['"', '\'']));
    std::iter::once(list)
        .chain(parts)
        .any(|wanted| is_same_value(wanted, value) || matches_stars(wanted, value))
}

impl Test {
    /// A missing value passes only `!=`.
    fn passes(&self, value: Option<&str>) -> bool {
        let number = value.and_then(|it| it.parse().ok()).unwrap_or(f64::NAN);
        match self {
            Test::OneOf(list) => value.is_some_and(|value| is_one_of(list, value)),
            Test::NoneOf(list) => !value.is_some_and(|value| is_one_of(list, value)),
            Test::Below(bound) => number < *bound,
            Test::AtMost(bound) => number <= *bound,
            Test::Above(bound) => number > *bound,
            Test::AtLeast(bound) => number >= *bound,
        }
    }

    fn passes_row(&self, row: &Row, column: &Column) -> bool {
        match (column, self) {
            // As everywhere, a matrix's id stands for all its cells.
            (Column::Unit, Test::OneOf(_)) => {
                self.passes(Some(&row.unit.id)) || self.passes(Some(row.matrix()))
            }
            (Column::Unit, Test::NoneOf(_)) => {
                self.passes(Some(&row.unit.id)) && self.passes(Some(row.matrix()))
            }
            _ => self.passes(row.text(column).as_deref()),
        }
    }
}

impl Results {
    /// Drops the rows that do not meet all conditions.
    pub(super) fn keep_where(&mut self, all: &[Conditions]) -> Result<(), Refusal> {
        if all.is_empty() {
            return Ok(());
        }
        for Condition { name, test } in all.iter().flat_map(|conditions| &conditions.0) {
            let column = match self.column(name) {
                Some(column) => column,
                // A job that has no metric yet may still report this one.
                None if self.metrics.is_empty() && self.has_unfinished_rows() => {
                    Column::Metric(name.clone())
                }
                None => {
                    let known = self.parameters.iter().chain(&self.metrics);
                    return Err(self.unknown("parameter or metric", name, known));
                }
            };
            self.is_filtered_by_outcome |= matches!(column, Column::Metric(_) | Column::State);
            self.rows.retain(|row| test.passes_row(row, &column));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meets(condition: &str, value: Option<&str>) -> bool {
        let Conditions(all) = condition.parse().expect("it is a condition");
        all.iter().all(|it| it.test.passes(value))
    }

    #[test]
    fn numbers_compare_as_numbers_however_they_are_spelt() {
        for condition in [
            "lr<0.01",
            " lr <= 1e-3 ",
            "lr==0.001",
            "lr>-1,lr<1",
            "lr>0 and lr!=2",
            "lr>0 lr < 1  lr=1,0.001 lr!=2",
        ] {
            assert!(meets(condition, Some("1e-3")), "{condition}");
        }
        for condition in ["lr<0.001", "lr>1e-3", "lr!=0.001", "lr>0,lr<1e-4"] {
            assert!(!meets(condition, Some("1e-3")), "{condition}");
        }
        assert!(!meets("seed=9007199254740993", Some("9007199254740992")));
    }

    #[test]
    fn text_may_be_listed_quoted_or_starred() {
        for condition in ["o=sgd,adam", "o=='adam'", "o=ad*", "o!=sgd, lion"] {
            assert!(meets(condition, Some("adam")), "{condition}");
        }
        assert!(meets("dims=[1,2]", Some("[1,2]")));
        assert!(meets(
            "task=question and answer",
            Some("question and answer")
        ));
    }

    #[test]
    fn a_missing_or_diverged_value_is_neither_low_nor_high() {
        for value in [None, Some("nan"), Some("adam")] {
            assert!(!meets("x<1", value) && !meets("x>=1", value) && meets("x!=1", value));
        }
        assert!(meets("loss=nan", Some("nan")));
    }

    #[test]
    fn what_is_no_condition_is_refused() {
        for text in [
            "lr",
            "",
            "<1",
            "lr<small",
            "lr=>1",
            "1<lr<2",
            "lr<nan",
            "a=1 or a=2",
        ] {
            assert!(text.parse::<Conditions>().is_err(), "{text}");
        }
    }
}
