//! Reads the Markdown reports that a user's own agent, or one of its tools, has written.

use muster_proto::role::{Analysis, Decision, Verdict, is_same_text};
use muster_proto::study::documents::{bullets, front_matter, means_nothing, plain_lines};
use muster_proto::text;

use crate::study::reports::{BlindReview, Critique};

/// The names under which a blind review may give its mean. The first is the usual one.
const RATING_NAMES: [&str; 4] = [
    "avg_rating",
    "average rating",
    "overall rating",
    "independent review rating",
];
const COUNT_NAMES: [&str; 4] = [
    "n_reviews",
    "reviewer count",
    "review count",
    "number of reviews",
];
const WEAKNESS_NAMES: [&str; 3] = ["top_weaknesses", "weaknesses", "key weaknesses"];

/// The step that a report says it is for.
pub struct Subject {
    pub unit: Option<String>,
    pub cycle: Option<String>,
}

/// A code review.
pub struct Review {
    pub subject: Subject,
    pub model: String,
    /// What keeps it from passing.
    pub faults: Vec<String>,
}

/// A report that consists of bullets such as `- verdict: finish_ok`.
#[derive(Clone, Copy)]
pub struct Bullets<'a> {
    pub text: &'a str,
    /// Whether the first of several bullets with one name counts, and not the last. AutoResearch's
    /// tools put each judge's own answer, with the same names, below the joint one.
    pub takes_first: bool,
}

impl Bullets<'_> {
    /// Returns the items of the bullet that has one of `names`.
    fn items(self, names: &[&str]) -> Option<Vec<String>> {
        let mut all = bullets(self.text, names).into_iter();
        if self.takes_first {
            all.next()
        } else {
            all.next_back()
        }
    }
}

fn first_item(items: Option<Vec<String>>) -> Option<String> {
    items?.into_iter().next()
}

/// Returns the number with which an item begins, as in `6.5/10` or `2 (both answered)`.
fn leading_number(item: &str) -> Option<f64> {
    item.split(['/', ' ', '(']).next()?.parse().ok()
}

/// Reads a rating from 1 to 10 from the items of the bullet `name`.
fn rating(items: Option<Vec<String>>, name: &str) -> Result<Option<f64>, String> {
    let Some(given) = first_item(items) else {
        return Ok(None);
    };
    match leading_number(&given) {
        Some(rating) if (1.0..=10.0).contains(&rating) => Ok(Some(rating)),
        _ => Err(format!("its `{name}` is not a number from 1 to 10")),
    }
}

/// Reads the `unit` and `cycle` bullets of a report.
pub fn parse_subject(report: Bullets<'_>) -> Subject {
    Subject {
        unit: first_item(report.items(&["unit"])),
        cycle: first_item(report.items(&["cycle"])),
    }
}

/// Reads an analysis from the agent's `state.md`. A `decision` from the command line overrides the file's.
pub fn parse_analysis(report: Bullets<'_>, decision: Option<Decision>) -> Result<Analysis, String> {
    let list = |name| report.items(&[name]).unwrap_or_default();
    let written =
        first_item(report.items(&["decision"])).and_then(|it| it.to_lowercase().parse().ok());
    Ok(Analysis {
        decision: decision.or(written).unwrap_or(Decision::Continue),
        key_findings: report
            .items(&["key_findings"])
            .ok_or("it has no bullet `- key_findings:`")?,
        next_focus: list("next_focus"),
        stop_reason: list("stop_reason").join("; "),
        phase_2_skipped_reason: list("phase_2_skipped_reason").join("; "),
        self_rating: rating(report.items(&["self_rating"]), "self_rating")?,
    })
}

/// Reads a critic's verdict. The words of a gate are taken for the nearest of a critic's.
pub fn parse_verdict(given: &str) -> Result<Verdict, String> {
    let synonyms = [
        ("approve", Verdict::FinishOk),
        ("revise", Verdict::NeedsRevision),
        ("rerun", Verdict::NeedsRevision),
    ];
    let mut words = Verdict::ALL
        .iter()
        .map(|it| (it.as_str(), *it))
        .chain(synonyms);
    match words.find(|(word, _)| is_same_text(word, given)) {
        Some((_, verdict)) => Ok(verdict),
        None => {
            Err("its `verdict` is not finish_ok, needs_revision or needs_more_research".to_owned())
        }
    }
}

/// Reads `critic.md`.
pub fn parse_critique(report: Bullets<'_>) -> Result<(Subject, Critique), String> {
    let verdict = parse_verdict(&first_item(report.items(&["verdict"])).unwrap_or_default())?;
    let required_focus = report.items(&["required_next_focus"]).unwrap_or_default();
    Ok((
        parse_subject(report),
        Critique {
            verdict,
            required_focus,
        },
    ))
}

