//! Reads a study's Markdown files: an idea's constraints, a plan's criteria, and a report's bullets.

use super::document::{self, Node};
use crate::Refusal;
use crate::formats::limits;
use crate::formats::study::Criterion;
use crate::util::text::is_same_text;

/// The YAML between two lines of `---` at the top, if there are such, and the text after it.
pub fn front_matter(text: &str) -> Result<(Option<Node>, &str), String> {
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let mut lines = text.split_inclusive(['\n', '\r']);
    let Some(first) = lines.next().filter(|line| line.trim() == "---") else {
        return Ok((None, text));
    };
    let length: usize = lines
        .take_while(|line| !matches!(line.trim_end(), "---" | "..."))
        .map(str::len)
        .sum();
    let (yaml, rest) = text.split_at(first.len() + length);
    if rest.is_empty() {
        return Err("its front matter has no closing line of `---`".to_owned());
    }
    let body = rest.split_once(['\n', '\r']).map_or("", |(_, body)| body);
    if yaml[first.len()..].trim().is_empty() {
        return Ok((None, body));
    }
    let node = document::parse(yaml.as_bytes(), false)
        .map_err(|error| format!("its front matter, at {error}"))?;
    Ok((Some(node), body))
}

/// Reads the hard constraints from an idea's front matter. It refuses an idea that is empty, too
/// large or not text.
pub fn constraints(idea: &[u8]) -> Result<Vec<String>, Refusal> {
    let bad = |why: &str, remedy: &str| Refusal::bad_input(format!("the idea {why}"), remedy);
    if idea.len() as u64 > limits::STUDY_TEXT_BYTES {
        return Err(bad(
            "is larger than 1 MiB",
            "shorten it, and put long material beside the roles file",
        ));
    }
    let text = str::from_utf8(idea)
        .ok()
        .filter(|text| !text.contains('\0'))
        .ok_or_else(|| bad("is not UTF-8 text", "save it as UTF-8"))?;
    let (front, body) =
        front_matter(text).map_err(|why| bad(&format!("cannot be read: {why}"), "correct it"))?;
    if body.trim().is_empty() {
        return Err(bad("is empty", "write what is to be found out"));
    }
    // A constraint that a slip of the key let fall would bind nobody.
    let fields = front
        .iter()
        .flat_map(|front| front.fields().unwrap_or_default());
    let mut keys = fields
        .map(|field| &field.key)
        .filter(|key| *key != "constraints");
    if let Some(key) =
        keys.find(|key| strsim::damerau_levenshtein(&key.to_lowercase(), "constraints") <= 2)
    {
        return Err(bad(
            &format!("has `{key}` in its front matter"),
            "did you mean `constraints`?",
        ));
    }
    let items = front
        .iter()
        .flat_map(|front| front.get("constraints").map_or(&[][..], Node::items));
    let spelt = |item: &Node| match item.fields() {
        Ok(fields) => fields
            .iter()
            .map(|it| format!("{}: {}", it.key, it.node.to_param()))
            .collect::<Vec<_>>()
            .join(", "),
        Err(_) => item.to_param().trim().to_owned(),
    };
    let all: Vec<String> = items.filter(|item| !item.is_null()).map(spelt).collect();
    match all.len() > 40 || all.iter().any(|text| text.len() > 400) {
        true => Err(bad(
            "has more than 40 constraints, or one of more than 400 bytes",
            "put the rest into its text",
        )),
        false => Ok(all),
    }
}

/// What a study's plan sets out to show, from the front matter of `plan.md`.
#[derive(Clone, Debug, Default)]
pub struct Aims {
    /// The claim that the experiment tests.
    pub hypothesis: String,
    /// The conditions for success, of which there is at least one.
    pub criteria: Vec<Criterion>,
}

/// Reads `plan.md`. An error is written for the planner.
pub fn aims(plan: &[u8]) -> Result<Aims, String> {
    let text = str::from_utf8(plan)
        .ok()
        .filter(|_| plan.len() as u64 <= limits::STUDY_TEXT_BYTES);
    let front = front_matter(text.ok_or("plan.md must be UTF-8 text of at most 1 MiB")?)
        .map_err(|why| format!("plan.md: {why}"))?
        .0;
    let front = front.ok_or("plan.md must begin with front matter, between two lines of `---`")?;
    let text_of = |node: &Node, key: &str| {
        node.get(key)
            .filter(|it| !it.is_null())?
            .as_text()
            .map(|it| it.trim().to_owned())
    };
    let hypothesis = text_of(&front, "hypothesis")
        .filter(|it| !it.is_empty())
        .ok_or("plan.md's front matter must have a `hypothesis`")?;
    let criterion = |item: &Node| {
        let threshold = text_of(item, "threshold")?
            .parse()
            .ok()
            .filter(|it: &f64| it.is_finite())?;
        Some(Criterion {
            metric: text_of(item, "metric")?,
            op: text_of(item, "op")?.parse().ok()?,
            threshold,
        })
    };
    let items = front.get("success_criteria").map_or(&[][..], Node::items);
    let criteria = items
        .iter()
        .map(criterion)
        .collect::<Option<Vec<_>>>()
        .filter(|all| (1..=50).contains(&all.len()));
    let form = r#"plan.md's `success_criteria` must be a list of 1 to 50 such as {metric: accuracy, op: ">=", threshold: 0.9}, with `op` in quotes and one of >=, >, <= and <"#;
    Ok(Aims {
        hypothesis,
        criteria: criteria.ok_or(form)?,
    })
}

/// The value of the last bullet `- name: value`, with the bullets indented below it. Names ignore case,
/// emphasis, and `_` or space. Items split at `;`, and `none` is empty.
pub fn bullet(report: &str, name: &str) -> Option<Vec<String>> {
    let (mut found, mut open): (Option<Vec<&str>>, Option<usize>) = (None, None);
    for line in report
        .trim_start_matches('\u{feff}')
        .lines()
        .filter(|line| !line.trim().is_empty())
    {
        let depth = line.len() - line.trim_start().len();
        let item = ["- ", "* ", "+ "]
            .iter()
            .find_map(|mark| line.trim_start().strip_prefix(mark));
        match (item.and_then(|item| item.split_once([':', '：'])), open) {
            (_, Some(outer)) if depth > outer => found
                .iter_mut()
                .for_each(|all| all.push(item.unwrap_or(line))),
            (Some((key, value)), _) if is_same_text(key, name) => {
                (found, open) = (Some(vec![value]), Some(depth))
            }
            _ => open = None,
        }
    }
    let items = found?
        .into_iter()
        .flat_map(|value| value.split([';', '；']));
    let bare = items
        .map(|item| item.trim_matches(|it: char| it.is_whitespace() || it == '*' || it == '`'));
    Some(
        bare.filter(|item| !item.is_empty() && !is_same_text(item, "none"))
            .map(|item| crate::util::text::clip(item, 4_000))
            .take(50)
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn constraints_are_read_with_any_line_ending() {
        for end in ["\n", "\r\n", "\r"] {
            let idea = ["---", "constraints:", "  - no test data", "---", "An idea"].join(end);
            assert_eq!(
                super::constraints(idea.as_bytes()).unwrap(),
                ["no test data"]
            );
        }
    }
}
