//! Reads the hypothesis and the success criteria from the front matter of `plan.md`.

use super::front_matter;
use crate::formats::limits;
use crate::formats::study::{Criterion, Op};
use crate::readers::document::Node;
use crate::util::text;

const MAX_CRITERIA: usize = 50;
const FORM: &str = r#"plan.md's `success_criteria` must be a list of 1 to 50 such as {metric: accuracy, op: ">=", threshold: 0.9}, with `op` in quotes and one of >=, >, <= and <"#;
/// Each way to write a comparison, with what it asks for. A sign comes before those that it begins with.
const SIGNS: [(&str, &[Op]); 8] = [
    (">=", &[Op::AtLeast]),
    ("≥", &[Op::AtLeast]),
    ("<=", &[Op::AtMost]),
    ("≤", &[Op::AtMost]),
    ("==", &[Op::AtLeast, Op::AtMost]),
    ("=", &[Op::AtLeast, Op::AtMost]),
    (">", &[Op::Above]),
    ("<", &[Op::Below]),
];

/// What a study's plan sets out to show, from the front matter of `plan.md`.
#[derive(Clone, Debug, Default)]
pub struct Aims {
    /// The claim that the experiment tests.
    pub hypothesis: String,
    /// The conditions for success, of which there is at least one.
    pub criteria: Vec<Criterion>,
}

/// As much of a plan's success criteria as can be read.
#[derive(Clone, Debug, Default)]
pub struct PlanCriteria {
    /// The criteria that can be checked.
    pub readable: Vec<Criterion>,
    /// What is wrong with the others, or with the whole plan. It is written for the planner.
    pub unreadable: Vec<String>,
}

fn front_of(plan: &[u8]) -> Result<Node, String> {
    let text = str::from_utf8(plan)
        .ok()
        .filter(|_| plan.len() as u64 <= limits::STUDY_TEXT_BYTES)
        .ok_or("plan.md must be UTF-8 text of at most 1 MiB")?;
    let (front, _) = front_matter(text).map_err(|why| format!("plan.md: {why}"))?;
    Ok(front.ok_or("plan.md must begin with front matter, between two lines of `---`")?)
}

fn text_of<'a>(node: &'a Node, key: &str) -> Option<&'a str> {
    let text = node.given(key)?.as_text()?.trim();
    (!text.is_empty()).then_some(text)
}

/// Reads an item of `success_criteria`. Its comparison is in `op`, or else inside `threshold`, as in
/// `> 0.1 and <= 0.9`. A number with a unit is not read, since the metric's unit is not known.
fn read_item(item: &Node) -> Option<Vec<Criterion>> {
    let metric = text_of(item, "metric")?;
    let op = text_of(item, "op").unwrap_or_default();
    let comparisons = format!("{op} {}", text_of(item, "threshold")?);
    let mut criteria = Vec::new();
    for comparison in comparisons.split(" and ") {
        let comparison = comparison.trim();
        let comparison = comparison.strip_prefix(metric).unwrap_or(comparison).trim();
        let (number, ops) = SIGNS
            .iter()
            .find_map(|(sign, ops)| Some((comparison.strip_prefix(sign)?, ops)))?;
        let threshold = number
            .trim()
            .parse()
            .ok()
            .filter(|it: &f64| it.is_finite())?;
        for &op in *ops {
            criteria.push(Criterion {
                metric: metric.to_owned(),
                op,
                threshold,
            });
        }
    }
    Some(criteria)
}

/// Reads the success criteria of `plan.md`, and says what is wrong with any that cannot be read.
pub fn criteria(plan: &[u8]) -> PlanCriteria {
    let nothing = |why: String| PlanCriteria {
        readable: Vec::new(),
        unreadable: vec![why],
    };
    let front = match front_of(plan) {
        Ok(front) => front,
        Err(why) => return nothing(why),
    };
    let items = front.given("success_criteria").map_or(&[][..], Node::items);
    if !(1..=MAX_CRITERIA).contains(&items.len()) {
        return nothing(FORM.to_owned());
    }
    let mut read = PlanCriteria::default();
    for item in items {
        match read_item(item) {
            Some(criteria) => read.readable.extend(criteria),
            None => read.unreadable.push(format!(
                "the criterion {} cannot be read: {FORM}",
                text::clip(&item.to_json(), 200)
            )),
        }
    }
    read
}

/// Reads the hypothesis of `plan.md`. An error is written for the planner.
pub fn hypothesis(plan: &[u8]) -> Result<String, String> {
    let front = front_of(plan)?;
    let hypothesis =
        text_of(&front, "hypothesis").ok_or("plan.md's front matter must have a `hypothesis`")?;
    Ok(hypothesis.to_owned())
}

/// Reads `plan.md`, and refuses it unless all of it can be read. An error is written for the planner.
pub fn aims(plan: &[u8]) -> Result<Aims, String> {
    let hypothesis = hypothesis(plan)?;
    let PlanCriteria {
        readable,
        unreadable,
    } = criteria(plan);
    match unreadable.into_iter().next() {
        Some(why) => Err(why),
        None => Ok(Aims {
            hypothesis,
            criteria: readable,
        }),
    }
}

#[cfg(test)]
mod tests {
    fn read(fields: &str) -> (Vec<String>, usize) {
        let plan = format!("---\nsuccess_criteria:\n  - {{metric: loss, {fields}}}\n---\n");
        let read = super::criteria(plan.as_bytes());
        (
            read.readable.iter().map(ToString::to_string).collect(),
            read.unreadable.len(),
        )
    }

    #[test]
    fn a_comparison_is_read_from_op_or_from_the_threshold() {
        for (fields, expected) in [
            ("op: '<', threshold: 2", &["loss < 2"][..]),
            ("threshold: '<=0.5', why: enough", &["loss <= 0.5"]),
            ("threshold: 'loss ≥ -1e-2'", &["loss >= -0.01"]),
            ("threshold: '< 3 and > 1'", &["loss < 3", "loss > 1"]),
            ("threshold: '== 0'", &["loss >= 0", "loss <= 0"]),
        ] {
            assert_eq!(read(fields).0, expected, "{fields}");
        }
    }

    #[test]
    fn a_comparison_that_would_need_a_guess_is_unreadable() {
        for threshold in [
            "0.9",
            "'>= 90%'",
            "'< 5 min'",
            "'> 0,5'",
            "'> baseline'",
            "'< nan'",
            "'> 1 or < 0'",
        ] {
            assert_eq!(
                read(&format!("threshold: {threshold}")),
                (Vec::new(), 1),
                "{threshold}"
            );
        }
    }
}