/// Reads `blind_review.md`, and returns it with the rating that the study's own agent claims.
pub fn parse_blind_review(report: Bullets<'_>) -> Result<(BlindReview, Option<f64>), String> {
    let reviews = first_item(report.items(&COUNT_NAMES))
        .and_then(|given| leading_number(&given))
        .filter(|count| *count >= 0.0 && count.fract() == 0.0)
        .ok_or("its `n_reviews` is not a whole number")?;
    let mut mean = None;
    if reviews >= 2.0 {
        mean = Some(
            rating(report.items(&RATING_NAMES), "avg_rating")?.ok_or("it has no `avg_rating`")?,
        );
    }
    let weaknesses = report.items(&WEAKNESS_NAMES).unwrap_or_default();
    let claimed = rating(
        report.items(&["self_claimed_rating"]),
        "self_claimed_rating",
    )
    .unwrap_or_default();
    Ok((BlindReview { mean, weaknesses }, claimed))
}

/// Reads `gate.md`, and returns the model that has approved. Any other decision is an error.
pub fn parse_approval(report: Bullets<'_>) -> Result<String, String> {
    let decision =
        first_item(report.items(&["decision"])).ok_or("it has no bullet `- decision:`")?;
    if !is_same_text(&decision, "approve") {
        return Err(format!(
            "its `decision` is {}, and not approve",
            text::clip(&decision, 40)
        ));
    }
    let model = first_item(report.items(&["model"])).ok_or("it names no `model`")?;
    Ok(text::clip(&model, 200))
}

/// Returns the fields of a review's front matter. A model's prose there is often not valid YAML, and
/// is then read line by line.
fn front_fields(text: &str) -> Result<Vec<(String, String)>, String> {
    if let Ok((front, _)) = front_matter(text) {
        let front = front.ok_or("it has no front matter")?;
        let fields = front
            .fields()
            .unwrap_or_default()
            .iter()
            .filter(|field| !field.node.is_null());
        return Ok(fields
            .filter_map(|field| Some((field.key.clone(), field.node.as_text()?.trim().to_owned())))
            .collect());
    }
    let lines = text
        .trim_start()
        .lines()
        .skip(1)
        .take_while(|line| line.trim() != "---");
    let pairs = lines.filter_map(|line| line.split_once(':'));
    Ok(pairs
        .map(|(key, value)| {
            (
                key.to_owned(),
                value.trim().trim_matches(['"', '\'']).to_owned(),
            )
        })
        .collect())
}

/// Returns the text after a label such as `[B1]` at the start of `item`.
fn after_label(item: &str, letter: char) -> Option<&str> {
    let (number, rest) = item
        .strip_prefix('[')?
        .strip_prefix(letter)?
        .split_once(']')?;
    number.parse::<u32>().is_ok().then_some(rest)
}

/// Whether a line of a review lists a blocker, or a constraint that is not satisfied.
fn is_fault(line: &str) -> bool {
    let is_list_mark =
        |it: char| it.is_whitespace() || it.is_ascii_digit() || "-*+#.)`".contains(it);
    let item = line.trim_start_matches(is_list_mark).to_lowercase();
    if let Some(blocker) = after_label(&item, 'b') {
        return !means_nothing(blocker.trim());
    }
    if let Some(constraint) = after_label(&item, 'c') {
        return match constraint
            .split('|')
            .find_map(|part| part.trim().strip_prefix("status:"))
        {
            Some(status) => !status
                .trim_start_matches([' ', '*', '`'])
                .starts_with("satisfied"),
            None => ["violated", "not_verified", "not verified"]
                .iter()
                .any(|word| constraint.contains(word)),
        };
    }
    item.starts_with("violated:") || item.starts_with("not_verified:")
}

/// Reads `review.md`. What its text lists counts, whatever its `blockers_count` says.
pub fn parse_review(text: &str) -> Result<Review, String> {
    let text = plain_lines(text);
    let fields = front_fields(&text)?;
    let field = |name: &str| {
        let (_, value) = fields
            .iter()
            .find(|(key, value)| is_same_text(key, name) && !value.is_empty())?;
        Some(value.clone())
    };
    let count: u32 = field("blockers_count")
        .and_then(|count| count.parse().ok())
        .ok_or("its `blockers_count` is not a whole number")?;
    let model = field("model").ok_or("it names no `model`")?;
    let mut faults = Vec::new();
    if count > 0 {
        faults.push(format!(
            "its `blockers_count` is not 0 (blockers_count={count})"
        ));
    }
    for line in text.lines().filter(|line| is_fault(line)).take(20) {
        faults.push(format!(
            "it lists {}",
            text::clip(line.trim().trim_start_matches("- "), 300)
        ));
    }
    Ok(Review {
        subject: Subject {
            unit: field("unit"),
            cycle: field("cycle"),
        },
        model: text::clip(&field("model_identity").unwrap_or(model), 200),
        faults,
    })
}
